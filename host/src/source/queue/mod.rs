//! Drains an SQS queue. The coordinator dispatches receives as the policy says, the keeper renews,
//! deletes and releases, and a message is deleted only when its consumer reports a commit.

pub(crate) mod buffers;
mod coordinator;
mod keeper;
mod leases;
mod rotation;
pub(crate) mod simulation;
mod work;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::aws::{AwsContext, QueueInfo, Sqs};
use crate::policy::{DrainSettings, HookError, Message, MessageAction};
use crate::pool::Lane;
use crate::record::Outcome;
use coordinator::Coordinator;
pub(crate) use rotation::rotate;

/// The queue's own count lags by about a minute anyway.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueOptions {
    pub drain: DrainSettings,
    /// By default the queue's own.
    pub visibility: Option<Duration>,
    /// Whether to ask now and then how many messages wait.
    pub watches_backlog: bool,
    /// How often the queues of a prefix are listed.
    pub discovery_interval: Duration,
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
    context: Arc<AwsContext>,
    consumer: Arc<dyn Consumer>,
    keeper: Arc<keeper::Keeper>,
    settings: DrainSettings,
    visibility: Duration,
    is_fifo: bool,
    /// Messages whose objects are still to be read.
    unread: AtomicUsize,
}

/// Runs until the queue is drained, a limit is reached or the pipeline halts, and says which.
pub(crate) async fn drain(
    sqs: Sqs,
    info: &QueueInfo,
    options: QueueOptions,
    context: Arc<AwsContext>,
    consumer: Arc<dyn Consumer>,
) -> String {
    let (sqs, stats) = (Arc::new(sqs), &context.stats);
    let watch = async {
        stats.backlog.set(info.visible as i64);
        if !options.watches_backlog {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(BACKLOG_INTERVAL).await;
            if let Ok(info) = context.call(Lane::Intake, || sqs.info()).await {
                stats.backlog.set(info.visible as i64);
            }
        }
    };
    tokio::select! {
        reason = with_coordinator(sqs.clone(), info, options, context.clone(), consumer, Coordinator::run) => reason,
        never = watch => never,
    }
}

/// Returns once `work` has, and every message has been deleted or handed back.
async fn with_coordinator<F: Future>(
    sqs: Arc<Sqs>,
    info: &QueueInfo,
    options: QueueOptions,
    context: Arc<AwsContext>,
    consumer: Arc<dyn Consumer>,
    work: impl FnOnce(Coordinator) -> F,
) -> F::Output {
    let (visibility, settings) = (options.visibility.unwrap_or(info.lease()), options.drain);
    let keeper = Arc::new(keeper::Keeper::new(
        sqs.clone(),
        context.clone(),
        visibility,
        settings.parallelism as usize,
    ));
    // After a panic, leases must run out rather than be renewed for nobody.
    let keeping = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(keeper.clone().run()));
    let drain = Drain {
        sqs,
        context,
        consumer,
        keeper: keeper.clone(),
        settings,
        visibility,
        is_fifo: info.is_fifo,
        unread: 0.into(),
    };
    let output = work(Coordinator::new(Arc::new(drain))).await;
    keeper.update(|leases, now| leases.close(now));
    crate::sync::joined(keeping.await);
    output
}
