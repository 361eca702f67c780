//! Drains every queue whose name has a prefix, as they come and go. A quiet queue costs one receive
//! now and then, and no task between them. One that fails does not stop the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::coordinator::Coordinator;
use super::scope::with_coordinator;
use super::work::QueueOptions;
use crate::aws::{AwsContext, QueueInfo, Sqs};
use crate::error::{Error, Result};
use crate::pool::CallKind;
use crate::retry::Backoff;
use crate::source::{Ending, Intake, Source};
use crate::sync::{joined, sleep_until};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub(crate) struct QueuesSource {
    pub prefix: String,
    /// The names or URLs of the queues that the pipeline writes to. They are never read.
    pub own_queues: Vec<String>,
    pub options: QueueOptions,
}

#[async_trait]
impl Source for QueuesSource {
    /// Any of them may be a FIFO queue.
    fn keeps_order(&self) -> bool {
        true
    }

    async fn run(self: Box<Self>, intake: Arc<Intake>) -> Result<Ending> {
        let failed = &intake.context().stats.messages_failed;
        let failed_before = failed.get();
        let ending = rotate(&self, intake.clone()).await?;
        Ok(Ending { is_complete: ending.is_complete && failed.get() == failed_before, ..ending })
    }
}

struct Rotation {
    intake: Arc<Intake>,
    options: QueueOptions,
    /// Whether `--max-held` has ended the drain of some queue before it was empty.
    is_cut_short: AtomicBool,
}

#[derive(Default)]
struct Known {
    loaded: Option<(Arc<Sqs>, QueueInfo)>,
    /// Since it last had a message.
    empty_polls: u32,
    /// Before its next visit.
    pause: Duration,
}

async fn rotate(source: &QueuesSource, intake: Arc<Intake>) -> Result<Ending> {
    let (prefix, options, context) = (&source.prefix, source.options, intake.context().clone());
    let rotation = Arc::new(Rotation { intake, options, is_cut_short: false.into() });
    let list = || Sqs::list(&rotation.intake.store.aws, &context, prefix);
    let (mut listed, until_drained) = (HashSet::<String>::new(), options.drain.until_drained);
    // A queue's value is `None` while it is being visited.
    let mut queues = HashMap::<String, Option<Known>>::new();
    let (mut schedule, mut visits, mut failure) = (BTreeSet::new(), JoinSet::new(), None);
    let probes = Arc::new(Semaphore::new(context.share.long_poll_slots()));
    let mut news = context.halt.unless_stopped(list()).await.transpose()?;
    if news.as_ref().is_some_and(Vec::is_empty) {
        tracing::warn!(
            "no queue's name starts with `{prefix}` now; check the region and the account"
        );
    }
    let mut list_at = Instant::now();
    while !context.halt.is_stopped() {
        if let Some(urls) = news.take() {
            let is_own = |url: &str| {
                source
                    .own_queues
                    .iter()
                    .any(|own| own == Sqs::name_of(url) || Sqs::is_same(own, url))
            };
            listed = urls.into_iter().filter(|url| !is_own(url)).collect();
            for url in
                listed.iter().filter(|&url| !queues.contains_key(url)).cloned().collect::<Vec<_>>()
            {
                schedule.insert((Instant::now(), url.clone()));
                queues.insert(url, Some(Known::default()));
            }
            context.share.polls.set_queues(listed.len());
            list_at = Instant::now() + options.discovery_interval;
        }
        if until_drained && schedule.is_empty() && visits.is_empty() {
            break;
        }
        let next_turn = async {
            sleep_until(schedule.first().map(|(due, _)| *due)).await;
            probes.clone().acquire_owned().await
        };
        tokio::select! {
            Ok(turn) = next_turn => {
                let Some((_, url)) = schedule.pop_first() else { continue };
                let known = queues.get_mut(&url).and_then(Option::take).unwrap_or_default();
                if listed.contains(&url) {
                    // Use long polls only if all our queues fit in half of the slots, leaving half
                    // to others.
                    let has_room = queues.len() * 2 <= context.share.long_poll_slots()
                        && context.share.polls.has_room_for(2);
                    visits.spawn(rotation.clone().visit(url, known, has_room, turn).in_current_span());
                } else {
                    context.stats.backlog.shift(known.loaded.map_or(0, |(_, info)| info.visible), 0);
                    queues.remove(&url);
                }
            }
            Some(visit) = visits.join_next() => {
                let (url, known, error): (String, Known, Option<Error>) = joined(visit);
                if let Some(error) = error {
                    tracing::warn!("{error}; the other queues go on");
                    failure = Some(error).filter(|_| until_drained);
                }
                if !until_drained {
                    schedule.insert((Instant::now() + known.pause.mul_f64(1.0 - fastrand::f64() / 4.0), url.clone()));
                }
                queues.insert(url, Some(known));
            }
            () = tokio::time::sleep_until(list_at), if !until_drained => {
                news = context.halt.unless_stopped(list()).await.and_then(|urls| urls.inspect_err(|error| tracing::warn!("{error}")).ok());
                list_at = Instant::now() + options.discovery_interval;
            }
            () = context.halt.stopped() => {}
        }
    }
    while let Some(visit) = visits.join_next().await {
        joined(visit);
    }
    context.stats.backlog.set(0);
    let is_complete = !rotation.is_cut_short.load(Ordering::Relaxed);
    let reason = if is_complete { "drained" } else { "max-held" }.into();
    failure.map_or(Ok(Ending { reason, is_complete }), Err)
}

impl Rotation {
    async fn visit(
        self: Arc<Self>,
        url: String,
        mut known: Known,
        has_room: bool,
        turn: OwnedSemaphorePermit,
    ) -> (String, Known, Option<Error>) {
        let context = Arc::new(AwsContext {
            halt: self.intake.context().halt.child(),
            ..self.intake.context().as_ref().clone()
        });
        let mut options = self.options;
        options.drain.wait_seconds *= u32::from(has_room);
        let result = self.take_messages(&url, &mut known, options, &context, turn).await;
        let longest = Duration::from_secs(self.options.drain.wait_seconds.max(1).into());
        let result = context.halt.error().map_or(result, Err);
        known.empty_polls =
            if matches!(result, Ok(false)) { known.empty_polls.saturating_add(1) } else { 0 };
        known.pause = match result {
            Err(_) => PAUSE_AFTER_FAILURE,
            Ok(had_messages) if had_messages || options.drain.wait_seconds > 0 => FIRST_PAUSE / 10,
            Ok(_) => Backoff { first: FIRST_PAUSE, longest }.delay(known.empty_polls, 0.0),
        };
        (url, known, result.err())
    }

    /// Returns whether the queue had any messages.
    async fn take_messages(
        &self,
        url: &str,
        known: &mut Known,
        options: QueueOptions,
        context: &Arc<AwsContext>,
        turn: OwnedSemaphorePermit,
    ) -> Result<bool> {
        let (sqs, info) = match &mut known.loaded {
            Some(loaded) => loaded,
            empty => {
                let load = async {
                    let sqs = Arc::new(Sqs::connect(&self.intake.store.aws, context, url).await?);
                    let info = context.call(CallKind::Intake, || sqs.info()).await?;
                    Result::<_>::Ok((sqs, info))
                };
                let Some((sqs, info)) = context.halt.unless_stopped(load).await.transpose()? else {
                    return Ok(false);
                };
                context.stats.backlog.shift(0, info.visible);
                empty.insert((sqs, info))
            }
        };
        let (is_last_visit, has_backlog) = (options.drain.until_drained, info.visible > 0);
        let work = |mut coordinator: Coordinator| async move {
            let has_messages = coordinator.probe(options.drain.wait_seconds).await;
            drop(turn);
            if is_last_visit && (has_messages || has_backlog) {
                let is_cut_short = !coordinator.run().await.is_complete;
                self.is_cut_short.fetch_or(is_cut_short, Ordering::Relaxed);
            } else if has_messages {
                coordinator.run_while_busy().await;
            }
            has_messages
        };
        let had_messages = with_coordinator(
            sqs.clone(),
            info,
            options,
            context.clone(),
            self.intake.clone(),
            work,
        )
        .await;
        context.stats.backlog.shift(std::mem::take(&mut info.visible), 0);
        Ok(had_messages)
    }
}
