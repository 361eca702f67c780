//! What an embedding program sees. All of it stays for good, so it is kept small, and shows no
//! type of another crate but AWS's configuration and `futures`' `Stream`.

mod host;
mod pipeline;
mod sink;
#[cfg(feature = "sql")]
mod table;

pub use host::{Host, HostBuilder};
pub use pipeline::{Pipeline, Plugin, Running, Summary};
pub use sink::{Batch, Batches, PendingBatch, Record, Sink, SinkError};
#[cfg(feature = "sql")]
pub use table::{Progress, Rows, SelectEvent, Selection, Table};

/// Why something could not start, or had to stop. Its text names the thing and the cure.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(crate::error::Error);

impl Error {
    /// Whether the request itself was wrong, so that trying it again is no use.
    pub fn is_configuration(&self) -> bool {
        matches!(self.0, crate::error::Error::Config(_))
    }

    fn configuration(text: impl Into<String>) -> Self {
        Self(crate::error::Error::Config(text.into()))
    }
}
