//! What every destination does. It answers with values, and never calls back.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::delivery::Delivery;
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
        is_pooled: true,
        screens: false,
    };
}

/// The answer to a write. The default says that every record was taken.
#[derive(Default)]
pub(crate) struct Written {
    /// By the records' numbers within the delivery, in any order.
    pub missed: Vec<(usize, Miss)>,
}

/// Why one record of a write was not taken.
pub(crate) enum Miss {
    /// The destination will never take it.
    Refused(String),
    Failed(CallError),
    /// It was held back, since an earlier one failed.
    Untried,
}

/// What about its records has made a whole write fail. Smaller writes then find those at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Size,
    Content,
    /// All records of a write have one route, so all are at fault.
    Route,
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
        Some(1)
    }

    /// How many partitions a route has. One try.
    async fn partitions(&self, _route: &str) -> Result<u32, CallError> {
        Ok(1)
    }

    /// One try. After an error the same delivery comes again, with the same id.
    async fn write(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError>;

    /// Follows each write. Once it returns, the records that were taken are durable, and their
    /// messages may be deleted. After an error, the write comes again too.
    async fn commit(&self, _delivery: &Arc<Delivery>) -> Result<(), CallError> {
        Ok(())
    }

    /// Removes what a write has left behind, after it was cut off.
    async fn abandon(&self, _delivery: &Arc<Delivery>) {}

    fn blame(&self, _error: &CallError) -> Option<Blame> {
        None
    }
}

/// For a sink that judges each record alone.
pub(super) fn screen_each(
    batch: &Batch,
    fault: impl Fn(usize, &[u8]) -> Option<String>,
) -> Vec<(usize, String)> {
    let records = batch.records.iter().enumerate();
    records.filter_map(|(position, record)| Some((position, fault(position, record)?))).collect()
}
