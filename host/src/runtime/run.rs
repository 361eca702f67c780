//! One run of a pipeline, from opening its source to closing its outputs.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::open;
use crate::checkpoint::{Checkpoint, Mode};
use crate::config::PipelineConfig;
use crate::error::Result;
use crate::flow::{Flow, OutputState};
use crate::halt::{Cutoff, Halt};
use crate::ledger::Tracker;
use crate::objects::ObjectStore;
use crate::plugin::Chain;
use crate::setup_check::SetupCheck;
use crate::source::{Ending, Intake, Source};
use crate::sync::{joined, spawn};

pub(super) struct Run<'a> {
    pub config: &'a PipelineConfig,
    pub store: ObjectStore,
    pub chain: &'a Arc<Chain>,
    pub outputs: &'a [Arc<OutputState>],
    /// For a pipeline without a checkpoint.
    pub tracker: Tracker,
    pub fetch_check: Arc<SetupCheck>,
}

impl Run<'_> {
    /// Checks that the source, checkpoint and outputs can be opened. Reads no input and takes no
    /// ownership.
    pub async fn validate(self) -> Result<()> {
        let (config, own_files) = (self.config, open::own_files(self.config));
        open::source(config, &self.store, &own_files).await?;
        self.checkpoint(Mode::ReadOnly).await?;
        for output in config.outputs.iter().filter(|_| !config.is_dry_run) {
            output.to.open(&self.store.aws, &self.store.context, &output.sink).await?;
        }
        Ok(())
    }

    async fn checkpoint(&self, mode: Mode) -> Result<Option<(Checkpoint, Tracker)>> {
        let (config, Some(place)) = (self.config, &self.config.checkpoint) else { return Ok(None) };
        let (checkpoint, ledger) = Checkpoint::open(
            &self.store,
            place,
            &config.purpose(),
            mode,
            config.reading.replays_own_letters(),
        )
        .await?;
        Ok(Some((checkpoint, Tracker::new(ledger))))
    }

    /// `given` stands in for the configured source. `opened` is called once reading is about to begin.
    pub async fn run(
        self,
        given: Option<Box<dyn Source>>,
        opened: impl FnOnce() + Send,
    ) -> Result<Ending> {
        let (config, context) = (self.config, self.store.context.clone());
        // A stop leaves nothing incomplete here: a queue keeps what is left, and a followed source
        // has no end.
        let is_open_ended = config.from.is_queue() && !config.reading.replays_own_letters()
            || config.follow_interval.is_some();
        let (panics, run) = (
            context.stats.panics.get(),
            Box::pin(self.run_to_the_end(given, opened, is_open_ended)),
        );
        let ending = tokio::select! {
            ending = context.halt.before(Cutoff::Everything, run) => ending,
            never = log_failure_if_slow(&context.halt) => match never {},
        };
        let Some(ending) = ending else {
            let also =
                if config.checkpoint.is_some() { ", and the checkpoint may be behind" } else { "" };
            tracing::warn!(
                "the stop did not finish within `--stop-timeout`; what is not done stays at its source{also}"
            );
            return Ok(Ending::stopped(is_open_ended));
        };
        ending.map(|ending| Ending {
            is_complete: ending.is_complete && context.stats.panics.get() == panics,
            ..ending
        })
    }

    async fn run_to_the_end(
        self,
        given: Option<Box<dyn Source>>,
        opened: impl FnOnce() + Send,
        is_open_ended: bool,
    ) -> Result<Ending> {
        let (config, halt) = (self.config, self.store.context.halt.clone());
        let (own_files, mode) =
            (open::own_files(config), if config.is_dry_run { Mode::ReadOnly } else { Mode::Owned });
        let open_source = async {
            // The source comes first, so that a mistake in it leaves nothing behind.
            let source = match given {
                Some(source) => source,
                None => open::source(config, &self.store, &own_files).await?,
            };
            Result::<_>::Ok((source, self.checkpoint(mode).await?))
        };
        let Some((source, checkpoint)) = halt.unless_stopped(open_source).await.transpose()? else {
            return Ok(Ending::stopped(is_open_ended));
        };
        let (checkpoint, tracker) = checkpoint.unzip();
        let (tracker, end) =
            (tracker.unwrap_or_else(|| self.tracker.clone()), CancellationToken::new());
        let saving = checkpoint.filter(|_| mode == Mode::Owned).map(|checkpoint| {
            let (tracker, halt, end) = (tracker.clone(), halt.clone(), end.clone());
            AbortOnDropHandle::new(spawn(async move { checkpoint.keep(tracker, &halt, end).await }))
        });
        let deliver = async {
            let open = open::outputs(
                config,
                &self.store,
                (self.chain, self.outputs),
                &own_files.run,
                &tracker,
                source.keeps_order(),
            );
            let Some(open) = halt.unless_stopped(open).await.transpose()? else {
                return Ok(Ending::stopped(false));
            };
            let is_replay = config.reading.replay.is_some();
            let flow = Flow::new(
                self.store.clone(),
                open.outputs.clone(),
                tracker.clone(),
                config.access.clone(),
                is_replay,
                self.fetch_check.clone(),
            );
            let (store, reading) = (self.store.clone(), config.reading.clone());
            opened();
            let ending = source
                .run(Arc::new(Intake {
                    store,
                    reading,
                    own_files,
                    tracker,
                    consumer: Arc::new(flow),
                }))
                .await;
            open.close().await.and(ending)
        };
        let ending = deliver.await;
        end.cancel();
        let saved = futures::future::OptionFuture::from(saving).await.map_or(Ok(()), joined);
        let ending = ending.and_then(|ending| saved.map(|()| ending))?;
        let has_all = ending.is_complete && !config.from.is_queue();
        Ok(if halt.is_stopped() { Ending::stopped(is_open_ended || has_all) } else { ending })
    }
}

/// A run's error is reported at its end, but the end may wait 20 seconds for a long poll.
async fn log_failure_if_slow(halt: &Halt) -> Infallible {
    halt.stopped().await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    if let Some(error) = halt.error() {
        tracing::error!("the pipeline is stopping: {error}");
    }
    std::future::pending().await
}
