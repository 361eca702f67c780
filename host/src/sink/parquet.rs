//! Parses records as they arrive, and makes a Parquet file of a delivery's rows.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::Compression as Codec;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::contract::{Faults, Miss, Written};
use super::delivery::Delivery;
use super::lines::Compression;
use crate::aws::{AwsContext, Call, CallError};
use crate::pool::Cpu;
use crate::record::Batch;
use crate::schema::{Arrays, Columns, Parsed, Schema};
use crate::stats::Stats;

/// Each takes about 100 KiB while a file is written, however few values its column has.
const MAX_DICTIONARIES: usize = 200;

pub(super) struct Encoder {
    pub schema: Arc<Schema>,
    /// How many of the first columns are partition keys, which no file holds.
    keys: usize,
    codec: Codec,
    cpu: Cpu,
    stats: Arc<Stats>,
}

pub(super) struct File {
    /// `None` if no record is left for it.
    pub content: Option<Bytes>,
    /// What the write's answer is, once the content is stored.
    pub written: Written,
}

impl Encoder {
    pub fn new(
        schema: Arc<Schema>,
        keys: usize,
        compression: Option<Compression>,
        context: &AwsContext,
    ) -> Self {
        let codec = match compression {
            Some(Compression::None) => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
            _ => Codec::SNAPPY,
        };
        Self { schema, keys, codec, cpu: context.share.cpu.clone(), stats: context.stats.clone() }
    }

    /// Runs heavy work on a batch.
    pub async fn with_batch<T: Send + 'static>(
        &self,
        batch: &mut Batch,
        work: impl FnOnce(&Schema, &mut Batch) -> T + Send + 'static,
    ) -> T {
        let (schema, mut lent) = (self.schema.clone(), std::mem::take(batch));
        let (result, lent) = self.cpu.run(move || (work(&schema, &mut lent), lent)).await;
        *batch = lent;
        result
    }

    pub async fn parse(&self, batch: &mut Batch) -> Parsed {
        self.with_batch(batch, |schema, batch| schema.parse(batch.records.iter())).await
    }

    /// Puts the rows beside their records, and counts the fields that they lack.
    pub fn keep(&self, batch: &mut Batch, Parsed { rows, misfits, dropped }: Parsed) -> Faults {
        batch.rows = rows;
        self.stats.count_dropped_fields(dropped);
        misfits.into_iter().map(|(position, misfit)| (position, misfit.to_string())).collect()
    }

    /// Lets the records whose rows are of an earlier schema add their columns to the present one.
    pub async fn widen_for(&self, delivery: &Arc<Delivery>) {
        if self.schema.adds_columns() {
            let (schema, delivery) = (self.schema.clone(), delivery.clone());
            let widen = move || {
                let columns = schema.current();
                for (piece, at) in delivery.records() {
                    if !columns.fits(piece.batch.rows.get(at)) {
                        schema.parse([piece.batch.records.get(at)].into_iter());
                    }
                }
            };
            self.cpu.run(widen).await;
        }
    }

    pub async fn encode(
        &self,
        delivery: &Arc<Delivery>,
        columns: Arc<Columns>,
    ) -> Result<File, CallError> {
        let (schema, delivery, keys, codec) =
            (self.schema.clone(), delivery.clone(), self.keys, self.codec);
        let encoded = self.cpu.run(move || encode(&delivery, &schema, &columns, keys, codec)).await;
        let (file, dropped) = encoded.map_err(|error| {
            let call = Call {
                service: "file",
                operation: "Encode",
                resource: "Parquet".into(),
                action: "",
            };
            call.transport_error("request", error.to_string())
        })?;
        self.stats.count_dropped_fields(dropped);
        Ok(file)
    }
}

fn properties(
    schema: &arrow::datatypes::Schema,
    codec: Codec,
) -> Result<WriterProperties, ParquetError> {
    let leaves = ArrowSchemaConverter::new().convert(schema)?;
    let later = leaves.columns().iter().skip(MAX_DICTIONARIES);
    let builder = later
        .fold(WriterProperties::builder().set_compression(codec), |builder, leaf| {
            builder.set_column_dictionary_enabled(leaf.path().clone(), false)
        });
    Ok(builder.build())
}

/// With the fields that were left out since the schema has changed.
fn encode(
    delivery: &Delivery,
    schema: &Schema,
    columns: &Columns,
    keys: usize,
    codec: Codec,
) -> Result<(File, BTreeMap<String, u64>), Box<dyn Error + Send + Sync>> {
    let mut arrays = Arrays::new(columns, keys..columns.fields().len());
    let properties = properties(&arrays.schema(), codec)?;
    // Without Arrow's own schema, every reader sees plain strings.
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut content = Vec::new();
    let mut writer = ArrowWriter::try_new_with_options(&mut content, arrays.schema(), options)?;
    let (mut missed, mut dropped) = (Vec::new(), BTreeMap::new());
    for (number, (piece, position)) in delivery.records().enumerate() {
        let (record, row) = (piece.batch.records.get(position), piece.batch.rows.get(position));
        if columns.fits(row) {
            arrays.push(record, row);
        } else {
            match schema.parse_one(columns, record) {
                Ok((row, fields)) => {
                    arrays.push(record, &row);
                    fields.into_iter().for_each(|name| *dropped.entry(name).or_default() += 1);
                }
                // The schema was replaced once more, and the next write will widen it.
                Err(misfit) if misfit.is_unknown_field() && schema.adds_columns() => {
                    let is_hopeless = !schema.parse([record].into_iter()).misfits.is_empty();
                    let miss =
                        if is_hopeless { Miss::Refused(misfit.to_string()) } else { Miss::Untried };
                    missed.push((number, miss));
                }
                Err(misfit) => missed.push((number, Miss::Refused(misfit.to_string()))),
            }
        }
        if arrays.is_full() {
            writer.write(&arrays.take()?)?;
        }
    }
    writer.write(&arrays.take()?)?;
    let leaves = writer.close()?.file_metadata().schema_descr().num_columns();
    use_the_old_float_order(&mut content, leaves);
    let content = (missed.len() < delivery.len()).then(|| content.into());
    Ok((File { content, written: Written { missed } }, dropped))
}

/// The parquet crate marks float columns with a new sort order, at which polars up to 1.42 and
/// DataFusion 50 fail, and it has no switch. Its statistics hold under the old order too, whose
/// readers allow for NaN and for both zeros.
///
/// The footer ends with three bytes for each column's order, of which the first names it.
fn use_the_old_float_order(file: &mut [u8], leaves: usize) {
    const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
    const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];
    // The footer's stop byte, its length, and `PAR1`.
    let end = file.len() - 9;
    let (orders, _) = file[end - 3 * leaves..end].as_chunks_mut();
    if orders.iter().all(|order| matches!(*order, TYPE_ORDER | TOTAL_ORDER)) {
        orders.fill(TYPE_ORDER);
    }
}
