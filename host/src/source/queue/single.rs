//! One queue as a source.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;

use super::coordinator::{Coordinator, KNOWN_EMPTY};
use super::scope::with_coordinator;
use super::work::QueueOptions;
use crate::aws::{QueueInfo, Sqs};
use crate::error::Result;
use crate::objects::ObjectStore;
use crate::pool::CallKind;
use crate::source::{Ending, Intake, Source};
use crate::stats::Stats;
use crate::sync::WeakCache;

/// The queue's own count lags by about a minute anyway.
const BACKLOG_AGE: Duration = Duration::from_secs(15);

pub(crate) struct QueueSource {
    sqs: Arc<Sqs>,
    info: QueueInfo,
    options: QueueOptions,
    reader: Arc<Reader>,
}

struct Reader(Arc<Stats>);

/// The pipeline that reads each queue URL, known by its counters. This finds two pipelines on one
/// queue where the settings can't, as when one gives a name and the other a URL.
static READERS: LazyLock<WeakCache<String, Reader>> = LazyLock::new(WeakCache::default);

impl QueueSource {
    /// `queue` is a name or a URL.
    pub async fn open(
        store: &ObjectStore,
        queue: &str,
        options: QueueOptions,
        needs_redrive: bool,
    ) -> Result<Self> {
        let sqs = Arc::new(Sqs::connect(&store.aws, &store.context, queue).await?);
        let info = store.context.call(CallKind::Intake, || sqs.info()).await?;
        if needs_redrive && !info.has_redrive {
            tracing::warn!(
                "sqs://{} has no redrive policy and there is no `--dead-letter`, so a message that can't be delivered comes back until its retention ends",
                sqs.name
            );
        }
        let stats = &store.context.stats;
        let reader = READERS.get_or_insert(sqs.url.clone(), || Reader(stats.clone()));
        if !Arc::ptr_eq(&reader.0, stats) {
            let clash = format!(
                "another pipeline reads sqs://{} too, so each gets only some of its messages; make them one pipeline with several `outputs`",
                sqs.name
            );
            tracing::warn!("{clash}");
            stats.note_error(clash);
        }
        Ok(Self { sqs, info, options, reader })
    }
}

#[async_trait]
impl Source for QueueSource {
    fn keeps_order(&self) -> bool {
        self.info.is_fifo
    }

    async fn run(self: Box<Self>, intake: Arc<Intake>) -> Result<Ending> {
        let (Self { sqs, info, options, reader: _reader }, context) = (*self, intake.context());
        let (stats, failed_before) = (&context.stats, context.stats.messages_failed.get());
        stats.backlog.set(info.visible as i64);
        let is_idle = info.visible == 0;
        stats.backlog_requests.set_fresh_for(if is_idle { KNOWN_EMPTY } else { BACKLOG_AGE });
        let answer_readers = stats.backlog_requests.serve(|| async {
            let _slot = context.share.slot(CallKind::Intake).await;
            if let Ok(info) = Box::pin(sqs.info()).await {
                stats.backlog.set(info.visible as i64);
            }
            stats.backlog_requests.set_fresh_for(BACKLOG_AGE);
        });
        let drain = with_coordinator(
            sqs.clone(),
            &info,
            options,
            context.clone(),
            intake.clone(),
            |mut coordinator: Coordinator| {
                coordinator.is_only_queue = true;
                coordinator.run()
            },
        );
        let ending = tokio::select! {
            ending = drain => ending,
            () = answer_readers => unreachable!("it never returns"),
        };
        let has_failures = stats.messages_failed.get() > failed_before;
        Ok(Ending { is_complete: ending.is_complete && !has_failures, ..ending })
    }
}
