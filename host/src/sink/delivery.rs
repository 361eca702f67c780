//! Records of one partition that are written together.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::batch::PartitionKey;
use crate::error::hex;
use crate::format::{Format, Numbering};
use crate::ledger::{Input, InputKey, Receipt, Settings, Spans, Unit, UnitId};
use crate::objects::{Location, resolve};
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
    /// Set for a transactional sink.
    pub step: Option<Step>,
}

/// One step of an input. All records that were made from one of its records lie in the same step.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub input: Input,
    /// Unique in this process.
    pub number: u64,
}

impl Step {
    pub fn of(input: Input) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { input, number: COUNT.fetch_add(1, Ordering::Relaxed) }
    }
}

/// Names a unit for a table's ledger, which stores the result, so the way that it is made can never
/// change. It uses only what a dead letter holds too.
pub(crate) fn input_of(
    unit: Unit,
    origin: &Origin,
    read_as: Option<&ReadAs>,
    is_replay: bool,
) -> Input {
    let Origin { source, version, etag, message_id, partition_values, .. } = origin;
    let resolved =
        source.strip_prefix("file://").map(|path| Location::File(resolve(path.as_ref())));
    let source = &resolved.map_or_else(|| source.clone(), |file| file.to_string());
    // Two local files whose names are not UTF-8 can be spelled alike.
    let etag =
        etag.as_ref().filter(|_| !source.starts_with("file:") || !source.contains('\u{fffd}'));
    let modified = read_as.and_then(|read_as| read_as.modified?.try_into().ok()).unwrap_or(0_u64);
    let id = match (read_as, etag, message_id.as_ref().filter(|id| !id.is_empty())) {
        (Some(_), Some(etag), _) => UnitId::of(&[
            "object",
            source,
            version.as_deref().unwrap_or_default(),
            etag,
            &modified.to_string(),
        ]),
        (None, Some(etag), _) => {
            let partition = std::collections::BTreeMap::from_iter(partition_values.iter().cloned());
            UnitId::of(&["rows", source, etag, &serde_json::json!(partition).to_string()])
        }
        (None, None, Some(id)) => UnitId::of(&["message", source, id]),
        _ => UnitId::of(&["unit", &hex(&unit.id.0)]),
    };
    let settings = match read_as {
        Some(ReadAs { format, numbering, dialect, .. }) => Settings {
            numbering: Settings::hash_of(&format!(
                "{format} {}",
                numbering.without_names().to_text()
            )),
            dialect: if is_replay { 0 } else { Settings::hash_of(dialect) },
        },
        None if is_replay => Settings::default(),
        None => Settings { numbering: Settings::hash_of(&unit.numbering.to_string()), dialect: 0 },
    };
    Input { key: InputKey { modified, id }, settings }
}

/// How an object was read, so that a replay finds the same records at the same indexes.
pub(crate) struct ReadAs {
    pub format: Format,
    pub numbering: Numbering,
    /// The other settings that can change its records. Letters don't hold them, so that a replay can correct them.
    pub dialect: String,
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
    /// Each piece, with the positions of its records that belong to this delivery.
    pub(super) parts: Vec<(Arc<Piece>, Range<usize>)>,
}

impl Provenance {
    /// Identifies the input, whichever message, listing or dead letter has led to it. Search
    /// indexes store this in their document ids, so the way that it is made can never change.
    pub fn input_id(&self, salt: &str) -> UnitId {
        let Origin { source, version, etag, message_id, .. } = &self.origin;
        match (&self.read_as, etag, message_id.as_ref().filter(|id| !id.is_empty())) {
            (Some(read_as), Some(etag), _) => {
                let modified = read_as.modified.map(|time| time.to_string()).unwrap_or_default();
                let numbering = format!(
                    "{} {} {}",
                    read_as.format,
                    read_as.numbering.to_text(),
                    read_as.dialect
                );
                let version = version.as_deref().unwrap_or_default();
                UnitId::of(&[salt, "object", source, version, etag, &modified, &numbering])
            }
            (None, None, Some(id)) => UnitId::of(&[salt, "message", source, id]),
            _ => UnitId::of(&[salt, "unit", &hex(&self.unit.0)]),
        }
    }
}

impl Piece {
    /// Fails its own records, and none of the others that share the receipt.
    pub fn give_up(&self, receipt: Receipt) {
        receipt.fail(&Spans::of(self.batch.indexes.iter().copied()));
        receipt.settle();
    }

    /// How many records that were made from the same source record precede it.
    pub fn ordinal(&self, position: usize) -> u32 {
        self.ordinals.get(position).copied().unwrap_or(0)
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
