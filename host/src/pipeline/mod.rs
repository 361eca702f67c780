//! Wires a source, plugins and a destination together, and runs them to the end.

mod actions;
mod config;
mod dead_letters;
mod flow;
mod letter;
mod messages;
mod outlet;
mod progress;
mod reading;
mod repeats;
mod replay;
mod sources;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::OnceCell;

pub(crate) use config::{PipelineConfig, Source};
pub(crate) use dead_letters::DeadLetterConfig;
pub(crate) use reading::Reading;

use crate::aws::{Aws, Caller};
use crate::error::{Error, Result};
use crate::objects::Store;
use crate::plugin::{Chain, Engine, Plugin};
use crate::policy::{Hooks, Policy};
use crate::pool::{Pool, Share};
use crate::stats::Stats;
use crate::sync::Halt;

/// What all pipelines of a process share.
pub(crate) struct Host {
    pool: Pool,
    cache_folder: Option<PathBuf>,
    /// Started for the first plugin.
    engine: OnceCell<Arc<Engine>>,
}

/// How a run ended, if not with an error.
pub(crate) struct Ending {
    pub reason: String,
    /// False if some input was neither delivered nor dead-lettered.
    pub is_complete: bool,
}

impl Host {
    pub fn new(slots: usize, bytes: usize, cache_folder: Option<PathBuf>) -> Result<Self> {
        Ok(Self { pool: Pool::new(slots, bytes)?, cache_folder, engine: OnceCell::new() })
    }

    /// Runs a pipeline until its source ends or `halt` stops it.
    pub async fn run(
        &self,
        config: PipelineConfig,
        stats: Arc<Stats>,
        halt: Arc<Halt>,
    ) -> Result<Ending> {
        config.check()?;
        let share = self.pool.share();
        let plugins = self.load_plugins(&config, &share).await?;
        let policy = Policy::new(
            plugins.iter().map(|plugin| plugin.clone() as Arc<dyn Hooks>).collect(),
            config.bodies,
        );
        let caller = Arc::new(Caller { share, policy, stats, halt: halt.clone() });
        let store = Store { aws: Arc::new(Aws::new(config.access.clone())), caller };
        let ending = sources::run(Arc::new(config), store, Chain::new(&plugins)).await?;
        halt.error().map_or(Ok(ending), Err)
    }

    async fn load_plugins(
        &self,
        config: &PipelineConfig,
        share: &Share,
    ) -> Result<Vec<Arc<Plugin>>> {
        let start = || async {
            Engine::new(self.cache_folder.clone())
                .map(Arc::new)
                .map_err(|error| Error::Failed(format!("the sandbox can't start: {error:#}")))
        };
        let mut plugins = Vec::new();
        for plugin in &config.plugins {
            let engine = self.engine.get_or_try_init(start).await?.clone();
            plugins.push(Arc::new(
                Plugin::load(engine, plugin, &config.name, share.cpu.clone()).await?,
            ));
        }
        Ok(plugins)
    }
}
