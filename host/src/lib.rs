//! penstock gets records out of S3, runs them through sandboxed plugins, and delivers them.
//!
//! The modules are listed from the top down, and each imports only those in later groups.

#[doc(hidden)]
pub mod cli;

mod pipeline;

mod objects;
mod queue;
mod sink;

mod aws;
mod batch;
mod format;
mod plugin;

mod policy;
mod pool;
mod record;

mod error;
mod stats;
mod sync;
