//! Starts the receives that the policy asks for, and counts their replies.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::{Coordinator, KNOWN_EMPTY, Step};
use crate::aws::{Receive, Sqs};
use crate::policy::{DrainEvent, FailureClass};
use crate::pool::Budget;
use crate::source::queue::leases::Leases;
use crate::source::queue::work::Received;

impl Coordinator {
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

    pub(super) fn dispatch(&mut self) {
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

    /// Updates the backlog metric and the rate of empty receives from a reply.
    fn note_activity(&mut self, received: &Received) {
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

    pub(super) fn absorb(
        &mut self,
        request: Receive,
        began: Instant,
        received: Received,
    ) -> Option<DrainEvent> {
        self.requested -= u64::from(request.max_messages);
        self.note_activity(&received);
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
}
