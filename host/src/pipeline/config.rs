//! One pipeline's settings. They are checked with no network.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use super::{DeadLetterConfig, Reading};
use crate::aws::{Identity, ObjectAccess, S3Path, Sqs};
use crate::error::{Error, Result};
use crate::plugin::PluginConfig;
use crate::pool::Quota;
use crate::sink::{Destination, SendOptions, SinkOptions};
use crate::source::queue::QueueOptions;
#[cfg(feature = "sql")]
use crate::{
    aws::TableName,
    table::{Subject, TableOptions, Tables},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// By name or URL.
    Queue(String),
    /// All whose names start with this.
    Queues(String),
    #[cfg(feature = "sql")]
    Table(TableName),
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

    pub identity: Identity,
    pub quota: Quota,
    pub send: SendOptions,
    pub sink: SinkOptions,
    /// The same for two that differ in nothing but their plugins.
    pub fingerprint: u64,
}

impl PipelineConfig {
    #[cfg(feature = "sql")]
    pub fn tables(&self, name: &TableName) -> Tables {
        let options = TableOptions {
            subject: Some(Subject::Glue(name.clone())),
            decode: self.reading.decode.clone(),
            ..TableOptions::default()
        };
        // Nothing is asked twice.
        Tables::new(options, 0, Tables::CACHE_EXPIRY)
    }

    pub fn check(&self) -> Result<()> {
        self.quota.check()?;
        self.to.check(&self.sink)?;
        let problem = match (&self.from, &self.to) {
            _ if self.dead_letter.as_ref().is_some_and(|letters| lies_within(&letters.to, &self.to)) => {
                "`--dead-letter` lies within `--to`, whose readers would see records that no plugin has redacted; choose another place"
            }
            _ if matches!(self.dead_letter, Some(DeadLetterConfig { to: Destination::Glue(_), .. })) => {
                "dead letters have no table's schema; give a folder, `s3://…` or a queue"
            }
            (Source::Queue(from), Destination::Queue(to)) if from == to => "`--from` and `--to` are the same queue; choose another",
            (Source::Queues(from), Destination::Queue(to)) if to.starts_with(from) => "`--from` includes the queue of `--to`; choose another",
            (Source::Queues(_), _) if self.queue.drain.max_messages.is_some() => "`--max-messages` needs one queue as `--from`",
            (Source::Queue(_) | Source::Queues(_), _) => return Ok(()),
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
        self.access.allows(bucket)
    }
}

/// The position of the first pipeline that can't run beside the others, and why.
pub(super) fn find_clash(pipelines: &[PipelineConfig]) -> Option<(usize, String)> {
    let place = |destination: &Destination| match destination {
        Destination::Folder(path) => Some(resolve(path)),
        Destination::S3(path) => Some(path.to_string().into()),
        _ => None,
    };
    let outputs: HashMap<_, _> = pipelines
        .iter()
        .filter_map(|pipeline| Some((place(&pipeline.to)?, &pipeline.name)))
        .collect();
    let numbered = || pipelines.iter().enumerate();
    let exposed = numbered().find_map(|(position, pipeline)| {
        let letters = place(&pipeline.dead_letter.as_ref()?.to)?;
        let owner = letters.ancestors().find_map(|folder| outputs.get(folder))?;
        Some((position, format!("`dead_letter` lies within the `to` of pipeline `{owner}`, whose readers would see records that no plugin has redacted; choose another place")))
    });
    let second_reader = numbered().filter(|(_, pipeline)| pipeline.from == Source::Stdin).nth(1);
    exposed.or(second_reader.map(|(position, _)| {
        (position, "only one pipeline can read standard input; give this one another `from`".into())
    }))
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
        match text.split_once("://") {
            None if text == "-" => Ok(Self::Stdin),
            None if text.starts_with("arn:") => {
                Err("give a queue as `sqs://NAME` or by its URL, not by its ARN".into())
            }
            None if !text.is_empty() => Ok(Self::Path(text.into())),
            Some(("file", path)) => Ok(Self::Path(path.into())),
            _ if let Some(queue) = Sqs::parse(text) => Ok(Self::Queue(queue.into())),
            Some(("sqs", name)) if let Some(prefix) = name.strip_suffix('*') && Sqs::parse(&format!("sqs://{prefix}x")).is_some() => {
                Ok(Self::Queues(prefix.into()))
            }
            #[cfg(feature = "sql")]
            Some(("glue", _)) => TableName::parse(text).map(Self::Table).ok_or_else(|| "give a table as `glue://db/table`".into()),
            #[cfg(not(feature = "sql"))]
            Some(("glue", _)) => Err("this build can't read tables; install one with the `sql` feature".into()),
            Some(("sqs", _)) => {
                Err("a queue's name has only letters, digits, `-` and `_`, and may end in `.fifo`"
                    .into())
            }

            _ => (S3Path::parse(text).map(Self::Prefix)).ok_or_else(|| {
                "give `sqs://NAME`, `sqs://PREFIX*`, a queue URL, `s3://bucket/prefix`, `glue://db/table`, a file, a folder or `-`"
                    .into()
            }),
        }
    }
}
