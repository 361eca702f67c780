//! Records of one partition that are written together. A retry brings the same delivery, which
//! remembers how far it has come.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::aws::CallError;
use crate::batch::PartitionKey;
use crate::record::{Batch, Origin};
use crate::sync::lock;

/// Where records came from, and the way back there.
#[derive(Debug)]
pub(crate) struct Provenance {
    pub origin: Origin,
    /// The value of `--format` under which their indexes count.
    pub read_as: Option<String>,
}

pub(crate) struct Piece {
    pub batch: Batch,
    pub provenance: Arc<Provenance>,
    /// For each record, how many that were made from the same source record precede it.
    /// Empty if none does.
    pub ordinals: Vec<u32>,
}

pub(crate) struct Delivery {
    pub key: PartitionKey,
    /// Unique among all runs, and rising within one.
    pub id: String,
    pub pieces: Vec<Piece>,
    pub(super) marks: Mutex<Marks>,
}

/// By the records' numbers within the delivery.
#[derive(Default)]
pub(super) struct Marks {
    /// For sinks that write runs of records: all before this one are settled.
    next: usize,
    longest_run: Option<usize>,
    /// For sinks that answer record by record.
    pub settled: Vec<bool>,
    /// What the destination will never take, and why.
    pub refused: Vec<(usize, String)>,
}

impl Delivery {
    pub fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.batch.len()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.batch.records.data().len()).sum()
    }

    /// How many records need no further try.
    pub(super) fn progress(&self) -> usize {
        let marks = lock(&self.marks);
        marks.next + marks.settled.iter().filter(|&&is_settled| is_settled).count()
    }

    /// Each record as its piece and its position there.
    pub fn records(&self) -> impl Iterator<Item = (&Piece, usize)> {
        self.pieces
            .iter()
            .flat_map(|piece| (0..piece.batch.len()).map(move |position| (piece, position)))
    }

    /// Writes the records in order, in shorter runs wherever one is too large. The runs are the
    /// same on a retry.
    pub(super) async fn write_runs<F>(
        &self,
        write: impl Fn(Range<usize>) -> F,
        is_too_large: impl Fn(&CallError) -> bool,
    ) -> Result<(), CallError>
    where
        F: Future<Output = Result<(), CallError>>,
    {
        let count = self.len();
        loop {
            let run = {
                let marks = lock(&self.marks);
                marks.next..count.min(marks.next + marks.longest_run.unwrap_or(count))
            };
            if run.is_empty() {
                return Ok(());
            }
            let result = write(run.clone()).await;
            let mut marks = lock(&self.marks);
            match result {
                Err(error) if !is_too_large(&error) => return Err(error),
                Err(_) if run.len() > 1 => marks.longest_run = Some(run.len() / 2),
                Err(error) => {
                    marks
                        .refused
                        .push((run.start, format!("the record alone is too large: {error}")));
                    (marks.next, marks.longest_run) = (run.end, None);
                }
                Ok(()) => marks.next = run.end,
            }
        }
    }
}
