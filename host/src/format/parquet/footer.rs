//! Reads a Parquet file's footer, and chooses the Arrow types of its columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::file::metadata::ParquetMetaDataReader;

use super::guard::{check_footer, corrupt, guarded};
use crate::format::DecodeError;

/// Holds most footers, so that one request is enough.
const TAIL_BYTES: u64 = 64 << 10;
const MAX_FOOTER_BYTES: u64 = 256 << 20;

pub(crate) enum Footer {
    Read(ArrowReaderMetadata),
    /// It is longer than what was given.
    Needs(Range<u64>),
}

/// What to try first for a file of this size.
pub(crate) fn likely_range(size: u64) -> Range<u64> {
    size.saturating_sub(TAIL_BYTES)..size
}

/// `tail` is the end of a file that has `size` bytes.
pub(crate) fn read(tail: &[u8], size: u64) -> Result<Footer, DecodeError> {
    let Some((rest, &[a, b, c, d, b'P', b'A', b'R', b'1'])) = tail.split_last_chunk() else {
        return Err(corrupt("it has no footer"));
    };
    let length = u64::from(u32::from_le_bytes([a, b, c, d]));
    if length + 8 > size.min(MAX_FOOTER_BYTES) {
        return Err(corrupt("its footer is too long"));
    }
    let Some(start) = rest.len().checked_sub(length as usize) else {
        return Ok(Footer::Needs(size - length - 8..size));
    };
    check_footer(&rest[start..])?;
    guarded(|| {
        let metadata =
            Arc::new(ParquetMetaDataReader::decode_metadata(&rest[start..]).map_err(corrupt)?);
        let load = |options| ArrowReaderMetadata::try_new(metadata.clone(), options);
        // The writer's own Arrow schema could only change how values are held, not what they are,
        // but for durations and zones.
        let plain = load(ArrowReaderOptions::new())
            .or_else(|_| load(ArrowReaderOptions::new().with_skip_arrow_metadata(true)))
            .map_err(corrupt)?;
        let mut leaves = plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
        let fields = plain.schema().fields().iter().map(|field| preferred(field, &mut leaves));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Footer::Read(load(ArrowReaderOptions::new().with_schema(schema)).unwrap_or(plain)))
    })
}

/// Views don't copy a dictionary's value for each row, and microseconds hold the year 9999.
fn preferred(field: &FieldRef, leaves: &mut dyn Iterator<Item = Type>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| preferred(field, leaves)).collect())
        }
        DataType::List(item) => DataType::List(preferred(item, leaves)),
        DataType::LargeList(item) => DataType::LargeList(preferred(item, leaves)),
        DataType::FixedSizeList(item, size) => {
            DataType::FixedSizeList(preferred(item, leaves), *size)
        }
        DataType::Map(entries, is_sorted) => DataType::Map(preferred(entries, leaves), *is_sorted),
        leaf => match (leaf, leaves.next()) {
            (DataType::Utf8 | DataType::LargeUtf8, _) => DataType::Utf8View,
            (DataType::Binary | DataType::LargeBinary, _) => DataType::BinaryView,
            (DataType::Timestamp(_, zone), Some(Type::INT96)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            (other, _) => other.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
