//! One queue's prefetched messages. A caller takes messages and returns them in the same poll, so a
//! cancelled caller never holds any.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::batcher::Batcher;
use super::registry::Shared;
use super::{BufferError, QueueMessage, ReceiveRequest};
use crate::aws::{Outgoing, QueueInfo, Receive, Sqs};
use crate::pool::CallKind;
use crate::source::queue::leases::REPLY_TRANSIT;
use crate::sync::{lock, sleep_until};

const MAX_CALLS: usize = 16;
const MAX_AHEAD: usize = 100;
/// A caller that returns within this time is likely to return again, so prefetching pays.
const PREFETCH_WINDOW: Duration = Duration::from_millis(500);

pub(super) struct Buffer {
    pub url: Arc<str>,
    sqs: Arc<Sqs>,
    shared: Arc<Shared>,
    lease: Duration,
    is_fifo: bool,
    state: Mutex<State>,
    changed: Notify,
    closed: CancellationToken,
    pub deletes: Arc<Batcher<String>>,
    pub changes: Arc<Batcher<(String, Duration)>>,
    pub sends: Arc<Batcher<Outgoing>>,
}

#[derive(Default)]
struct State {
    ready: VecDeque<QueueMessage>,
    /// Counts of messages: `wanted` by waiting callers, `requested` by calls in flight, and to
    /// prefetch `ahead` of demand.
    wanted: usize,
    requested: usize,
    ahead: usize,
    calls: usize,
    short_polls: usize,
    replies: u64,
    /// The number of the latest reply that was empty.
    empty_at: u64,
    /// Set if the latest reply was an error.
    error: Option<BufferError>,
    served_at: Option<Instant>,
    has_sweeper: bool,
}

/// A waiting caller's part of the demand.
struct Demand<'a>(&'a Buffer, usize);

impl Drop for Demand<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).wanted -= self.1;
    }
}

/// Hands its messages back unless they are taken out.
struct Unclaimed(Arc<Buffer>, Vec<QueueMessage>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        self.0.release(self.1.drain(..));
    }
}

impl Buffer {
    pub fn new(url: Arc<str>, sqs: Arc<Sqs>, info: &QueueInfo, shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self {
            url,
            deletes: Batcher::new(&sqs, &shared),
            changes: Batcher::new(&sqs, &shared),
            sends: Batcher::new(&sqs, &shared),
            sqs,
            shared,
            lease: info.lease(),
            is_fifo: info.is_fifo,
            state: Mutex::default(),
            changed: Notify::new(),
            closed: CancellationToken::new(),
        })
    }

    pub fn close(&self) {
        let mut state = lock(&self.state);
        self.closed.cancel();
        self.release(state.ready.drain(..));
        self.changed.notify_waiters();
    }

    /// Nobody awaits the results, so failures are logged.
    fn release(&self, messages: impl Iterator<Item = QueueMessage>) {
        // A message whose lease has ended may belong to another consumer by now.
        for message in messages.filter(|message| message.lease_end > Instant::now().into_std()) {
            drop(self.changes.submit((message.delivered.handle, Duration::ZERO)));
        }
    }

    pub async fn receive(
        self: &Arc<Self>,
        request: ReceiveRequest,
    ) -> Result<Vec<QueueMessage>, BufferError> {
        // A group's messages must not go to separate callers.
        if request.visibility.is_some() || self.is_fifo {
            return self.receive_directly(request).await;
        }
        let deadline = Instant::now() + request.wait;
        let (mut demand, mut replies_before, mut called_at, mut last_reply) = (None, 0, None, None);
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let now = Instant::now();
            {
                let mut state = lock(&self.state);
                self.discard_stale(&mut state);
                let count = state.ready.len().min(request.max_messages);
                if self.closed.is_cancelled() {
                    return Err(BufferError::Closed);
                } else if count > 0 {
                    let messages = state.ready.drain(..count).collect();
                    state.wanted -=
                        demand.as_mut().map_or(0, |Demand(_, wanted)| std::mem::take(wanted));
                    state.served_at = Some(now);
                    self.top_up(&mut state, Duration::ZERO);
                    return Ok(messages);
                } else if demand.is_none() {
                    let is_back_soon =
                        state.served_at.is_some_and(|served_at| now - served_at < PREFETCH_WINDOW);
                    state.ahead = if is_back_soon {
                        (2 * state.ahead + request.max_messages).min(MAX_AHEAD)
                    } else {
                        0
                    };
                    state.wanted += request.max_messages;
                    (demand, replies_before) =
                        (Some(Demand(self, request.max_messages)), state.replies);
                } else if let Some(error) =
                    state.error.clone().filter(|_| state.replies > replies_before)
                {
                    return Err(error);
                }
                if now >= deadline && state.empty_at > replies_before {
                    // The queue may look empty only because our other calls took its messages.
                    let last = *last_reply.get_or_insert(state.replies + state.short_polls as u64);
                    if state.replies >= last || state.short_polls == 0 {
                        return Ok(Vec::new());
                    }
                } else if self.top_up(&mut state, deadline.saturating_duration_since(now)) {
                    called_at = Some(state.replies);
                }
                // Stay past the deadline for a reply that is due, or a short wait would never find
                // anything.
                if now >= deadline && state.short_polls == 0 && called_at != Some(state.replies) {
                    return Ok(Vec::new());
                }
            }
            let timer = Some(deadline).filter(|&deadline| deadline > now);
            tokio::select! {
                () = changed => {}
                () = sleep_until(timer) => {}
            }
        }
    }

    /// Returns whether it started a call.
    fn top_up(self: &Arc<Self>, state: &mut State, wait: Duration) -> bool {
        let calls_before = state.calls;
        while state.calls < MAX_CALLS {
            let expected = state.ready.len() + state.requested;
            let count =
                (state.wanted + state.ahead).saturating_sub(expected).min(Sqs::MAX_BATCH_ENTRIES);
            // Prefetch only in full batches.
            if count == 0 || state.wanted <= expected && count < Sqs::MAX_BATCH_ENTRIES {
                break;
            }
            let wait = if state.wanted > expected { wait } else { Duration::ZERO };
            (state.calls, state.requested) = (state.calls + 1, state.requested + count);
            state.short_polls += usize::from(wait.is_zero());
            let buffer = self.clone();
            self.shared.spawn(async move {
                buffer.absorb(count, wait, buffer.call(count, wait, buffer.lease).await)
            });
        }
        state.calls > calls_before
    }

    /// A call in flight is never cancelled, but no new call starts after `close`.
    async fn call(
        &self,
        count: usize,
        wait: Duration,
        visibility: Duration,
    ) -> Result<Vec<QueueMessage>, BufferError> {
        let wait_seconds = (wait.as_secs_f64().ceil() as u32).min(20);
        let attempt_id = self.is_fifo.then(|| uuid::Uuid::new_v4().to_string());
        let request = Receive { max_messages: count as u32, wait_seconds, visibility, attempt_id };
        let receive = || async {
            let sent_at = Instant::now();
            Ok((
                sent_at,
                if self.closed.is_cancelled() {
                    Vec::new()
                } else {
                    self.sqs.receive(&request).await?
                },
            ))
        };
        let (sent_at, messages) = self
            .shared
            .context
            .call(if wait_seconds > 0 { CallKind::LongPoll } else { CallKind::Intake }, receive)
            .await?;
        let transit =
            if wait_seconds > 0 { REPLY_TRANSIT.min(visibility / 4) } else { Duration::MAX };
        let lease_end = (Instant::now() - sent_at.elapsed().min(transit) + visibility).into_std();
        Ok(messages
            .into_iter()
            .map(|delivered| QueueMessage { url: self.url.clone(), delivered, lease_end })
            .collect())
    }

    fn absorb(
        self: &Arc<Self>,
        count: usize,
        wait: Duration,
        reply: Result<Vec<QueueMessage>, BufferError>,
    ) {
        let mut state = lock(&self.state);
        state.short_polls -= usize::from(wait.is_zero());
        (state.calls, state.requested, state.replies) =
            (state.calls - 1, state.requested - count, state.replies + 1);
        state.error = reply.as_ref().err().cloned();
        let messages = reply.unwrap_or_default();
        if messages.is_empty() {
            state.empty_at = state.replies;
        }
        if messages.len() < count {
            state.ahead /= 2;
        }
        if self.closed.is_cancelled() {
            return self.release(messages.into_iter());
        }
        state.ready.extend(messages);
        state.ready.make_contiguous().sort_by_key(|message| message.lease_end);
        if !state.ready.is_empty() && !std::mem::replace(&mut state.has_sweeper, true) {
            self.shared.spawn(self.clone().sweep());
        }
        self.changed.notify_waiters();
    }

    /// Releases messages that have used half of their lease. Returns when the next one will have.
    fn discard_stale(&self, state: &mut State) -> Option<Instant> {
        let stale_at =
            |message: &QueueMessage| Instant::from_std(message.lease_end) - self.lease / 2;
        let count = state.ready.partition_point(|message| stale_at(message) <= Instant::now());
        if count > 0 {
            self.release(state.ready.drain(..count));
            state.ahead = 0;
        }
        state.ready.front().map(stale_at)
    }

    /// Releases messages that no caller has taken, before their leases end.
    async fn sweep(self: Arc<Self>) {
        loop {
            let next = {
                let mut state = lock(&self.state);
                let next = self.discard_stale(&mut state);
                state.has_sweeper = next.is_some();
                next
            };
            let Some(next) = next else { return };
            self.closed.run_until_cancelled(tokio::time::sleep_until(next)).await;
        }
    }

    async fn receive_directly(
        self: &Arc<Self>,
        request: ReceiveRequest,
    ) -> Result<Vec<QueueMessage>, BufferError> {
        let (buffer, (report, reply)) = (self.clone(), oneshot::channel());
        // Counted as a task, so that the close waits until the messages are claimed or handed back.
        let _claiming = self.shared.tasks.token();
        let visibility = request.visibility.unwrap_or(self.lease).min(Duration::from_secs(86_400));
        self.shared.spawn(async move {
            let messages = buffer.call(request.max_messages, request.wait, visibility).await;
            drop(report.send(messages.map(|messages| Unclaimed(buffer, messages))));
        });
        let reply = self.closed.run_until_cancelled(reply).await.and_then(Result::ok);
        Ok(std::mem::take(&mut reply.ok_or(BufferError::Closed)??.1))
    }
}
