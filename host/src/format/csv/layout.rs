//! Finds a table's delimiter and header from its first rows.

use std::collections::{BTreeMap, HashSet};

use super::rows::{Row, Rows, leading_line_endings};
use crate::format::framer::text_of;
use crate::format::sniff::Head;

pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 100;
const MAX_TITLES: usize = 20;

/// The first rows that are not blank, as one delimiter cuts them.
pub(super) struct Sample {
    pub delimiter: u8,
    /// Whether each delimiter is followed by a space.
    pub is_spaced: bool,
    /// Each with the offset of its end.
    rows: Vec<(Vec<String>, usize)>,
    /// The most common number of cells.
    pub width: usize,
    /// The position of the first row that is no title.
    first: usize,
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// A number, date, time or address, as no column is named.
fn is_datum(cell: &str) -> bool {
    let cell = cell.trim().trim_start_matches(['-', '+', '$', '€', '£', '.', '(', '[']);
    let letters = cell.chars().filter(|character| character.is_alphabetic()).count();
    let digits = cell.chars().filter(char::is_ascii_digit).count();
    cell.starts_with(|first: char| first.is_ascii_digit()) && digits > letters
        || cell.contains("://")
        || cell.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
}

impl Sample {
    pub fn take(head: Head<'_>, delimiter: u8) -> Self {
        let is_spaced = memchr::memchr_iter(delimiter, head.bytes)
            .all(|at| matches!(head.bytes.get(at + 1), None | Some(b' ' | b'\r' | b'\n')));
        let (mut reader, mut rows, mut start) = (Rows::new(delimiter, is_spaced), Vec::new(), 0);
        for _ in 0..4 * SAMPLE_ROWS {
            start += leading_line_endings(&head.bytes[start..]);
            if start == head.bytes.len() || rows.len() == SAMPLE_ROWS {
                break;
            }
            match reader.read(&head.bytes[start..], head.is_whole, usize::MAX) {
                Row::Incomplete => break,
                Row::Broken(length) => start += length,
                Row::Whole(length) => {
                    start += length;
                    let cells: Vec<_> =
                        reader.cells().map(|cell| text_of(cell).into_owned()).collect();
                    rows.extend((filled(&cells) > 0).then_some((cells, start)));
                }
            }
        }
        let mut counts = BTreeMap::new();
        rows.iter().for_each(|(cells, _)| *counts.entry(cells.len()).or_insert(0) += 1);
        // Title lines may outnumber the rows of a short table.
        let is_table = |(width, count): (usize, usize)| {
            width > 1
                && count > 1
                && rows.iter().rev().take(count).all(|(row, _)| row.len() == width)
        };
        let most_common = counts.into_iter().max_by_key(|&tally| (is_table(tally), tally.1));
        let width = most_common.map_or(1, |(width, _)| width);
        let mut sample = Self { delimiter, is_spaced, rows, width, first: 0 };
        sample.first =
            (0..sample.rows.len().min(MAX_TITLES)).find(|&at| !sample.is_title(at)).unwrap_or(0);
        sample
    }

    fn is_title(&self, position: usize) -> bool {
        let row = &self.rows[position].0;
        let next = self.rows.get(position + 1).map(|(next, _)| next);
        let names_follow = next.is_some_and(|next| !next.iter().any(|cell| is_datum(cell)));
        let widest = self.rows.iter().map(|(row, _)| filled(row)).max().unwrap_or(0);
        match filled(row) {
            _ if next.is_none() => false,
            // A table that was saved with its index has no name for the first column.
            1 => widest > 1 && !(row.len() == 2 && row[0].is_empty()),
            count => {
                count * 2 <= widest
                    || row.len() < self.width && names_follow && self.has_contrast(position + 1)
            }
        }
    }

    /// The first row that is no title, and the offset of its end.
    pub fn header(&self) -> Option<(&[String], usize)> {
        self.rows.get(self.first).map(|(cells, end)| (&cells[..], *end))
    }

    fn below(&self, position: usize) -> impl Iterator<Item = &Vec<String>> {
        self.rows.iter().skip(position + 1).map(|(cells, _)| cells)
    }

    /// Whether some column holds numbers or dates, but not in this row.
    fn has_contrast(&self, position: usize) -> bool {
        self.rows[position].0.iter().enumerate().any(|(column, name)| {
            let cells = self.below(position).filter_map(|row| row.get(column));
            let (data, words): (Vec<_>, Vec<_>) =
                cells.filter(|cell| !cell.is_empty()).partition(|cell| is_datum(cell));
            !name.is_empty() && !is_datum(name) && data.len() > 2 * words.len()
        })
    }

    /// Whether the first row names the columns, as far as can be told.
    pub fn has_header(&self) -> bool {
        self.header().is_none_or(|(names, _)| {
            !names.iter().any(|name| is_datum(name)) || self.has_contrast(self.first)
        })
    }

    /// How well the delimiter fits: the percentage of rows with the common width, then the
    /// number of names, since decimal commas can be as regular as the true delimiter.
    pub fn fit(&self) -> (usize, usize) {
        let rows = &self.rows[self.first..];
        let Some((names, _)) = self.header().filter(|(names, _)| names.len() > 1) else {
            return (0, 0);
        };
        let is_regular = |row: &[String]| {
            row.len() == names.len() || row.len() > names.len() && filled(&row[names.len()..]) == 0
        };
        let regular = rows.iter().filter(|(row, _)| is_regular(row)).count();
        // A header that the delimiter cuts only after some "titles" is weak evidence.
        (
            regular * 100
                / (rows.len() + usize::from(self.first > 0 && !self.has_header()) * self.first),
            names.len(),
        )
    }

    /// Whether this is a table beyond doubt, and not a log or prose with commas in it.
    pub fn is_evident(&self) -> bool {
        let Some((names, _)) = self.header() else { return false };
        let is_name = |name: &str| {
            let name = name.trim();
            name.len() <= 64
                && name.split_whitespace().count() <= 5
                && !is_datum(name)
                && !name.contains(['=', '{', '"', '<'])
                && !name.ends_with(['.', '!'])
                && !name.split_whitespace().any(|word| word.contains(':') && is_datum(word))
        };
        let mut seen = HashSet::new();
        let are_names =
            names.iter().all(|name| is_name(name) && (name.is_empty() || seen.insert(name)));
        let recurs = self.below(self.first).any(|row| {
            row != names
                && row.iter().zip(names).any(|(cell, name)| !name.is_empty() && cell == name)
        });
        let is_plain =
            self.first == 0 && !self.is_spaced && names.iter().all(|name| !name.starts_with(' '));
        let is_terse = names.len() > 2 || names.iter().all(|name| !name.contains(' '));
        let has_contrast = self.has_contrast(self.first);
        are_names
            && !recurs
            && self.below(self.first).next().is_some()
            && self.fit().0 >= if has_contrast { 60 } else { 90 }
            && (has_contrast || is_plain && is_terse)
    }
}
