//! The settings that decide which record of an object has which index.

use serde::{Deserialize, Serialize};

use super::options::{CsvHeader, DecodeOptions, Limits};

/// The most that `--max-record-size` allows, since a batch's offsets have 32 bits.
pub(crate) const LARGEST_RECORD_BYTES: usize = 512 << 20;

/// Dead letters store it, so a field may be added but none may change its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Numbering {
    pub max_record_size: usize,
    max_depth: usize,
    csv_header: CsvHeader,
}

impl Numbering {
    pub fn of(options: &DecodeOptions) -> Self {
        let now = Limits { record_bytes: options.max_record_bytes, depth: options.max_depth };
        let Limits { record_bytes, depth } = options.earlier_limits.unwrap_or(now);
        Self { max_record_size: record_bytes, max_depth: depth, csv_header: options.csv_header }
    }

    /// Options that number records in this way, and still take what `options` have newly allowed.
    pub fn apply(self, options: &DecodeOptions) -> DecodeOptions {
        let record_bytes = self.max_record_size.min(LARGEST_RECORD_BYTES);
        DecodeOptions {
            max_record_bytes: options.max_record_bytes.max(record_bytes),
            max_depth: options.max_depth.max(self.max_depth),
            earlier_limits: Some(Limits { record_bytes, depth: self.max_depth }),
            csv_header: self.csv_header,
            ..options.clone()
        }
    }

    /// Checkpoints store a hash of this text, so its form can never change.
    pub fn spelled(self) -> String {
        format!("{} {} {}", self.max_record_size, self.max_depth, self.csv_header as u8)
    }
}
