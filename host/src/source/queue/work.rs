//! One receive, and the handling of its messages until they are deleted or released.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use penstock_guest::attribute;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::fates::{Verdict, verdicts};
use super::keeper::Keeper;
use super::leases::{Fate, Leases, MessageId};
use crate::aws::{AwsContext, CallError, Delivered, Receive, Sqs};
use crate::halt::Cutoff;
use crate::ledger::Group;
use crate::policy::{DrainSettings, FailureClass, Message, MessageAction};
use crate::pool::{Budget, CallKind, Permit};
use crate::source::{Intake, handling};
use crate::stall::Streak;
use crate::sync::joined;

/// The least that is reserved for a message. An S3 event takes about a quarter of it.
pub(super) const EXPECTED_BYTES: usize = 4 << 10;
/// The overhead of a held message: a receipt handle, a lease and a waiting task.
const HELD_BYTES: usize = 2 << 10;

/// A poll that has waited this long has found its queue empty.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueOptions {
    pub drain: DrainSettings,
    /// The most delete calls in flight. It is at least the drain's parallelism.
    pub max_deletes: usize,
    /// By default the queue's own.
    pub visibility: Option<Duration>,
    /// How often the queues of a prefix are listed.
    pub discovery_interval: Duration,
    /// Whether every message is handed back at the end.
    pub is_dry_run: bool,
}

/// What the coordinator and its tasks share.
pub(super) struct Drain {
    pub sqs: Arc<Sqs>,
    pub context: Arc<AwsContext>,
    pub intake: Arc<Intake>,
    pub keeper: Arc<Keeper>,
    pub settings: DrainSettings,
    pub visibility: Duration,
    pub is_fifo: bool,
    pub is_dry_run: bool,
    /// Messages whose objects are still to be read.
    pub unread: AtomicUsize,
    /// The memory to reserve for a message before its size is known. It tracks the largest recent
    /// message.
    pub expected_bytes: AtomicUsize,
    /// Since when receives have been failing.
    pub failures: Streak,
}

pub(super) struct Held {
    message: Message,
    ticket: Ticket,
}

/// What is kept of a message while it waits for its commit.
struct Ticket {
    id: MessageId,
    receive_count: u32,
    memory: Permit,
}

pub(super) enum Received {
    /// Only messages that we did not hold already.
    Messages(Vec<Held>),
    Failed(CallError, FailureClass),
    /// The pipeline stopped or paused before the call went out, or the stop's deadline came before the reply.
    Nothing,
}

impl Drain {
    /// The most that one receive should ask for.
    pub(super) fn affordable_messages(&self) -> u64 {
        (self.context.share.capacity(Budget::Messages)
            / self.expected_bytes.load(Ordering::Relaxed))
        .max(1) as u64
    }

    /// Waits while the pipeline is paused. `is_alone` means that the queue has no other receive in
    /// flight.
    pub(super) async fn receive(
        &self,
        request: &mut Receive,
        attempt: u32,
        is_alone: bool,
    ) -> Received {
        let halt = &self.context.halt;
        loop {
            halt.resumed().await;
            let received = self.receive_once(request, attempt, is_alone).await;
            match received {
                Received::Messages(messages) if halt.is_paused() && !messages.is_empty() => {
                    self.unread.fetch_sub(messages.len(), Ordering::Relaxed);
                    for Held { ticket, .. } in messages {
                        self.hand_back(&ticket.id, Fate::Release(Duration::ZERO));
                    }
                    // The same attempt id would bring the same messages, with handles that no
                    // longer work.
                    request
                        .attempt_id
                        .iter_mut()
                        .for_each(|id| *id = uuid::Uuid::new_v4().to_string());
                }
                Received::Nothing if !halt.is_stopped() => {}
                received => return received,
            }
        }
    }

    /// Once the call is out, only a stop's deadline cancels it, since SQS may have hidden its
    /// messages already.
    async fn receive_once(&self, request: &Receive, attempt: u32, is_alone: bool) -> Received {
        let (AwsContext { share, halt, .. }, count) =
            (&*self.context, request.max_messages as usize);
        let reserve = async {
            let bytes = count * self.expected_bytes.load(Ordering::Relaxed);
            let kind = if request.wait_seconds > 0 { CallKind::LongPoll } else { CallKind::Intake };
            (share.reserve(Budget::Messages, bytes).await, share.slot(kind).await)
        };
        let Some((mut memory, slot)) =
            halt.unless_stopped(reserve).await.filter(|_| !halt.is_paused())
        else {
            return Received::Nothing;
        };
        let requested_at = Instant::now();
        let call = async {
            let mut call = pin!(self.sqs.receive(request));
            if let Ok(reply) = tokio::time::timeout(QUIET, &mut call).await {
                return reply;
            }
            // Give back reserved memory, or idle queues would hold the whole budget. With several
            // polls in flight, keep the extra that large messages need.
            memory.correct(if is_alone { 0 } else { memory.amount() - count * EXPECTED_BYTES });
            call.await
        };
        let Some(reply) = halt.before(Cutoff::WritesAndReceives, call).await else {
            tracing::info!(
                "a receive from sqs://{} is cut off by `--stop-timeout`; a message that it has hidden comes back when its lease ends",
                self.sqs.name
            );
            return Received::Nothing;
        };
        drop(slot);
        match reply {
            Ok(messages) => {
                self.failures.end();
                Received::Messages(self.admit(messages, requested_at, memory))
            }
            Err(error) => {
                self.context.stats.stalls.keeps_failing(
                    "ReceiveMessage",
                    &error,
                    self.failures.fail(requested_at),
                );
                self.context.stats.note_error(&error);
                let class = self.context.classify(&error, attempt).await;
                Received::Failed(error, class)
            }
        }
    }

    fn admit(
        &self,
        messages: Vec<Delivered>,
        requested_at: Instant,
        mut memory: Permit,
    ) -> Vec<Held> {
        self.context.stats.messages_received.add(messages.len());
        let sent_at = |delivered: &Delivered| {
            attribute(&delivered.message.attributes, "SentTimestamp")?.parse::<i64>().ok()
        };
        let oldest = messages.iter().filter_map(sent_at).min();
        self.context.stats.lag_millis.set(
            oldest.map_or(0, |sent_at| (chrono::Utc::now().timestamp_millis() - sent_at).max(0)),
        );
        let (mut held, mut blocked_groups) = (Vec::new(), Vec::new());
        for Delivered { message, handle, receive_count } in messages {
            let id = MessageId::from(message.id.as_str());
            let admit = |leases: &mut Leases, now| {
                let is_new = leases.admit(now, requested_at, &id, handle.into());
                leases.count_as_held(&id, || self.context.stats.stalls.hold());
                is_new
            };
            if !self.keeper.update(admit) {
                blocked_groups.extend(message.group.filter(|_| self.is_fifo));
            } else if message.group.as_ref().is_some_and(|group| blocked_groups.contains(group)) {
                // It must not overtake the earlier message of its group that we still hold.
                self.hand_back(&id, Fate::Release(Duration::ZERO));
            } else {
                let attributes: usize = message
                    .message_attributes
                    .iter()
                    .map(|(name, value)| name.len() + value.len())
                    .sum();
                let bytes = HELD_BYTES + message.body.len() + attributes;
                let faded = self.expected_bytes.load(Ordering::Relaxed) / 16 * 15;
                self.expected_bytes.store(bytes.max(faded).max(EXPECTED_BYTES), Ordering::Relaxed);
                let mut memory = memory.split(bytes);
                memory.correct(bytes);
                held.push(Held { message, ticket: Ticket { id, receive_count, memory } });
            }
        }
        self.unread.fetch_add(held.len(), Ordering::Relaxed);
        held
    }

    /// Works through the messages of one reply: side by side, but in order within a FIFO group.
    pub(super) async fn work(self: Arc<Self>, mut messages: Vec<Held>) {
        let bodies: Vec<_> = messages.iter().map(|held| &held.message).collect();
        let actions = handling::classify(&self.intake, &bodies).await;
        for (held, action) in messages.iter_mut().zip(&actions) {
            if let Ok(MessageAction::Objects(objects)) = action {
                // Count the list of objects as memory too, so that a long list holds back further
                // receives.
                let bytes = objects
                    .iter()
                    .map(|object| size_of_val(object) + object.bucket.len() + object.key.len());
                held.ticket.memory.correct(held.ticket.memory.amount() + bytes.sum::<usize>());
            }
        }
        let groups = handling::sequences(messages.into_iter().zip(actions), |(held, _)| {
            self.is_fifo.then_some(&held.message)
        });
        let mut tasks: JoinSet<_> = groups
            .into_iter()
            .map(|group| self.clone().work_in_order(group).in_current_span())
            .collect();
        while let Some(task) = tasks.join_next().await {
            joined(task);
        }
    }

    async fn work_in_order(self: Arc<Self>, messages: Vec<(Held, handling::Action)>) {
        let (intake, group) = (&*self.intake, self.is_fifo.then(Group::default));
        let (mut tickets, mut answers, mut is_blocked) = (Vec::new(), Vec::new(), false);
        for (Held { message, mut ticket }, action) in messages {
            let sent = if is_blocked {
                None
            } else {
                handling::send(intake, &message, group.as_ref(), action).await
            };
            is_blocked = sent.as_ref().is_none_or(|sent| sent.has_failed);
            ticket.memory.correct(HELD_BYTES);
            tickets.push(ticket);
            answers.push(OptionFuture::from(sent.map(|sent| sent.done)));
            self.unread.fetch_sub(1, Ordering::Relaxed);
            self.keeper.progress.notify_one();
        }
        if self.is_fifo {
            // The service holds back the rest of the group until these are deleted.
            intake.consumer.flush();
        }
        // Wait for all answers before settling any. Otherwise a message could be redelivered while
        // a later one is still being written.
        let answers = join_all(answers).await;
        let answers: Vec<_> =
            tickets.iter().map(|ticket| ticket.receive_count).zip(answers).collect();
        tickets
            .iter()
            .zip(verdicts(&answers))
            .for_each(|(ticket, verdict)| self.settle(&ticket.id, verdict));
    }

    fn settle(&self, id: &MessageId, verdict: Verdict) {
        // While we are ending, a released message would only come back to one of our own receives.
        let is_stopped = self.context.halt.is_stopped();
        let is_ending = is_stopped || self.settings.until_drained;
        let after = |delay| if is_ending { Fate::SetAside } else { Fate::Release(delay) };
        match verdict {
            Verdict::Done if self.is_dry_run => self.hand_back(id, Fate::SetAside),
            Verdict::Done => self.keeper.update(|leases, now| leases.settle(now, id, Fate::Delete)),
            Verdict::Failed(delay) if !is_stopped => {
                self.context.stats.messages_failed.add(1);
                self.keeper.update(|leases, now| leases.settle(now, id, after(delay)));
            }
            Verdict::Failed(_) | Verdict::HandedBack => self.hand_back(id, after(Duration::ZERO)),
        }
    }

    fn hand_back(&self, id: &MessageId, fate: Fate) {
        self.context.stats.messages_released.add(1);
        self.keeper.update(|leases, now| leases.settle(now, id, fate));
    }
}
