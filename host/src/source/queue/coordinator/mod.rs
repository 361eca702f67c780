//! Owns the counters of a drain, asks the policy after each event, and refills each receive slot
//! as it completes. It clamps what the policy says, and never cancels a call.

mod receives;
mod stopping;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::backlog::Backlog;
use super::leases::Leases;
use super::work::{Drain, Received};
use crate::aws::{AwsContext, CallError, Receive};
use crate::policy::{DrainEvent, DrainSnapshot, DrainStates, DrainStep, Queue};
use crate::retry::RateLimiter;
use crate::source::Ending;
use crate::sync::{joined, sleep_until};

const MAX_WAIT_SECONDS: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(15 * 60);
/// Keeps a policy that ends every cycle at once from spinning.
const MIN_CYCLE: Duration = Duration::from_millis(100);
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

impl Coordinator {
    /// `waiting` is the number of messages that SQS has counted in the queue.
    pub fn new(drain: Arc<Drain>, waiting: u64) -> Self {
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

    fn flush(&mut self) {
        // Check before flushing, so that a message whose reading ends in between gets another
        // flush.
        self.owes_flush = self.drain.unread.load(Ordering::Relaxed) > 0;
        self.drain.intake.consumer.flush();
    }
}
