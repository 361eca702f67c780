//! The pool that a program's pipelines, tables and buffers share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use tokio::sync::OnceCell;

use super::{Error, Pipeline, Running};
use crate::halt::Halt;
use crate::runtime;
use crate::source::queue::buffers::ReceiveBuffers;

/// One pool of call slots, one byte budget and one compiler. It runs on the caller's tokio runtime,
/// installs no signal handler and keeps no global state. Clones are the same host.
#[derive(Clone)]
pub struct Host(pub(super) Arc<runtime::Host>);

/// The settings of a [`Host`].
#[derive(Clone, Debug)]
#[must_use]
pub struct HostBuilder {
    slots: usize,
    bytes: usize,
    cache_folder: Option<PathBuf>,
    aws: Option<SdkConfig>,
    stop_timeout: Duration,
}

impl HostBuilder {
    /// Network calls in flight; 256 by default.
    pub fn concurrency(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// The budget for messages and records in memory; 512 MiB by default.
    pub fn memory(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    /// Keeps compiled plugins there. It is native code, so nobody else may write to the folder.
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }

    /// By default AWS settings are loaded the standard way, when they are first needed. Retries and
    /// timeouts are always penstock's own.
    pub fn aws_config(self, config: SdkConfig) -> Self {
        Self { aws: Some(config), ..self }
    }

    /// How long the stop of a pipeline may take; 25 seconds by default. What is not finished by then
    /// is left at its source.
    pub fn stop_timeout(self, timeout: Duration) -> Self {
        // Far from overflowing an instant.
        Self { stop_timeout: timeout.min(Duration::from_secs(u32::MAX.into())), ..self }
    }

    /// Fails if the pool or the budget is too small to work.
    pub fn build(self) -> Result<Host, Error> {
        let host = runtime::Host::new(
            self.slots,
            self.bytes,
            self.cache_folder,
            Arc::new(OnceCell::new_with(self.aws)),
            self.stop_timeout,
        );
        Ok(Host(Arc::new(host.map_err(Error)?)))
    }
}

impl Host {
    /// Starts from the defaults of the `penstock` command, but with no cache folder.
    pub fn builder() -> HostBuilder {
        HostBuilder {
            slots: runtime::Host::SLOTS.into(),
            bytes: runtime::Host::BYTES,
            cache_folder: None,
            aws: None,
            stop_timeout: Halt::TIMEOUT,
        }
    }

    /// Checks a pipeline, loads its plugins and starts it, beside those that are running.
    pub async fn add(&self, pipeline: Pipeline) -> Result<Running, Error> {
        pipeline.start(&self.0).await
    }

    /// Buffers for at most `max_buffers` queues; see [`ReceiveBuffers::MAX_BUFFERS`].
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn receive_buffers(&self, max_buffers: usize) -> ReceiveBuffers {
        let store = self.0.plain_store();
        ReceiveBuffers::new(store.aws, store.context, max_buffers)
    }

    /// A handle on `glue://db/table`, an Iceberg table's URL, `s3://bucket/prefix`, a folder or a file.
    /// Nothing is read yet.
    #[cfg(feature = "sql")]
    pub fn table(&self, source: &str) -> Result<super::Table, Error> {
        Ok(super::Table::new(self.0.plain_store(), source.parse().map_err(Error::configuration)?))
    }
}
