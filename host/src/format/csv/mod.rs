//! CSV and its kin, as JSON objects whose values are strings.

mod layout;
mod rows;

use std::collections::HashSet;

use layout::{DELIMITERS, Sample};
use rows::{Row, Rows, leading_line_endings};

use super::framer::{Decoded, Framer, Waste, text_of, write_string, write_string_within};
use super::sniff::Head;
use super::{CsvHeader, DecodeError, DecodeOptions};

pub(super) struct Csv {
    rows: Rows,
    columns: Columns,
    /// Titles and the header, still to be passed over.
    preamble_bytes: usize,
    max_bytes: usize,
    is_skipping: bool,
    waste: Waste,
}

/// The names of a table's columns.
#[derive(Default)]
pub(super) struct Columns {
    /// As the file has them, trimmed.
    names: Vec<String>,
    /// As JSON keys with their colons, none empty and no two alike.
    keys: Vec<Vec<u8>>,
    /// How many cells a row needs. Columns without a name may be missing at its end.
    required: usize,
}

impl Columns {
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names: Vec<String> =
            names.into_iter().map(|name| name.as_ref().trim().into()).collect();
        let mut taken: HashSet<String> = names.iter().cloned().collect();
        let mut seen = HashSet::new();
        let keys = names.iter().enumerate().map(|(position, name)| {
            let mut unique = name.clone();
            if name.is_empty() || !seen.insert(name) {
                unique = format!("{name}_{}", position + 1);
                while !taken.insert(unique.clone()) {
                    unique.push('_');
                }
            }
            let mut key = Vec::new();
            write_string(&mut key, &unique);
            key.push(b':');
            key
        });
        let required = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        Self { keys: keys.collect(), names, required }
    }

    /// Makes a record of a row, or rejects it. Empty cells without a name are left out.
    pub fn push<'a>(
        &self,
        (count, cells): (usize, impl Iterator<Item = &'a [u8]> + Clone),
        original: &[u8],
        max_bytes: usize,
        output: &mut Decoded,
    ) {
        let (width, is_short) = (self.names.len(), count < self.required);
        if is_short || cells.clone().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            let reason = format!("the row has {count} cells where the table has {width} columns");
            return output.reject(reason, original);
        }
        output.push_within(max_bytes, |line, end| {
            line.push(b'{');
            for ((cell, key), name) in cells.zip(&self.keys).zip(&self.names) {
                if !name.is_empty() || !cell.is_empty() {
                    line.extend_from_slice(key);
                    if !write_string_within(line, &text_of(cell), end) {
                        return false;
                    }
                    line.push(b',');
                }
            }
            line.pop_if(|last| *last == b',');
            line.push(b'}');
            true
        });
    }
}

/// Excel's `sep=;` line: the delimiter, and what follows the line.
fn declared(head: Head<'_>) -> Option<(u8, Head<'_>)> {
    match head.bytes {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', rest @ ..] => {
            Some((*delimiter, Head { bytes: rest, ..head }))
        }
        _ => None,
    }
}

impl Csv {
    /// For an object that is known to be a table. `usual` is the delimiter that its name implies.
    pub fn named(head: Head<'_>, usual: u8, options: &DecodeOptions) -> Result<Self, DecodeError> {
        let (given, table) =
            declared(head).map_or((None, head), |(given, table)| (Some(given), table));
        let sample = match options.csv_delimiter.or(given) {
            Some(delimiter) => Sample::take(table, delimiter),
            None => best_fit(table, usual)?,
        };
        if sample.header().is_none() && !table.is_whole {
            return Err(DecodeError(
                "no row ends within its first 64 KiB, so it is no table; use `--format text`"
                    .into(),
            ));
        }
        if options.csv_header == CsvHeader::Auto && !sample.has_header() {
            return Err(DecodeError(
                "its first row looks like data and not like a header; set `--csv-header no` to \
                 number the columns, or `--csv-header yes`"
                    .into(),
            ));
        }
        Ok(Self::new(&sample, head.bytes.len() - table.bytes.len(), options))
    }

    /// For an object that may as well be text.
    pub fn unnamed(head: Head<'_>, options: &DecodeOptions) -> Option<Self> {
        if declared(head).is_some() {
            return Self::named(head, b',', options).ok();
        }
        let delimiters = options.csv_delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]);
        let present = delimiters.into_iter().filter(|delimiter| head.bytes.contains(delimiter));
        let samples = present.map(|delimiter| Sample::take(head, delimiter));
        let best = samples.filter(Sample::is_evident).max_by_key(Sample::fit)?;
        Some(Self::new(&best, 0, options))
    }

    fn new(sample: &Sample, offset: usize, options: &DecodeOptions) -> Self {
        let (columns, header_end) = match sample.header() {
            Some((names, end)) if options.csv_header != CsvHeader::No => (Columns::new(names), end),
            _ => (Columns::new((1..=sample.width).map(|number| format!("_{number}"))), 0),
        };
        Self {
            rows: Rows::new(sample.delimiter, sample.is_spaced),
            columns,
            preamble_bytes: offset + header_end,
            max_bytes: options.max_record_bytes,
            is_skipping: false,
            waste: Waste::default(),
        }
    }

    /// Returns the bytes taken, or `None` if it needs more.
    fn next_row(&mut self, input: &[u8], is_last: bool, output: &mut Decoded) -> Option<usize> {
        let window = &input[..input.len().min(self.max_bytes + 2)];
        let line_end = Some(window)
            .filter(|_| self.waste.exceeds(2 * self.max_bytes))
            .and_then(|window| memchr::memchr(b'\n', window));
        let window = line_end.map_or(window, |newline| &window[..=newline]);
        let is_full = window.len() == self.max_bytes + 2;
        let is_last = is_last || line_end.is_some();
        let (length, is_whole) =
            match self.rows.read(window, is_last && !is_full, self.columns.names.len() + 1) {
                Row::Whole(length) => (length, true),
                Row::Broken(length) if window[length - 1] == b'\n' || is_last && !is_full => {
                    self.waste.wasted += self.rows.scanned.saturating_sub(length);
                    (length, false)
                }
                _ if !is_full => return None,
                _ => {
                    output.reject_oversized(self.max_bytes);
                    self.is_skipping = true;
                    self.waste.wasted += window.len();
                    return Some(0);
                }
            };
        let original = &window[..length];
        let original = original.strip_suffix(b"\n").unwrap_or(original);
        let original = original.strip_suffix(b"\r").unwrap_or(original);
        let cells = self.rows.cells();
        let names = self.columns.names.iter().map(String::as_bytes);
        // Files that were joined repeat their header.
        let is_header = || names.len() > 1 && cells.clone().map(<[u8]>::trim_ascii).eq(names);
        if !is_whole {
            output.reject("the row has a quote that is not closed".into(), original);
        } else if !cells.clone().all(|cell| cell.trim_ascii().is_empty()) && !is_header() {
            self.columns.push((self.rows.count, cells), original, self.max_bytes, output);
        }
        Some(length)
    }
}

fn best_fit(head: Head<'_>, usual: u8) -> Result<Sample, DecodeError> {
    let mut samples = DELIMITERS.map(|delimiter| Sample::take(head, delimiter));
    // Within ten points, regularity says less than the number of columns.
    let most_regular = samples.iter().map(|sample| sample.fit().0).max().unwrap_or(0);
    let rank = |sample: &Sample| {
        let (regularity, names) = sample.fit();
        if regularity + 10 >= most_regular { names } else { 0 }
    };
    samples.sort_by_key(|sample| (rank(sample), sample.delimiter == usual));
    let [_, _, second, best] = samples;
    if rank(&best) > 0 && rank(&best) == rank(&second) && best.fit() == second.fit() {
        let [first, second] = [&best, &second].map(|sample| char::from(sample.delimiter));
        return Err(DecodeError(format!(
            "{first:?} and {second:?} both fit as its delimiter; set `--csv-delimiter`"
        )));
    }
    Ok(best)
}

impl Framer for Csv {
    fn name(&self) -> &'static str {
        "csv"
    }

    fn frame(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
    ) -> Result<usize, DecodeError> {
        let mut start = self.preamble_bytes.min(input.len());
        self.preamble_bytes -= start;
        while start < input.len() && !output.is_full() {
            let rest = &input[start..];
            let taken = if self.is_skipping {
                let newline = memchr::memchr(b'\n', rest);
                self.is_skipping = newline.is_none();
                newline.unwrap_or(rest.len())
            } else if let endings @ 1.. = leading_line_endings(rest) {
                endings
            } else if rest.starts_with(b"\xef\xbb\xbf") {
                3
            } else if let Some(length) = self.next_row(rest, is_last, output) {
                length
            } else {
                break;
            };
            start += taken;
            self.waste.taken += taken;
        }
        Ok(start)
    }
}
