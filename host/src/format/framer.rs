//! What every format has in common: it cuts text into records, and numbers them.

use std::borrow::Cow;

use bytesize::ByteSize;
use encoding_rs::WINDOWS_1252;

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

    /// For the few records that are at hand already.
    pub fn of<'a>(first_index: u64, records: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut decoded = Self::new(first_index, 0);
        records.into_iter().for_each(|record| decoded.push(record));
        decoded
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

    /// For a record whose size is known only once it is written.
    pub(super) fn push_within(&mut self, limit: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let (bytes, before) = (self.bytes, self.batch.records.data().len());
        self.push_with(write);
        if self.batch.records.data().len() - before > limit + 1 {
            self.batch.records.pop();
            self.batch.indexes.pop();
            (self.bytes, self.next_index) = (bytes, self.next_index - 1);
            self.reject_oversized(limit);
        }
    }

    pub fn reject(&mut self, reason: String, original: &[u8]) {
        self.push_reject(reason, Some(original.to_vec()));
    }

    /// Its bytes are not kept, so a dead letter points to its origin instead.
    pub(super) fn reject_oversized(&mut self, limit: usize) {
        let limit = ByteSize(limit as u64);
        self.push_reject(
            format!("the record is larger than {limit} (raise `--max-record-size`)"),
            None,
        );
    }

    fn push_reject(&mut self, reason: String, original: Option<Vec<u8>>) {
        self.bytes += size_of::<Rejected>() + reason.len() + original.as_ref().map_or(0, Vec::len);
        let stage = Rejected::DECODE.into();
        self.rejects.push(Rejected { index: self.next_index, stage, reason, original });
        self.next_index += 1;
    }
}

/// Appends `text` as a JSON string.
pub(super) fn write_string(output: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(output, text).expect("writing to memory can't fail");
}

/// UTF-8 if it can be, and else what Windows and Excel write in the West.
pub(crate) fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// As [`text_of`] for each, with one check for all where they are UTF-8.
pub(crate) fn texts_of(lines: &Packed) -> impl Iterator<Item = Cow<'_, str>> {
    let (all, mut end) = (str::from_utf8(lines.data()).ok(), 0);
    lines.iter().map(move |line| {
        let start = end;
        end += line.len() + 1;
        all.map_or_else(|| text_of(line), |all| all[start..end - 1].into())
    })
}
