//! What every format has in common: it cuts text into records, and numbers them.

use bytesize::ByteSize;

use super::DecodeError;
use crate::record::{Batch, Packed, Rejected};

pub(super) trait Framer: Send {
    /// The format's name in records' origins.
    fn name(&self) -> &'static str;

    /// Takes whole records from the start of `input` until `output` is full, and returns how many
    /// bytes it took. The rest comes again with more behind it. `is_last` means that no more will.
    fn frame(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
    ) -> Result<usize, DecodeError>;
}

/// The records and rejects of one step.
#[derive(Debug)]
pub(crate) struct Decoded {
    pub batch: Batch,
    pub rejects: Vec<Rejected>,
    /// The index after the last of them.
    pub next_index: u64,
    /// About how much memory they take, and may take.
    bytes: usize,
    room: usize,
}

impl Decoded {
    pub fn new(next_index: u64, room: usize) -> Self {
        let batch = Batch { records: Packed::with_capacity(room), ..Batch::default() };
        Self { batch, rejects: Vec::new(), next_index, bytes: 0, room }
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.rejects.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= self.room
    }

    pub fn push(&mut self, record: &[u8]) {
        self.push_with(|data| data.extend_from_slice(record));
    }

    pub(super) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.batch.records.data().len();
        self.batch.records.push_with(write);
        self.batch.indexes.push(self.next_index);
        self.bytes += self.batch.records.data().len() - before + size_of::<(u32, u64)>();
        self.next_index += 1;
    }

    pub(super) fn reject(&mut self, reason: String, original: &[u8]) {
        self.bytes += size_of::<Rejected>() + reason.len() + original.len();
        self.rejects.push(Rejected {
            index: self.next_index,
            stage: "decode".into(),
            reason,
            original: original.to_vec(),
        });
        self.next_index += 1;
    }

    /// Its bytes are not kept, so a dead letter points to its origin instead.
    pub(super) fn reject_oversized(&mut self, limit: usize) {
        self.reject(
            format!(
                "the record is larger than {} (raise `--max-record-size`)",
                ByteSize(limit as u64)
            ),
            b"",
        );
    }
}
