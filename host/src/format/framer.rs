//! What every format has in common: it cuts text into records, and numbers them.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use bytesize::ByteSize;
use encoding_rs::WINDOWS_1252;

use super::DecodeError;
use crate::pool::Reservation;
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

    /// The size of the records that are found but not yet built. `frame` returns as soon as it
    /// finds such records, so that the expansion limit can refuse them before they are built.
    fn promised_bytes(&self) -> u64 {
        0
    }

    /// The memory that the framer keeps between calls.
    fn held_bytes(&self) -> usize {
        0
    }
}

/// The lines that have made no record, by the reason.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SkippedLines {
    /// Above a table's header.
    pub titles: usize,
    /// Repeats of the header.
    pub headers: usize,
    pub comments: usize,
    pub blank: usize,
}

impl std::ops::AddAssign for SkippedLines {
    fn add_assign(&mut self, more: Self) {
        self.titles += more.titles;
        self.headers += more.headers;
        self.comments += more.comments;
        self.blank += more.blank;
    }
}

/// The records and rejects of one step.
pub(crate) struct Decoded {
    pub batch: Batch,
    pub rejects: Vec<Rejected>,
    pub skipped: SkippedLines,
    /// The index after the last record or reject.
    pub next_index: u64,
    /// The memory reserved for these records, unless something else has reserved it.
    pub reservation: Option<Reservation>,
    /// About how much memory the records take. The step is full once this reaches `room`.
    bytes: usize,
    room: usize,
}

impl Decoded {
    pub fn new(next_index: u64, room: usize) -> Self {
        // The last record ends past `room`, and growing the buffer for it would copy all the others.
        let batch = Batch { records: Packed::with_capacity(room + room / 16), ..Batch::default() };
        Self {
            batch,
            rejects: Vec::new(),
            skipped: SkippedLines::default(),
            next_index,
            reservation: None,
            bytes: 0,
            room,
        }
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
        self.push_with(|data| {
            // Reserve for the newline too, or pushing it would double the buffer of a huge record.
            data.reserve(record.len() + 1);
            data.extend_from_slice(record);
        });
    }

    pub(super) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.batch.records.data().len();
        self.batch.records.push_with(write);
        self.batch.indexes.push(self.next_index);
        self.bytes += self.batch.records.data().len() - before + size_of::<(u32, u64)>();
        self.next_index += 1;
    }

    /// For a record whose size is known only once it is written. `write` is told the length at
    /// which the buffer is full, and returns false if it has stopped there. Returns whether it fits.
    pub(super) fn try_push_within(
        &mut self,
        limit: usize,
        write: impl FnOnce(&mut Vec<u8>, usize) -> bool,
    ) -> bool {
        let (end, mut fits) = (self.batch.records.data().len() + limit, false);
        self.push_with(|data| fits = write(data, end) && data.len() <= end);
        if !fits {
            // Its bytes stay counted, since they have cost time and memory.
            self.batch.records.pop();
            self.batch.indexes.pop();
            self.next_index -= 1;
        }
        fits
    }

    /// Rejects a record that does not fit.
    pub(super) fn push_within(
        &mut self,
        limit: usize,
        write: impl FnOnce(&mut Vec<u8>, usize) -> bool,
    ) {
        if !self.try_push_within(limit, write) {
            self.reject_oversized(limit);
        }
    }

    pub fn reject(&mut self, reason: String, original: &[u8]) {
        self.push_reject(reason, Some(original.to_vec()));
    }

    pub fn reject_oversized(&mut self, limit: usize) {
        let limit = ByteSize(limit as u64);
        self.reject_unkept(format!(
            "the record is larger than {limit} (raise `--max-record-size`)"
        ));
    }

    /// Rejects a record without keeping its bytes. The dead letter points to its origin instead.
    pub fn reject_unkept(&mut self, reason: String) {
        self.push_reject(reason, None);
    }

    fn push_reject(&mut self, reason: String, original: Option<Vec<u8>>) {
        self.bytes += size_of::<Rejected>() + reason.len() + original.as_ref().map_or(0, Vec::len);
        let stage = Rejected::DECODE.into();
        self.rejects.push(Rejected { index: self.next_index, stage, reason, original });
        self.next_index += 1;
    }
}

/// Weighs the bytes that were scanned in vain against those that were taken. A framer that has
/// wasted too many stops looking far ahead, which keeps its time linear.
#[derive(Default)]
pub(super) struct Waste {
    pub taken: usize,
    pub wasted: usize,
}

impl Waste {
    pub fn exceeds(&self, allowance: usize) -> bool {
        self.wasted > self.taken + allowance
    }
}

/// Appends `text` as a JSON string.
pub(super) fn write_string(output: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(output, text).expect("writing to memory can't fail");
}

/// As [`write_string`], but returns false rather than grow `output` far past `end`.
pub(super) fn write_string_within(output: &mut Vec<u8>, text: &str, end: usize) -> bool {
    struct Capped<'a>(&'a mut Vec<u8>, usize);

    impl io::Write for Capped<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.0.len() > self.1 { Ok(0) } else { self.0.write(bytes) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    // An escape takes up to six bytes.
    if output.len() + 6 * text.len() < end {
        write_string(output, text);
        return true;
    }
    output.len() + text.len() <= end && serde_json::to_writer(Capped(output, end), text).is_ok()
}

/// Decodes as UTF-8 if that is valid. Otherwise uses Windows-1252, which Windows and Excel write in
/// Western locales.
pub(crate) fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// Like [`text_of`] for a range of lines, with a single check if all of them are UTF-8.
pub(crate) fn texts_of(lines: &Packed, range: Range<usize>) -> impl Iterator<Item = Cow<'_, str>> {
    let (all, mut end) = (str::from_utf8(lines.bytes_of(range.clone())).ok(), 0);
    range.map(|position| lines.get(position)).map(move |line| {
        let start = end;
        end += line.len() + 1;
        all.map_or_else(|| text_of(line), |all| all[start..end - 1].into())
    })
}
