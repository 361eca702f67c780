//! The host, and the life of each pipeline: start, restart, reload and stop.

mod fleet;
mod host;
mod open;
mod open_files;
mod plugin_files;
mod run;
mod tenant;

pub(crate) use fleet::Fleet;
pub(crate) use host::Host;
pub(crate) use tenant::{Status, Tenant};
