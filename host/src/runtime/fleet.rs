//! The pipelines of one command, and how they follow a changed configuration.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::Notify;

use super::host::Host;
use super::tenant::{Status, Tenant};
use crate::config::{PipelineConfig, PipelineSettings};
use crate::error::{Error, Result};
use crate::halt::Halt;
use crate::source::Address;
use crate::stats::Stats;
use crate::sync::lock;

pub(crate) struct Fleet {
    host: Arc<Host>,
    /// Whether a pipeline's failure is its own, and not the command's.
    restarts: bool,
    tenants: Mutex<BTreeMap<String, Arc<Tenant>>>,
    /// What each was made from.
    settings: Mutex<BTreeMap<String, PipelineSettings>>,
    /// The counters of pipelines that a reload has removed.
    removed: Mutex<BTreeMap<String, Arc<Stats>>>,
    /// Whether one that was removed has left input undelivered.
    has_left_input: AtomicBool,
    halt: Arc<Halt>,
    /// Held through a reload.
    reloading: tokio::sync::Mutex<()>,
    reloaded: Notify,
}

impl Fleet {
    pub fn start(
        host: Arc<Host>,
        pipelines: Vec<(PipelineSettings, PipelineConfig)>,
        restarts: bool,
    ) -> Self {
        let fleet = Self {
            halt: Halt::new(host.stop_timeout),
            host,
            restarts,
            tenants: Mutex::default(),
            settings: Mutex::default(),
            removed: Mutex::default(),
            has_left_input: false.into(),
            reloading: ().into(),
            reloaded: Notify::new(),
        };
        for (settings, config) in pipelines {
            fleet.launch(Tenant::new(&fleet.host, config), settings);
        }
        fleet
    }

    fn launch(&self, tenant: Arc<Tenant>, settings: PipelineSettings) {
        lock(&self.settings).insert(tenant.config.name.clone(), settings);
        lock(&self.removed).remove(&tenant.config.name);
        lock(&self.tenants).insert(tenant.config.name.clone(), tenant.clone());
        if self.halt.is_stopped() {
            tenant.stop();
        }
        tenant.start(self.restarts);
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        lock(&self.tenants).values().cloned().collect()
    }

    pub fn removed(&self) -> BTreeMap<String, Arc<Stats>> {
        lock(&self.removed).clone()
    }

    pub fn has_left_input(&self) -> bool {
        self.has_left_input.load(Ordering::Relaxed)
    }

    /// Returns whether it has left no input undelivered.
    async fn retire(&self, tenant: &Tenant) -> bool {
        tracing::info!("pipeline `{}` commits what it has, and stops", tenant.config.name);
        tenant.stop();
        tenant.ended().await.is_ok_and(|ending| ending.is_complete)
    }

    pub fn stop(&self) {
        self.halt.stop();
        self.tenants().iter().for_each(|tenant| tenant.stop());
    }

    /// Returns once all have ended, or none of them can work as it is configured.
    pub async fn ended(&self) -> Result<()> {
        loop {
            let reloaded = self.reloaded.notified();
            let tenants = self.tenants();
            let is_over = |status: &Status| {
                matches!(status, Status::Ended(_) | Status::Restarting(Error::Config(_)))
            };
            let over = tenants.iter().map(|tenant| async move {
                drop(tenant.status.subscribe().wait_for(is_over).await)
            });
            tokio::select! {
                _ = join_all(over) => {}
                () = reloaded => continue,
            }
            let _no_reload = self.reloading.lock().await;
            let statuses: Vec<_> =
                self.tenants().iter().map(|tenant| tenant.status.borrow().clone()).collect();
            if statuses.iter().all(is_over) {
                let misconfigured = statuses.into_iter().find_map(|status| match status {
                    Status::Restarting(error) => Some(error),
                    _ => None,
                });
                return misconfigured.map_or(Ok(()), Err);
            }
        }
    }

    /// A pipeline whose new version can't be loaded goes on as it was. A stop cuts a reload short.
    pub async fn reload(&self, configs: Vec<(PipelineSettings, PipelineConfig)>) {
        let _reloading = self.reloading.lock().await;
        self.halt.unless_stopped(self.follow(configs)).await;
        self.reloaded.notify_waiters();
    }

    async fn follow(&self, configs: Vec<(PipelineSettings, PipelineConfig)>) {
        let is_gone = |tenant: &Arc<Tenant>| {
            configs.iter().all(|(_, config)| config.name != tenant.config.name)
        };
        let gone: Vec<_> = self.tenants().into_iter().filter(is_gone).collect();
        let removals = gone.iter().map(|tenant| async {
            self.has_left_input.fetch_or(!self.retire(tenant).await, Ordering::Relaxed);
            lock(&self.tenants).remove(&tenant.config.name);
            lock(&self.removed)
                .insert(tenant.config.name.clone(), tenant.store.context.stats.clone());
        });
        let updates = configs.into_iter().map(|(settings, config)| async {
            let name = config.name.clone();
            let result = self.update(settings, config).await;
            result
                .inspect_err(|error| tracing::error!("pipeline `{name}` stays as it was: {error}"))
                .is_ok()
        });
        let (_, updated) = futures::join!(join_all(removals), join_all(updates));
        tracing::info!(
            "{}",
            if updated.contains(&false) { "the rest is reloaded" } else { "reloaded" }
        );
    }

    async fn update(&self, settings: PipelineSettings, config: PipelineConfig) -> Result<()> {
        let old = lock(&self.tenants).get(&config.name).cloned();
        let keeps_running = lock(&self.settings)
            .get(&config.name)
            .is_some_and(|old| old.differ_only_in_plugins(&settings));
        if let Some(old) =
            old.as_ref().filter(|old| keeps_running && old.config.has_same_files(&config))
        {
            return old.load_plugins(&config).await;
        }
        let stats = old.as_ref().map(|old| old.store.context.stats.clone());
        let stats = stats.or_else(|| lock(&self.removed).get(&config.name).cloned());
        let new = Tenant::counting_on(&self.host, config, stats.unwrap_or_default());
        if let Some(old) = old {
            new.load_plugins(&new.config).await?;
            new.try_out().await?;
            // One after the other, so that a FIFO group keeps its order.
            let is_complete = self.retire(&old).await;
            // What it has left of the same source is the new one's to deliver.
            let is_taken_over =
                new.config.from == old.config.from && old.config.from != Address::Stdin;
            self.has_left_input.fetch_or(!is_complete && !is_taken_over, Ordering::Relaxed);
            new.inherit_ledger(&old);
        }
        self.launch(new, settings);
        Ok(())
    }
}
