//! Destinations, and the sender that batches records for them. A write that returns `Ok` is
//! durable, since messages are deleted on the strength of it.

mod delivery;
mod destination;
mod direct;
mod folder;
mod glue;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod names;
mod s3;
mod sender;
mod split;
mod sqs;
mod stdout;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub(crate) use delivery::{Delivery, Provenance};
pub(crate) use destination::{Custom, Destination, KafkaOptions, Mechanism, Sasl, SinkOptions};
pub(crate) use lines::{Compression, Style, as_line};
pub(crate) use names::RunId;
pub(crate) use sender::{SendOptions, Sender};
pub(crate) use writer::Refusals;

use crate::aws::CallError;
use crate::record::Batch;

/// How a sink likes its batches unless the user says otherwise.
#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub batch_bytes: usize,
    pub batch_records: usize,
    pub linger: Duration,
    /// For one partition. 1 if readers see records in the order of the writes.
    pub writes_in_flight: usize,
    /// Whether routes make a difference.
    pub has_routes: bool,
    /// Whether a route can have several partitions.
    pub has_partitions: bool,
    /// Whether a write takes a slot of the pool.
    pub is_pooled: bool,
    /// Whether [`Sink::screen`] does anything.
    pub screens: bool,
}

impl Profile {
    pub const FILES: Self = Self {
        batch_bytes: 32 << 20,
        batch_records: usize::MAX / 2,
        linger: Duration::from_secs(10),
        writes_in_flight: 4,
        has_routes: true,
        has_partitions: false,
        is_pooled: true,
        screens: false,
    };
}

#[async_trait]
pub(crate) trait Sink: Send + Sync {
    fn profile(&self) -> Profile;

    /// Sees records while their originals are still at hand, and may set their routes and keys.
    /// Returns the position of each that it can never take, with the reason. It may be heavy.
    fn screen(&self, _batch: &mut Batch, _source: &str) -> Vec<(usize, String)> {
        Vec::new()
    }

    /// What [`partitions`](Self::partitions) has lately said.
    fn known_partitions(&self, _route: &str) -> Option<u32> {
        None
    }

    /// How many partitions a route has. One try.
    async fn partitions(&self, _route: &str) -> Result<u32, CallError> {
        Ok(1)
    }

    /// One try.
    async fn write(&self, delivery: &Arc<Delivery>) -> Result<(), CallError>;
}

/// For a sink that judges each record alone.
fn screen_each(
    batch: &Batch,
    fault: impl Fn(usize, &[u8]) -> Option<String>,
) -> Vec<(usize, String)> {
    let records = batch.records.iter().enumerate();
    records.filter_map(|(position, record)| Some((position, fault(position, record)?))).collect()
}
