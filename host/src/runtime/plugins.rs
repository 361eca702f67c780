//! Loads plugins. Pipelines that name the same file read and compile it once, and its digest is
//! checked before anything compiles it.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::sync::{OnceCell, Semaphore};

use super::lookups::Lookups;
use crate::aws::{Call, CallError, S3Path};
use crate::error::{Error, Result, hex, with_causes};
use crate::objects::ObjectStore;
use crate::plugin::{Compiled, Engine, LookupTables, MAX_FILE_BYTES, Plugin, PluginConfig, stock};
use crate::pool::CallKind;
use crate::sync::{SharedLoads, blocking};

/// How many large files may be in memory while they wait for the compiler.
const LARGE_FILES: usize = 4;
const LARGE_FILE_BYTES: u64 = 4 << 20;

pub(crate) struct Plugins {
    cache_folder: Option<PathBuf>,
    memory_bytes: Option<usize>,
    /// Started for the first plugin.
    engine: OnceCell<Arc<Engine>>,
    /// Keyed by the URL or the file's identity, and the required digest.
    compiled: SharedLoads<(String, Option<String>), Compiled>,
    large_files: Semaphore,
    lookups: Lookups,
}

impl Plugins {
    pub(super) fn new(cache_folder: Option<PathBuf>, memory_bytes: Option<usize>) -> Self {
        let (engine, compiled, lookups) = Default::default();
        Self {
            cache_folder,
            memory_bytes,
            engine,
            compiled,
            large_files: Semaphore::new(LARGE_FILES),
            lookups,
        }
    }

    async fn engine(&self) -> Result<&Arc<Engine>> {
        let start = || async {
            (Engine::new(self.cache_folder.clone(), self.memory_bytes).map(Arc::new))
                .map_err(|error| Error::Failed(format!("the sandbox can't start: {error:#}")))
        };
        self.engine.get_or_try_init(start).await
    }

    /// Compiles a plugin, and starts it once to check that it accepts its configuration.
    pub async fn load(
        &self,
        store: &ObjectStore,
        config: &PluginConfig,
        pipeline: &str,
    ) -> Result<Arc<Plugin>> {
        let (compiled, mut tables) = (self.compile(store, config).await?, LookupTables::new());
        for (name, file) in &config.lookups {
            tables.insert(name.clone(), self.lookups.load(store, name, file).await?);
        }
        let user = (&*store.context.share, store.context.stats.clone());
        let plugin = Plugin::new((self.engine().await?, compiled), config, tables, pipeline, user)?;
        plugin.validate().await.map_err(|what| config.refusal(what))?;
        Ok(Arc::new(plugin))
    }

    /// Checks everything that does not depend on the plugin's configuration.
    pub async fn check(&self, store: &ObjectStore, config: &PluginConfig) -> Result<Arc<Compiled>> {
        let (engine, compiled) = (self.engine().await?, self.compile(store, config).await?);
        let user = (&*store.context.share, store.context.stats.clone());
        let plugin =
            Plugin::new((engine, compiled.clone()), config, LookupTables::new(), "", user)?;
        plugin.check_types().await.map_err(|what| config.refusal(what))?;
        Ok(compiled)
    }

    /// Reads and compiles a plugin, without running any of its code.
    pub async fn compile(
        &self,
        store: &ObjectStore,
        config: &PluginConfig,
    ) -> Result<Arc<Compiled>> {
        if let Some(bytes) = &config.bytes {
            return self.compile_bytes(config, bytes.0.clone()).await;
        } else if config.is_remote() {
            let load = async {
                let wasm = match S3Path::parse(&config.source) {
                    Some(path) => {
                        store.context.call(CallKind::Intake, || from_s3(store, &path)).await?
                    }
                    None => store.context.call(CallKind::Intake, || from_web(config)).await?,
                };
                self.compile_bytes(config, wasm.into()).await
            };
            return self
                .compiled
                .get_or_load((config.source.clone(), config.sha256.clone()), load)
                .await;
        }
        let path = stock::locate(config)?;
        let unreadable = |error| config.refusal(format!("can't be read: {error}"));
        let file = tokio::fs::metadata(&path).await.map_err(unreadable)?;
        let load = async {
            let _turn = match file.len() > LARGE_FILE_BYTES {
                true => Some(self.large_files.acquire().await),
                false => None,
            };
            let (file, mut wasm) =
                (tokio::fs::File::open(&path).await.map_err(unreadable)?, Vec::new());
            file.take(MAX_FILE_BYTES as u64 + 1)
                .read_to_end(&mut wasm)
                .await
                .map_err(unreadable)?;
            self.compile_bytes(config, wasm.into()).await
        };
        let identity =
            format!("{:?}", (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        self.compiled.get_or_load((identity, config.sha256.clone()), load).await
    }

    async fn compile_bytes(&self, config: &PluginConfig, wasm: Arc<[u8]>) -> Result<Arc<Compiled>> {
        if wasm.len() > MAX_FILE_BYTES {
            return Err(config.refusal(format!(
                "is larger than {}; build it in release mode",
                ByteSize(MAX_FILE_BYTES as u64)
            )));
        }
        let hashed = wasm.clone();
        let found = blocking(move || hex(&Sha256::digest(hashed))).await;
        if let Some(wanted) = config.sha256.as_ref().filter(|wanted| **wanted != found) {
            return Err(config.refusal(format!(
                "has the SHA-256 {found} and not {wanted}; if you trust the new file, change `--plugin-sha256`"
            )));
        }
        self.engine().await?.compile(wasm, found).await.map_err(|what| config.refusal(what))
    }
}

async fn from_s3(store: &ObjectStore, path: &S3Path) -> Result<Vec<u8>, CallError> {
    let (mut download, mut wasm) =
        (store.aws.s3().await.get(path, None, None, None, None).await?, Vec::new());
    while wasm.len() <= MAX_FILE_BYTES
        && let Some(chunk) = download.next().await?
    {
        wasm.extend_from_slice(&chunk);
    }
    Ok(wasm)
}

async fn from_web(config: &PluginConfig) -> Result<Vec<u8>, CallError> {
    let call = Call {
        service: "http",
        operation: "GET",
        resource: config.redacted_source().into(),
        action: "",
    };
    let failed =
        |error: reqwest::Error| call.transport_error("io", with_causes(&error.without_url()));
    let client =
        reqwest::Client::builder().timeout(Duration::from_secs(120)).build().map_err(failed)?;
    let (mut reply, mut wasm) =
        (client.get(&config.source).send().await.map_err(failed)?, Vec::new());
    if !reply.status().is_success() {
        return Err(call.status_error(reply.status().as_u16(), None));
    }
    while wasm.len() <= MAX_FILE_BYTES
        && let Some(chunk) = reply.chunk().await.map_err(failed)?
    {
        wasm.extend_from_slice(&chunk);
    }
    Ok(wasm)
}
