//! The settings that go with a destination.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use globset::GlobSet;
use reqwest::header::HeaderMap;

use super::lines::Compression;
use crate::error::Secret;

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

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Mechanism {
    Plain,
    #[value(name = "scram-sha-256")]
    ScramSha256,
    #[value(name = "scram-sha-512")]
    ScramSha512,
}
