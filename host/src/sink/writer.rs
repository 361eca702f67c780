//! Writes one batch: again after a failure, and in halves after a refusal.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::contract::{Blame, Sink, Written};
use super::delivery::Delivery;
use super::health::{RefusedRoutes, watched};
use super::plan::Plan;
use super::split::NO_PARTITION;
use super::transaction::Transaction;
use crate::aws::{AwsContext, CallError};
use crate::error::{Error, printable};
use crate::halt::Cutoff;
use crate::ledger::{Tracker, UnitId};
use crate::policy::FailureClass;
use crate::pool::CallKind;
use crate::retry::{Retries, TRIES_BEFORE_WARNING};
use crate::setup_check::SetupCheck;
use crate::stats::{Health, OutputStats};
use crate::sync::lock;

/// How long a failing batch may hold up a stop, where its source can bring it again.
const DEADLINE_AT_STOP: Duration = Duration::from_secs(5);

pub(crate) enum Role {
    Output {
        name: String,
        stats: Arc<OutputStats>,
        /// The check passes once the destination has taken a record.
        check: Arc<SetupCheck>,
        /// How many of the pipeline's outputs have not failed. At 0 the run ends.
        working: Arc<AtomicUsize>,
        /// A ledger, and the entry in it that says that the destination has taken a record in some
        /// run. A checkpoint stores the entry, so that a later run with only refused records left
        /// does not blame the destination.
        proof: (Tracker, UnitId),
    },
    DeadLetters,
}

/// What follows when a batch is given up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// The output fails, since its source can't bring the records again.
    Fail,
    /// Like `Fail`, but during a stop the batch is just given up, since a checkpoint leaves it to
    /// the next run.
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
    slot_limit: Semaphore,
    has_reached: AtomicBool,
    /// Whether a warning has been logged since the last success.
    has_warned: AtomicBool,
    /// Once it is set, nothing more is tried.
    failure: OnceLock<Error>,
    /// For the log.
    pub(super) name: String,
    was_cut_off: AtomicBool,
    refused_routes: RefusedRoutes,
    /// The health of the dead letters' writer, which is not shown. An output keeps its own in its
    /// stats.
    own_health: Mutex<Health>,
}

impl Writer {
    pub fn new(
        sink: Arc<dyn Sink>,
        context: Arc<AwsContext>,
        role: Role,
        deadline: Duration,
        on_failure: OnFailure,
    ) -> Self {
        let (outputs, name) = match &role {
            Role::Output { name, stats, working, .. } => {
                lock(&stats.health).has_failed = false;
                (working.load(Ordering::Relaxed), format!("the output `{}`", printable(name)))
            }
            Role::DeadLetters => (1, "the dead letters".into()),
        };
        let slot_limit = Semaphore::new((context.share.outflow_slots() / outputs).max(1));
        Self {
            sink,
            context,
            role,
            deadline,
            on_failure,
            slot_limit,
            has_reached: false.into(),
            has_warned: false.into(),
            failure: OnceLock::new(),
            name,
            was_cut_off: false.into(),
            refused_routes: RefusedRoutes::new(),
            own_health: Mutex::default(),
        }
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }

    /// The route's number of partitions, or 0 if the route is refused. `None` if the lookup is
    /// given up.
    pub(super) async fn partitions(&self, route: &str) -> Option<u32> {
        // The count is usually cached, and then needs no slot.
        if let Some(count) = self.sink.known_partitions(route) {
            return Some(count);
        }
        self.guarded(Box::pin(self.ask_for_partitions(route))).await?
    }

    async fn ask_for_partitions(&self, route: &str) -> Option<u32> {
        let (mut retries, mut refusals) = (Retries::default(), 0);
        loop {
            if let Some(count) = self
                .sink
                .known_partitions(route)
                .or(self.refused_routes.is_recent(route).then_some(0))
            {
                return Some(count);
            }
            let (slot, started) = (self.slot().await?, Instant::now());
            let error = match self.call(self.sink.partitions(route)).await {
                Ok(count) => return Some(count),
                Err(error) => error,
            };
            drop(slot);
            retries.fail(started);
            // Refusals are counted apart, so that failures in an earlier outage don't use up their
            // tries.
            refusals = if self.sink.blame(&error) == Some(Blame::Route) { refusals + 1 } else { 0 };
            let class = self
                .context
                .classify(&error, if refusals > 0 { refusals } else { retries.failures })
                .await;
            if self.blame(&error, class, route) == Some(Blame::Route) {
                self.refused_routes.add(route, &error);
            } else {
                self.await_next_try(&error, class, &retries, |_| ()).await?;
            }
        }
    }

    /// Returns whether the plan has come to its end. `backing_off` learns of each wait.
    pub(super) async fn write(&self, plan: &mut Plan, backing_off: impl Fn(Instant)) -> bool {
        let mut in_flight = None;
        let outcome = self.guarded(Box::pin(self.execute(plan, backing_off, &mut in_flight))).await;
        if let Some(delivery) = in_flight {
            self.context.halt.before(Cutoff::Removal, self.sink.abandon(&delivery)).await;
        }
        outcome == Some(true)
    }

    /// Returns whether it is committed.
    pub(super) async fn commit(&self, transaction: &mut (dyn Transaction + '_)) -> bool {
        let commit = async {
            let mut retries = Retries::default();
            loop {
                let (_slot, started) = (self.slot().await?, Instant::now());
                let Err(error) = self.call(transaction.commit()).await else { return Some(()) };
                retries.fail(started);
                let class = self.context.classify(&error, retries.failures).await;
                self.await_next_try(&error, class, &retries, |_| ()).await?;
            }
        };
        self.guarded(Box::pin(commit)).await.flatten().is_some()
    }

    /// `None` if it panics, or a stop's deadline cuts it off.
    async fn guarded<F: Future>(&self, work: F) -> Option<F::Output> {
        let outcome = self
            .context
            .halt
            .before(Cutoff::WritesAndReceives, self.context.catch_panic(work))
            .await;
        if outcome.is_none() && !self.was_cut_off.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "writes to {} did not finish within `--stop-timeout`; their records are not delivered",
                self.name
            );
        }
        outcome?
    }

    async fn execute(
        &self,
        plan: &mut Plan,
        backing_off: impl Fn(Instant),
        in_flight: &mut Option<Arc<Delivery>>,
    ) -> bool {
        let mut retries = Retries::default();
        while !plan.is_finished() {
            let Some(slot) = self.slot().await else { return false };
            // Only now, since a FIFO group may have failed during the wait.
            let Some(delivery) = plan.next() else { break };
            if delivery.key.partition == NO_PARTITION {
                plan.halve(Blame::Route, &self.refused_routes.reason(plan.route()));
                continue;
            }
            let (started, before) = (Instant::now(), plan.taken);
            let result =
                self.call(pin!(self.write_and_commit(in_flight.insert(Arc::new(delivery))))).await;
            *in_flight = None;
            drop(slot);
            let (error, is_whole) = match result {
                Ok(written) => (plan.written(written), false),
                Err(error) => (Some(error), true),
            };
            if plan.taken != before || std::mem::take(&mut plan.has_taken_others) {
                // What is only staged counts once it is committed.
                let after = if self.sink.transactional().is_some() { before } else { plan.taken };
                self.count(after.0 - before.0, after.1 - before.1);
                retries = Retries::default();
            }
            let Some(error) = error else { continue };
            let class = self.context.classify(&error, retries.failures + 1).await;
            if let Some(blame) = is_whole.then(|| self.blame(&error, class, plan.route())).flatten()
            {
                // If the destination refuses everything, halving takes two requests a record, and a
                // stop can't wait for that.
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
            if self.await_next_try(&error, class, &retries, &backing_off).await.is_none() {
                return false;
            }
        }
        true
    }

    async fn write_and_commit(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError> {
        let written = self.sink.write(delivery).await?;
        self.sink.commit(delivery).await.map(|()| written)
    }

    /// Blames the records only if the failure's class agrees, since a plugin may know that a status
    /// means something else.
    fn blame(&self, error: &CallError, class: FailureClass, route: &str) -> Option<Blame> {
        let blame = self.sink.blame(error)?;
        match (blame, class) {
            (Blame::Size, _) | (Blame::Content, FailureClass::Reject) => Some(blame),
            // Without a route, it is the destination itself that is refused.
            (Blame::Route, FailureClass::Reject | FailureClass::Fatal) if !route.is_empty() => {
                Some(blame)
            }
            _ => None,
        }
    }

    /// The right to make one call. `None` if the output has failed.
    async fn slot(&self) -> Option<impl Send> {
        let mut slot = None;
        if self.sink.profile().is_pooled {
            slot = Some((
                self.slot_limit.acquire().await,
                self.context.share.slot(CallKind::Outflow).await,
            ));
        }
        self.failure.get().is_none().then_some(slot)
    }

    fn health(&self) -> &Mutex<Health> {
        match &self.role {
            Role::Output { stats, .. } => &stats.health,
            Role::DeadLetters => &self.own_health,
        }
    }

    async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, CallError>> + Unpin,
    ) -> Result<T, CallError> {
        let result = watched(self.health(), &self.context.stats.stalls, &self.name, call).await;
        let is_unreachable = result.as_ref().is_err_and(CallError::is_unreachable);
        self.has_reached.fetch_or(!is_unreachable, Ordering::Relaxed);
        self.has_warned.fetch_and(result.is_err(), Ordering::Relaxed);
        result
    }

    pub(super) fn count(&self, records: usize, bytes: usize) {
        let all = &self.context.stats;
        let Role::Output { stats, check, proof: (tracker, proof), .. } = &self.role else {
            all.dead_letters.add(records);
            return;
        };
        if !check.has_succeeded() {
            check.succeed();
            tracker.with_ledger(|ledger| ledger.add_whole(*proof));
        }
        all.rate.add(records);
        for (counter, amount) in [
            (&all.records_written, records),
            (&all.bytes_written, bytes),
            (&stats.records_written, records),
            (&stats.bytes_written, bytes),
        ] {
            counter.add(amount);
        }
    }

    /// Waits until it is time to try again. `None` if the call is given up.
    async fn await_next_try(
        &self,
        error: &CallError,
        class: FailureClass,
        retries: &Retries,
        backing_off: impl Fn(Instant),
    ) -> Option<()> {
        let (now, stats) = (Instant::now(), &self.context.stats);
        let retry_at = retries.next_try(now, self.deadline, error.retry_after, fastrand::f64());
        let retry_at = match retry_at {
            _ if matches!(class, FailureClass::Fatal | FailureClass::Reject) => {
                return self.give_up(error, class, error.to_string(), false);
            }
            Some(retry_at) => retry_at,
            None => {
                let deadline = humantime::format_duration(self.deadline);
                return self.give_up(
                    error,
                    class,
                    format!("{error} (tried until `--delivery-deadline` of {deadline})"),
                    false,
                );
            }
        };
        let halt = &self.context.halt;
        if !halt.is_stopped() {
            if retries.failures >= TRIES_BEFORE_WARNING
                && !self.has_warned.swap(true, Ordering::Relaxed)
            {
                tracing::warn!("{error}; trying on until `--delivery-deadline`");
            }
            stats.stalls.keeps_failing(error.call.operation, error, retries.has_failed_for(now));
            backing_off(retry_at);
        }
        stats.count_retry(class);
        if let Role::Output { stats, .. } = &self.role {
            stats.retries.add(1);
        }
        let (wait, name) =
            (pin!(tokio::time::sleep_until(retry_at)), || format!("a write to {}", self.name));
        if halt
            .unless_stopped(stats.stalls.watch("the end of a `Retry-After`", name, wait))
            .await
            .is_some()
        {
            return Some(());
        }
        let is_too_late =
            halt.time_of(Cutoff::WritesAndReceives).is_some_and(|cutoff| retry_at >= cutoff);
        if is_too_late
            || self.on_failure != OnFailure::Fail
                && retries.has_failed_for(retry_at) > DEADLINE_AT_STOP
        {
            return self.give_up(
                error,
                class,
                format!("{error} (given up, since the pipeline is stopping)"),
                true,
            );
        }
        tokio::time::sleep_until(retry_at).await;
        Some(())
    }

    /// Always `None`.
    fn give_up(
        &self,
        error: &CallError,
        class: FailureClass,
        problem: String,
        is_for_the_stop: bool,
    ) -> Option<()> {
        let is_stopping = self.context.halt.is_stopped();
        let is_wrong_address = !is_stopping && !self.has_reached.load(Ordering::Relaxed);
        let ends_the_output = match self.on_failure {
            OnFailure::Fail => !is_for_the_stop,
            OnFailure::FailUnlessStopping => !is_stopping,
            OnFailure::Redeliver => class == FailureClass::Fatal || is_wrong_address,
            OnFailure::KeepTrying => false,
        };
        let fate = if self.on_failure == OnFailure::Fail {
            "are not delivered"
        } else {
            "will come again"
        };
        if class == FailureClass::Fatal && error.call.service == "custom" {
            // A program's own sink has asked for the pipeline to stop.
            self.context.halt.fail(&problem);
            self.fail(problem);
        } else if ends_the_output {
            self.fail(problem);
        } else if class == FailureClass::Fatal {
            tracing::error!("{problem}; its records {fate}");
        } else {
            tracing::warn!("{problem}; its records {fate}");
        }
        None
    }

    /// Ends this output. The others go on.
    fn fail(&self, problem: String) {
        if self.failure.set(Error::Failed(problem.clone())).is_err() {
            return;
        }
        lock(self.health()).has_failed = true;
        match &self.role {
            Role::Output { working, .. } if working.fetch_sub(1, Ordering::Relaxed) > 1 => {
                tracing::error!("{problem}; the other outputs go on");
            }
            _ => self.context.halt.fail(problem),
        }
    }
}
