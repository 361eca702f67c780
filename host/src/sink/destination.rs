//! What `--to` names.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use url::Url;

use super::contract::Sink;
use super::http::{Api, Service};
use super::lines::{Compression, Style};
use super::options::{FileFormat, SinkOptions};
use super::parquet_files::{FileStore, ParquetFiles};
use super::preview::Preview;
use super::uploads::Uploads;
use super::{folder, glue, http, s3, sqs, stdout};
use crate::aws::{Aws, AwsContext, S3Path, Sqs, TableName};
use crate::catalog::TableDescription;
use crate::error::{Error, Result};
use crate::iceberg::{IcebergOptions, TableAddress};
use crate::objects::{refuse_mistyped_url, resolve};
use crate::sync::lock;

#[derive(Clone, PartialEq)]
pub(crate) enum Destination {
    Stdout,
    Folder(PathBuf),
    S3(S3Path),
    /// Glue says whether it is an Iceberg table.
    Glue(TableName),
    Iceberg(TableAddress),
    Http(Url),
    Service(Service),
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

/// Makes an embedding program's own sink for each run, until [`close_handle`](Self::close_handle) is called.
#[derive(Clone)]
pub(crate) struct Custom(Arc<Mutex<Option<Maker>>>);

impl Custom {
    pub fn new(make: impl Fn(&Arc<AwsContext>) -> Arc<dyn Sink> + Send + Sync + 'static) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(make)))))
    }

    /// Drops the factory, so that the program sees its sink dropped when the pipeline ends.
    pub fn close_handle(&self) {
        lock(&self.0).take();
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Destination {
    /// Whether it holds files or a stream of lines.
    pub fn has_files(&self) -> bool {
        matches!(self, Self::Stdout | Self::Folder(_) | Self::S3(_))
    }

    /// Where it is, if it is or may be an Iceberg table.
    pub fn table(&self) -> Option<TableAddress> {
        match self {
            Self::Glue(name) => Some(TableAddress::Glue(name.clone())),
            Self::Iceberg(address) => Some(address.clone()),
            _ => None,
        }
    }

    pub fn is_kafka(&self) -> bool {
        #[cfg(feature = "kafka")]
        if matches!(self, Self::Kafka { .. }) {
            return true;
        }
        false
    }

    /// The URL, if the destination speaks HTTP.
    pub fn url(&self) -> Option<&Url> {
        match self {
            Self::Http(url) | Self::Service(Service { url, .. }) => Some(url),
            _ => None,
        }
    }

    pub fn api(&self) -> Option<Api> {
        if let Self::Service(service) = self { Some(service.api) } else { None }
    }

    pub fn takes(&self, compression: Compression, is_parquet: bool) -> bool {
        match (self, compression) {
            (_, Compression::None) => true,
            _ if self.is_kafka() => true,
            (Self::Queue(_) | Self::Custom(_), _) | (_, Compression::Lz4) => false,
            (_, Compression::Snappy) => is_parquet,
            (Self::Service(service), Compression::Zstd) => service.api == Api::Otlp,
            (_, Compression::Gzip | Compression::Zstd) => true,
        }
    }

    /// The same for every spelling of one place, and free of passwords and queries, which may
    /// change. Checkpoints store a hash of it, so its form can never change.
    pub fn identity(&self) -> String {
        match self {
            Self::Stdout => "-".into(),
            Self::Folder(path) => format!("file://{}", resolve(path).display()),
            Self::S3(path) => path.as_folder().to_string(),
            Self::Http(url) => format!("{self}{}", url.path()),
            Self::Service(service) => service.identity(),
            Self::Queue(queue) if queue.contains('/') => queue.trim_end_matches('/').into(),
            Self::Custom(_) => "custom".into(),
            _ => self.to_string(),
        }
    }

    /// For a dry run. It prints what the destination would get, each line after `prefix`.
    pub async fn preview(
        &self,
        aws: &Arc<Aws>,
        context: &Arc<AwsContext>,
        options: &SinkOptions,
        prefix: String,
    ) -> Result<Arc<dyn Sink>> {
        // The real sink knows which records it could never take. A folder is not opened, since that
        // would create it.
        let real: Option<Arc<dyn Sink>> = match self {
            Self::Folder(_) | Self::S3(_) if options.files.format == FileFormat::Parquet => {
                Some(Arc::new(ParquetFiles::new(None, options, context)))
            }
            Self::Stdout | Self::Folder(_) | Self::S3(_) | Self::Custom(_) => None,
            _ => Some(self.open(aws, context, options).await?),
        };
        Ok(Arc::new(Preview::open(real, prefix)?))
    }

    pub async fn open(
        &self,
        aws: &Arc<Aws>,
        context: &Arc<AwsContext>,
        options: &SinkOptions,
    ) -> Result<Arc<dyn Sink>> {
        let style = Style {
            compression: options.compression.unwrap_or_default(),
            csv_header: options.csv_header.clone(),
        };
        let is_parquet = options.files.format == FileFormat::Parquet;
        let files = |store: Box<dyn FileStore>| -> Arc<dyn Sink> {
            if is_parquet {
                Arc::new(ParquetFiles::new(Some(store), options, context))
            } else {
                Arc::from(store as Box<dyn Sink>)
            }
        };
        Ok(match self {
            Self::Stdout => Arc::new(stdout::Stdout::open(style)?),
            Self::Folder(path) => {
                let mut folder = folder::Folder::open(path, options.is_private, style)?;
                if is_parquet {
                    folder.extension = "parquet".into();
                } else if path.extension().is_some_and(|ending| ending == "parquet") {
                    tracing::warn!(
                        "{self} is a folder that gets lines of text; for Parquet files, give `--to-format parquet`"
                    );
                }
                if path.join("metadata/version-hint.text").exists() {
                    tracing::warn!(
                        "{self} holds an Iceberg table, which these files don't join; to add rows to it, give `--to iceberg://{}`",
                        resolve(path).display()
                    );
                }
                files(Box::new(folder))
            }
            Self::S3(path) => files(Box::new(s3::Bucket {
                uploads: Uploads::new(aws.s3().await, options.files.writes.clone()),
                prefix: path.as_folder(),
                style,
                cpu: context.share.cpu.clone(),
            })),
            Self::Glue(name) => open_glue(name, aws, context, options).await?,
            Self::Iceberg(address) => open_iceberg(address, aws, context, options).await?,
            Self::Http(url) => Arc::new(http::Endpoint::open(url, options, context)?),
            Self::Service(service) => match service.api {
                Api::Bulk => Arc::new(http::Bulk::open(service, aws, context, options).await?),
                Api::Otlp => Arc::new(http::Otlp::open(service, context, options)?),
                Api::Splunk => Arc::new(http::Splunk::open(service, context, options)?),
            },
            Self::Custom(custom) => lock(&custom.0)
                .as_ref()
                .ok_or_else(|| Error::Config("the sink has served another pipeline".into()))?(
                context,
            ),
            Self::Queue(queue) => Arc::new(sqs::Queue::open(queue, aws, context).await?),
            #[cfg(feature = "kafka")]
            Self::Kafka { brokers, topic } => {
                Arc::new(super::kafka::Cluster::open(brokers, topic, aws, context, options).await?)
            }
        })
    }
}

async fn open_glue(
    name: &TableName,
    aws: &Arc<Aws>,
    context: &AwsContext,
    options: &SinkOptions,
) -> Result<Arc<dyn Sink>> {
    let name = match TableDescription::load(&aws.glue().await?, context, name).await {
        Err(failed)
            if options.iceberg.creation.is_some()
                && failed.error.has_code(&["EntityNotFoundException"]) =>
        {
            name.clone()
        }
        Err(failed) if failed.error.has_code(&["EntityNotFoundException"]) => {
            let error = Error::from(failed);
            return Err(Error::Failed(format!(
                "{error}, or give `--create-table` to make an Iceberg table"
            )));
        }
        Err(failed) => return Err(failed.into()),
        Ok(described) if described.is_iceberg() => described.name,
        Ok(_) if options.iceberg != IcebergOptions::default() => {
            return Err(Error::Config(format!(
                "{name} is not an Iceberg table, so it can't have each record exactly once; name a new table, or remove `--create-table` and the other flags for Iceberg"
            )));
        }
        Ok(described) => {
            return Ok(Arc::new(glue::GlueTable::open(described, aws, context, options).await?));
        }
    };
    open_iceberg(&TableAddress::Glue(name), aws, context, options).await
}

#[cfg(feature = "iceberg")]
async fn open_iceberg(
    address: &TableAddress,
    aws: &Arc<Aws>,
    context: &AwsContext,
    options: &SinkOptions,
) -> Result<Arc<dyn Sink>> {
    Ok(Arc::new(
        Box::pin(super::iceberg::IcebergTable::open(address, aws, context, options)).await?,
    ))
}

#[cfg(not(feature = "iceberg"))]
async fn open_iceberg(
    address: &TableAddress,
    _: &Arc<Aws>,
    _: &AwsContext,
    _: &SinkOptions,
) -> Result<Arc<dyn Sink>> {
    Err(address.lacks_the_feature())
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let queue = || Sqs::parse(text).map(|queue| Self::Queue(queue.into()));
        let destination = match text.split_once("://") {
            None if text == "-" => Some(Self::Stdout),
            None => {
                refuse_mistyped_url(text)?;
                (!text.is_empty()).then(|| Self::Folder(text.into()))
            }
            Some((scheme, rest)) if let Some(service) = Service::parse(scheme, rest) => {
                Some(Self::Service(service?))
            }
            Some((scheme, rest)) if let Some(address) = TableAddress::parse(scheme, rest) => {
                Some(Self::Iceberg(address?))
            }
            Some(("file", path)) => Some(Self::Folder(path.into())),
            Some(("glue", _)) => {
                Some(Self::Glue(TableName::parse(text).ok_or("give a table as `glue://db/table`")?))
            }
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
                return Err("this build has no Kafka; install one with the `kafka` feature".into());
            }
            Some(_) => S3Path::parse(text).map(Self::S3),
        };
        destination.ok_or_else(||
            "give `-`, a folder, `s3://bucket/prefix/`, `glue://db/table`, `iceberg:///FOLDER`, `iceberg+https://catalog/namespace/table`, `https://host/path`, `sqs://NAME`, `kafka://host:port/topic`, `opensearch://host:port/index`, `elasticsearch://host:port/index`, `otlp://host:port` or `splunk://host:port`".into(),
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
            Self::Iceberg(address) => address.fmt(formatter),
            Self::Custom(_) => formatter.write_str("the program's sink"),
            Self::Http(url) => formatter.write_str(&url.origin().ascii_serialization()),
            Self::Service(service) => service.fmt(formatter),
            Self::Queue(queue) => {
                write!(formatter, "sqs://{}", Sqs::name_of(queue))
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
