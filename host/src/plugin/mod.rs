//! The boundary to wasmtime. Generated types stay in this module, and all that a guest returns is
//! checked here.

mod bindings;
mod chain;
mod compiled;
mod decode;
mod engine;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod hooks;
mod instance;
mod loaded;
mod logging;
mod lookup;
mod memory;
mod reply;
mod routes;
pub(crate) mod stock;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use globset::GlobSet;

pub(crate) use chain::{Allowance, Chain, Transformed, Unfinished, stage};
pub(crate) use compiled::Compiled;
pub(crate) use decode::{DecodedPiece, Piece};
pub(crate) use engine::Engine;
pub(crate) use loaded::Plugin;
pub(crate) use lookup::{LookupTable, LookupTables, TableBuilder, is_ip_range};

use crate::record::matches_path;

#[derive(Clone, Debug)]
pub(crate) struct PluginConfig {
    /// A path, a URL, or the name of a stock plugin.
    pub source: String,
    /// Set if an embedding program has passed the component's bytes. `source` is then only a name.
    pub bytes: Option<Component>,
    /// The first folder in which a name is looked for.
    pub uploads: Option<PathBuf>,
    /// Set if the plugin runs a jq program: the name for that program in error messages.
    pub program: Option<String>,
    pub scope: Scope,
    /// In lower-case hex.
    pub sha256: Option<String>,
    /// JSON text.
    pub config: String,
    pub limits: Limits,
    pub quotas: Quotas,
    /// Maps the name of each lookup table to its path or S3 URL.
    pub lookups: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Component(pub Arc<[u8]>);

impl std::fmt::Debug for Component {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.0.len())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Hook {
    /// What becomes of each record
    Transform,
    /// Which objects a message announces
    #[value(alias = "classify-message")]
    Classify,
    /// Whether a failed call is retried
    ClassifyFailure,
    /// How many receives to send to the queue, and when to stop
    Drain,
    /// The records of a file in a format of your own
    Decode,
}

impl Hook {
    /// Its interface in the WIT.
    pub fn name(self) -> &'static str {
        ["transform", "classify-message", "classify-failure", "drain", "decode"][self as usize]
    }
}

/// What a plugin may do over many calls.
#[derive(Clone, Debug)]
pub(crate) struct Quotas {
    /// The hooks that the plugin may have. `None` allows all.
    pub hooks: Option<Vec<Hook>>,
    /// Shared with the other plugins of the pipeline.
    pub cpu_a_minute: Option<Duration>,
    /// Counts distinct routes.
    pub routes_a_minute: Option<usize>,
    pub empty_receives_a_minute: u32,
}

impl Default for Quotas {
    fn default() -> Self {
        // Five a second, which is what the standard policy makes with short polls.
        Self {
            hooks: None,
            cpu_a_minute: None,
            routes_a_minute: None,
            empty_receives_a_minute: 300,
        }
    }
}

/// Which objects a decoder or a transform sees, by their keys. By default it sees all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    pub all_of: Vec<GlobSet>,
    pub none_of: Option<GlobSet>,
}

impl Scope {
    pub fn has(&self, source: &str) -> bool {
        let is_in = |set: &GlobSet| {
            let is_match = |name: &str| set.is_match(name);
            match source.strip_prefix("s3://").and_then(|path| path.split_once('/')) {
                Some((_bucket, key)) => is_match(key),
                None => source
                    .strip_prefix("file://")
                    .map_or(is_match(source), |path| matches_path(path, is_match)),
            }
        };
        self.all_of.iter().all(is_in) && !self.none_of.as_ref().is_some_and(is_in)
    }
}

/// The only bound on the cost of compiling. Components that hold a Python or JavaScript engine take
/// 20 MB.
pub(crate) const MAX_FILE_BYTES: usize = 64 << 20;

impl PluginConfig {
    pub fn is_remote(&self) -> bool {
        let schemes = ["s3://", "https://", "http://"];
        self.bytes.is_none() && schemes.iter().any(|scheme| self.source.starts_with(scheme))
    }

    /// Without a URL's credentials and query, which may be secrets.
    pub fn redacted_source(&self) -> String {
        match url::Url::parse(&self.source).ok().filter(url::Url::has_host) {
            Some(url) => {
                format!("{}://{}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
            }
            None => self.source.clone(),
        }
    }

    /// `what` completes "plugin `x` …".
    pub fn refusal(&self, what: impl std::fmt::Display) -> crate::error::Error {
        crate::error::Error::Config(format!("plugin `{}` {what}", self.redacted_source()))
    }
}

/// What one call of one instance may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub time: Duration,
    pub memory_bytes: usize,
    pub output_bytes: usize,
}

#[cfg(test)]
mod standard_tests;
