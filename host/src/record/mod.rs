//! Records in packed batches.

mod batch;
mod packed;

pub(crate) use batch::Batch;
pub(crate) use packed::{Labels, Packed};
pub(crate) use penstock_guest::Origin;

/// A record that could not be read or transformed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rejected {
    /// Its position in its source.
    pub index: u64,
    /// `decode`, or `transform:` and the plugin's name.
    pub stage: String,
    pub reason: String,
    /// The record as it was before any plugin. `None` if it was too large to keep.
    pub original: Option<Vec<u8>>,
}

impl Rejected {
    pub const DECODE: &str = "decode";
}

/// An origin of which only the source is known so far.
pub(crate) fn origin(source: String) -> Origin {
    Origin {
        source,
        version: None,
        etag: None,
        event_time: None,
        message_id: None,
        message_group: None,
        format: String::new(),
        partition_values: Vec::new(),
        attributes: Vec::new(),
    }
}

/// A pattern for a local file may start at any folder of its path.
pub(crate) fn matches_path(path: &str, is_match: impl Fn(&str) -> bool) -> bool {
    is_match(path) || path.match_indices('/').any(|(slash, _)| is_match(&path[slash + 1..]))
}
