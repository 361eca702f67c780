//! One pipeline's settings. They are checked with no network.

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use std::time::Duration;

use globset::GlobSet;

use super::{DeadLetterConfig, Reading};
use crate::aws::{ObjectAccess, S3Path};
use crate::error::{Error, Result};
use crate::plugin::PluginConfig;
use crate::queue::QueueOptions;
use crate::sink::Destination;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// By name or URL.
    Queue(String),
    Prefix(S3Path),
    Path(PathBuf),
    Stdin,
}

#[derive(Clone, Debug)]
pub(crate) struct PipelineConfig {
    pub name: String,
    pub from: Source,
    pub to: Destination,
    pub plugins: Vec<PluginConfig>,
    pub queue: QueueOptions,
    /// Whether message bodies are the records.
    pub bodies: bool,
    pub reading: Reading,
    pub dead_letter: Option<DeadLetterConfig>,
    pub access: ObjectAccess,
    pub allow_buckets: Option<GlobSet>,
    pub batch_bytes: Option<usize>,
    pub linger: Option<Duration>,
    pub delivery_deadline: Duration,
}

impl PipelineConfig {
    pub(super) fn check(&self) -> Result<()> {
        let problem = match (&self.from, &self.to) {
            _ if self.dead_letter.as_ref().is_some_and(|letters| lies_within(&letters.to, &self.to)) => {
                "`--dead-letter` lies within `--to`, whose readers would see records that no plugin has redacted; choose another place"
            }
            (Source::Queue(_), _) => return Ok(()),
            (Source::Path(from), _) if self.dead_letter.as_ref().is_some_and(|letters| matches!(&letters.to, Destination::Folder(to) if resolve(from) == resolve(to))) => {
                "`--from` and `--dead-letter` are the same folder, so old letters could not be told from new ones; choose another"
            }
            _ if self.bodies && !self.reading.is_replay => "`--bodies` needs a queue as `--from`",
            _ if self.queue.drain.max_messages.is_some() => {
                "`--max-messages` needs a queue as `--from`"
            }
            (Source::Prefix(path), _) if !self.allows(&path.bucket) => {
                "the bucket of `--from` is not among `--allow-buckets`"
            }
            (Source::Path(from), Destination::Folder(to)) if resolve(from) == resolve(to) => {
                "`--from` and `--to` are the same folder, so the next run would read this one's output; choose another"
            }
            _ => return Ok(()),
        };
        Err(Error::Config(problem.into()))
    }

    pub(super) fn allows(&self, bucket: &str) -> bool {
        self.allow_buckets.as_ref().is_none_or(|allowed| allowed.is_match(bucket))
    }
}

fn lies_within(inner: &Destination, outer: &Destination) -> bool {
    match (inner, outer) {
        (Destination::Folder(inner), Destination::Folder(outer)) => {
            resolve(inner).starts_with(resolve(outer))
        }
        (Destination::S3(inner), Destination::S3(outer)) => {
            inner.bucket == outer.bucket
                && inner.as_folder().key.starts_with(&outer.as_folder().key)
        }
        _ => inner == outer,
    }
}

/// Where a path leads, also if its end does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).unwrap_or_else(|_| path.into()).components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_queue_name = |name: &str| {
            let stem = name.strip_suffix(".fifo").unwrap_or(name);
            !stem.is_empty()
                && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_queue_url = || {
            url::Url::parse(text).is_ok_and(|url| {
                url.path().trim_end_matches('/').rsplit('/').next().is_some_and(is_queue_name)
            })
        };
        match text.split_once("://") {
            None if text == "-" => Ok(Self::Stdin),
            None if text.starts_with("arn:") => {
                Err("give a queue as `sqs://NAME` or by its URL, not by its ARN".into())
            }
            None if !text.is_empty() => Ok(Self::Path(text.into())),
            Some(("file", path)) => Ok(Self::Path(path.into())),
            Some(("sqs", name)) if is_queue_name(name) => Ok(Self::Queue(name.into())),
            Some(("sqs", _)) => {
                Err("a queue's name has only letters, digits, `-` and `_`, and may end in `.fifo`"
                    .into())
            }
            Some(("http" | "https", _)) if is_queue_url() => Ok(Self::Queue(text.into())),
            _ => (S3Path::parse(text).map(Self::Prefix)).ok_or_else(|| {
                "give `sqs://NAME`, a queue URL, `s3://bucket/prefix`, a file, a folder or `-`"
                    .into()
            }),
        }
    }
}
