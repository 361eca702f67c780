//! The process's one compiler and linker, and the clock that makes guests yield.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};
use wasmtime::{Cache, CacheConfig, Config};

use super::bindings::log;
use super::instance::Sandbox;
use crate::sync::{joined, lock};

/// How long a guest keeps a core before others get their turn and its time limit is checked.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// Each uses every core. A second keeps small plugins from waiting behind a large one.
const COMPILATIONS: usize = 2;

/// Code alone, with no state, so pipelines that load the same bytes may share it.
pub(super) type Compiled = OnceCell<InstancePre<Sandbox>>;

pub(crate) struct Engine {
    linker: Linker<Sandbox>,
    compilations: Semaphore,
    in_use: Mutex<HashMap<[u8; 32], Weak<Compiled>>>,
}

impl Engine {
    /// Compiled code is kept in `cache_folder` where that is possible, which only saves time.
    pub fn new(cache_folder: Option<PathBuf>) -> wasmtime::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).cache(cache_folder.and_then(cache));
        let engine = wasmtime::Engine::new(&config)?;

        let weak = engine.weak();
        std::thread::Builder::new().name("penstock-epoch".into()).spawn(move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(TIME_SLICE);
            }
        })?;

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        log::add_to_linker::<_, HasSelf<_>>(&mut linker, |sandbox| sandbox)?;
        Ok(Self { linker, compilations: Semaphore::new(COMPILATIONS), in_use: Mutex::default() })
    }

    /// The error says what to change. Others share the code for as long as the second part is kept.
    pub(super) async fn compile(
        self: Arc<Self>,
        wasm: Vec<u8>,
    ) -> Result<(InstancePre<Sandbox>, Arc<Compiled>), String> {
        let (digest, wasm) =
            joined(tokio::task::spawn_blocking(|| (Sha256::digest(&wasm).into(), wasm)).await);
        let compiled = {
            let mut in_use = lock(&self.in_use);
            in_use.retain(|_, compiled| compiled.strong_count() > 0);
            let compiled = in_use.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
            in_use.insert(digest, Arc::downgrade(&compiled));
            compiled
        };
        let compile = || async {
            let (_turn, engine) = (self.compilations.acquire().await, self.clone());
            joined(tokio::task::spawn_blocking(move || engine.compile_now(&wasm)).await)
        };
        Ok((compiled.get_or_try_init(compile).await?.clone(), compiled))
    }

    fn compile_now(&self, wasm: &[u8]) -> Result<InstancePre<Sandbox>, String> {
        if !wasm.starts_with(b"\0asm") {
            return Err(
                "is not a WebAssembly file; give the `.wasm` component that its build leaves"
                    .into(),
            );
        }
        if wasm.get(4..8) == Some(&[1, 0, 0, 0]) {
            return Err("is a core module and not a component; build it for `wasm32-wasip2`".into());
        }
        let component = Component::new(self.linker.engine(), wasm)
            .map_err(|error| format!("is not a valid component: {error:#}"))?;
        self.linker.instantiate_pre(&component).map_err(|error| {
            format!(
                "imports what the host does not offer ({error:#}); build it with only `penstock:plugin/log@1` \
                 and WASI 0.2 without HTTP, or upgrade penstock"
            )
        })
    }
}

fn cache(directory: PathBuf) -> Option<Cache> {
    let mut config = CacheConfig::new();
    // wasmtime removes files that it does not know, so it gets a folder of its own.
    config.with_directory(std::path::absolute(directory.join("compiled")).ok()?);
    Cache::new(config)
        .inspect_err(|error| tracing::debug!("compiled plugins are not cached: {error:#}"))
        .ok()
}
