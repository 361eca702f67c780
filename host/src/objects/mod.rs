//! Lists and reads objects and files, within the pool and the byte budget.

mod body;
mod line_range;
mod listing;
mod read_ahead;
mod reader;
mod s3_body;
mod spool;

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use body::read_range;
pub(crate) use listing::{is_hidden, list_folder, list_prefix};
pub(crate) use reader::Reader;

use crate::aws::{Aws, AwsContext, FailedCall, S3Path};
use crate::format::DecodeError;
use crate::pool::Claims;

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
    /// From a listing. Reads of a part are pinned to it.
    pub etag: Option<String>,
    pub region: Option<String>,
}

/// What reading needs.
#[derive(Clone)]
pub(crate) struct ObjectStore {
    pub aws: Arc<Aws>,
    pub context: Arc<AwsContext>,
    pub reads: Arc<Claims>,
}

impl ObjectStore {
    pub fn new(aws: Arc<Aws>, context: Arc<AwsContext>) -> Self {
        Self { aws, reads: context.share.reads(), context }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Refused(#[from] FailedCall),
    /// What has been read belongs to an object that no longer exists.
    #[error("it was overwritten while it was read")]
    Overwritten,
    #[error(transparent)]
    Undecodable(#[from] DecodeError),
}

impl Location {
    /// The opposite of `Display`, for what can be read again.
    pub fn parse(source: &str) -> Option<Self> {
        let file = || source.strip_prefix("file://").map(|path| Self::File(path.into()));
        S3Path::parse(source).map(Self::S3).or_else(file)
    }

    /// What patterns are matched against: the key, or the path.
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::S3(path) => Cow::Borrowed(&path.key),
            Self::File(path) => path.to_string_lossy(),
            Self::Stdin => "-".into(),
        }
    }
}

impl From<Location> for ObjectRef {
    fn from(location: Location) -> Self {
        Self { location, version: None, size: None, etag: None, region: None }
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
