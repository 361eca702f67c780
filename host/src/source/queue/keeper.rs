//! Makes the calls that the leases ask for. It is a task of its own, so that nothing slow
//! elsewhere can delay a renewal.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::leases::{Entry, LEASE_CALLS, LeaseCall, Leases, Reply};
use crate::aws::{AwsContext, CallError, Sqs};
use crate::policy::FailureClass;
use crate::pool::CallKind;
use crate::retry::{call_delay, may_retry};
use crate::stall::Streak;
use crate::sync::{joined, lock, sleep_until};

/// The pool's slots are the real limit. This only keeps the number of waiting tasks small.
const MAX_RENEWALS: usize = 64;

pub(super) struct Keeper {
    sqs: Arc<Sqs>,
    context: Arc<AwsContext>,
    leases: Mutex<Leases>,
    visibility: Duration,
    /// For each kind of call.
    most_in_flight: [usize; 3],
    changed: Notify,
    /// For each kind of call.
    failures: [Streak; 3],
    /// Wakes the coordinator when a message has been read or is no longer held.
    pub progress: Notify,
}

impl Keeper {
    pub fn new(
        sqs: Arc<Sqs>,
        context: Arc<AwsContext>,
        visibility: Duration,
        deletes: usize,
        releases: usize,
    ) -> Self {
        let most_in_flight = LEASE_CALLS.map(|kind| match kind {
            LeaseCall::Renew => MAX_RENEWALS,
            LeaseCall::Delete => deletes,
            LeaseCall::Release => releases,
        });
        let leases = Mutex::new(Leases::new(visibility));
        Self {
            sqs,
            context,
            leases,
            visibility,
            most_in_flight,
            changed: Notify::new(),
            failures: Default::default(),
            progress: Notify::new(),
        }
    }

    pub fn look<T>(&self, look: impl FnOnce(&Leases) -> T) -> T {
        look(&lock(&self.leases))
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Leases, Instant) -> T) -> T {
        let mut leases = lock(&self.leases);
        let (finished, held) = (leases.finished, leases.held());
        let result = change(&mut leases, Instant::now());
        self.context.stats.held.shift(held as u64, leases.held() as u64);
        self.changed.notify_one();
        if leases.finished != finished {
            self.progress.notify_one();
        }
        result
    }

    /// Counts and reports the messages that are still held at a stop's deadline.
    pub fn report_abandoned(&self) {
        let (committed, all) = self.look(|leases| (leases.committed(), leases.hidden()));
        self.context.stats.deletes_failed.add(committed);
        tracing::warn!(
            "sqs://{} did not answer within `--stop-timeout`; {committed} messages that are committed, and {} that are not, will come back when their leases end",
            self.sqs.name,
            all - committed
        );
    }

    /// Ends once the leases are closed and each has been deleted or handed back.
    pub async fn run(self: Arc<Self>) {
        let mut calls = JoinSet::new();
        let mut free = self.most_in_flight;
        loop {
            let deadline = {
                let mut leases = lock(&self.leases);
                if leases.is_finished() {
                    return;
                }
                for kind in LEASE_CALLS {
                    while free[kind as usize] > 0
                        && let Some(entries) = leases.take(Instant::now(), kind)
                    {
                        free[kind as usize] -= 1;
                        calls.spawn(self.clone().call(kind, entries).in_current_span());
                    }
                }
                LEASE_CALLS
                    .into_iter()
                    .filter(|&kind| free[kind as usize] > 0)
                    .filter_map(|kind| leases.due(kind))
                    .min()
            };
            tokio::select! {
                Some(call) = calls.join_next() => free[joined(call) as usize] += 1,
                () = self.changed.notified() => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    async fn call(self: Arc<Self>, kind: LeaseCall, entries: Vec<Entry>) -> LeaseCall {
        let slot = self
            .context
            .share
            .slot(if kind == LeaseCall::Renew { CallKind::Renewal } else { CallKind::Outflow })
            .await;
        let sent_at = Instant::now();
        let results = if kind == LeaseCall::Delete {
            self.sqs.delete(&entries.iter().map(|entry| &*entry.handle).collect::<Vec<_>>()).await
        } else {
            let changes: Vec<_> =
                entries.iter().map(|entry| (&*entry.handle, entry.hidden)).collect();
            // A call that hangs must leave time for another before the lease ends.
            self.sqs
                .change_visibility(&changes, (self.visibility / 4).max(Duration::from_secs(2)))
                .await
        };
        drop(slot);

        let mut replies = Vec::new();
        match results {
            Ok(results) => {
                for (entry, result) in entries.iter().zip(results) {
                    replies.push(match result {
                        Ok(()) => {
                            self.failures[kind as usize].end();
                            Reply::Done
                        }
                        Err(error) => {
                            self.judge(kind, &error, std::slice::from_ref(entry), sent_at).await
                        }
                    });
                }
            }
            Err(error) => {
                replies.resize(entries.len(), self.judge(kind, &error, &entries, sent_at).await)
            }
        }
        if kind == LeaseCall::Delete {
            self.context
                .stats
                .messages_deleted
                .add(replies.iter().filter(|&&reply| reply == Reply::Done).count());
        }
        self.update(|leases, now| {
            entries
                .iter()
                .zip(replies)
                .for_each(|(entry, reply)| leases.complete(now, sent_at, kind, entry, reply));
        });
        kind
    }

    async fn judge(
        &self,
        kind: LeaseCall,
        error: &CallError,
        entries: &[Entry],
        sent_at: Instant,
    ) -> Reply {
        let attempt = entries.iter().map(|entry| entry.attempt).min().unwrap_or(1);
        // A classifier plugin may have to wait for memory or CPU time, while the lease runs out.
        let classify = self.context.classify(error, attempt);
        let class = tokio::time::timeout(self.visibility / 8, classify)
            .await
            .unwrap_or(FailureClass::Retry);
        // Renewals are retried without limit, for as long as the message is held.
        if may_retry(class, if kind == LeaseCall::Renew { 1 } else { attempt }) {
            self.context.stats.stalls.keeps_failing(
                error.call.operation,
                error,
                self.failures[kind as usize].fail(sent_at),
            );
            self.context.stats.count_retry(class);
            return Reply::RetryAfter(call_delay(attempt));
        }
        if kind == LeaseCall::Delete {
            self.context.stats.deletes_failed.add(entries.len());
        }
        let ids = crate::error::printable(
            &entries.iter().map(|entry| &*entry.id).collect::<Vec<_>>().join(", "),
        );
        // SQS refuses a renewal that races with the message's delete. That needs no warning.
        let needs_warning = kind != LeaseCall::Renew
            || self.look(|leases| entries.iter().any(|entry| leases.is_unsettled(&entry.id)));
        match kind {
            _ if class == FailureClass::Fatal => self.context.halt.fail(error),
            _ if !needs_warning => {}
            LeaseCall::Renew => tracing::warn!("{error}; message {ids} may be delivered twice"),
            LeaseCall::Delete => {
                tracing::warn!("{error}; message {ids} is committed but will come again")
            }
            LeaseCall::Release => {
                tracing::warn!("{error}; message {ids} comes back when its lease ends")
            }
        }
        Reply::GiveUp
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.context.stats.held.shift(self.look(Leases::held) as u64, 0);
    }
}
