//! Lists and reads objects and files, within the pool and the byte budget.

mod body;
mod listing;
mod reader;
mod s3_body;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use listing::{list_folder, list_prefix};
pub(crate) use reader::Reader;

use crate::aws::{Aws, Caller, Refusal, S3Path};
use crate::format::DecodeError;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    S3(S3Path),
    File(PathBuf),
    Stdin,
}

/// Something to read, and what is known of it beforehand.
#[derive(Clone, Debug)]
pub(crate) struct ObjectRef {
    pub location: Location,
    pub version: Option<String>,
    pub size: Option<u64>,
    pub region: Option<String>,
}

/// What reading needs.
#[derive(Clone)]
pub(crate) struct Store {
    pub aws: Arc<Aws>,
    pub caller: Arc<Caller>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// What has been read belongs to an object that no longer exists.
    #[error("it keeps being overwritten while it is read")]
    Overwritten,
    #[error(transparent)]
    Undecodable(#[from] DecodeError),
}

impl From<Location> for ObjectRef {
    fn from(location: Location) -> Self {
        Self { location, version: None, size: None, region: None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3(path) => path.fmt(formatter),
            Self::File(path) => write!(formatter, "file://{}", path.display()),
            Self::Stdin => formatter.write_str("-"),
        }
    }
}
