//! One pipeline over its whole life: through restarts, and through swaps of its plugins.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use tokio::sync::watch;
use tracing::{Instrument, Span};

use super::host::Host;
use super::run::Run;
use crate::aws::AwsContext;
use crate::config::PipelineConfig;
use crate::error::{Error, Result, printable};
use crate::flow::OutputState;
use crate::halt::Halt;
use crate::ledger::{Ledger, Tracker, earlier_positions};
use crate::objects::ObjectStore;
use crate::plugin::{Chain, Hook, Plugin, PluginConfig};
use crate::policy::Hooks;
use crate::retry::Backoff;
use crate::setup_check::SetupCheck;
use crate::sink::Destination;
use crate::source::feeds::FeedSource;
use crate::source::{Address, Ending, Feed, Source};
use crate::stats::{Health, Stats};
use crate::sync::{joined, lock, spawn};

const RESTARTS: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

/// How long start-up waits for a source or a destination that does not answer.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// The pipeline's plugins, and those of each output.
pub(super) struct LoadedPlugins(Vec<Arc<Plugin>>, Vec<Vec<Arc<Plugin>>>);

#[derive(Clone, Debug)]
pub(crate) enum Status {
    Starting,
    /// Its source and outputs are open.
    Running,
    Restarting(Error),
    Ended(Result<Ending>),
}

pub(crate) struct Tenant {
    host: Arc<Host>,
    pub config: Arc<PipelineConfig>,
    /// Its halt stops the pipeline for good.
    pub store: ObjectStore,
    /// All the pipeline's tasks run in this span, so that each log line names the pipeline.
    pub span: Span,
    chain: Arc<Chain>,
    outputs: Vec<Arc<OutputState>>,
    /// Survives restarts, so that redelivered messages cause no duplicates.
    tracker: Tracker,
    has_plugins: watch::Sender<bool>,
    pub status: watch::Sender<Status>,
}

impl Tenant {
    /// Touches no network.
    pub fn new(host: &Arc<Host>, config: PipelineConfig) -> Arc<Self> {
        Self::with_stats(host, config, Arc::default())
    }

    /// Continues the counters of an earlier version.
    pub fn with_stats(host: &Arc<Host>, config: PipelineConfig, stats: Arc<Stats>) -> Arc<Self> {
        config.outputs.iter().for_each(|output| drop(stats.output(&output.name)));
        let store = host.store(
            config.identity.clone(),
            config.access.clone(),
            config.quota,
            config.bodies,
            stats,
        );
        // A followed source offers all its objects again and again, so none may be forgotten.
        let ledger =
            if config.follow_interval.is_some() { Ledger::unbounded } else { Ledger::bounded };
        let tenant = Arc::new(Self {
            host: host.clone(),
            store,
            span: tracing::error_span!(parent: None, "run", pipeline = %printable(&config.name)),
            chain: Arc::default(),
            outputs: config.outputs.iter().map(|_| Arc::default()).collect(),
            tracker: Tracker::new(ledger(config.outputs.len())),
            has_plugins: watch::Sender::new(false),
            status: watch::Sender::new(Status::Starting),
            config: Arc::new(config),
        });
        // Register the queue early, so that the process's first polls know how many queues there
        // are.
        tenant.store.context.share.polls.set_queues(tenant.config.from.is_queue().into());
        tenant.set_paused(tenant.config.is_paused);
        tenant
    }

    pub fn set_paused(&self, is_paused: bool) {
        let AwsContext { halt, share, .. } = &*self.store.context;
        if halt.is_paused() != is_paused {
            halt.set_paused(is_paused);
            if matches!(self.config.from, Address::Queue(_)) {
                share.polls.set_queues((!is_paused).into());
            }
            let state = if is_paused { "paused" } else { "resumed" };
            tracing::info!(parent: &self.span, "pipeline `{}` is {state}", self.config.name);
        }
    }

    /// Takes over the ledger of an earlier version that has ended. A source that is read only once
    /// starts over instead, with the new settings.
    pub fn inherit_ledger(&self, earlier: &Self) {
        let (new, old) = (&self.config, &earlier.config);
        let kind = |config: &PipelineConfig| {
            (config.redelivers(), config.follow_interval.is_some(), config.is_dry_run)
        };
        if !new.redelivers() || new.from != old.from || kind(new) != kind(old) {
            return;
        }
        let positions = earlier_positions(&old.purpose().outputs, &new.purpose().outputs);
        let ledger = earlier
            .tracker
            .with_ledger(|ledger| std::mem::replace(ledger, Ledger::bounded(old.outputs.len())));
        self.tracker.with_ledger(|own| *own = ledger.rearranged(&positions));
    }

    pub fn stats(&self) -> &Stats {
        &self.store.context.stats
    }

    pub fn stop(&self) {
        self.store.context.halt.stop();
    }

    async fn load_chain(&self, configs: &[PluginConfig]) -> Result<Vec<Arc<Plugin>>> {
        let mut plugins = Vec::new();
        for config in configs {
            let load = self.host.plugins.load(&self.store, config, &self.config.name);
            plugins.push(load.boxed().instrument(self.span.clone()).await?);
        }
        Ok(plugins)
    }

    /// Loads all the plugins of `config`, and only then replaces the current ones.
    pub async fn load_plugins(&self, config: &PipelineConfig) -> Result<()> {
        self.swap_plugins(self.prepare_plugins(config).await?, true);
        Ok(())
    }

    pub(super) async fn prepare_plugins(&self, config: &PipelineConfig) -> Result<LoadedPlugins> {
        let (shared, mut own) = (self.load_chain(&config.plugins).await?, Vec::new());
        let reads_objects = config.from.table().is_none() && !config.is_query;
        if let Some((_, config)) = (shared.iter().zip(&config.plugins)).find(|(plugin, _)| {
            !reads_objects && plugin.has(Hook::Decode) && !plugin.has(Hook::Transform)
        }) {
            return Err(config.refusal(
                "only decodes files, and a table or a query uses no decoder plugin; remove it",
            ));
        }
        for output in &config.outputs {
            let plugins = self.load_chain(&output.plugins).await?;
            if let Some((_, config)) =
                plugins.iter().zip(&output.plugins).find(|(plugin, _)| !plugin.has(Hook::Transform))
            {
                return Err(config.refusal("has no transform, the only hook that an output's plugins can use; give it to the pipeline"));
            }
            own.push(plugins);
        }
        Ok(LoadedPlugins(shared, own))
    }

    /// Unless `replaces` is set, this does nothing if the pipeline already has its plugins.
    pub(super) fn swap_plugins(&self, LoadedPlugins(shared, own): LoadedPlugins, replaces: bool) {
        self.has_plugins.send_modify(|has_plugins| {
            if std::mem::replace(has_plugins, true) && !replaces {
                return;
            }
            let hooks = shared.iter().map(|plugin| plugin.clone() as Arc<dyn Hooks>);
            self.store.context.policy.set_plugins(hooks.collect());
            self.chain.set_plugins(&shared);
            for (output, plugins) in self.outputs.iter().zip(own) {
                output.chain.set_plugins(&plugins);
                output.transforms.reset();
            }
        });
    }

    fn run<'a>(&'a self, config: &'a PipelineConfig, store: ObjectStore) -> Run<'a> {
        Run {
            config,
            store,
            chain: &self.chain,
            outputs: &self.outputs,
            tracker: self.tracker.clone(),
            fetch_check: Arc::default(),
        }
    }

    /// Opens its source and outputs, and reads nothing.
    pub async fn validate(&self) -> Result<()> {
        self.run(&self.config, self.store.clone())
            .validate()
            .boxed()
            .instrument(self.span.clone())
            .await
    }

    /// Runs until the source ends, the pipeline fails or it is stopped. `config` is the tenant's
    /// own, except for what the maker of `feed` adds, such as a query's schema.
    pub async fn run_once(&self, config: &PipelineConfig, feed: Option<Feed>) -> Result<Ending> {
        let source = feed.map(|feed| Box::new(FeedSource(feed)) as Box<dyn Source>);
        let halt = self.store.context.halt.child();
        let ending = self.run_under(halt, config, source, Arc::default()).await;
        let chains = self.outputs.iter().map(|output| &output.chain).chain([&*self.chain]);
        self.span.in_scope(|| chains.for_each(Chain::warn_of_unused_plugins));
        ending
    }

    /// `halt` is a child of the pipeline's, and ends this run alone.
    pub(super) async fn run_under(
        &self,
        halt: Arc<Halt>,
        config: &PipelineConfig,
        source: Option<Box<dyn Source>>,
        fetch_check: Arc<SetupCheck>,
    ) -> Result<Ending> {
        if !*self.has_plugins.borrow()
            && let Some(plugins) = halt.unless_stopped(self.prepare_plugins(config)).await
        {
            // A reload may have brought newer ones meanwhile.
            self.swap_plugins(plugins?, false);
        }
        let context =
            Arc::new(AwsContext { halt: halt.clone(), ..self.store.context.as_ref().clone() });
        let store = ObjectStore::new(self.store.aws.clone(), context);
        let run = Run { fetch_check, ..self.run(config, store) };
        let opened = || drop(self.status.send_replace(Status::Running));
        let ending = run.run(source, opened).boxed().instrument(self.span.clone()).await;
        halt.error().map_or(ending, Err)
    }

    /// With `restarts`, a pipeline that has no end of its own is started again after a failure.
    pub fn start(self: &Arc<Self>, restarts: bool) {
        tokio::spawn(self.clone().supervise(restarts).instrument(self.span.clone()));
    }

    async fn supervise(self: Arc<Self>, restarts: bool) {
        let (halt, mut failures) = (&self.store.context.halt, 0);
        let result = loop {
            if self.config.is_left_out {
                tracing::warn!(
                    "pipeline `{}` is paused, and is left out of this run",
                    self.config.name
                );
                break Ok(Ending::finished(true));
            }
            let (tenant, start) = (self.clone(), Instant::now());
            let result =
                match spawn(async move { tenant.run_once(&tenant.config, None).await }).await {
                    Err(error) if error.is_panic() => {
                        Err(Error::Failed("penstock hit an internal error".into()))
                    }
                    run => joined(run),
                };
            result.as_ref().err().inspect(|error| self.stats().note_error(error));
            let error = match result {
                Err(error) if restarts && self.config.is_endless() && !halt.is_stopped() => error,
                result => break result,
            };
            failures = if start.elapsed() > RESTARTS.longest { 1 } else { failures + 1 };
            let (pause, name) = (RESTARTS.delay(failures, 0.0), &self.config.name);
            tracing::error!(
                "pipeline `{name}` failed, and starts again in {} s: {error}",
                pause.as_secs()
            );
            self.status.send_replace(Status::Restarting(error));
            if halt.unless_stopped(tokio::time::sleep(pause)).await.is_none() {
                break Ok(Ending::stopped(true));
            }
            self.stats().restarts.add(1);
        };
        if let Some(error) = result.as_ref().err().filter(|_| restarts) {
            tracing::error!("pipeline `{}` failed: {error}", self.config.name);
        }
        for to in self.config.destinations() {
            if let Destination::Custom(sink) = to {
                sink.close_handle();
            }
        }
        if let Address::Custom(inbox) = &self.config.from {
            inbox.close_handle();
        }
        self.store.context.share.polls.set_queues(0);
        self.status.send_replace(Status::Ended(result));
    }

    /// Waits until the pipeline runs or has failed. Once its plugins are loaded, the wait is
    /// limited to [`OPEN_TIMEOUT`].
    pub(super) async fn started(&self) {
        let (mut status, mut has_plugins) = (self.status.subscribe(), self.has_plugins.subscribe());
        let is_slow = async {
            _ = has_plugins.wait_for(|has_plugins| *has_plugins).await;
            tokio::time::sleep(OPEN_TIMEOUT).await;
        };
        tokio::select! {
            _ = status.wait_for(|status| !matches!(status, Status::Starting)) => {}
            () = is_slow => {}
        }
    }

    /// Whether it has opened its source and outputs, and is not stopping.
    pub fn is_running(&self) -> bool {
        matches!(*self.status.borrow(), Status::Running) && !self.store.context.halt.is_stopped()
    }

    /// Whether it runs, and none of its outputs keeps failing.
    pub fn is_up(&self) -> bool {
        self.is_running() && !self.output_health().any(|health| health.is_down())
    }

    /// Covers only the current outputs, not those of earlier versions.
    pub(super) fn output_health(&self) -> impl Iterator<Item = Health> {
        self.config
            .outputs
            .iter()
            .map(|output| lock(&self.stats().output(&output.name).health).clone())
    }

    /// The newest error of the pipeline or of one of its outputs, with its time.
    pub(super) fn last_error(&self) -> Option<(SystemTime, String)> {
        let own = lock(&self.stats().last_error).clone();
        self.output_health().map(|health| health.last_error).fold(own, Option::max)
    }

    pub async fn ended(&self) -> Result<Ending> {
        let mut status = self.status.subscribe();
        loop {
            if let Status::Ended(result) = &*status.borrow_and_update() {
                return result.clone();
            }
            let _ = status.changed().await;
        }
    }
}
