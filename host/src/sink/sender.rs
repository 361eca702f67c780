//! Takes records for one sink, writes them in batches, and settles their receipts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::names::DeliveryIds;
use super::{Delivery, RunId, Sink};
use crate::aws::Caller;
use crate::batch::{Accumulator, Closed, PartitionKey, Rules};
use crate::policy::{FailureClass, backoff, may_retry};
use crate::pool::{Lane, Permit};
use crate::record::{Batch, Outcome, Receipt};
use crate::sync::{joined, sleep_until};

/// For one partition whose order does not matter.
const WRITES_IN_FLIGHT: usize = 4;
/// What a waiting item costs beside its records.
const ITEM_BYTES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SendOptions {
    pub batch_bytes: Option<usize>,
    pub linger: Option<Duration>,
    /// From a batch's close.
    pub deadline: Duration,
    pub keeps_order: bool,
    /// Whether a batch that is given up ends the run, as its source can't bring it again.
    pub must_deliver: bool,
    /// Whether writes show in `records_written`.
    pub is_counted: bool,
}

pub(crate) struct Sender {
    commands: mpsc::UnboundedSender<Command>,
    caller: Arc<Caller>,
    batch_bytes: usize,
    has_routes: bool,
}

struct Item {
    batch: Batch,
    receipt: Receipt,
    memory: Permit,
}

enum Command {
    Append(PartitionKey, Item),
    Flush,
    Close(oneshot::Sender<()>),
}

impl Sender {
    pub fn start(
        sink: Arc<dyn Sink>,
        caller: Arc<Caller>,
        run: RunId,
        options: SendOptions,
    ) -> Self {
        let profile = sink.profile();
        // One batch must be able to fill while another is written.
        let batch_bytes = options
            .batch_bytes
            .unwrap_or(profile.batch_bytes)
            .min(caller.share.batch_capacity() / 2);
        let rules = Rules {
            batch_bytes,
            linger: options.linger.unwrap_or(profile.linger),
            max_in_flight: if profile.is_ordered || options.keeps_order {
                1
            } else {
                WRITES_IN_FLIGHT
            },
        };
        let (commands, inbox) = mpsc::unbounded_channel();
        let writer = Writer {
            sink,
            caller: caller.clone(),
            options,
            has_written: false.into(),
            is_broken: false.into(),
        };
        tokio::spawn(drive(
            Accumulator::new(rules),
            inbox,
            Arc::new(writer),
            DeliveryIds::new(run),
        ));
        Self { commands, caller, batch_bytes, has_routes: profile.has_routes }
    }

    /// Waits for memory, not for the write. Records of one partition keep the order of the calls.
    pub async fn send(&self, batch: Batch, receipt: &Receipt) {
        for (key, mut batch) in self.split(batch) {
            let memory = self.caller.share.batch_bytes(batch.shrink() + ITEM_BYTES).await;
            // If the driver is gone, the dropped receipt says so.
            drop(
                self.commands
                    .send(Command::Append(key, Item { batch, receipt: receipt.fork(), memory })),
            );
        }
    }

    /// Writes what has been sent so far without lingering.
    pub fn flush(&self) {
        drop(self.commands.send(Command::Flush));
    }

    /// Returns once everything sent is written or given up.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        drop(self.commands.send(Command::Close(done)));
        let _ = closed.await;
    }

    /// By route, into pieces that fit a batch.
    fn split(&self, batch: Batch) -> Vec<(PartitionKey, Batch)> {
        let is_routed = self.has_routes && !batch.routes.picks.is_empty();
        if !is_routed && !batch.is_empty() && batch.records.data().len() <= self.batch_bytes {
            return vec![(PartitionKey::default(), batch)];
        }
        let mut routes = BTreeMap::<&[u8], Vec<Batch>>::new();
        for (position, record) in batch.records.iter().enumerate() {
            let pieces = routes
                .entry(batch.routes.get(position).filter(|_| is_routed).unwrap_or_default())
                .or_default();
            if pieces
                .last()
                .is_none_or(|piece| piece.records.data().len() + record.len() >= self.batch_bytes)
            {
                pieces.push(Batch::default());
            }
            if let Some(piece) = pieces.last_mut() {
                piece.push_from(&batch, position);
            }
        }
        let keyed = routes.into_iter().flat_map(|(route, pieces)| {
            let key = PartitionKey { route: String::from_utf8_lossy(route).into(), partition: 0 };
            pieces.into_iter().map(move |piece| (key.clone(), piece))
        });
        keyed.collect()
    }
}

async fn drive(
    mut batches: Accumulator<Item>,
    mut inbox: mpsc::UnboundedReceiver<Command>,
    writer: Arc<Writer>,
    mut ids: DeliveryIds,
) {
    let mut starved = writer.caller.share.starved();
    let mut writes = JoinSet::new();
    let mut closing = None;
    while closing.is_none() || !batches.is_empty() {
        let is_urgent = closing.is_some() || *starved.borrow_and_update() > 0;
        while let Some(batch) = batches.take(Instant::now(), is_urgent) {
            writes.spawn(writer.clone().deliver(batch, ids.next()));
        }
        let deadline = batches.next_deadline();
        tokio::select! {
            command = inbox.recv(), if closing.is_none() => {
                let Some(first) = command else { return };
                // All that has arrived, so that an urgent batch is as large as it can be.
                for command in std::iter::once(first).chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
                    match command {
                        Command::Append(key, item) => {
                            let bytes = item.batch.records.data().len();
                            batches.append(Instant::now(), key, item, bytes);
                        }
                        Command::Flush => batches.flush(Instant::now()),
                        Command::Close(done) => closing = Some(done),
                    }
                }
            }
            Some(write) = writes.join_next() => match joined(write) {
                Ok(key) => batches.complete(&key),
                Err(key) => drop(batches.fail(&key)),
            },
            () = sleep_until(deadline) => {}
            _ = starved.changed(), if deadline.is_some() => {}
        }
    }
}

struct Writer {
    sink: Arc<dyn Sink>,
    caller: Arc<Caller>,
    options: SendOptions,
    has_written: AtomicBool,
    /// Set by a fatal failure, after which nothing more is tried.
    is_broken: AtomicBool,
}

impl Writer {
    async fn deliver(
        self: Arc<Self>,
        closed: Closed<Item>,
        id: String,
    ) -> Result<PartitionKey, PartitionKey> {
        let Closed { key, items, closed_at } = closed;
        let (batches, held): (Vec<_>, Vec<_>) =
            items.into_iter().map(|item| (item.batch, (item.receipt, item.memory))).unzip();
        let delivery = Arc::new(Delivery { key: key.clone(), id, batches });
        if !self.write(&delivery, closed_at + self.options.deadline).await {
            return Err(key);
        }
        if self.options.is_counted {
            self.caller.stats.records_written.add(delivery.batches.iter().map(Batch::len).sum());
            self.caller.stats.bytes_written.add(delivery.bytes());
        }
        drop(delivery);
        held.into_iter().for_each(|(receipt, _memory)| receipt.settle(Outcome::Done));
        Ok(key)
    }

    /// Returns whether the delivery is durable.
    async fn write(&self, delivery: &Arc<Delivery>, deadline: Instant) -> bool {
        for attempt in 1.. {
            let slot = self.caller.share.slot(Lane::Outflow).await;
            if self.is_broken.load(Ordering::Relaxed) {
                break;
            }
            let Err(error) = self.sink.write(delivery).await else {
                self.has_written.store(true, Ordering::Relaxed);
                return true;
            };
            drop(slot);
            let class = self.caller.classify(&error, attempt).await;
            let retry_at = Instant::now() + backoff(attempt, fastrand::f64());
            let is_wrong_address = error.is_unreachable()
                && !may_retry(class, attempt)
                && !self.has_written.load(Ordering::Relaxed);
            let problem = match class {
                FailureClass::Fatal | FailureClass::Reject => error.to_string(),
                _ if is_wrong_address => error.to_string(),
                _ if retry_at > deadline => {
                    format!(
                        "{error} (tried until `--delivery-deadline` of {})",
                        humantime::format_duration(self.options.deadline)
                    )
                }
                _ => {
                    self.caller.stats.retries.add(1);
                    tokio::time::sleep_until(retry_at).await;
                    continue;
                }
            };
            if class == FailureClass::Fatal || is_wrong_address || self.options.must_deliver {
                self.is_broken.store(true, Ordering::Relaxed);
                self.caller.halt.fail(problem);
            } else {
                tracing::warn!("{problem}; its messages stay on the queue");
            }
            break;
        }
        false
    }
}
