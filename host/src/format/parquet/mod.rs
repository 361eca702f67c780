//! Parquet as JSON objects. It does no I/O, but asks for the ranges that it needs.

mod batches;
pub(crate) mod footer;
mod guard;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
pub(crate) use batches::{BatchStep, Batches};
use bytes::Bytes;
use footer::Footer;
use guard::corrupt;
pub(crate) use guard::{guarded, is_guarding};
use parquet::arrow::ProjectionMask;

use super::{DecodeError, DecodeOptions, Decoded, arrow_json};

const BATCH_BYTES: usize = 256 << 10;

#[expect(clippy::large_enum_variant, reason = "it is only returned, and mostly holds records")]
pub(crate) enum ParquetStep {
    Records(Decoded),
    /// Each is to be given to [`ParquetRows::supply`]. What was given before is no longer held.
    Needs(Vec<Range<u64>>),
    Done,
}

pub(crate) struct ParquetRows {
    options: Arc<DecodeOptions>,
    size: u64,
    tail: Option<Bytes>,
    batches: Option<Batches>,
    /// With its next row.
    batch: Option<(RecordBatch, usize)>,
    next_index: u64,
    decoded_bytes: u64,
}

impl ParquetRows {
    pub(super) fn new(options: Arc<DecodeOptions>, size: u64) -> Self {
        Self {
            options,
            size,
            tail: None,
            batches: None,
            batch: None,
            next_index: 0,
            decoded_bytes: 0,
        }
    }

    pub fn supply(&mut self, range: Range<u64>, bytes: Bytes) -> Result<(), DecodeError> {
        match &mut self.batches {
            Some(batches) => return batches.supply(range, bytes),
            None => self.tail = Some(bytes),
        }
        Ok(())
    }

    /// Decodes about `room` bytes.
    pub fn step(&mut self, room: usize) -> Result<ParquetStep, DecodeError> {
        loop {
            if let Some((batch, start)) = self.batch.take() {
                return self.encode(batch, start, room).map(ParquetStep::Records);
            }
            if let Some(batches) = &mut self.batches {
                match batches.step()? {
                    BatchStep::Batch(batch) => self.batch = Some((batch, 0)),
                    BatchStep::Needs(ranges) => return Ok(ParquetStep::Needs(ranges)),
                    BatchStep::Done => return Ok(ParquetStep::Done),
                }
                continue;
            }
            let Some(tail) = self.tail.take() else {
                return Ok(ParquetStep::Needs(vec![footer::likely_range(self.size)]));
            };
            match footer::read(&tail, self.size)? {
                Footer::Needs(range) => return Ok(ParquetStep::Needs(vec![range])),
                Footer::Read(footer) => {
                    let groups = (0..footer.metadata().num_row_groups()).collect();
                    let all = ProjectionMask::all();
                    self.batches = Some(Batches::new(footer, self.size, groups, all, BATCH_BYTES)?);
                }
            }
        }
    }

    fn encode(
        &mut self,
        batch: RecordBatch,
        start: usize,
        room: usize,
    ) -> Result<Decoded, DecodeError> {
        self.options.check_expansion(self.size, self.decoded_bytes)?;
        let mut output = Decoded::new(self.next_index, room);
        let limit = self.options.max_record_bytes;
        let next =
            guarded(|| arrow_json::push_rows(&batch, start, limit, &mut output).map_err(corrupt))?;
        self.batch = (next < batch.num_rows()).then_some((batch, next));
        self.next_index = output.next_index;
        self.decoded_bytes += output.bytes() as u64;
        Ok(output)
    }
}
