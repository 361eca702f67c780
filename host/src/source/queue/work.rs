//! One receive, and the way of its messages from there to their fate.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use penstock_guest::attribute;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Drain;
use super::leases::{Fate, MessageId};
use crate::aws::{CallError, Delivered, Receive};
use crate::policy::{FailureClass, HookError, Message, MessageAction};
use crate::pool::{Lane, Permit};
use crate::record::Outcome;
use crate::sync::joined;

/// Reserved for a message before its size is known. An S3 event takes about a quarter of it.
const EXPECTED_BYTES: usize = 4 << 10;
/// A receipt handle, a lease and a waiting task.
const HELD_BYTES: usize = 2 << 10;
const FIRST_REDELIVERY: Duration = Duration::from_secs(2);
const LATEST_REDELIVERY: Duration = Duration::from_secs(15 * 60);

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
    /// Only the new ones.
    Messages(Vec<Held>),
    Failed(CallError, FailureClass),
    /// The pipeline stopped before the call went out.
    NotSent,
}

impl Drain {
    /// Once the call is out it is never cancelled, since SQS may have hidden its messages already.
    pub(super) async fn receive(&self, request: &Receive, attempt: u32) -> Received {
        let share = &self.context.share;
        let reserve = async {
            let memory = share.message_bytes(request.max_messages as usize * EXPECTED_BYTES).await;
            (
                memory,
                share
                    .slot(if request.wait_seconds > 0 { Lane::LongPoll } else { Lane::Intake })
                    .await,
            )
        };
        let Some((memory, slot)) = self.context.halt.unless_stopped(reserve).await else {
            return Received::NotSent;
        };
        let requested_at = Instant::now();
        let reply = self.sqs.receive(request).await;
        drop(slot);
        match reply {
            Ok(messages) => Received::Messages(self.admit(messages, requested_at, memory)),
            Err(error) => {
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
            if !self
                .keeper
                .update(|leases, now| leases.admit(now, requested_at, &id, handle.into()))
            {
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
                let mut memory = memory.split(EXPECTED_BYTES);
                memory.correct(HELD_BYTES + message.body.len() + attributes);
                held.push(Held { message, ticket: Ticket { id, receive_count, memory } });
            }
        }
        self.unread.fetch_add(held.len(), Ordering::Relaxed);
        held
    }

    /// Works through the messages of one reply: side by side, but in order within a FIFO group.
    pub(super) async fn work(self: Arc<Self>, messages: Vec<Held>) {
        let bodies: Vec<_> = messages.iter().map(|held| &held.message).collect();
        let actions = self.context.policy.classify_messages(&bodies).await;
        let mut groups: Vec<Vec<(Held, _)>> = Vec::new();
        for (held, action) in messages.into_iter().zip(actions) {
            match groups
                .iter_mut()
                .find(|group| self.is_fifo && group[0].0.message.group == held.message.group)
            {
                Some(group) => group.push((held, action)),
                None => groups.push(vec![(held, action)]),
            }
        }
        let mut tasks: JoinSet<_> =
            groups.into_iter().map(|group| self.clone().work_in_order(group)).collect();
        while let Some(task) = tasks.join_next().await {
            joined(task);
        }
    }

    async fn work_in_order(self: Arc<Self>, group: Vec<(Held, Result<MessageAction, HookError>)>) {
        let mut pending: Vec<(Ticket, Option<BoxFuture<Outcome>>)> = Vec::new();
        let mut is_blocked = false;
        for (Held { message, mut ticket }, action) in group {
            let consume = self.consumer.consume(message, action, self.is_fifo);
            let consumed =
                if is_blocked { None } else { self.context.halt.unless_stopped(consume).await };
            is_blocked = consumed.as_ref().is_none_or(|consumed| consumed.has_failed);
            ticket.memory.correct(HELD_BYTES);
            pending.push((ticket, consumed.map(|consumed| consumed.outcome)));
            self.unread.fetch_sub(1, Ordering::Relaxed);
            self.keeper.progress.notify_one();
        }
        if self.is_fifo {
            // The service holds back the rest of the group until these are deleted.
            self.consumer.flush();
        }

        let mut is_in_order = true;
        for (ticket, outcome) in pending {
            let outcome = match outcome {
                Some(outcome) if is_in_order => Some(outcome.await),
                _ => None,
            };
            is_in_order = outcome == Some(Outcome::Done);
            self.settle(&ticket, outcome);
        }
    }

    /// `None` is for a message that did not get its turn.
    fn settle(&self, ticket: &Ticket, outcome: Option<Outcome>) {
        // Released now, it would only come back to one of our own receives.
        let is_stopped = self.context.halt.is_stopped();
        let after = |delay| {
            if is_stopped || self.settings.until_drained {
                Fate::SetAside
            } else {
                Fate::Release(delay)
            }
        };
        match outcome {
            Some(Outcome::Done) => {
                self.keeper.update(|leases, now| leases.settle(now, &ticket.id, Fate::Delete))
            }
            None => self.hand_back(&ticket.id, after(Duration::ZERO)),
            Some(Outcome::Undelivered) if is_stopped => self.hand_back(&ticket.id, Fate::SetAside),
            Some(Outcome::Stays | Outcome::Undelivered) => {
                self.context.stats.messages_failed.add(1);
                let delay = (FIRST_REDELIVERY
                    * (1 << ticket.receive_count.saturating_sub(1).min(16)))
                .min(LATEST_REDELIVERY);
                self.keeper.update(|leases, now| leases.settle(now, &ticket.id, after(delay)));
            }
        }
    }

    fn hand_back(&self, id: &MessageId, fate: Fate) {
        self.context.stats.messages_released.add(1);
        self.keeper.update(|leases, now| leases.settle(now, id, fate));
    }
}
