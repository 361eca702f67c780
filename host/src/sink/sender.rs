//! Takes records for one sink, and has them written in batches.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::names::DeliveryIds;
use super::split::{Target, split};
use super::writer::{Item, Refusals, Writer};
use super::{Profile, Provenance, RunId, Sink};
use crate::aws::AwsContext;
use crate::batch::{Accumulator, PartitionKey, Rules, Size};
use crate::record::{Batch, Receipt};
use crate::sync::{joined, sleep_until};

/// What a waiting item costs beside its records.
const ITEM_BYTES: usize = 512;
/// Batches that are cut short go only while the sink is this idle. The others keep filling.
const URGENT_WRITES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SendOptions {
    pub batch_bytes: Option<usize>,
    pub linger: Option<Duration>,
    /// From a batch's close.
    pub deadline: Duration,
    pub keeps_order: bool,
    pub is_adaptive: bool,
    /// Whether a batch that is given up ends the run, as its source can't bring it again.
    pub must_deliver: bool,
    /// Whether writes show in `records_written`.
    pub is_counted: bool,
}

pub(crate) struct Sender {
    commands: mpsc::UnboundedSender<Command>,
    writer: Arc<Writer>,
    profile: Profile,
    limit: Size,
}

enum Command {
    /// With the route's number of partitions.
    Append(Target, u32, Box<Item>),
    Flush,
    Close(oneshot::Sender<()>),
}

impl Sender {
    pub fn start(
        sink: Arc<dyn Sink>,
        context: Arc<AwsContext>,
        run: RunId,
        options: SendOptions,
        refusals: Option<Arc<dyn Refusals>>,
    ) -> Self {
        let profile = sink.profile();
        // One batch must be able to fill while another is written.
        let bytes = options
            .batch_bytes
            .unwrap_or(profile.batch_bytes)
            .min(context.share.batch_capacity() / 2);
        let rules = Rules {
            limit: Size { bytes, records: profile.batch_records },
            linger: options.linger.unwrap_or(profile.linger),
            max_in_flight: if options.keeps_order { 1 } else { profile.writes_in_flight },
            is_adaptive: options.is_adaptive,
        };
        let (commands, inbox) = mpsc::unbounded_channel();
        let writer = Arc::new(Writer::new(sink, context, options, refusals));
        tokio::spawn(drive(Accumulator::new(rules), inbox, writer.clone(), DeliveryIds::new(run)));
        Self { commands, writer, profile, limit: rules.limit }
    }

    pub fn sink(&self) -> &Arc<dyn Sink> {
        &self.writer.sink
    }

    /// Whether the destination has refused a record that has gone nowhere else.
    pub fn has_lost_records(&self) -> bool {
        self.writer.has_lost_records()
    }

    /// Waits for memory, not for the write. Records of one partition keep the order of the calls.
    pub async fn send(&self, batch: Batch, provenance: &Arc<Provenance>, receipt: &Receipt) {
        if batch.is_empty() {
            return;
        }
        let Some(count_of) = self.partition_counts(&batch).await else {
            return drop(receipt.fork());
        };
        for (target, mut piece) in
            split(batch, provenance, &count_of, self.profile.has_routes, self.limit)
        {
            let memory =
                self.writer.context.share.batch_bytes(piece.batch.shrink() + ITEM_BYTES).await;
            let route = Some(target.0.as_bytes().to_vec()).filter(|_| target.1.is_none());
            let count = count_of.get(&route).or_else(|| count_of.get(&None)).copied().unwrap_or(1);
            // If the driver is gone, the dropped receipt says so.
            drop(self.commands.send(Command::Append(
                target,
                count,
                Box::new(Item { piece, receipt: receipt.fork(), memory }),
            )));
        }
    }

    /// `None` if the sink can't say.
    async fn partition_counts(&self, batch: &Batch) -> Option<HashMap<Option<Vec<u8>>, u32>> {
        let mut counts = HashMap::new();
        if self.profile.has_partitions {
            let route_of =
                |position| batch.routes.get(position).filter(|_| self.profile.has_routes);
            for route in (0..batch.len()).map(route_of).collect::<HashSet<_>>() {
                let count = self
                    .writer
                    .partitions(&String::from_utf8_lossy(route.unwrap_or_default()))
                    .await?;
                counts.insert(route.map(Vec::from), count.max(1));
            }
        }
        Some(counts)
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
}

async fn drive(
    mut batches: Accumulator<Item>,
    mut inbox: mpsc::UnboundedReceiver<Command>,
    writer: Arc<Writer>,
    mut ids: DeliveryIds,
) {
    let mut starved = writer.context.share.starved();
    let (backing_off, mut back_offs) = mpsc::unbounded_channel();
    let mut writes = JoinSet::new();
    let mut closing = None;
    while closing.is_none() || !batches.is_empty() {
        let is_urgent = closing.is_some() || *starved.borrow_and_update() > 0;
        while let Some(batch) =
            batches.take(Instant::now(), is_urgent && writes.len() < URGENT_WRITES)
        {
            writes.spawn(writer.clone().deliver(batch, ids.next(), backing_off.clone()));
        }
        let deadline = batches.next_deadline();
        tokio::select! {
            command = inbox.recv(), if closing.is_none() => {
                let Some(first) = command else { return };
                // All that has arrived, so that an urgent batch is as large as it can be.
                for command in std::iter::once(first).chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
                    match command {
                        Command::Append(target, count, item) => append(&mut batches, target, count, *item),
                        Command::Flush => batches.flush(Instant::now()),
                        Command::Close(done) => closing = Some(done),
                    }
                }
            }
            Some(write) = writes.join_next() => match joined(write) {
                Ok(key) => batches.complete(&key),
                Err(key) => drop(batches.fail(&key)),
            },
            Some((key, until)) = back_offs.recv() => batches.back_off(&key, until),
            () = sleep_until(deadline) => {}
            _ = starved.changed(), if deadline.is_some() => {}
        }
    }
}

fn append(batches: &mut Accumulator<Item>, (route, partition): Target, count: u32, item: Item) {
    let size =
        Size { bytes: item.piece.batch.records.data().len(), records: item.piece.batch.len() };
    match partition {
        Some(partition) => {
            batches.append(Instant::now(), &PartitionKey { route, partition }, item, size)
        }
        None => {
            batches.append_unkeyed(Instant::now(), &route, count, fastrand::f64(), item, size);
        }
    }
}
