//! One pipeline over its whole life: through restarts, and through swaps of its plugins.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::watch;
use tracing::{Instrument, Span};

use super::host::Host;
use super::run::Run;
use crate::aws::AwsContext;
use crate::config::PipelineConfig;
use crate::error::{Error, Result, printable};
use crate::flow::OutputState;
use crate::ledger::{Ledger, Tracker, earlier_positions};
use crate::objects::ObjectStore;
use crate::plugin::{Chain, Plugin, PluginConfig};
use crate::policy::Hooks;
use crate::retry::Backoff;
use crate::sink::Destination;
use crate::source::{Address, Ending, Feed};
use crate::stats::Stats;
use crate::sync::{joined, lock, spawn};

const RESTARTS: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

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
    /// All its tasks run in it, so that each log line names the pipeline.
    pub span: Span,
    chain: Arc<Chain>,
    outputs: Vec<Arc<OutputState>>,
    /// It outlives a restart, so that messages which come back repeat nothing.
    tracker: Tracker,
    has_plugins: Mutex<bool>,
    pub status: watch::Sender<Status>,
}

impl Tenant {
    /// Touches no network.
    pub fn new(host: &Arc<Host>, config: PipelineConfig) -> Arc<Self> {
        Self::counting_on(host, config, Arc::default())
    }

    /// For one that takes over from an earlier version.
    pub fn counting_on(host: &Arc<Host>, config: PipelineConfig, stats: Arc<Stats>) -> Arc<Self> {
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
        Arc::new(Self {
            host: host.clone(),
            store,
            span: tracing::error_span!(parent: None, "run", pipeline = %printable(&config.name)),
            chain: Arc::default(),
            outputs: config.outputs.iter().map(|_| Arc::default()).collect(),
            tracker: Tracker::new(ledger(config.outputs.len())),
            has_plugins: false.into(),
            status: watch::Sender::new(Status::Starting),
            config: Arc::new(config),
        })
    }

    /// Takes over what an earlier version has done, once that has ended. A source that is read
    /// once starts over, as its new settings ask.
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
            let load = self.host.load_plugin(&self.store, config, &self.config.name);
            plugins.push(load.boxed().instrument(self.span.clone()).await?);
        }
        Ok(plugins)
    }

    /// Loads all that `config` names, and only then puts them in the place of those that it has.
    pub async fn load_plugins(&self, config: &PipelineConfig) -> Result<()> {
        let (shared, mut own) = (self.load_chain(&config.plugins).await?, Vec::new());
        for output in &config.outputs {
            let plugins = self.load_chain(&output.plugins).await?;
            if let Some((_, config)) =
                plugins.iter().zip(&output.plugins).find(|(plugin, _)| !plugin.hooks()[0])
            {
                return Err(config.refusal("has no transform, which is all that an output's plugins do; give it to the pipeline"));
            }
            own.push(plugins);
        }
        let mut has_plugins = lock(&self.has_plugins);
        let hooks = shared.iter().map(|plugin| plugin.clone() as Arc<dyn Hooks>);
        self.store.context.policy.set_plugins(hooks.collect());
        self.chain.set_plugins(&shared);
        for (output, plugins) in self.outputs.iter().zip(own) {
            output.chain.set_plugins(&plugins);
            output.transforms.reset();
        }
        *has_plugins = true;
        Ok(())
    }

    fn run<'a>(&'a self, config: &'a PipelineConfig, store: ObjectStore) -> Run<'a> {
        Run {
            config,
            store,
            chain: &self.chain,
            outputs: &self.outputs,
            tracker: self.tracker.clone(),
        }
    }

    /// Opens its source and outputs, and reads nothing.
    pub async fn try_out(&self) -> Result<()> {
        self.run(&self.config, self.store.clone())
            .try_out()
            .boxed()
            .instrument(self.span.clone())
            .await
    }

    /// Runs until the source ends, the pipeline fails or it is stopped. `config` is its own, but
    /// for what only a feed's maker knows.
    pub async fn run_once(&self, config: &PipelineConfig, feed: Option<Feed>) -> Result<Ending> {
        let halt = self.store.context.halt.child();
        if !*lock(&self.has_plugins) {
            halt.unless_stopped(self.load_plugins(config)).await.transpose()?;
        }
        let context =
            Arc::new(AwsContext { halt: halt.clone(), ..self.store.context.as_ref().clone() });
        let run = self.run(config, ObjectStore::new(self.store.aws.clone(), context));
        let opened = || drop(self.status.send_replace(Status::Running));
        let ending = run.run(feed, opened).boxed().instrument(self.span.clone()).await;
        let chains = self.outputs.iter().map(|output| &output.chain).chain([&*self.chain]);
        self.span.in_scope(|| chains.for_each(Chain::warn_of_unused_plugins));
        halt.error().map_or(ending, Err)
    }

    /// With `restarts`, a pipeline that has no end of its own is started again after a failure.
    pub fn start(self: &Arc<Self>, restarts: bool) {
        tokio::spawn(self.clone().supervise(restarts).instrument(self.span.clone()));
    }

    async fn supervise(self: Arc<Self>, restarts: bool) {
        let (halt, mut failures) = (&self.store.context.halt, 0);
        let result = loop {
            let (tenant, start) = (self.clone(), Instant::now());
            let result =
                match spawn(async move { tenant.run_once(&tenant.config, None).await }).await {
                    Err(error) if error.is_panic() => {
                        Err(Error::Failed("it met a fault in penstock itself".into()))
                    }
                    run => joined(run),
                };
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
                sink.let_go();
            }
        }
        if let Address::Custom(inbox) = &self.config.from {
            inbox.let_go();
        }
        self.status.send_replace(Status::Ended(result));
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
