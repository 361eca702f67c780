//! Writes one batch: again after a failure, and in halves after a refusal.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::contract::{Blame, Sink, Written};
use super::delivery::Delivery;
use super::plan::Plan;
use crate::aws::{AwsContext, CallError};
use crate::error::Error;
use crate::ledger::{Tracker, UnitId};
use crate::policy::FailureClass;
use crate::pool::Lane;
use crate::retry::{Retries, TRIES_BEFORE_WARNING};
use crate::setup_check::SetupCheck;
use crate::stats::OutputStats;

/// How long a failing batch may hold up a stop, where its source can bring it again.
const DEADLINE_AT_STOP: Duration = Duration::from_secs(5);

pub(crate) enum Role {
    Output {
        stats: Arc<OutputStats>,
        /// It has succeeded once the destination has taken a record.
        check: Arc<SetupCheck>,
        /// How many of the pipeline's outputs have not failed. At 0 the run ends.
        working: Arc<AtomicUsize>,
        /// A ledger, and the entry in it that says that the destination has taken a record in some
        /// run. A checkpoint keeps that for a run that has only refused records left.
        proof: (Tracker, UnitId),
    },
    DeadLetters,
}

/// What follows when a batch is given up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// The output fails, since its source can't bring the records again.
    Fail,
    /// The same, but a stop gives the batch up, since a checkpoint leaves it to the next run.
    FailUnlessStopping,
    /// The records come again. Only an error that retries can't cure fails the output.
    Redeliver,
    /// The records come again after any error, so that the other outputs can go on meanwhile.
    KeepTrying,
}

pub(crate) struct Writer {
    pub(super) sink: Arc<dyn Sink>,
    pub(super) context: Arc<AwsContext>,
    pub(super) role: Role,
    deadline: Duration,
    on_failure: OnFailure,
    /// Keeps an output that hangs from holding every slot.
    turns: Semaphore,
    has_reached: AtomicBool,
    /// Of the failures since the last success.
    has_warned: AtomicBool,
    /// Once it is set, nothing more is tried.
    failure: OnceLock<Error>,
}

impl Writer {
    pub fn new(
        sink: Arc<dyn Sink>,
        context: Arc<AwsContext>,
        role: Role,
        deadline: Duration,
        on_failure: OnFailure,
    ) -> Self {
        let outputs = match &role {
            Role::Output { working, .. } => working.load(Ordering::Relaxed),
            Role::DeadLetters => 1,
        };
        let turns = Semaphore::new((context.share.outflow_slots() / outputs).max(1));
        Self {
            sink,
            context,
            role,
            deadline,
            on_failure,
            turns,
            has_reached: false.into(),
            has_warned: false.into(),
            failure: OnceLock::new(),
        }
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }

    /// `None` once it is given up.
    pub(super) async fn partitions(&self, route: &str) -> Option<u32> {
        let mut retries = Retries::default();
        loop {
            // Mostly it is known, and needs no slot.
            if let Some(count) = self.sink.known_partitions(route) {
                return Some(count);
            }
            let (slot, started) = (self.slot().await?, Instant::now());
            let error = match self.observe(self.sink.partitions(route).await) {
                Ok(count) => return Some(count),
                Err(error) => error,
            };
            drop(slot);
            retries.fail(started);
            let class = self.context.classify(&error, retries.failures).await;
            tokio::time::sleep_until(self.next_try(&error, class, &retries)?).await;
        }
    }

    /// Returns whether the plan has come to its end. `backing_off` learns of each wait.
    pub(super) async fn write(&self, plan: &mut Plan, backing_off: impl Fn(Instant)) -> bool {
        let mut retries = Retries::default();
        while !plan.is_finished() {
            let Some(slot) = self.slot().await else { return false };
            // Only now, since a FIFO group may have failed during the wait.
            let Some(delivery) = plan.next() else { break };
            let (started, before) = (Instant::now(), plan.taken);
            let result = self.observe(self.write_and_commit(Arc::new(delivery)).await);
            drop(slot);
            let (error, blame) = match result {
                Ok(written) => (plan.written(written), None),
                Err(error) => (Some(error.clone()), self.sink.blame(&error)),
            };
            if plan.taken != before {
                self.count(plan.taken.0 - before.0, plan.taken.1 - before.1);
                retries = Retries::default();
            }
            let Some(error) = error else { continue };
            let class = self.context.classify(&error, retries.failures + 1).await;
            // A plugin may know that a status means something else.
            if let Some(blame) =
                blame.filter(|&blame| blame == Blame::Size || class == FailureClass::Reject)
            {
                // If it refuses everything, halving takes two requests a record, and a stop can't wait for that.
                let has_taken_none =
                    matches!(&self.role, Role::Output { check, .. } if !check.has_succeeded());
                if has_taken_none && self.context.halt.is_stopped() {
                    return false;
                }
                plan.halve(blame, &error);
                retries = Retries::default();
                continue;
            }
            retries.fail(started);
            let Some(retry_at) = self.next_try(&error, class, &retries) else { return false };
            backing_off(retry_at);
            tokio::time::sleep_until(retry_at).await;
        }
        true
    }

    async fn write_and_commit(&self, delivery: Arc<Delivery>) -> Result<Written, CallError> {
        let written = self.sink.write(&delivery).await?;
        self.sink.commit(&delivery).await.map(|()| written)
    }

    /// The right to make one call. `None` if the output has failed.
    async fn slot(&self) -> Option<impl Send> {
        let mut slot = None;
        if self.sink.profile().is_pooled {
            slot = Some((self.turns.acquire().await, self.context.share.slot(Lane::Outflow).await));
        }
        self.failure.get().is_none().then_some(slot)
    }

    fn observe<T>(&self, result: Result<T, CallError>) -> Result<T, CallError> {
        let is_unreachable = result.as_ref().is_err_and(CallError::is_unreachable);
        self.has_reached.fetch_or(!is_unreachable, Ordering::Relaxed);
        self.has_warned.fetch_and(result.is_err(), Ordering::Relaxed);
        result
    }

    fn count(&self, records: usize, bytes: usize) {
        let all = &self.context.stats;
        let Role::Output { stats, check, proof: (tracker, proof), .. } = &self.role else {
            all.dead_letters.add(records);
            return;
        };
        if !check.has_succeeded() {
            check.succeed();
            tracker.with_ledger(|ledger| ledger.add_whole(*proof));
        }
        for (counter, amount) in [
            (&all.records_written, records),
            (&all.bytes_written, bytes),
            (&stats.records_written, records),
            (&stats.bytes_written, bytes),
        ] {
            counter.add(amount);
        }
    }

    /// When to try again, or `None` to give up.
    fn next_try(
        &self,
        error: &CallError,
        class: FailureClass,
        retries: &Retries,
    ) -> Option<Instant> {
        let now = Instant::now();
        let is_stopping = self.context.halt.is_stopped() && self.on_failure != OnFailure::Fail;
        let problem = match retries.next_try(now, self.deadline, error.retry_after, fastrand::f64())
        {
            _ if matches!(class, FailureClass::Fatal | FailureClass::Reject) => error.to_string(),
            Some(retry_at)
                if is_stopping && retries.has_failed_for(retry_at) > DEADLINE_AT_STOP =>
            {
                format!("{error} (given up, since the pipeline is stopping)")
            }
            Some(retry_at) => {
                if retries.failures >= TRIES_BEFORE_WARNING
                    && !self.has_warned.swap(true, Ordering::Relaxed)
                {
                    tracing::warn!("{error}; trying on until `--delivery-deadline`");
                }
                self.context.stats.count_retry(class);
                if let Role::Output { stats, .. } = &self.role {
                    stats.retries.add(1);
                }
                return Some(retry_at);
            }
            None => {
                let deadline = humantime::format_duration(self.deadline);
                format!("{error} (tried until `--delivery-deadline` of {deadline})")
            }
        };
        let is_wrong_address = !is_stopping && !self.has_reached.load(Ordering::Relaxed);
        let ends_the_output = match self.on_failure {
            OnFailure::Fail => true,
            OnFailure::FailUnlessStopping => !is_stopping,
            OnFailure::Redeliver => class == FailureClass::Fatal || is_wrong_address,
            OnFailure::KeepTrying => false,
        };
        if class == FailureClass::Fatal && error.call.service == "custom" {
            // A program's own sink has asked for the pipeline to stop.
            self.context.halt.fail(&problem);
            self.fail(problem);
        } else if ends_the_output {
            self.fail(problem);
        } else if class == FailureClass::Fatal {
            tracing::error!("{problem}; its records will come again");
        } else {
            tracing::warn!("{problem}; its records will come again");
        }
        None
    }

    /// Ends this output. The others go on.
    fn fail(&self, problem: String) {
        if self.failure.set(Error::Failed(problem.clone())).is_err() {
            return;
        }
        match &self.role {
            Role::Output { working, .. } if working.fetch_sub(1, Ordering::Relaxed) > 1 => {
                tracing::error!("{problem}; the other outputs go on");
            }
            _ => self.context.halt.fail(problem),
        }
    }
}
