//! Writes one batch, again and again if need be, and settles its receipts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::delivery::Piece;
use super::{Delivery, Provenance, SendOptions, Sink};
use crate::aws::{AwsContext, CallError};
use crate::batch::{Closed, PartitionKey};
use crate::error::printable;
use crate::policy::FailureClass;
use crate::pool::{Lane, Permit};
use crate::record::{Outcome, Receipt};
use crate::retry::{call_delay, may_retry};
use crate::sync::lock;

/// How long a failing batch may hold up a stop, where its source can bring it again.
const DEADLINE_AT_STOP: Duration = Duration::from_secs(5);
/// Fewer are everyday failures.
const TRIES_BEFORE_WARNING: u32 = 5;

pub(super) struct Item {
    pub piece: Piece,
    pub receipt: Receipt,
    pub memory: Permit,
}

/// Takes records that the destination has refused for good.
#[async_trait]
pub(crate) trait Refusals: Send + Sync {
    /// Returns whether it is on its way to somewhere else.
    async fn take(
        &self,
        provenance: &Provenance,
        index: u64,
        reason: &str,
        receipt: &Receipt,
    ) -> bool;
}

pub(super) struct Writer {
    pub sink: Arc<dyn Sink>,
    pub context: Arc<AwsContext>,
    options: SendOptions,
    refusals: Option<Arc<dyn Refusals>>,
    has_reached: AtomicBool,
    /// Of the failures since the last success.
    has_warned: AtomicBool,
    has_lost_records: AtomicBool,
    /// Set by a fatal failure, after which nothing more is tried.
    is_broken: AtomicBool,
}

impl Writer {
    pub fn new(
        sink: Arc<dyn Sink>,
        context: Arc<AwsContext>,
        options: SendOptions,
        refusals: Option<Arc<dyn Refusals>>,
    ) -> Self {
        Self {
            sink,
            context,
            options,
            refusals,
            has_reached: false.into(),
            has_warned: false.into(),
            has_lost_records: false.into(),
            is_broken: false.into(),
        }
    }

    pub fn has_lost_records(&self) -> bool {
        self.has_lost_records.load(Ordering::Relaxed)
    }

    pub async fn partitions(&self, route: &str) -> Option<u32> {
        // Mostly it is known, and needs no slot.
        match self.sink.known_partitions(route) {
            Some(count) => Some(count),
            None => self.insist(|| self.sink.partitions(route), || 0, Instant::now(), |_| ()).await,
        }
    }

    pub async fn deliver(
        self: Arc<Self>,
        closed: Closed<Item>,
        id: String,
        backing_off: mpsc::UnboundedSender<(PartitionKey, Instant)>,
    ) -> Result<PartitionKey, PartitionKey> {
        let Closed { key, items, closed_at } = closed;
        let (pieces, (receipts, memory)): (Vec<_>, (Vec<_>, Vec<_>)) =
            items.into_iter().map(|item| (item.piece, (item.receipt, item.memory))).unzip();
        let delivery =
            Arc::new(Delivery { key: key.clone(), id, pieces, marks: Default::default() });
        let announce = |until| drop(backing_off.send((key.clone(), until)));
        let (write, progress) = (|| self.sink.write(&delivery), || delivery.progress());
        if self.insist(write, progress, closed_at, announce).await.is_none() {
            return Err(key);
        }
        let refused = refused_of(&delivery, &receipts);
        if self.options.is_counted {
            self.context.stats.records_written.add(delivery.len() - refused.len());
            self.context.stats.bytes_written.add(delivery.bytes());
            self.context.stats.records_rejected.add(refused.len());
        }
        // First, since dead letters need memory too.
        drop((delivery, memory));
        receipts.into_iter().for_each(|receipt| receipt.settle(Outcome::Done));
        for (provenance, index, reason, receipt) in refused {
            tracing::warn!(
                "{}: record {} is rejected: {reason}",
                printable(&provenance.origin.source),
                index + 1
            );
            match &self.refusals {
                Some(refusals) if refusals.take(&provenance, index, &reason, &receipt).await => {
                    receipt.settle(Outcome::Done)
                }
                _ => self.has_lost_records.store(true, Ordering::Relaxed),
            }
        }
        Ok(key)
    }

    /// Tries until the delivery deadline, which runs from `start`. The backoff starts over after a
    /// try that made progress, or a batch of many calls would crawl.
    async fn insist<T, F>(
        &self,
        call: impl Fn() -> F,
        progress: impl Fn() -> usize,
        start: Instant,
        announce: impl Fn(Instant),
    ) -> Option<T>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let mut attempt = 0;
        loop {
            let slot = if self.sink.profile().is_pooled {
                Some(self.context.share.slot(Lane::Outflow).await)
            } else {
                None
            };
            if self.is_broken.load(Ordering::Relaxed) {
                break;
            }
            let (before, result) = (progress(), call().await);
            attempt = if progress() > before { 1 } else { attempt + 1 };
            drop(slot);
            let is_unreachable = result.as_ref().is_err_and(CallError::is_unreachable);
            let has_reached = self.has_reached.fetch_or(!is_unreachable, Ordering::Relaxed);
            let error = match result {
                Ok(reply) => {
                    self.has_warned.store(false, Ordering::Relaxed);
                    return Some(reply);
                }
                Err(error) => error,
            };
            let class = self.context.classify(&error, attempt).await;
            let retry_at =
                Instant::now() + call_delay(attempt).max(error.retry_after.unwrap_or_default());
            let is_wrong_address = is_unreachable && !has_reached && !may_retry(class, attempt);
            let is_stopped = self.context.halt.is_stopped();
            let problem = match class {
                FailureClass::Fatal | FailureClass::Reject => error.to_string(),
                _ if is_wrong_address => error.to_string(),
                _ if retry_at > start + self.options.deadline => {
                    let deadline = humantime::format_duration(self.options.deadline);
                    format!("{error} (tried until `--delivery-deadline` of {deadline})")
                }
                _ if is_stopped
                    && !self.options.must_deliver
                    && retry_at > start + DEADLINE_AT_STOP =>
                {
                    format!("{error} (given up, since the pipeline is stopping)")
                }
                _ => {
                    if attempt >= TRIES_BEFORE_WARNING
                        && !self.has_warned.swap(true, Ordering::Relaxed)
                    {
                        tracing::warn!("{error}; trying on until `--delivery-deadline`");
                    }
                    self.context.stats.count_retry(class);
                    announce(retry_at);
                    tokio::time::sleep_until(retry_at).await;
                    continue;
                }
            };
            if class == FailureClass::Fatal || is_wrong_address || self.options.must_deliver {
                self.is_broken.store(true, Ordering::Relaxed);
                self.context.halt.fail(problem);
            } else {
                tracing::warn!("{problem}; its messages stay on the queue");
            }
            break;
        }
        None
    }
}

/// Each with its index, the reason, and a receipt of its own.
fn refused_of(
    delivery: &Delivery,
    receipts: &[Receipt],
) -> Vec<(Arc<Provenance>, u64, String, Receipt)> {
    let refused = std::mem::take(&mut lock(&delivery.marks).refused);
    let located = refused.into_iter().filter_map(|(mut number, reason)| {
        for (piece, receipt) in delivery.pieces.iter().zip(receipts) {
            match piece.batch.indexes.get(number) {
                Some(&index) => {
                    return Some((piece.provenance.clone(), index, reason, receipt.fork()));
                }
                None => number -= piece.batch.len(),
            }
        }
        None
    });
    located.collect()
}
