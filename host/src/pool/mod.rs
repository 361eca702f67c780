//! The process's one pool of call slots, its one byte budget and its cores, shared fairly between
//! pipelines. Each is split so that what frees a resource never waits behind what takes one.

mod cpu;
mod fair;
mod polls;
mod reservation;
mod threads;

use std::num::NonZero;
use std::sync::Arc;

use bytesize::ByteSize;
use tokio::sync::watch;

pub(crate) use cpu::{CallTime, Cpu, JobTime};
pub(crate) use fair::Permit;
use fair::{Account, FairSemaphore, Kind, Membership};
use polls::{PollSlots, Polls};
pub(crate) use reservation::{ReadBudget, Reservation};
pub(crate) use threads::Threads;

use crate::error::{Error, Result};
use crate::stats::Stats;

/// One slot each for a renewal, a write or delete, a long poll and a fetch.
const MIN_SLOTS: usize = 4;
const MIN_BYTES: usize = 4 << 20;

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// A receive that may wait for messages.
    LongPoll,
    /// Any other call that brings work in.
    Intake,
    /// Writes, deletes and releases.
    Outflow,
    Renewal,
}

/// Memory that only a commit frees.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Budget {
    /// For messages that are held.
    Messages,
    /// For records on their way to a sink.
    Batches,
    /// Separate from `Batches`, since a refused batch is freed only once its dead letters are
    /// written.
    DeadLetters,
    /// For plugin output that exceeds what the reader has reserved.
    Replies,
}

/// The right to have one call in flight.
pub(crate) struct Slot {
    _call: Option<Permit>,
    _long_poll: Option<Permit>,
}

/// A pipeline's weight and caps in the pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    pub weight: u16,
    pub max_slots: Option<usize>,
    pub max_bytes: Option<usize>,
}

impl Default for Quota {
    fn default() -> Self {
        Self { weight: 1, max_slots: None, max_bytes: None }
    }
}

pub(crate) struct Pool {
    /// In the order of [`divide`].
    parts: [FairSemaphore; 9],
    turns: FairSemaphore,
    threads: Arc<Threads>,
    polls: Arc<PollSlots>,
    /// Whether a long poll takes an intake slot too.
    polls_take_slots: bool,
}

/// Divides the slots into long polls, intake, outflow and renewals, and the bytes into messages,
/// reads, batches, dead letters and replies. The remaining bytes are for the one copy that a sink
/// may make of each batch.
fn divide(slots: usize, bytes: usize) -> [usize; 9] {
    let (renewals, outflow) = (slots.div_ceil(16), slots / 4);
    let intake = slots - renewals - outflow;
    [
        intake / 2,
        intake,
        outflow,
        renewals,
        bytes / 8,
        bytes / 8 * 3,
        bytes / 4,
        bytes / 16,
        bytes / 16,
    ]
}

/// Each value comes with the flag that set it, for the error message.
fn check_size(
    (slots_flag, slots): (&str, usize),
    (bytes_flag, bytes): (&str, usize),
) -> Result<()> {
    if slots < MIN_SLOTS {
        return Err(Error::Config(format!(
            "`{slots_flag} {slots}` is too small: receives, fetches, writes and renewals each \
                 need a slot, so give at least {MIN_SLOTS}"
        )));
    }
    if bytes < MIN_BYTES {
        return Err(Error::Config(format!(
            "`{bytes_flag}` of {} is too small: give at least {}",
            ByteSize(bytes as u64),
            ByteSize(MIN_BYTES as u64)
        )));
    }
    Ok(())
}

impl Quota {
    pub fn check(&self) -> Result<()> {
        check_size(
            ("--max-slots", self.max_slots.unwrap_or(MIN_SLOTS)),
            ("--max-memory", self.max_bytes.unwrap_or(MIN_BYTES)),
        )
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

impl Pool {
    /// `long_polls` gives long polls their own limit. Without it they use some of the `slots`.
    pub fn new(slots: usize, bytes: usize, long_polls: Option<usize>) -> Result<Self> {
        check_size(("--concurrency", slots), ("--memory", bytes))?;
        if long_polls == Some(0) {
            return Err(Error::Config("`--long-polls` must be at least 1".into()));
        }
        let (cores, mut parts) = (cores(), divide(slots, bytes));
        parts[0] = long_polls.unwrap_or(parts[0]);
        Ok(Self {
            parts: std::array::from_fn(|part| {
                FairSemaphore::new(if part < 4 { Kind::Slots } else { Kind::Bytes }, parts[part])
            }),
            turns: FairSemaphore::new(Kind::Turns, cores * cpu::TURNS_PER_CORE),
            threads: Threads::new(cores),
            polls: PollSlots::new(parts[0], long_polls.map_or("--concurrency", |_| "--long-polls")),
            polls_take_slots: long_polls.is_none(),
        })
    }

    /// Adds a pipeline to the pool, and returns its handle.
    pub fn share(&self, quota: Quota, stats: Arc<Stats>) -> Arc<Share> {
        let caps =
            divide(quota.max_slots.unwrap_or(usize::MAX), quota.max_bytes.unwrap_or(usize::MAX));
        let mut memberships = Vec::new();
        let mut join = |semaphore: &FairSemaphore, cap| {
            let (account, membership) = semaphore.account(quota.weight.into(), cap);
            memberships.push(membership);
            account
        };
        let [
            long_polls,
            intake,
            outflow,
            renewals,
            message_bytes,
            read_bytes,
            batch_bytes,
            letter_bytes,
            reply_bytes,
        ] = std::array::from_fn(|part| join(&self.parts[part], caps[part]));
        let cpu = Cpu::new(join(&self.turns, usize::MAX), self.threads.clone(), stats.clone());
        Arc::new(Share {
            long_polls,
            intake,
            outflow,
            renewals,
            message_bytes,
            read_bytes,
            batch_bytes,
            letter_bytes,
            reply_bytes,
            cpu,
            polls: Polls::new(self.polls.clone()),
            polls_take_slots: self.polls_take_slots || quota.max_slots.is_some(),
            weight: quota.weight,
            starved: watch::Sender::default(),
            stats,
            _memberships: memberships,
        })
    }
}

/// One pipeline's part of the pool.
pub(crate) struct Share {
    long_polls: Account,
    intake: Account,
    outflow: Account,
    renewals: Account,
    message_bytes: Account,
    read_bytes: Account,
    batch_bytes: Account,
    letter_bytes: Account,
    reply_bytes: Account,
    pub cpu: Cpu,
    pub polls: Polls,
    polls_take_slots: bool,
    pub weight: u16,
    /// How many of this pipeline's tasks wait for memory.
    starved: watch::Sender<usize>,
    stats: Arc<Stats>,
    _memberships: Vec<Membership>,
}

impl Share {
    pub async fn slot(&self, kind: CallKind) -> Slot {
        let long_poll = match kind {
            CallKind::LongPoll => Some(self.acquire(&self.long_polls, 1).await),
            _ => None,
        };
        let calls = match kind {
            CallKind::LongPoll if !self.polls_take_slots => {
                return Slot { _call: None, _long_poll: long_poll };
            }
            CallKind::LongPoll | CallKind::Intake => &self.intake,
            CallKind::Outflow => &self.outflow,
            CallKind::Renewal => &self.renewals,
        };
        Slot { _call: Some(self.acquire(calls, 1).await), _long_poll: long_poll }
    }

    async fn acquire(&self, account: &Account, amount: usize) -> Permit {
        let start = std::time::Instant::now();
        let permit = account.acquire(amount).await;
        self.stats.pool_wait_micros.add(start.elapsed().as_micros() as usize);
        permit
    }

    pub fn long_poll_slots(&self) -> usize {
        self.long_polls.capacity()
    }

    pub fn intake_slots(&self) -> usize {
        self.intake.capacity()
    }

    pub fn outflow_slots(&self) -> usize {
        self.outflow.capacity()
    }

    fn account(&self, budget: Budget) -> &Account {
        match budget {
            Budget::Messages => &self.message_bytes,
            Budget::Batches => &self.batch_bytes,
            Budget::DeadLetters => &self.letter_bytes,
            Budget::Replies => &self.reply_bytes,
        }
    }

    pub fn capacity(&self, budget: Budget) -> usize {
        self.account(budget).capacity()
    }

    /// Memory for a group of readers, whose oldest can always make progress. Readers that may wait
    /// for each other, such as the two sides of a join, need separate groups.
    pub fn reads(&self) -> Arc<ReadBudget> {
        Arc::new(ReadBudget::new(self.read_bytes.clone()))
    }

    /// The fixed share of a SQL query's sorts, joins and aggregates.
    pub fn query_bytes(&self) -> usize {
        self.capacity(Budget::Batches)
    }

    /// Whether this pipeline waits for memory that only a commit can free. Then its batches must flush.
    pub fn is_starved(&self) -> bool {
        // The count lags behind a grant, and a flush in that moment would cut a file short.
        *self.starved.borrow() > 0
            && [&self.message_bytes, &self.batch_bytes, &self.letter_bytes, &self.reply_bytes]
                .into_iter()
                .any(Account::has_waiters)
    }

    /// Changes whenever [`is_starved`](Self::is_starved) may have changed.
    pub fn starvation(&self) -> watch::Receiver<usize> {
        self.starved.subscribe()
    }

    pub async fn reserve(&self, budget: Budget, bytes: usize) -> Permit {
        struct Starved<'a>(&'a watch::Sender<usize>);
        impl Drop for Starved<'_> {
            fn drop(&mut self) {
                self.0.send_modify(|count| *count -= 1);
            }
        }

        let mut acquire = std::pin::pin!(self.acquire(self.account(budget), bytes));
        if let std::task::Poll::Ready(permit) = futures::poll!(&mut acquire) {
            return permit;
        }
        self.starved.send_modify(|count| *count += 1);
        let _starved = Starved(&self.starved);
        acquire.await
    }
}

#[cfg(test)]
mod tests;
