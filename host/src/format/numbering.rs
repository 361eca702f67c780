//! The settings that decide which record of an object has which index.

use serde::{Deserialize, Serialize};

use super::options::{CsvHeader, DecodeOptions, Limits, MultilineStart};

/// The most that `--max-record-size` allows, since a batch's offsets have 32 bits.
pub(crate) const LARGEST_RECORD_BYTES: usize = 512 << 20;

/// Dead letters store it, so a field may be added but none may change its meaning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Numbering {
    pub max_record_size: usize,
    max_depth: usize,
    csv_header: CsvHeader,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    csv_columns: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    csv_escape: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    multiline_start: Option<MultilineStart>,
}

impl Numbering {
    pub fn of(options: &DecodeOptions) -> Self {
        let now = Limits { record_bytes: options.max_record_bytes, depth: options.max_depth };
        let Limits { record_bytes, depth } = options.earlier_limits.unwrap_or(now);
        Self {
            max_record_size: record_bytes,
            max_depth: depth,
            csv_header: options.csv_header,
            csv_columns: options.csv_columns.as_deref().map(Vec::from),
            csv_escape: options.csv_escape.filter(|_| !options.is_escape_new),
            multiline_start: options.multiline_start.clone(),
        }
    }

    /// Returns options that give the same indexes as this numbering, but keep any higher limits and
    /// corrections in `options`.
    pub fn apply(&self, options: &DecodeOptions) -> DecodeOptions {
        let record_bytes = self.max_record_size.min(LARGEST_RECORD_BYTES);
        DecodeOptions {
            max_record_bytes: options.max_record_bytes.max(record_bytes),
            max_depth: options.max_depth.max(self.max_depth),
            earlier_limits: Some(Limits { record_bytes, depth: self.max_depth }),
            csv_header: self.csv_header,
            // Corrected column names don't change the rows' indexes.
            csv_columns: self
                .csv_columns
                .as_deref()
                .map(|then| options.csv_columns.clone().unwrap_or(then.into())),
            // Adding a backslash escape keeps the indexes: a row that needs it took one index as a
            // reject too.
            csv_escape: self.csv_escape.or(options.csv_escape.filter(|escape| *escape == b'\\')),
            is_escape_new: self.csv_escape.is_none(),
            multiline_start: self.multiline_start.clone(),
            ..options.clone()
        }
    }

    /// A replay may correct the names of columns, which leaves the rows' numbers as they are.
    pub fn without_names(&self) -> Self {
        Self { csv_columns: self.csv_columns.as_ref().map(|_| Vec::new()), ..self.clone() }
    }

    /// Checkpoints store a hash of this text, so its form can never change.
    pub fn to_text(&self) -> String {
        let mut text =
            format!("{} {} {}", self.max_record_size, self.max_depth, self.csv_header as u8);
        if self.csv_columns.is_some() || self.csv_escape.is_some() || self.multiline_start.is_some()
        {
            text += &serde_json::json!([self.csv_columns, self.csv_escape, self.multiline_start])
                .to_string();
        }
        text
    }
}
