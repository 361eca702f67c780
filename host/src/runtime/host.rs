//! What all pipelines of a process share: the pool, the compiler and the default AWS settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;

use super::{open_files, plugin_files};
use crate::aws::{Aws, AwsContext, BaseConfig, Identity, ObjectAccess};
use crate::config::HostSettings;
use crate::error::{Error, Result};
use crate::halt::Halt;
use crate::objects::ObjectStore;
use crate::plugin::{Engine, Outline, Plugin, PluginConfig};
use crate::policy::Policy;
use crate::pool::{Pool, Quota};
use crate::stats::Stats;

pub(crate) struct Host {
    pool: Pool,
    cache_folder: Option<PathBuf>,
    aws: BaseConfig,
    pub stop_timeout: Duration,
    /// Started for the first plugin.
    engine: OnceCell<Arc<Engine>>,
}

impl Host {
    pub const SLOTS: u16 = 256;
    pub const BYTES: usize = 512 << 20;

    pub fn new(
        slots: usize,
        bytes: usize,
        cache_folder: Option<PathBuf>,
        aws: BaseConfig,
        stop_timeout: Duration,
    ) -> Result<Self> {
        Ok(Self {
            pool: Pool::new(slots, bytes)?,
            cache_folder,
            aws,
            stop_timeout,
            engine: OnceCell::new(),
        })
    }

    /// For the `penstock` command.
    pub fn start(settings: &HostSettings) -> Result<Arc<Self>> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache_folder = variable("PENSTOCK_CACHE_DIR")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("penstock")))
            .or_else(|| Some(variable("HOME")?.join(".cache/penstock")));
        let slots = settings.concurrency.map_or(Self::SLOTS.into(), |count| count.0 as usize);
        let bytes = settings.memory.map_or(Self::BYTES, |size| size.0);
        // The allocator keeps freed blocks for seconds. Those that one huge record leaves behind as
        // its buffer grows would outweigh a small budget.
        #[cfg(feature = "mimalloc")]
        mimalloc::option_set(
            mimalloc::sys::mi_option_arena_purge_immediate_size,
            (if bytes < 128 << 20 { 1 << 20 } else { (bytes / 8).min(32 << 20) } >> 10) as _,
        );
        Ok(Arc::new(Self::new(
            open_files::fit(slots),
            bytes,
            cache_folder,
            Arc::default(),
            settings.stop_timeout(),
        )?))
    }

    /// Clients, a share of the pool and counters for one user of the host.
    pub fn store(
        &self,
        identity: Identity,
        access: ObjectAccess,
        quota: Quota,
        bodies: bool,
        stats: Arc<Stats>,
    ) -> ObjectStore {
        let context = AwsContext {
            share: self.pool.share(quota, stats.clone()),
            policy: Arc::new(Policy::new(bodies)),
            stats,
            halt: Halt::new(self.stop_timeout),
            retries_until: None,
        };
        ObjectStore::new(Arc::new(Aws::new(self.aws.clone(), identity, access)), Arc::new(context))
    }

    pub fn plain_store(&self) -> ObjectStore {
        self.store(
            Identity::default(),
            ObjectAccess::default(),
            Quota::default(),
            false,
            Arc::default(),
        )
    }

    async fn engine(&self) -> Result<Arc<Engine>> {
        let start = || async {
            let engine = Engine::new(self.cache_folder.clone());
            engine
                .map(Arc::new)
                .map_err(|error| Error::Failed(format!("the sandbox can't start: {error:#}")))
        };
        self.engine.get_or_try_init(start).await.cloned()
    }

    /// Runs none of its code.
    pub async fn inspect_plugin(&self, config: &PluginConfig) -> Result<Outline> {
        let wasm = plugin_files::fetch(&self.plain_store(), config).await?;
        Outline::of(self.engine().await?, wasm).await.map_err(|what| config.refusal(what))
    }

    pub async fn load_plugin(
        &self,
        store: &ObjectStore,
        config: &PluginConfig,
        pipeline: &str,
    ) -> Result<Arc<Plugin>> {
        let wasm = plugin_files::fetch(store, config).await?;
        let (engine, context) = (self.engine().await?, &store.context);
        Ok(Arc::new(
            Plugin::load(
                engine,
                config,
                wasm,
                pipeline,
                context.share.cpu.clone(),
                context.stats.clone(),
            )
            .await?,
        ))
    }
}
