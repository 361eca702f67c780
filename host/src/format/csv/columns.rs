//! Makes a record of a row's cells.

use std::collections::HashSet;
use std::io::Write;

use super::MAX_COLUMNS;
use crate::format::framer::{Decoded, text_of, write_string, write_string_within};

/// The names of a table's columns.
#[derive(Default)]
pub(in crate::format) struct Columns {
    /// As the file has them, trimmed.
    names: Vec<String>,
    /// As JSON keys with their colons, none empty and no two alike.
    keys: Vec<Vec<u8>>,
    /// How many cells a row needs. Columns without a name may be missing at its end.
    required: usize,
    /// Set if there are no names: how many cells most rows have.
    usual_width: Option<usize>,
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
        Self { keys: keys.collect(), names, required, usual_width: None }
    }

    /// `_1`, `_2` and so on, for as many cells as each row has.
    pub fn numbered(usual_width: usize) -> Self {
        Self { usual_width: Some(usual_width), ..Self::default() }
    }

    /// The most cells that a row may have.
    pub fn width(&self) -> usize {
        if self.usual_width.is_some() { MAX_COLUMNS } else { self.names.len() }
    }

    pub fn held_bytes(&self) -> usize {
        // Rough, since it is asked at every step.
        self.names.len() * 128
    }

    /// Files that were joined repeat their header.
    pub fn is_header<'a>(&self, cells: impl Iterator<Item = &'a [u8]>) -> bool {
        self.names.len() > 1
            && cells.map(<[u8]>::trim_ascii).eq(self.names.iter().map(String::as_bytes))
    }

    /// Makes a record of a row, or rejects it. Empty cells without a name are left out.
    pub fn push<'a>(
        &self,
        (count, cells): (usize, impl Iterator<Item = &'a [u8]> + Clone),
        original: &[u8],
        max_bytes: usize,
        output: &mut Decoded,
    ) {
        let (width, is_short) = (self.width(), count < self.required);
        if is_short || cells.clone().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            let reason = format!("the row has {count} cells where the table has {width} columns");
            return output.reject(reason, original);
        }
        output.push_within(max_bytes, |line, end| {
            line.push(b'{');
            let write_value = |line: &mut Vec<u8>, cell| {
                let fits = write_string_within(line, &text_of(cell), end);
                line.push(b',');
                fits
            };
            let fits = match self.usual_width {
                Some(usual) => {
                    let filled =
                        cells.clone().enumerate().filter(|(_, cell)| !cell.trim_ascii().is_empty());
                    let count = filled.last().map_or(usual, |(last, _)| usual.max(last + 1));
                    (1..=count).zip(cells).all(|(number, cell)| {
                        write!(line, "\"_{number}\":").is_ok() && write_value(line, cell)
                    })
                }
                None => cells.zip(&self.keys).zip(&self.names).all(|((cell, key), name)| {
                    name.is_empty() && cell.is_empty() || {
                        line.extend_from_slice(key);
                        write_value(line, cell)
                    }
                }),
            };
            line.pop_if(|last| *last == b',');
            line.push(b'}');
            fits
        });
    }
}
