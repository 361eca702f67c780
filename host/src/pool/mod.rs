//! The process's one pool of call slots, its one byte budget and its cores, shared fairly between
//! pipelines. Each is split so that what frees a resource never waits behind what takes one.

mod claim;
mod cpu;
mod fair;

use std::num::NonZero;
use std::sync::Arc;

use bytesize::ByteSize;
use tokio::sync::watch;

pub(crate) use claim::Claim;
use claim::Claims;
pub(crate) use cpu::Cpu;
pub(crate) use fair::Permit;
use fair::{Account, FairSemaphore};

use crate::error::{Error, Result};

/// A renewal, a write or delete, a long poll and a fetch.
const MIN_SLOTS: usize = 4;
const MIN_BYTES: usize = 4 << 20;

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// A receive that may wait for messages.
    LongPoll,
    /// Any other call that brings work in.
    Intake,
    /// Writes, deletes and releases.
    Outflow,
    Renewal,
}

/// The right to have one call in flight.
pub(crate) struct Slot {
    _call: Permit,
    _long_poll: Option<Permit>,
}

pub(crate) struct Pool {
    long_polls: FairSemaphore,
    intake: FairSemaphore,
    outflow: FairSemaphore,
    renewals: FairSemaphore,
    message_bytes: FairSemaphore,
    read_bytes: FairSemaphore,
    batch_bytes: FairSemaphore,
    cores: FairSemaphore,
    starved: Arc<watch::Sender<usize>>,
}

impl Pool {
    pub fn new(slots: usize, bytes: usize) -> Result<Self> {
        if slots < MIN_SLOTS {
            return Err(Error::Config(format!(
                "`--concurrency {slots}` is too small: receives, fetches, writes and renewals each \
                 need a slot, so give at least {MIN_SLOTS}"
            )));
        }
        if bytes < MIN_BYTES {
            return Err(Error::Config(format!(
                "`--memory` of {} is too small: give at least {}",
                ByteSize(bytes as u64),
                ByteSize(MIN_BYTES as u64)
            )));
        }
        let renewals = slots.div_ceil(16);
        let outflow = slots / 4;
        let intake = slots - renewals - outflow;
        Ok(Self {
            long_polls: FairSemaphore::new(intake / 2),
            intake: FairSemaphore::new(intake),
            outflow: FairSemaphore::new(outflow),
            renewals: FairSemaphore::new(renewals),
            message_bytes: FairSemaphore::new(bytes / 8),
            read_bytes: FairSemaphore::new(bytes / 8 * 3),
            // The last quarter is left for the one copy that a sink may make of each batch.
            batch_bytes: FairSemaphore::new(bytes / 4),
            cores: FairSemaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)),
            starved: Arc::default(),
        })
    }

    /// One pipeline's way into the pool.
    pub fn share(&self) -> Arc<Share> {
        Arc::new(Share {
            long_polls: self.long_polls.account(),
            intake: self.intake.account(),
            outflow: self.outflow.account(),
            renewals: self.renewals.account(),
            message_bytes: self.message_bytes.account(),
            reads: Arc::new(Claims::new(self.read_bytes.account())),
            batch_bytes: self.batch_bytes.account(),
            cpu: Cpu::new(self.cores.account()),
            starved: self.starved.clone(),
        })
    }
}

pub(crate) struct Share {
    long_polls: Account,
    intake: Account,
    outflow: Account,
    renewals: Account,
    message_bytes: Account,
    reads: Arc<Claims>,
    batch_bytes: Account,
    pub cpu: Cpu,
    starved: Arc<watch::Sender<usize>>,
}

impl Share {
    pub async fn slot(&self, lane: Lane) -> Slot {
        let (long_poll, calls) = match lane {
            Lane::LongPoll => (Some(self.long_polls.acquire(1).await), &self.intake),
            Lane::Intake => (None, &self.intake),
            Lane::Outflow => (None, &self.outflow),
            Lane::Renewal => (None, &self.renewals),
        };
        Slot { _call: calls.acquire(1).await, _long_poll: long_poll }
    }

    pub fn intake_slots(&self) -> usize {
        self.intake.capacity()
    }

    pub fn batch_capacity(&self) -> usize {
        self.batch_bytes.capacity()
    }

    /// Memory for held messages.
    pub async fn message_bytes(&self, bytes: usize) -> Permit {
        self.freed_by_commits(&self.message_bytes, bytes).await
    }

    /// Memory for records on their way to a sink.
    pub async fn batch_bytes(&self, bytes: usize) -> Permit {
        self.freed_by_commits(&self.batch_bytes, bytes).await
    }

    /// Memory for reading one object. It starts at nothing.
    pub fn claim(&self) -> Claim {
        self.reads.open()
    }

    /// How many tasks wait for memory that only a commit can free. Above 0, batches must flush.
    pub fn starved(&self) -> watch::Receiver<usize> {
        self.starved.subscribe()
    }

    async fn freed_by_commits(&self, account: &Account, bytes: usize) -> Permit {
        struct Starved<'a>(&'a watch::Sender<usize>);
        impl Drop for Starved<'_> {
            fn drop(&mut self) {
                self.0.send_modify(|count| *count -= 1);
            }
        }

        if let Some(permit) = account.try_acquire(bytes) {
            return permit;
        }
        self.starved.send_modify(|count| *count += 1);
        let _starved = Starved(&self.starved);
        account.acquire(bytes).await
    }
}

#[cfg(test)]
mod tests;
