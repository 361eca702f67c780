//! Drains an SQS queue. The coordinator dispatches receives as the policy says, the keeper renews,
//! deletes and releases, and a message is deleted only when its consumer reports a commit.

mod coordinator;
mod keeper;
mod leases;
mod work;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::aws::{Caller, QueueInfo, Sqs};
use crate::policy::{DrainSettings, HookError, Message, MessageAction};
use crate::record::Outcome;

/// For a queue whose own visibility timeout is 0, under which nothing could be held.
const FALLBACK_VISIBILITY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueOptions {
    pub drain: DrainSettings,
    /// By default the queue's own.
    pub visibility: Option<Duration>,
}

/// Turns messages into records at a sink.
#[async_trait]
pub(crate) trait Consumer: Send + Sync {
    /// Returns once all of the message's records are on their way, in order.
    async fn consume(
        &self,
        message: Message,
        action: Result<MessageAction, HookError>,
        is_fifo: bool,
    ) -> Consumed;

    /// Commits what is on its way without lingering.
    fn flush(&self);
}

pub(crate) struct Consumed {
    /// Whether it is clear already that the message won't be deleted.
    pub has_failed: bool,
    pub outcome: BoxFuture<'static, Outcome>,
}

/// What the coordinator and its tasks share.
struct Drain {
    sqs: Arc<Sqs>,
    caller: Arc<Caller>,
    consumer: Arc<dyn Consumer>,
    keeper: Arc<keeper::Keeper>,
    settings: DrainSettings,
    visibility: Duration,
    is_fifo: bool,
    /// Messages whose objects are still to be read.
    unread: AtomicUsize,
}

/// Runs until the queue is drained, a limit is reached or the pipeline halts, and says which.
/// By then every message has been deleted or handed back.
pub(crate) async fn drain(
    sqs: Sqs,
    info: &QueueInfo,
    options: QueueOptions,
    caller: Arc<Caller>,
    consumer: Arc<dyn Consumer>,
) -> String {
    let sqs = Arc::new(sqs);
    let visibility = options
        .visibility
        .or(Some(info.visibility).filter(|own| !own.is_zero()))
        .unwrap_or(FALLBACK_VISIBILITY);
    let keeper = Arc::new(keeper::Keeper::new(
        sqs.clone(),
        caller.clone(),
        visibility,
        options.drain.parallelism as usize,
    ));
    let keeping = tokio::spawn(keeper.clone().run());
    let drain = Drain {
        sqs,
        caller,
        consumer,
        keeper: keeper.clone(),
        settings: options.drain,
        visibility,
        is_fifo: info.is_fifo,
        unread: 0.into(),
    };
    let reason = coordinator::Coordinator::new(Arc::new(drain)).run().await;
    keeper.update(|leases, now| leases.close(now));
    crate::sync::joined(keeping.await);
    reason
}
