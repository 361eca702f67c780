//! Owns the counters of a drain, asks the policy after each event, and refills each receive slot
//! as it completes. It clamps what the policy says, and never cancels a call.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::backlog::Backlog;
use super::keeper::Keeper;
use super::leases::Leases;
use super::work::{Drain, EXPECTED_BYTES, QueueOptions, Received};
use crate::aws::{AwsContext, CallError, QueueInfo, Receive, Sqs};
use crate::error::printable;
use crate::halt::Cutoff;
use crate::policy::{DrainEvent, DrainSnapshot, DrainStates, DrainStep, FailureClass, Queue};
use crate::pool::{Budget, CallKind};
use crate::retry::RateLimiter;
use crate::source::{Ending, Intake};
use crate::sync::{joined, sleep_until, spawn};

const MAX_WAIT_SECONDS: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(15 * 60);
/// Keeps a policy that ends every cycle at once from spinning.
const MIN_CYCLE: Duration = Duration::from_millis(100);
/// Close to SQS's cap of about 120,000 messages in flight, at which long polls come back empty.
const NEARLY_CAPPED: u64 = 110_000;
/// With nothing held, how long `--until-drained` waits for a queue that gives no usable answer,
/// and for a policy that does not end.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2 * 60);
const POLICY_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// How long an empty reply counts as proof of no backlog: as long as the next poll may wait.
pub(super) const KNOWN_EMPTY: Duration = Duration::from_secs(MAX_WAIT_SECONDS as u64 + 5);

enum Step {
    Receive {
        in_flight: usize,
        wait_seconds: u32,
    },
    PauseUntil(Instant),
    /// `is_conclusive` is false if the last receive failed.
    End {
        reason: String,
        is_conclusive: bool,
    },
}

#[derive(Default)]
struct Cycle {
    number: u64,
    began_with_nothing_held: bool,
    messages: u64,
    empties: u32,
    failures: u32,
    failures_since_reply: u32,
    /// Whether SQS has answered for this queue, even if only by throttling.
    is_reachable: bool,
    last_error: Option<CallError>,
}

pub(super) struct Coordinator {
    drain: Arc<Drain>,
    queue: Queue,
    states: DrainStates,
    started_at: Instant,
    cycle: Cycle,
    step: Step,
    /// Each with the time when it began.
    receives: JoinSet<(Receive, Instant, Received)>,
    work: JoinSet<()>,
    backlog: Backlog,
    /// Messages that the receives in flight may bring.
    requested: u64,
    total_messages: u64,
    /// The leases' count of finished messages, as last told to the policy.
    finished: u64,
    /// Set if messages were still being read at the last flush, so that another flush is needed.
    owes_flush: bool,
    is_at_cap: bool,
    /// The attempt ids of FIFO receives whose reply may have been lost. Retries reuse them.
    unanswered_ids: Vec<String>,
    has_had_a_reply: bool,
    /// Whether the last reply brought messages.
    is_busy: bool,
    /// Limits the rate of empty receives that a drain plugin causes.
    empty_receives: RateLimiter,
    /// Set while `empty_receives` delays the next receive.
    held_until: Option<Instant>,
    /// Whether the pipeline has no other queue, so that an empty reply means no backlog.
    pub is_only_queue: bool,
    /// When a message was last held.
    busy_at: Instant,
    /// Since when every receive has failed, and since when the queue has been at its in-flight cap.
    failing_since: Option<Instant>,
    capped_since: Option<Instant>,
}

/// Returns once `work` has, and every message has been deleted or handed back.
pub(super) async fn with_coordinator<F: Future>(
    sqs: Arc<Sqs>,
    info: &QueueInfo,
    options: QueueOptions,
    context: Arc<AwsContext>,
    intake: Arc<Intake>,
    work: impl FnOnce(Coordinator) -> F,
) -> F::Output {
    let (visibility, settings) = (options.visibility.unwrap_or(info.lease()), options.drain);
    let parallelism = settings.parallelism as usize;
    // One commit frees thousands of messages at once. But deletes that hang must leave slots for writes.
    let deletes = match options.is_parallelism_chosen {
        true => parallelism,
        false => (context.share.outflow_slots() / 2).clamp(parallelism, 2 * parallelism),
    };
    let keeper =
        Arc::new(Keeper::new(sqs.clone(), context.clone(), visibility, deletes, parallelism));
    keeper.update(|leases, _| leases.sets_undeleted_aside = settings.until_drained);
    let halt = context.halt.clone();
    // Aborted on drop, so that after a panic the leases expire instead of being renewed for ever.
    let keeping = AbortOnDropHandle::new(spawn(keeper.clone().run()));
    let drain = Drain {
        sqs,
        context,
        intake,
        keeper: keeper.clone(),
        settings,
        visibility,
        is_fifo: info.is_fifo,
        is_dry_run: options.is_dry_run,
        unread: 0.into(),
        expected_bytes: EXPECTED_BYTES.into(),
        failures: Default::default(),
    };
    let output = work(Coordinator::new(Arc::new(drain), info.visible)).await;
    keeper.update(|leases, now| leases.close(now));
    match halt.before(Cutoff::DeletesAndReleases, keeping).await {
        Some(kept) => joined(kept),
        None if keeper.look(Leases::hidden) > 0 => keeper.report_abandoned(),
        None => {}
    }
    output
}

impl Coordinator {
    /// `waiting` is the number of messages that SQS has counted in the queue.
    fn new(drain: Arc<Drain>, waiting: u64) -> Self {
        let started_at = Instant::now();
        Self {
            queue: Queue {
                name: drain.sqs.name.clone(),
                fifo: drain.is_fifo,
                attributes: Vec::new(),
            },
            backlog: Backlog::new(waiting, drain.settings.until_drained),
            drain,
            states: DrainStates::default(),
            started_at,
            cycle: Cycle::default(),
            step: Step::PauseUntil(started_at),
            receives: JoinSet::new(),
            work: JoinSet::new(),
            requested: 0,
            total_messages: 0,
            finished: 0,
            owes_flush: false,
            is_at_cap: false,
            unanswered_ids: Vec::new(),
            has_had_a_reply: false,
            is_busy: false,
            empty_receives: RateLimiter::default(),
            held_until: None,
            is_only_queue: false,
            busy_at: started_at,
            failing_since: None,
            capped_since: None,
        }
    }

    /// Drains the queue, waits until every message is settled, and says why it has stopped. Messages
    /// that failed are left for the caller to count.
    pub async fn run(mut self) -> Ending {
        let mut number = 0;
        let reason = loop {
            let earliest_end = Instant::now() + MIN_CYCLE;
            self.run_cycle(number).await;
            if let Some(reason) = self.reason_to_stop().await {
                break reason;
            }
            if self.cycle.messages == 0 {
                tokio::time::sleep_until(earliest_end).await;
            }
            number += 1;
        };
        self.flush();
        self.finish_work().await;
        // Messages that can't be deleted count towards `--max-held`, and then others are left unread.
        Ending { is_complete: reason != "max-held" || self.drain.is_dry_run, reason }
    }

    /// One receive, for a queue that is likely to be empty. Returns whether it brought messages.
    pub async fn probe(&mut self, wait_seconds: u32) -> bool {
        self.step = Step::Receive { in_flight: 1, wait_seconds };
        self.dispatch();
        while !self.receives.is_empty() {
            self.next_event().await;
        }
        self.cycle.messages > 0
    }

    /// Runs cycles for as long as they bring messages, and then waits until those are settled.
    pub async fn run_while_busy(mut self) {
        for number in 0.. {
            self.run_cycle(number).await;
            if self.cycle.messages == 0 || self.limit_reached().is_some() {
                break;
            }
        }
        self.finish_work().await;
    }

    async fn finish_work(&mut self) {
        while !self.work.is_empty() {
            self.next_event().await;
        }
    }

    async fn run_cycle(&mut self, number: u64) {
        let began_with_nothing_held = self.drain.keeper.look(Leases::held) == 0;
        self.cycle = Cycle { number, began_with_nothing_held, ..Cycle::default() };
        self.decide(DrainEvent::Start).await;
        while !self.is_dispatch_over() || !self.receives.is_empty() {
            self.dispatch();
            let event = self.next_event().await;
            self.check_drain_timeouts();
            if let Some(event) = event.filter(|_| !self.is_dispatch_over()) {
                self.decide(event).await;
            }
        }
    }

    /// Fails the pipeline if `--until-drained` would otherwise never end.
    fn check_drain_timeouts(&mut self) {
        let Drain { context, sqs, keeper, settings, .. } = &*self.drain;
        if keeper.look(Leases::held) > 0 {
            (self.busy_at, self.capped_since) = (Instant::now(), None);
        }
        self.busy_at = self.busy_at.max(context.halt.paused_until().unwrap_or(self.busy_at));
        let is_over = |since: Option<Instant>| {
            since.is_some_and(|since| since.max(self.busy_at).elapsed() > QUEUE_TIMEOUT)
        };
        let why = if !settings.until_drained || context.halt.is_stopped() {
            return;
        } else if let Some(error) =
            self.cycle.last_error.as_ref().filter(|_| is_over(self.failing_since))
        {
            format!("no receive has worked for 2 minutes: {error}")
        } else if is_over(self.capped_since) {
            "others have kept it at its in-flight cap for 2 minutes; let them finish first".into()
        } else if self.busy_at.elapsed() > POLICY_TIMEOUT {
            "the drain plugin has not ended an hour after the last message".into()
        } else {
            return;
        };
        context.halt.fail(format!("sqs://{} is not known to be drained, since {why}", sqs.name));
    }

    fn is_dispatch_over(&self) -> bool {
        matches!(self.step, Step::End { .. }) || self.limit_reached().is_some()
    }

    fn limit_reached(&self) -> Option<&'static str> {
        let settings = &self.drain.settings;
        if self.drain.context.halt.is_stopped() {
            Some("stopped")
        } else if settings.max_messages.is_some_and(|max| self.total_messages >= max) {
            Some("max-messages")
        } else if self.drain.keeper.look(|leases| leases.hidden() - leases.held())
            >= settings.max_held as usize
        {
            Some("max-held")
        } else {
            None
        }
    }

    async fn reason_to_stop(&mut self) -> Option<String> {
        if let Some(error) = self
            .cycle
            .last_error
            .as_ref()
            .filter(|_| !self.cycle.is_reachable && !self.drain.context.halt.is_stopped())
        {
            self.drain.context.halt.fail(error);
        }
        if let Some(limit) = self.limit_reached() {
            return Some(limit.into());
        }
        let Step::End { reason, is_conclusive: true } = &self.step else { return None };
        if !self.drain.settings.until_drained || self.cycle.messages > 0 {
            return None;
        }
        let reason = printable(reason);
        if !self.cycle.began_with_nothing_held {
            self.flush();
            return None;
        }
        let Drain { context, sqs, keeper, .. } = &*self.drain;
        let Some(info) =
            context.halt.unless_stopped(context.call(CallKind::Intake, || sqs.info())).await
        else {
            return Some("stopped".into());
        };
        let info = info.ok();
        let (visible, in_flight) = info.map_or((0, 0), |info| (info.visible, info.in_flight));
        let elsewhere = in_flight.saturating_sub(keeper.look(Leases::hidden) as u64);
        if visible > 0 && in_flight >= NEARLY_CAPPED {
            self.capped_since.get_or_insert_with(Instant::now);
            tracing::warn!(
                "sqs://{} is at its in-flight cap and only looks empty; waiting",
                sqs.name
            );
            return None;
        }
        if elsewhere > 0 {
            tracing::info!(
                "sqs://{} reports about {elsewhere} messages in flight elsewhere; its counts may lag",
                sqs.name
            );
        }
        Some(reason)
    }

    async fn decide(&mut self, event: DrainEvent) {
        let snapshot = DrainSnapshot {
            cycle: self.cycle.number,
            total_messages: self.total_messages,
            messages: self.cycle.messages,
            empties: self.cycle.empties,
            failures: self.cycle.failures,
            in_flight: self.receives.len() as u32,
            held: self.drain.keeper.look(Leases::held) as u32,
            elapsed_ms: self.started_at.elapsed().as_millis() as u64,
            jitter: fastrand::f64(),
            settings: self.drain.settings,
            attributes: Vec::new(),
        };
        let AwsContext { halt, policy, .. } = &*self.drain.context;
        let Some(decision) = halt
            .unless_stopped(policy.drain(event, &self.queue, &mut self.states, &snapshot))
            .await
        else {
            return;
        };
        // While every held message is still being read, a flush would only make small files.
        let unread = self.drain.unread.load(Ordering::Relaxed);
        if decision.flush && unread > 0 && unread >= snapshot.held as usize {
            self.owes_flush = true;
        } else if decision.flush {
            self.flush();
        }
        self.step = match decision.step {
            DrainStep::Receive(plan) => Step::Receive {
                in_flight: plan.in_flight.clamp(1, self.drain.settings.parallelism) as usize,
                wait_seconds: plan.wait_seconds.min(MAX_WAIT_SECONDS),
            },
            DrainStep::Pause(milliseconds) => Step::PauseUntil(
                Instant::now() + Duration::from_millis(milliseconds.max(1).into()).min(MAX_PAUSE),
            ),
            DrainStep::End(reason) => {
                Step::End { reason, is_conclusive: self.cycle.failures_since_reply == 0 }
            }
        };
    }

    /// Shortens a long poll if it would keep other queues from being polled.
    fn fair_wait(&self, wanted_seconds: u32) -> u32 {
        let polls = &self.drain.context.share.polls;
        if self.drain.settings.until_drained || polls.has_room_for(self.receives.len() + 1) {
            // The policy adds up the seconds of empty polls to decide that the queue is drained, so
            // they must not be shortened.
            wanted_seconds
        } else if self.is_busy && !polls.has_room_for(1) {
            // A short poll does not wait in line with the idle queues.
            0
        } else {
            wanted_seconds.min(1)
        }
    }

    fn dispatch(&mut self) {
        self.held_until = None;
        let Step::Receive { in_flight, wait_seconds } = self.step else { return };
        let drain = self.drain.clone();
        let room = u64::from(drain.settings.max_held)
            .saturating_sub(drain.keeper.look(Leases::hidden) as u64);
        if !std::mem::replace(&mut self.is_at_cap, room == 0) && room == 0 {
            self.flush();
        }
        // Don't receive far ahead of the fetches: that only keeps messages from other replicas.
        if self.limit_reached().is_some()
            || drain.unread.load(Ordering::Relaxed) >= 2 * drain.context.share.intake_slots()
        {
            return;
        }
        self.held_until = self.empty_receives.held_until(Instant::now());
        if self.held_until.is_some() {
            return drain.context.stats.stalls.warn_once(
                "empty receives",
                "its drain plugin asks for more empty receives than `--plugin-receives`, so they are slowed down",
            );
        }
        let wanted =
            room.min(drain.settings.max_messages.map_or(u64::MAX, |max| max - self.total_messages));
        // Until the first reply shows how large messages are, each may be as large as SQS allows.
        let first_wave = 3 * drain.context.share.capacity(Budget::Messages)
            / (Sqs::MAX_BATCH_ENTRIES * Sqs::MAX_BATCH_BYTES);
        let most = if self.has_had_a_reply { in_flight } else { first_wave.clamp(1, in_flight) };
        // More would bring messages faster than they can be fetched.
        let most = most.min(drain.context.share.intake_slots());
        while self.receives.len() < most && self.requested < wanted {
            let max_messages = (wanted - self.requested)
                .min(drain.settings.receive_size.into())
                .min(drain.affordable_messages());
            if self.receives.is_empty() {
                self.backlog.note_first_receive(Instant::now());
            }
            self.requested += max_messages;
            let attempt_id = drain.is_fifo.then(|| {
                self.unanswered_ids.pop().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())
            });
            let mut request = Receive {
                max_messages: max_messages as u32,
                wait_seconds: self.fair_wait(wait_seconds),
                visibility: drain.visibility,
                attempt_id,
            };
            let (drain, attempt) =
                (drain.clone(), self.cycle.failures_since_reply / in_flight as u32 + 1);
            self.receives.spawn(
                async move {
                    let began = Instant::now();
                    let received = drain.receive(&mut request, attempt, in_flight == 1).await;
                    (request, began, received)
                }
                .in_current_span(),
            );
        }
    }

    /// Waits for anything to happen, and returns what the policy should hear of it.
    async fn next_event(&mut self) -> Option<DrainEvent> {
        let drain = self.drain.clone();
        let pause = match self.step {
            Step::PauseUntil(end) if !self.is_dispatch_over() => Some(end),
            _ => None,
        };
        let is_stopped = drain.context.halt.is_stopped();
        let held_until = self.held_until.take();
        let is_all_read = drain.unread.load(Ordering::Relaxed) == 0;
        let empty_at = self.backlog.empty_at(!self.receives.is_empty());
        tokio::select! {
            Some(receive) = self.receives.join_next() => {
                let (request, began, received) = joined(receive);
                self.absorb(request, began, received)
            }
            Some(work) = self.work.join_next() => {
                joined(work);
                None
            }
            () = drain.keeper.progress.notified() => {
                if self.owes_flush && drain.unread.load(Ordering::Relaxed) == 0 {
                    self.flush();
                }
                let finished = drain.keeper.look(|leases| leases.finished);
                let count = finished - std::mem::replace(&mut self.finished, finished);
                (count > 0).then_some(DrainEvent::Commit(count as u32))
            }
            () = sleep_until(pause) => Some(DrainEvent::Resume),
            () = sleep_until(held_until) => None,
            () = sleep_until(empty_at), if is_all_read => {
                // A reply that has just come is not absorbed yet.
                if drain.unread.load(Ordering::Relaxed) == 0 && self.backlog.note_empty() {
                    self.flush();
                }
                None
            }
            // Long polls may take a while yet, and what is finished need not wait for them.
            () = drain.context.halt.stopped(), if !is_stopped => {
                self.flush();
                None
            }
        }
    }

    /// Updates the backlog and the rate of empty receives from a reply.
    fn note(&mut self, received: &Received) {
        let was_busy = self.is_busy;
        self.is_busy = matches!(received, Received::Messages(messages) if !messages.is_empty());
        if let Some(limit) = self.states.empty_receives_a_minute.filter(|_| !self.is_busy) {
            self.empty_receives.spend(Instant::now(), 1.0 / f64::from(limit));
        }
        let stats = &self.drain.context.stats;
        let is_empty = matches!(received, Received::Messages(messages) if messages.is_empty());
        // An empty reply from a FIFO queue proves nothing: it hides the groups that any replica
        // holds.
        if is_empty
            && self.is_only_queue
            && !self.drain.is_fifo
            && self.drain.keeper.look(Leases::hidden) == 0
        {
            stats.backlog.set(0);
            stats.backlog_requests.set_fresh_for(KNOWN_EMPTY);
        } else if self.is_busy && !was_busy && stats.backlog.get() == 0 {
            stats.backlog_requests.set_fresh_for(Duration::ZERO);
        }
    }

    fn absorb(
        &mut self,
        request: Receive,
        began: Instant,
        received: Received,
    ) -> Option<DrainEvent> {
        self.requested -= u64::from(request.max_messages);
        self.note(&received);
        let cycle = &mut self.cycle;
        match received {
            Received::Nothing => None,
            Received::Messages(messages) => {
                let count = messages.len() as u32;
                (self.has_had_a_reply, self.failing_since) = (true, None);
                (cycle.is_reachable, cycle.failures_since_reply) = (true, 0);
                cycle.empties += u32::from(count == 0);
                cycle.messages += u64::from(count);
                self.total_messages += u64::from(count);
                self.backlog.note_reply(Instant::now(), began.elapsed(), count);
                if count > 0 {
                    self.work.spawn(self.drain.clone().work(messages).in_current_span());
                }
                Some(DrainEvent::Reply(count))
            }
            Received::Failed(error, class) => {
                self.failing_since.get_or_insert_with(Instant::now);
                cycle.failures += 1;
                cycle.failures_since_reply += 1;
                match class {
                    FailureClass::Fatal | FailureClass::Reject => {
                        self.drain.context.halt.fail(&error)
                    }
                    FailureClass::Throttled | FailureClass::Backpressure => {
                        cycle.is_reachable = true
                    }
                    FailureClass::Retry => self.unanswered_ids.extend(request.attempt_id),
                }
                if !self.drain.context.halt.is_stopped() {
                    self.drain.context.stats.count_retry(class);
                }
                cycle.last_error = Some(error);
                Some(DrainEvent::Failure(class))
            }
        }
    }

    fn flush(&mut self) {
        // Check before flushing, so that a message whose reading ends in between gets another
        // flush.
        self.owes_flush = self.drain.unread.load(Ordering::Relaxed) > 0;
        self.drain.intake.consumer.flush();
    }
}
