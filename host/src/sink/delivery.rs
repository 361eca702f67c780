//! Records of one partition that are written together.

use std::ops::Range;
use std::sync::Arc;

use crate::batch::PartitionKey;
use crate::format::{Format, Numbering};
use crate::ledger::{Receipt, Spans, UnitId};
use crate::record::{Batch, Origin};

/// Where records came from, and what a dead letter for one of them would need.
pub(crate) struct Provenance {
    pub unit: UnitId,
    pub origin: Origin,
    /// Set if they can be read from their origin again.
    pub read_as: Option<Arc<ReadAs>>,
    pub originals: Originals,
    /// Whether a record that is refused has somewhere else to go.
    pub may_dead_letter: bool,
}

/// How an object was read, so that a replay finds the same records at the same indexes.
pub(crate) struct ReadAs {
    pub format: Format,
    pub numbering: Numbering,
    /// The object's Last-Modified, in seconds since 1970.
    pub modified: Option<i64>,
}

/// The records as they were before any plugin.
pub(crate) enum Originals {
    /// No plugin has changed them.
    Unchanged,
    Kept(Arc<Batch>),
    Gone,
}

/// Records of one unit, for one partition.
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
    /// Each with the positions of the records that are meant.
    pub(super) parts: Vec<(Arc<Piece>, Range<usize>)>,
}

impl Piece {
    /// Fails its own records, and none of the others that share the receipt.
    pub fn give_up(&self, receipt: Receipt) {
        receipt.fail(&Spans::of(self.batch.indexes.iter().copied()));
        receipt.settle();
    }

    /// What the record at `position` was made from, if that is still known.
    pub fn original(&self, position: usize) -> Option<&[u8]> {
        match &self.provenance.originals {
            Originals::Unchanged if self.ordinals.is_empty() => {
                Some(self.batch.records.get(position))
            }
            Originals::Kept(batch) => batch.only_record(self.batch.indexes[position]),
            Originals::Unchanged | Originals::Gone => None,
        }
    }
}

impl Delivery {
    pub fn len(&self) -> usize {
        self.parts.iter().map(|(_, positions)| positions.len()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.parts.iter().map(|(piece, at)| piece.batch.records.bytes_of(at.clone()).len()).sum()
    }

    /// Each record as its piece and its position there.
    pub fn records(&self) -> impl Iterator<Item = (&Piece, usize)> {
        self.parts
            .iter()
            .flat_map(|(piece, at)| at.clone().map(move |position| (&**piece, position)))
    }
}
