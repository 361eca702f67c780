//! The settings of destinations.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use reqwest::header::{HeaderName, HeaderValue};

use super::values::{self, secret};
use crate::error::{Error, Result};
use crate::pipeline::DeadLetterConfig;
use crate::sink::{
    Compression, Destination, KafkaOptions, Mechanism, Sasl, SendOptions, SinkOptions,
};

#[derive(Args)]
#[command(next_help_heading = "Delivery")]
pub(crate) struct DeliveryArgs {
    /// `-` for standard output, a folder, `s3://bucket/prefix/`, `glue://db/table`, `https://…`,
    /// `sqs://NAME` or `kafka://host:port/topic`
    #[arg(long, value_name = "DEST", default_value = "-", help_heading = None)]
    pub to: String,
    /// [default: none, or snappy for Glue]
    #[arg(long, value_name = "CODEC", alias = "compression")]
    compress: Option<Compression>,
    /// The size at which a batch is written [default: the destination's own]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    batch_size: Option<usize>,
    /// How long a batch may wait to fill [default: the destination's own]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    linger: Option<Duration>,
    /// How long a failing write is retried
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = values::duration)]
    delivery_deadline: Duration,
    /// Where rejects go, as they were before any plugin. Without it their messages stay on the queue
    #[arg(long, value_name = "DEST")]
    dead_letter: Option<String>,
    /// Store only where a reject came from. A replay then reads it from there
    #[arg(long, requires = "dead_letter")]
    dead_letter_origins_only: bool,
    /// Spread records without a key evenly, also over partitions that are behind
    #[arg(long)]
    no_adaptive_partitioning: bool,
    /// For Glue: leave out fields that the table lacks, and don't reject their records
    #[arg(long)]
    drop_unknown_fields: bool,
    /// For HTTP and Kafka: how long one request may take
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration)]
    request_timeout: Duration,
    /// A header, and the environment variable that holds its value
    #[arg(long, value_name = "HEADER=VARIABLE")]
    http_header_env: Vec<String>,
    /// Requests in flight. Records of one key keep their order, and with 1 all do
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=1000))]
    http_concurrency: u32,
    /// The topics that a plugin's route may choose. `*` matches any text
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    allow_topics: Vec<String>,
    /// Connect to Kafka by TLS
    #[arg(long)]
    kafka_tls: bool,
    /// The same, trusting only the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    kafka_ca: Option<PathBuf>,
    /// How to sign in to Kafka
    #[arg(long, value_name = "MECHANISM", requires_all = ["kafka_user", "kafka_password_env"])]
    kafka_sasl: Option<Mechanism>,
    /// Who signs in
    #[arg(long, value_name = "NAME", requires = "kafka_sasl")]
    kafka_user: Option<String>,
    /// The environment variable that holds the password
    #[arg(long, value_name = "NAME", requires = "kafka_sasl")]
    kafka_password_env: Option<String>,
}

/// The text is left out of the error, since a URL may hold a secret.
fn destination(flag: &str, text: &str) -> Result<Destination> {
    text.parse().map_err(|cure| Error::Config(format!("`{flag}` names no destination; {cure}")))
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let wrong = || {
        Error::Config("give `--http-header-env` as `Authorization=VARIABLE`, where the variable holds one line".into())
    };
    let (name, variable) = text.split_once('=').ok_or_else(wrong)?;
    let mut value: HeaderValue =
        secret("--http-header-env", variable)?.0.trim().parse().map_err(|_| wrong())?;
    value.set_sensitive(true);
    Ok((name.parse().map_err(|_| wrong())?, value))
}

impl DeliveryArgs {
    pub fn destination(&self) -> Result<Destination> {
        destination("--to", &self.to)
    }

    pub fn dead_letter(&self) -> Result<Option<DeadLetterConfig>> {
        let to =
            self.dead_letter.as_ref().map(|to| destination("--dead-letter", to)).transpose()?;
        Ok(to.map(|to| DeadLetterConfig { to, origins_only: self.dead_letter_origins_only }))
    }

    pub fn send_options(&self) -> SendOptions {
        SendOptions {
            batch_bytes: self.batch_size,
            linger: self.linger,
            deadline: self.delivery_deadline,
            keeps_order: false,
            is_adaptive: !self.no_adaptive_partitioning,
            must_deliver: true,
            is_counted: true,
        }
    }

    pub fn sink_options(&self) -> Result<SinkOptions> {
        let sasl =
            self.kafka_sasl.zip(self.kafka_user.clone()).zip(self.kafka_password_env.as_ref());
        let sasl = sasl.map(|((mechanism, user), name)| {
            Result::<_>::Ok(Sasl {
                mechanism,
                user,
                password: secret("--kafka-password-env", name)?,
            })
        });
        Ok(SinkOptions {
            compression: self.compress,
            csv_header: None,
            is_private: false,
            drops_unknown_fields: self.drop_unknown_fields,
            request_timeout: self.request_timeout,
            http_headers: self
                .http_header_env
                .iter()
                .map(|text| header(text))
                .collect::<Result<_>>()?,
            http_lanes: self.http_concurrency,
            kafka: KafkaOptions {
                allow_topics: values::glob_set("--allow-topics", &self.allow_topics)?,
                uses_tls: self.kafka_tls,
                ca: self.kafka_ca.clone(),
                sasl: sasl.transpose()?,
            },
        })
    }
}
