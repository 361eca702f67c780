//! Feeds the flow from each kind of source, and says how it ended.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::JoinSet;

use super::dead_letters::DeadLetters;
use super::flow::{Flow, Job};
use super::messages::Messages;
use super::outlet::Outlet;
use super::progress::Progress;
use super::replay::Replay;
use super::{Ending, PipelineConfig, Source};
use crate::aws::{Refusal, Sqs};
use crate::error::{Error, Result};
use crate::objects::{Location, ObjectRef, Store, list_folder, list_prefix};
use crate::plugin::Chain;
use crate::pool::Lane;
use crate::queue;
use crate::record::{self, Outcome, Receipt};
use crate::sink::{Destination, RunId, SendOptions, Sender};
use crate::sync::joined;

type Objects = BoxStream<'static, Result<ObjectRef, Refusal>>;

enum Opened {
    Queue(Sqs, crate::aws::QueueInfo),
    /// With how many to read at once.
    Objects(Objects, usize),
}

pub(super) async fn run(config: Arc<PipelineConfig>, store: Store, chain: Chain) -> Result<Ending> {
    let caller = store.caller.clone();
    let stopped = || Ending { reason: "stopped".into(), is_complete: true };
    // The source comes first, so that a mistake in it leaves no empty destination behind.
    let Some(source) = caller.halt.unless_stopped(open(&config, &store)).await.transpose()? else {
        return Ok(stopped());
    };
    let options = SendOptions {
        batch_bytes: config.batch_bytes,
        linger: config.linger,
        deadline: config.delivery_deadline,
        keeps_order: matches!(&source, Opened::Queue(_, info) if info.is_fifo),
        must_deliver: matches!(source, Opened::Objects(..)),
        is_counted: true,
    };
    let run = RunId::random();
    let sender = Sender::start(
        config.to.open(&store.aws, false).await?,
        caller.clone(),
        run.clone(),
        options,
    );
    let dead_letters = match &config.dead_letter {
        Some(letters) => Some(DeadLetters {
            sender: Sender::start(
                letters.to.open(&store.aws, true).await?,
                caller.clone(),
                run.clone(),
                SendOptions { batch_bytes: None, is_counted: false, ..options },
            ),
            origins_only: letters.origins_only,
            pipeline: config.name.clone(),
            stats: caller.stats.clone(),
        }),
        None => None,
    };
    let outlet = Outlet { sender, dead_letters, stats: caller.stats.clone() };
    let flow = Arc::new(Flow::new(config.clone(), store, run, chain, outlet));

    let ending = match source {
        Opened::Queue(sqs, info) => {
            let reason = queue::drain(
                sqs,
                &info,
                config.queue,
                caller.clone(),
                Arc::new(Messages::new(flow.clone())),
            )
            .await;
            Ending { reason, is_complete: caller.stats.messages_failed.get() == 0 }
        }
        Opened::Objects(objects, width) => Ending {
            reason: "finished".into(),
            is_complete: deliver_all(&flow, objects, width).await,
        },
    };
    flow.outlet.close().await;
    Ok(if caller.halt.is_stopped() { stopped() } else { ending })
}

async fn open(config: &PipelineConfig, store: &Store) -> Result<Opened> {
    let caller = &store.caller;
    let width = |wide| if config.queue.drain.parallelism == 1 { 1 } else { wide };
    let listed = |objects: Vec<ObjectRef>| stream::iter(objects).map(Ok).boxed();
    Ok(match &config.from {
        Source::Queue(queue) => {
            let sqs = Sqs::connect(&store.aws, caller, queue).await?;
            let info = caller.call(Lane::Intake, || sqs.info()).await?;
            if !info.has_redrive && config.dead_letter.is_none() {
                tracing::warn!(
                    "sqs://{} has no redrive policy and there is no `--dead-letter`, so a message that can't be delivered comes back until its retention ends",
                    sqs.name
                );
            }
            Opened::Queue(sqs, info)
        }
        Source::Prefix(path) => {
            Opened::Objects(list_prefix(store, path).await?, width(caller.share.intake_slots()))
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
                width(2 * caller.share.cpu.cores()),
            )
        }
        Source::Stdin => Opened::Objects(listed(vec![Location::Stdin.into()]), 1),
    })
}

/// Returns whether every object was read whole. A write that fails halts the pipeline.
async fn deliver_all(flow: &Arc<Flow>, mut objects: Objects, width: usize) -> bool {
    let halt = &flow.caller().halt;
    let mut tasks = JoinSet::new();
    let (mut is_complete, mut found) = (true, 0);
    while let Some(next) = halt.unless_stopped(objects.try_next()).await {
        let Some(object) = next.unwrap_or_else(|refusal| {
            halt.fail(refusal);
            None
        }) else {
            break;
        };
        let origin = record::origin(object.location.to_string());
        if flow.run.wrote(&origin.source) {
            continue;
        }
        if !flow.config.reading.wants(&object.location) {
            flow.caller().stats.objects_skipped.add(1);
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
            let is_complete = flow.caller().halt.unless_stopped(deliver).await;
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
