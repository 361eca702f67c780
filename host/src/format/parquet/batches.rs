//! Decodes a Parquet file a row group at a time, and says which bytes it needs for that.

use std::ops::Range;

use arrow::array::RecordBatch;
use bytes::Bytes;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};

use super::guard::{corrupt, guarded};
use crate::format::DecodeError;

/// Reading this much that is not needed is quicker than another request.
const MAX_GAP_BYTES: u64 = 256 << 10;

pub(crate) enum BatchStep {
    Batch(RecordBatch),
    /// To be given to [`Batches::supply`].
    Needs(Vec<Range<u64>>),
    Done,
}

pub(crate) struct Batches {
    decoder: ParquetPushDecoder,
    size: u64,
}

impl Batches {
    /// A batch takes about `batch_bytes`.
    pub fn new(
        footer: ArrowReaderMetadata,
        size: u64,
        row_groups: Vec<usize>,
        columns: ProjectionMask,
        batch_bytes: usize,
    ) -> Result<Self, DecodeError> {
        guarded(|| {
            let row_bytes = footer.metadata().row_groups().iter().map(|group| {
                let wanted = group
                    .columns()
                    .iter()
                    .enumerate()
                    .filter(|(leaf, _)| columns.leaf_included(*leaf));
                let bytes = wanted
                    .fold(0_i64, |sum, (_, column)| sum.saturating_add(column.uncompressed_size()));
                bytes / group.num_rows().max(1)
            });
            let row_bytes = row_bytes.max().unwrap_or(0).max(0) as usize
                + 8 * footer.parquet_schema().num_columns();
            let builder = ParquetPushDecoderBuilder::new_with_metadata(footer)
                .with_row_groups(row_groups)
                .with_projection(columns)
                .with_batch_size((batch_bytes / row_bytes.max(1)).clamp(1, 1 << 16));
            Ok(Self { decoder: builder.build().map_err(corrupt)?, size })
        })
    }

    pub fn step(&mut self) -> Result<BatchStep, DecodeError> {
        let mut wanted = match guarded(|| self.decoder.try_decode().map_err(corrupt))? {
            DecodeResult::Data(batch) => return Ok(BatchStep::Batch(batch)),
            DecodeResult::Finished => return Ok(BatchStep::Done),
            DecodeResult::NeedsData(ranges) => ranges,
        };
        if wanted.iter().any(|range| range.start > range.end || range.end > self.size) {
            return Err(corrupt("a column lies outside the file"));
        }
        wanted.sort_by_key(|range| range.start);
        let mut joined: Vec<Range<u64>> = Vec::new();
        for range in wanted {
            match joined.last_mut() {
                Some(last) if range.start <= last.end + MAX_GAP_BYTES => {
                    last.end = last.end.max(range.end)
                }
                _ => joined.push(range),
            }
        }
        self.decoder.clear_all_ranges();
        Ok(BatchStep::Needs(joined))
    }

    pub fn supply(&mut self, range: Range<u64>, bytes: Bytes) -> Result<(), DecodeError> {
        guarded(|| self.decoder.push_range(range, bytes).map_err(corrupt))
    }
}
