//! Feeds the flow from each kind of source, and says how it ended.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::JoinSet;

use super::dead_letters::DeadLetters;
use super::feeds::{self, Feed};
use super::flow::{Flow, Job};
use super::messages::Messages;
use super::outlet::Outlet;
use super::progress::Progress;
use super::replay::Replay;
use super::{Ending, PipelineConfig, Source};
use crate::aws::{FailedCall, Sqs};
use crate::error::{Error, Result};
use crate::objects::{Location, ObjectRef, ObjectStore, list_folder, list_prefix};
use crate::plugin::Chain;
use crate::pool::Lane;
use crate::record::{self, Outcome, Receipt};
use crate::sink::{Destination, RunId, SendOptions, Sender, SinkOptions};
use crate::source::queue;
use crate::sync::joined;

type Objects = BoxStream<'static, Result<ObjectRef, FailedCall>>;

enum Opened {
    Queue(Sqs, crate::aws::QueueInfo),
    Queues(String),
    /// With how many to read at once.
    Objects(Objects, usize),
    Feed(Feed),
}

pub(super) async fn try_out(config: &PipelineConfig, store: &ObjectStore) -> Result<()> {
    open(config, store).await?;
    config.to.open(&store.aws, &store.context, &config.sink).await.map(drop)
}

/// `feed` stands in for the source. `opened` is called once reading is about to begin.
pub(super) async fn run(
    config: Arc<PipelineConfig>,
    store: ObjectStore,
    chain: Arc<Chain>,
    feed: Option<Feed>,
    opened: impl FnOnce(),
) -> Result<Ending> {
    let (context, run) = (store.context.clone(), RunId::random());
    let stopped = || Ending { reason: "stopped".into(), is_complete: true };
    let open_all = async {
        // The source comes first, so that a mistake in it leaves no empty destination behind.
        let source = match feed {
            Some(feed) => Opened::Feed(feed),
            None => open(&config, &store).await?,
        };
        let is_queue = matches!(source, Opened::Queue(..) | Opened::Queues(_));
        let keeps_order = matches!(&source, Opened::Queue(_, info) if info.is_fifo)
            || matches!(source, Opened::Queues(_));
        Result::<_>::Ok((source, outlet(&config, &store, &run, keeps_order, !is_queue).await?))
    };
    let Some((source, outlet)) = context.halt.unless_stopped(open_all).await.transpose()? else {
        return Ok(stopped());
    };
    let flow = Arc::new(Flow::new(config.clone(), store, run, chain, outlet));
    opened();

    let failed_before = context.stats.messages_failed.get();
    let drained = |reason| Ending {
        reason,
        is_complete: context.stats.messages_failed.get() == failed_before,
    };
    let finished = |is_complete| Ending { reason: "finished".into(), is_complete };
    let consumer = || Arc::new(Messages::new(flow.clone()));
    let ending = match source {
        Opened::Queue(sqs, info) => {
            Ok(drained(queue::drain(sqs, &info, config.queue, context.clone(), consumer()).await))
        }
        Opened::Queues(prefix) => queue::rotate(
            &prefix,
            flow.store.aws.clone(),
            config.queue,
            context.clone(),
            consumer(),
        )
        .await
        .map(drained),
        Opened::Objects(objects, width) => Ok(finished(deliver_all(&flow, objects, width).await)),
        Opened::Feed(feed) => feeds::deliver(&flow, feed).await.map(finished),
    };
    flow.outlet.close().await;
    let mut ending = ending?;
    ending.is_complete &= !flow.outlet.has_lost_records();
    Ok(if context.halt.is_stopped() { stopped() } else { ending })
}

async fn outlet(
    config: &PipelineConfig,
    store: &ObjectStore,
    run: &RunId,
    keeps_order: bool,
    must_deliver: bool,
) -> Result<Outlet> {
    let (context, stats) = (&store.context, store.context.stats.clone());
    let options = SendOptions { keeps_order, must_deliver, ..config.send };
    let sink = config.to.open(&store.aws, context, &config.sink).await?;
    let dead_letters = match &config.dead_letter {
        Some(letters) => {
            // The destination's headers and passwords are not for another place.
            let plain = SinkOptions {
                is_private: true,
                request_timeout: config.sink.request_timeout,
                http_lanes: 1,
                ..SinkOptions::default()
            };
            let sink = letters.to.open(&store.aws, context, &plain).await?;
            let options = SendOptions { batch_bytes: None, is_counted: false, ..options };
            let sender = Sender::start(sink, context.clone(), run.clone(), options, None);
            Some(Arc::new(DeadLetters {
                sender,
                origins_only: letters.origins_only,
                pipeline: config.name.clone(),
                stats: stats.clone(),
            }))
        }
        None => None,
    };
    let sender = Sender::start(
        sink,
        context.clone(),
        run.clone(),
        options,
        dead_letters.clone().map(|letters| letters as _),
    );
    Ok(Outlet { sender, dead_letters, stats })
}

async fn open(config: &PipelineConfig, store: &ObjectStore) -> Result<Opened> {
    let context = &store.context;
    let width = |wide| if config.queue.drain.parallelism == 1 { 1 } else { wide };
    let listed = |objects: Vec<ObjectRef>| stream::iter(objects).map(Ok).boxed();
    Ok(match &config.from {
        Source::Queue(queue) => {
            let sqs = Sqs::connect(&store.aws, context, queue).await?;
            let info = context.call(Lane::Intake, || sqs.info()).await?;
            if !info.has_redrive && config.dead_letter.is_none() {
                tracing::warn!(
                    "sqs://{} has no redrive policy and there is no `--dead-letter`, so a message that can't be delivered comes back until its retention ends",
                    sqs.name
                );
            }
            Opened::Queue(sqs, info)
        }
        Source::Queues(prefix) => Opened::Queues(prefix.clone()),
        #[cfg(feature = "sql")]
        Source::Table(name) => {
            let scan = config.tables(name).scan_all(store, None).await?;
            Opened::Feed(feeds::rows::of_table(
                scan,
                context.share.cpu.clone(),
                config.reading.decode.max_record_bytes,
            ))
        }
        Source::Prefix(path) => {
            Opened::Objects(list_prefix(store, path).await?, width(context.share.intake_slots()))
        }
        Source::Path(path) => {
            std::fs::metadata(path).map_err(|error| {
                Error::Failed(format!("`--from {}` can't be read: {error}", path.display()))
            })?;
            let letters = config.dead_letter.as_ref().map(|letters| &letters.to);
            let outputs = [&config.to].into_iter().chain(letters).filter_map(|to| match to {
                Destination::Folder(folder) => Some(folder.clone()),
                _ => None,
            });
            let outputs = outputs.collect();
            Opened::Objects(
                listed(list_folder(store, path, outputs).await?),
                width(2 * context.share.cpu.cores()),
            )
        }
        Source::Stdin => Opened::Objects(listed(vec![Location::Stdin.into()]), 1),
    })
}

/// Returns whether every object was read whole. A write that fails halts the pipeline.
async fn deliver_all(flow: &Arc<Flow>, mut objects: Objects, width: usize) -> bool {
    let halt = &flow.context().halt;
    let mut tasks = JoinSet::new();
    let (mut is_complete, mut found) = (true, 0);
    while let Some(next) = halt.unless_stopped(objects.try_next()).await {
        let Some(object) = next.unwrap_or_else(|failed_call| {
            halt.fail(failed_call);
            None
        }) else {
            break;
        };
        let origin = record::origin(object.location.to_string());
        if flow.run.wrote(&origin.source) {
            continue;
        }
        if !flow.config.reading.wants(&object.location) {
            flow.context().stats.objects_skipped.add(1);
            continue;
        }
        found += 1;
        if tasks.len() >= width {
            is_complete &= tasks.join_next().await.is_none_or(joined);
        }
        let format = flow.config.reading.format_of(&object.location);
        let (flow, job) = (flow.clone(), Job { object, format, origin, default_key: None });
        tasks.spawn(async move {
            let (receipt, _) = Receipt::open();
            let deliver = async {
                if flow.config.reading.is_replay {
                    Replay { flow: &flow, receipt: &receipt }.file(&job).await
                } else {
                    flow.deliver_object(&job, Progress::default(), &receipt).await.is_complete
                }
            };
            let is_complete = flow.context().halt.unless_stopped(deliver).await;
            receipt.settle(Outcome::Done);
            is_complete == Some(true)
        });
    }
    while let Some(task) = tasks.join_next().await {
        is_complete &= joined(task);
    }
    if found == 0 && !halt.is_stopped() {
        tracing::warn!(
            "`--from` holds nothing to read; empty files, names that start with `.` or `_`, and what `--include` and `--exclude` leave out are skipped"
        );
    }
    is_complete
}
