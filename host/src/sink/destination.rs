//! What `--to` names, and the settings that go with it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use globset::GlobSet;
use reqwest::header::HeaderMap;
use url::Url;

use super::{Compression, Sink, Style, folder, glue, http, s3, sqs, stdout};
use crate::aws::{Aws, AwsContext, S3Path, Sqs, TableName};
use crate::error::{Error, Result, Secret};
use crate::sync::lock;

#[derive(Clone, PartialEq)]
pub(crate) enum Destination {
    Stdout,
    Folder(PathBuf),
    S3(S3Path),
    Glue(TableName),
    Http(Url),
    /// By name or URL.
    Queue(String),
    Custom(Custom),
    #[cfg(feature = "kafka")]
    Kafka {
        brokers: Vec<String>,
        topic: String,
    },
}

type Maker = Box<dyn Fn(&Arc<AwsContext>) -> Arc<dyn Sink> + Send + Sync>;

/// Makes an embedding program's own sink for each run, until it is let go.
#[derive(Clone)]
pub(crate) struct Custom(Arc<Mutex<Option<Maker>>>);

impl Custom {
    pub fn new(make: impl Fn(&Arc<AwsContext>) -> Arc<dyn Sink> + Send + Sync + 'static) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(make)))))
    }

    /// So that the program sees its sink dropped when the pipeline ends.
    pub fn let_go(&self) {
        lock(&self.0).take();
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SinkOptions {
    /// By default the sink's own.
    pub compression: Option<Compression>,
    pub csv_header: Option<Arc<[u8]>>,
    /// Keeps files from other users.
    pub is_private: bool,
    pub drops_unknown_fields: bool,
    pub request_timeout: Duration,
    /// Marked as sensitive.
    pub http_headers: HeaderMap,
    pub http_lanes: u32,
    pub kafka: KafkaOptions,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct KafkaOptions {
    pub allow_topics: Option<GlobSet>,
    pub uses_tls: bool,
    pub ca: Option<PathBuf>,
    pub sasl: Option<Sasl>,
}

#[derive(Clone, Debug)]
pub(crate) struct Sasl {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Mechanism {
    Plain,
    #[value(name = "scram-sha-256")]
    ScramSha256,
    #[value(name = "scram-sha-512")]
    ScramSha512,
}

impl Destination {
    /// Whether it holds files or a stream of lines.
    pub fn has_files(&self) -> bool {
        matches!(self, Self::Stdout | Self::Folder(_) | Self::S3(_))
    }

    pub fn check(&self, options: &SinkOptions) -> Result<()> {
        let is_known = match (self, options.compression.unwrap_or_default()) {
            (_, Compression::None) | (Self::Glue(_), Compression::Snappy) => true,
            #[cfg(feature = "kafka")]
            (Self::Kafka { .. }, _) => true,
            (Self::Queue(_) | Self::Custom(_), _) | (_, Compression::Snappy | Compression::Lz4) => {
                false
            }
            (_, Compression::Gzip | Compression::Zstd) => true,
        };
        let problem = if is_known {
            let Some(flag) = self.foreign_flag(options) else { return Ok(()) };
            format!("`{flag}` has no effect on {self}; remove it, or correct `--to`")
        } else {
            format!("{self} can't take that `--compress`; see `--help`")
        };
        Err(Error::Config(problem))
    }

    /// One that was given, and is for another kind of destination.
    fn foreign_flag(&self, options: &SinkOptions) -> Option<&'static str> {
        let is_kafka = match self {
            #[cfg(feature = "kafka")]
            Self::Kafka { .. } => true,
            _ => false,
        };
        let kafka = &options.kafka;
        let flags = [
            ("--drop-unknown-fields", options.drops_unknown_fields, matches!(self, Self::Glue(_))),
            ("--http-header-env", !options.http_headers.is_empty(), matches!(self, Self::Http(_))),
            ("--allow-topics", kafka.allow_topics.is_some(), is_kafka),
            ("--kafka-tls", kafka.uses_tls, is_kafka),
            ("--kafka-ca", kafka.ca.is_some(), is_kafka),
            ("--kafka-sasl", kafka.sasl.is_some(), is_kafka),
        ];
        flags
            .into_iter()
            .find(|&(_, is_given, applies)| is_given && !applies)
            .map(|(flag, ..)| flag)
    }

    pub async fn open(
        &self,
        aws: &Aws,
        context: &Arc<AwsContext>,
        options: &SinkOptions,
    ) -> Result<Arc<dyn Sink>> {
        let style = Style {
            compression: options.compression.unwrap_or_default(),
            csv_header: options.csv_header.clone(),
        };
        let cpu = context.share.cpu.clone();
        Ok(match self {
            Self::Stdout => Arc::new(stdout::Stdout::open(style)?),
            Self::Folder(path) => Arc::new(folder::Folder::open(path, options.is_private, style)?),
            Self::S3(path) => {
                Arc::new(s3::Bucket { s3: aws.s3().await, prefix: path.as_folder(), style, cpu })
            }
            Self::Glue(name) => Arc::new(glue::GlueTable::open(name, aws, context, options).await?),
            Self::Http(url) => Arc::new(http::Endpoint::open(url, options, cpu)?),
            Self::Custom(custom) => lock(&custom.0)
                .as_ref()
                .ok_or_else(|| Error::Config("the sink has served another pipeline".into()))?(
                context,
            ),
            Self::Queue(queue) => Arc::new(sqs::Queue::open(queue, aws, context).await?),
            #[cfg(feature = "kafka")]
            Self::Kafka { brokers, topic } => {
                Arc::new(super::kafka::Cluster::new(brokers, topic, options)?)
            }
        })
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let queue = || Sqs::parse(text).map(|queue| Self::Queue(queue.into()));
        let destination = match text.split_once("://") {
            None if text == "-" => Some(Self::Stdout),
            None => (!text.is_empty()).then(|| Self::Folder(text.into())),
            Some(("file", path)) => Some(Self::Folder(path.into())),
            Some(("glue", _)) => TableName::parse(text).map(Self::Glue),
            Some(("sqs", _)) => queue(),
            Some(("http" | "https", _)) => Url::parse(text).ok().and_then(|url| {
                if Sqs::is_aws_url(&url) { queue() } else { Some(Self::Http(url)) }
            }),
            #[cfg(feature = "kafka")]
            Some(("kafka", rest)) => rest
                .split_once('/')
                .filter(|(brokers, topic)| {
                    !brokers.is_empty() && !brokers.contains('@') && super::kafka::is_topic(topic)
                })
                .map(|(brokers, topic)| {
                    let with_port = |broker: &str| {
                        if broker.contains(':') { broker.into() } else { format!("{broker}:9092") }
                    };
                    Self::Kafka {
                        brokers: brokers.split(',').map(with_port).collect(),
                        topic: topic.into(),
                    }
                }),
            #[cfg(not(feature = "kafka"))]
            Some(("kafka", _)) => {
                return Err("this build has no Kafka; install one with the `kafka` feature");
            }
            Some(_) => S3Path::parse(text).map(Self::S3),
        };
        destination.ok_or(
            "give `-`, a folder, `s3://bucket/prefix/`, `glue://db/table`, `https://host/path`, `sqs://NAME` or `kafka://host:port/topic`",
        )
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => formatter.write_str("standard output"),
            Self::Folder(path) => path.display().fmt(formatter),
            Self::S3(path) => path.fmt(formatter),
            Self::Glue(name) => name.fmt(formatter),
            Self::Custom(_) => formatter.write_str("the program's sink"),
            Self::Http(url) => formatter.write_str(&url.origin().ascii_serialization()),
            Self::Queue(queue) => {
                write!(formatter, "sqs://{}", queue.rsplit('/').next().unwrap_or(queue))
            }
            #[cfg(feature = "kafka")]
            Self::Kafka { brokers, topic } => {
                write!(formatter, "kafka://{}/{topic}", brokers.join(","))
            }
        }
    }
}

/// A URL may hold a secret.
impl fmt::Debug for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
