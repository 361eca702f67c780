//! Cuts delimited text into rows of cells. A stray quote costs its own line and no other.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

const KEPT_BYTES: usize = 64 << 10;

pub(super) enum Row {
    /// Of this length, with its ending. Its cells are in [`Rows::cells`].
    Whole(usize),
    /// A line of this length whose quote is never properly closed.
    Broken(usize),
    Incomplete,
}

pub(super) struct Rows {
    reader: Box<Reader>,
    delimiter: u8,
    /// Whether a space after a delimiter is a part of it.
    is_spaced: bool,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// Of the last row: its cells, and how far it was read.
    pub count: usize,
    pub scanned: usize,
}

impl Rows {
    pub fn new(delimiter: u8, is_spaced: bool) -> Self {
        let reader = Box::new(ReaderBuilder::new().delimiter(delimiter).build());
        Self {
            reader,
            delimiter,
            is_spaced,
            text: vec![0; 1024],
            ends: Vec::new(),
            count: 0,
            scanned: 0,
        }
    }

    pub fn cells(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.ends.len()).map(|position| {
            let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
            &self.text[start..self.ends[position]]
        })
    }

    /// Reads the row at the start of `input`, which is no line ending. A row that spans lines may
    /// have at most `max_cells`. In any other, the last of those holds the rest.
    pub fn read(&mut self, input: &[u8], is_last: bool, max_cells: usize) -> Row {
        self.reader.reset();
        self.ends.clear();
        self.count = 0;
        // One huge row must not pin its memory for the rest of the object.
        self.text.truncate(KEPT_BYTES);
        self.text.shrink_to(KEPT_BYTES);
        let broken = || Row::Broken(memchr::memchr(b'\n', input).map_or(input.len(), |at| at + 1));
        let (mut taken, mut written, mut cell_start, mut spans_lines) = (0, 0, 0, false);
        loop {
            if self.is_spaced
                && taken == cell_start
                && input[..taken].ends_with(&[self.delimiter])
                && input.get(taken) == Some(&b' ')
            {
                (taken, cell_start) = (taken + 1, taken + 1);
            }
            if taken == input.len() && !is_last {
                return Row::Incomplete;
            }
            let is_at_end = taken == input.len();
            let (result, read, wrote) =
                self.reader.read_field(&input[taken..], &mut self.text[written..]);
            (taken, written) = (taken + read, written + wrote);
            self.scanned = taken;
            let is_row_end = match result {
                ReadFieldResult::InputEmpty => continue,
                ReadFieldResult::OutputFull => {
                    self.text.resize(self.text.len() * 2, 0);
                    continue;
                }
                ReadFieldResult::Field { record_end } => record_end,
                ReadFieldResult::End => return Row::Whole(taken),
            };
            let raw = &input[cell_start..taken - usize::from(!is_at_end)];
            let start = self.ends.last().copied().unwrap_or(0);
            if raw.starts_with(b"\"") {
                spans_lines |= raw.contains(&b'\n');
                // The crate drops quotes that are out of place, where we keep the cell as it stands.
                let quotes = memchr::memchr_iter(b'"', &self.text[start..written]).count();
                let is_proper = raw.len() == written - start + quotes + 2
                    && raw.trim_ascii_end().ends_with(b"\"");
                if !is_proper && (raw.contains(&b'\n') || raw.contains(&self.delimiter)) {
                    return broken();
                } else if !is_proper {
                    written = start + raw.len();
                    self.text.resize(self.text.len().max(written + 1), 0);
                    self.text[start..written].copy_from_slice(raw);
                }
            }
            self.ends.truncate(max_cells - 1);
            self.ends.push(written);
            self.count += 1;
            cell_start = taken;
            if spans_lines && self.count > max_cells {
                return broken();
            } else if is_row_end {
                return Row::Whole(taken);
            }
        }
    }
}

pub(super) fn leading_line_endings(input: &[u8]) -> usize {
    input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count()
}
