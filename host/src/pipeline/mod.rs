//! Wires sources, plugins and destinations together, and runs them.

mod actions;
mod config;
mod dead_letters;
pub(crate) mod feeds;
mod fleet;
mod flow;
mod host;
pub(crate) mod iam;
mod letter;
mod messages;
mod outlet;
mod plugin_files;
mod progress;
mod reading;
mod repeats;
mod replay;
pub(crate) mod settings;
mod sources;
mod stage;
mod tenant;

pub(crate) use config::{PipelineConfig, Source};
pub(crate) use dead_letters::DeadLetterConfig;
pub(crate) use fleet::Fleet;
pub(crate) use host::Host;
pub(crate) use reading::Reading;
pub(crate) use tenant::{Status, Tenant};

/// How a run ended, if not with an error.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub reason: String,
    /// False if some input was neither delivered nor dead-lettered.
    pub is_complete: bool,
}
