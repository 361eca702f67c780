//! The wasmtime edge. Generated types stay in here, and nothing a guest returns leaves unchecked.

mod bindings;
mod chain;
mod engine;
mod hooks;
mod instance;
mod loaded;
mod reply;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use chain::{Chain, Transformed};
pub(crate) use engine::Engine;
pub(crate) use loaded::Plugin;

#[derive(Clone, Debug)]
pub(crate) struct PluginConfig {
    pub path: PathBuf,
    /// JSON text.
    pub config: String,
    pub limits: Limits,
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
