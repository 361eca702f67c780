//! Destinations, and the sender that batches records for them. A write that returns `Ok` is
//! durable, since messages are deleted on the strength of it.

mod folder;
mod lines;
mod names;
mod s3;
mod sender;
mod stdout;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub(crate) use names::RunId;
pub(crate) use sender::{SendOptions, Sender};

use crate::aws::{Aws, CallError, S3Path};
use crate::batch::PartitionKey;
use crate::error::Result;
use crate::record::Batch;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Stdout,
    Folder(PathBuf),
    S3(S3Path),
}

/// Records of one partition that are written together. A retry brings the same delivery.
pub(crate) struct Delivery {
    pub key: PartitionKey,
    /// Unique among all runs, and rising within one.
    pub id: String,
    pub batches: Vec<Batch>,
}

/// How a sink likes its batches unless the user says otherwise.
pub(crate) struct Profile {
    pub batch_bytes: usize,
    pub linger: Duration,
    /// Whether readers see records in the order of the writes.
    pub is_ordered: bool,
    /// Whether routes make a difference.
    pub has_routes: bool,
}

#[async_trait]
pub(crate) trait Sink: Send + Sync {
    fn profile(&self) -> Profile;

    /// One try.
    async fn write(&self, delivery: &Arc<Delivery>) -> Result<(), CallError>;
}

impl Destination {
    /// `is_private` keeps files from other users.
    pub async fn open(&self, aws: &Aws, is_private: bool) -> Result<Arc<dyn Sink>> {
        Ok(match self {
            Self::Stdout => Arc::new(stdout::Stdout::open()?),
            Self::Folder(path) => Arc::new(folder::Folder::open(path, is_private)?),
            Self::S3(path) => Arc::new(s3::Bucket::new(aws.s3().await, path)),
        })
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            None if text == "-" => Ok(Self::Stdout),
            None if !text.is_empty() => Ok(Self::Folder(text.into())),
            Some(("file", path)) => Ok(Self::Folder(path.into())),
            _ => S3Path::parse(text)
                .map(Self::S3)
                .ok_or_else(|| "give `-`, a folder or `s3://bucket/prefix/`".into()),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => formatter.write_str("standard output"),
            Self::Folder(path) => path.display().fmt(formatter),
            Self::S3(path) => path.fmt(formatter),
        }
    }
}
