//! How records are written to a destination. A pipeline's settings are the defaults of its outputs.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use reqwest::header::{HeaderName, HeaderValue};
use serde::Deserialize;

use super::values::{self, Count, Size, Time, choice, needs, secret};
use crate::error::{Error, Result};
use crate::sink::{
    Compression, Destination, KafkaOptions, Mechanism, Sasl, SendOptions, SinkOptions,
};

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Delivery")]
pub(crate) struct DeliverySettings {
    /// [default: none, or snappy for Glue]
    #[arg(long, value_name = "CODEC", alias = "compression")]
    #[serde(deserialize_with = "choice")]
    compress: Option<Compression>,
    /// The size at which a batch is written [default: the destination's own]
    #[arg(long, value_name = "SIZE")]
    batch_size: Option<Size>,
    /// How long a batch may wait to fill [default: the destination's own]
    #[arg(long, value_name = "TIME")]
    linger: Option<Time>,
    /// How long a failing write is retried [default: 2m]
    #[arg(long, value_name = "TIME")]
    delivery_deadline: Option<Time>,
    /// Spread records without a key evenly, also over partitions that are behind
    #[arg(long)]
    no_adaptive_partitioning: bool,
    /// For Glue: leave out fields that the table lacks, and don't reject their records
    #[arg(long)]
    drop_unknown_fields: bool,
    /// For HTTP and Kafka: how long one request may take [default: 30s]
    #[arg(long, value_name = "TIME")]
    request_timeout: Option<Time>,
    /// A header, and the environment variable that holds its value
    #[arg(long, value_name = "HEADER=VARIABLE")]
    http_header_env: Vec<String>,
    /// Requests in flight. Records of one key keep their order, and with 1 all do [default: 4]
    #[arg(long, value_name = "N")]
    http_concurrency: Option<Count<1, 1000>>,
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
    #[arg(long, value_name = "MECHANISM")]
    #[serde(deserialize_with = "choice")]
    kafka_sasl: Option<Mechanism>,
    /// Who signs in
    #[arg(long, value_name = "NAME")]
    kafka_user: Option<String>,
    /// The environment variable that holds the password
    #[arg(long, value_name = "NAME")]
    kafka_password_env: Option<String>,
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

impl DeliverySettings {
    /// The settings that are given, and are for other kinds of destination.
    pub fn misfits(&self, to: &Destination) -> Vec<&'static str> {
        let flags = [
            (
                "compress",
                self.compress.is_some(),
                self.compress.is_some_and(|codec| to.takes(codec)),
            ),
            ("drop-unknown-fields", self.drop_unknown_fields, matches!(to, Destination::Glue(_))),
            (
                "http-header-env",
                !self.http_header_env.is_empty(),
                matches!(to, Destination::Http(_)),
            ),
            ("allow-topics", !self.allow_topics.is_empty(), to.is_kafka()),
            ("kafka-tls", self.kafka_tls, to.is_kafka()),
            ("kafka-ca", self.kafka_ca.is_some(), to.is_kafka()),
            ("kafka-sasl", self.kafka_sasl.is_some(), to.is_kafka()),
        ];
        flags
            .into_iter()
            .filter(|&(_, is_given, fits)| is_given && !fits)
            .map(|(flag, ..)| flag)
            .collect()
    }

    /// With the pipeline's settings where it has none, but for the switches that it has `turned_off`.
    /// A sink ignores those that are for another kind, except for a codec.
    pub fn or(&self, pipeline: &Self, to: &Destination, turned_off: &[String]) -> Self {
        let (own, pipeline) = (self.clone(), pipeline.clone());
        let list = |own: Vec<String>, pipeline| if own.is_empty() { pipeline } else { own };
        let inherits = |key: &str, is_on: bool| is_on && !turned_off.iter().any(|off| off == key);
        Self {
            compress: own.compress.or(pipeline.compress.filter(|&codec| to.takes(codec))),
            batch_size: own.batch_size.or(pipeline.batch_size),
            linger: own.linger.or(pipeline.linger),
            delivery_deadline: own.delivery_deadline.or(pipeline.delivery_deadline),
            no_adaptive_partitioning: own.no_adaptive_partitioning
                || inherits("no_adaptive_partitioning", pipeline.no_adaptive_partitioning),
            drop_unknown_fields: own.drop_unknown_fields
                || inherits("drop_unknown_fields", pipeline.drop_unknown_fields),
            request_timeout: own.request_timeout.or(pipeline.request_timeout),
            http_header_env: list(own.http_header_env, pipeline.http_header_env),
            http_concurrency: own.http_concurrency.or(pipeline.http_concurrency),
            allow_topics: list(own.allow_topics, pipeline.allow_topics),
            kafka_tls: own.kafka_tls || inherits("kafka_tls", pipeline.kafka_tls),
            kafka_ca: own.kafka_ca.or(pipeline.kafka_ca),
            kafka_sasl: own.kafka_sasl.or(pipeline.kafka_sasl),
            kafka_user: own.kafka_user.or(pipeline.kafka_user),
            kafka_password_env: own.kafka_password_env.or(pipeline.kafka_password_env),
        }
    }

    pub fn send_options(&self) -> SendOptions {
        SendOptions {
            batch_bytes: self.batch_size.map(|size| size.0),
            linger: self.linger.map(|time| time.0),
            deadline: self.delivery_deadline.map_or(Duration::from_secs(120), |time| time.0),
            keeps_order: false,
            is_adaptive: !self.no_adaptive_partitioning,
        }
    }

    pub fn request_timeout(&self) -> Duration {
        self.request_timeout.map_or(Duration::from_secs(30), |time| time.0)
    }

    pub fn sink_options(&self) -> Result<SinkOptions> {
        let mechanism = ("kafka-sasl", self.kafka_sasl.is_some());
        for part in [
            ("kafka-user", self.kafka_user.is_some()),
            ("kafka-password-env", self.kafka_password_env.is_some()),
        ] {
            needs(mechanism, part).and(needs(part, mechanism))?;
        }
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
            request_timeout: self.request_timeout(),
            http_headers: self
                .http_header_env
                .iter()
                .map(|text| header(text))
                .collect::<Result<_>>()?,
            http_lanes: self.http_concurrency.map_or(4, |count| count.0 as u32),
            kafka: KafkaOptions {
                allow_topics: values::glob_set("--allow-topics", &self.allow_topics)?,
                uses_tls: self.kafka_tls,
                ca: self.kafka_ca.clone(),
                sasl: sasl.transpose()?,
            },
        })
    }
}
