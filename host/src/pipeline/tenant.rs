//! One pipeline over its whole life: through restarts, and through swaps of its plugins.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::feeds::Feed;
use super::{Ending, Host, PipelineConfig, Source, sources};
use crate::aws::AwsContext;
use crate::error::{Error, Result};
use crate::objects::ObjectStore;
use crate::plugin::{Chain, PluginConfig};
use crate::policy::Hooks;
use crate::stats::Stats;
use crate::sync::{joined, lock};

const FIRST_RESTART: Duration = Duration::from_secs(1);
const LATEST_RESTART: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(crate) enum Status {
    Starting,
    /// Its source and destination are open.
    Running,
    Restarting(Error),
    Ended(Result<Ending>),
}

pub(crate) struct Tenant {
    host: Arc<Host>,
    pub config: Arc<PipelineConfig>,
    /// Its halt stops the pipeline for good.
    pub store: ObjectStore,
    chain: Arc<Chain>,
    has_plugins: Mutex<bool>,
    pub status: watch::Sender<Status>,
}

impl Tenant {
    /// Touches no network.
    pub fn new(host: &Arc<Host>, config: PipelineConfig) -> Result<Arc<Self>> {
        Self::counting_on(host, config, Arc::default())
    }

    /// For one that takes over from an earlier version.
    pub fn counting_on(
        host: &Arc<Host>,
        config: PipelineConfig,
        stats: Arc<Stats>,
    ) -> Result<Arc<Self>> {
        config.check()?;
        let store = host.store(
            config.identity.clone(),
            config.access.clone(),
            config.quota,
            config.bodies,
            stats,
        );
        let (host, config, status) =
            (host.clone(), Arc::new(config), watch::Sender::new(Status::Starting));
        Ok(Arc::new(Self {
            host,
            config,
            store,
            chain: Arc::default(),
            has_plugins: false.into(),
            status,
        }))
    }

    pub fn stats(&self) -> &Stats {
        &self.store.context.stats
    }

    pub fn stop(&self) {
        self.store.context.halt.stop();
    }

    /// Loads all of them, and only then puts them in the place of those that it has.
    pub async fn load_plugins(&self, configs: &[PluginConfig]) -> Result<()> {
        let mut plugins = Vec::new();
        for config in configs {
            plugins.push(self.host.load_plugin(&self.store, config, &self.config.name).await?);
        }
        let mut has_plugins = lock(&self.has_plugins);
        self.store
            .context
            .policy
            .set_plugins(plugins.iter().map(|plugin| plugin.clone() as Arc<dyn Hooks>).collect());
        self.chain.set_plugins(&plugins);
        *has_plugins = true;
        Ok(())
    }

    /// Opens its source and destination, and reads nothing.
    pub async fn try_out(&self) -> Result<()> {
        sources::try_out(&self.config, &self.store).await
    }

    /// Runs until the source ends, the pipeline fails or it is stopped. `config` is its own, but
    /// for what only a feed's maker knows.
    pub async fn run_once(
        &self,
        config: Arc<PipelineConfig>,
        feed: Option<Feed>,
    ) -> Result<Ending> {
        let halt = self.store.context.halt.child();
        if !*lock(&self.has_plugins) {
            halt.unless_stopped(self.load_plugins(&config.plugins)).await.transpose()?;
        }
        let context =
            Arc::new(AwsContext { halt: halt.clone(), ..self.store.context.as_ref().clone() });
        let store = ObjectStore::new(self.store.aws.clone(), context);
        let opened = || drop(self.status.send_replace(Status::Running));
        let ending = sources::run(config, store, self.chain.clone(), feed, opened).await?;
        halt.error().map_or(Ok(ending), Err)
    }

    /// With `restarts`, a pipeline that has no end of its own is started again after a failure.
    /// Any other would deliver everything twice.
    pub async fn supervise(self: Arc<Self>, restarts: bool) {
        let is_endless = matches!(self.config.from, Source::Queue(_) | Source::Queues(_))
            && !self.config.queue.drain.until_drained
            && self.config.queue.drain.max_messages.is_none();
        let (halt, mut pause) = (&self.store.context.halt, FIRST_RESTART);
        let result = loop {
            let (tenant, start) = (self.clone(), Instant::now());
            let run =
                tokio::spawn(async move { tenant.run_once(tenant.config.clone(), None).await })
                    .await;
            let result = match run {
                Err(error) if error.is_panic() => {
                    Err(Error::Failed("it met a fault in penstock itself".into()))
                }
                run => joined(run),
            };
            let error = match result {
                Err(error) if restarts && is_endless && !halt.is_stopped() => error,
                result => break result,
            };
            if start.elapsed() > LATEST_RESTART {
                pause = FIRST_RESTART;
            }
            tracing::error!(
                "pipeline `{}` failed, and starts again in {} s: {error}",
                self.config.name,
                pause.as_secs()
            );
            self.status.send_replace(Status::Restarting(error));
            if halt.unless_stopped(tokio::time::sleep(pause)).await.is_none() {
                break Ok(Ending { reason: "stopped".into(), is_complete: true });
            }
            pause = (pause * 2).min(LATEST_RESTART);
            self.stats().restarts.add(1);
        };
        if let Some(error) = result.as_ref().err().filter(|_| restarts) {
            tracing::error!("pipeline `{}` failed: {error}", self.config.name);
        }
        if let crate::sink::Destination::Custom(sink) = &self.config.to {
            sink.let_go();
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
