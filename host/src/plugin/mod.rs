//! The wasmtime edge. Generated types stay in here, and nothing a guest returns leaves unchecked.

mod bindings;
mod chain;
mod engine;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod hooks;
mod instance;
mod loaded;
mod outline;
mod reply;
pub(crate) mod stock;

use std::time::Duration;

use globset::GlobSet;

pub(crate) use chain::{Allowance, Chain, Transformed, Unfinished, stage};
pub(crate) use engine::Engine;
pub(crate) use loaded::Plugin;
pub(crate) use outline::Outline;

use crate::record::matches_path;

#[derive(Clone, Debug)]
pub(crate) struct PluginConfig {
    /// A path, a URL, or the name of a stock plugin.
    pub source: String,
    /// Set if it runs a jq program: what errors call that.
    pub program: Option<String>,
    pub scope: Scope,
    /// In lower-case hex.
    pub sha256: Option<String>,
    /// JSON text.
    pub config: String,
    pub limits: Limits,
}

/// Which objects' records a transform sees, by their keys. By default it sees all.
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

/// Compilation has no other bound. Components that hold a Python or JavaScript engine take 20 MB.
pub(crate) const MAX_FILE_BYTES: usize = 64 << 20;

impl PluginConfig {
    pub fn is_remote(&self) -> bool {
        ["s3://", "https://", "http://"].iter().any(|scheme| self.source.starts_with(scheme))
    }

    /// Without a URL's credentials and query, which may be secrets.
    pub fn shown(&self) -> String {
        match url::Url::parse(&self.source).ok().filter(url::Url::has_host) {
            Some(url) => {
                format!("{}://{}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
            }
            None => self.source.clone(),
        }
    }

    /// `what` completes "plugin `x` …".
    pub fn refusal(&self, what: impl std::fmt::Display) -> crate::error::Error {
        crate::error::Error::Config(format!("plugin `{}` {what}", self.shown()))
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
