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

use std::time::Duration;

pub(crate) use chain::{Allowance, Chain, Transformed, Unfinished, stage};
pub(crate) use engine::Engine;
pub(crate) use loaded::Plugin;
pub(crate) use outline::Outline;

#[derive(Clone, Debug)]
pub(crate) struct PluginConfig {
    /// A path, or a URL.
    pub source: String,
    /// In lower-case hex.
    pub sha256: Option<String>,
    /// JSON text.
    pub config: String,
    pub limits: Limits,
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
