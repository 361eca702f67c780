//! One instance in a store of its own: no files, network or environment, and bounded memory and
//! logs. It must be discarded after any error.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use wasmtime::component::{InstancePre, ResourceTable};
use wasmtime::{ResourceLimiter, Store};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::Limits;
use super::bindings::{
    classify_failure, classify_message, configure, drain, log, transform, types,
};
use crate::error::printable;
use crate::sync::lock;

const LOG_LINES_PER_SECOND: u32 = 100;
const MAX_HANDLES: usize = 1_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;
/// Components of interpreted languages hold dozens of core instances.
const MAX_CORE_ITEMS: usize = 256;

/// All that a plugin's instances have in common.
pub(super) struct Blueprint {
    pub name: String,
    /// What errors call its configuration.
    pub config_name: String,
    pub component: InstancePre<Sandbox>,
    pub _shared: Arc<super::engine::Compiled>,
    pub exports: Exports,
    pub limits: Limits,
    pub setup: types::Setup,
    /// When the current second of logging began, and the lines in it.
    pub log_window: Mutex<(Instant, u32)>,
    pub longest_micros: AtomicU64,
    pub peak_memory_bytes: AtomicUsize,
    pub largest_output_bytes: AtomicUsize,
}

pub(super) struct Exports {
    pub configure: Option<configure::GuestIndices>,
    pub classify_failure: Option<classify_failure::GuestIndices>,
    pub classify_message: Option<classify_message::GuestIndices>,
    pub drain: Option<drain::GuestIndices>,
    pub transform: Option<transform::GuestIndices>,
}

pub(super) struct Instance {
    pub store: Store<Sandbox>,
    pub classify_failure: Option<classify_failure::Guest>,
    pub classify_message: Option<classify_message::Guest>,
    pub drain: Option<drain::Guest>,
    pub transform: Option<transform::Guest>,
}

impl Instance {
    /// Runs the guest's start-up code and `configure`. The error completes "plugin `x` …".
    pub async fn start(blueprint: Arc<Blueprint>) -> Result<Self, String> {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let wasi = WasiCtx::builder()
            .allow_tcp(false)
            .allow_udp(false)
            .max_random_size(MAX_RANDOM_BYTES)
            .build();
        let sandbox = Sandbox {
            blueprint: blueprint.clone(),
            wasi,
            table,
            memory_bytes: 0,
            last_error_line: None,
        };
        let mut store = Store::new(blueprint.component.engine(), sandbox);
        store.limiter(|sandbox| sandbox);
        store.set_hostcall_fuel(blueprint.limits.output_bytes);
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);

        let instance = blueprint.component.instantiate_async(&mut store).await;
        let instance = instance.map_err(|error| store.data().explain("start-up", &error))?;
        macro_rules! load {
            ($hook:ident) => {
                (blueprint
                    .exports
                    .$hook
                    .as_ref()
                    .map(|hook| hook.load(&mut store, &instance))
                    .transpose())
                .map_err(|error| {
                    format!("was built against another WIT than `penstock:plugin@1.0.0`: {error:#}")
                })?
            };
        }
        let configure = load!(configure);
        let (classify_failure, classify_message) =
            (load!(classify_failure), load!(classify_message));
        let (drain, transform) = (load!(drain), load!(transform));
        if let Some(hook) = configure {
            let answer = hook.call_configure(&mut store, &blueprint.setup).await;
            (answer.map_err(|error| store.data().explain("configure", &error))?).map_err(
                |refusal| format!("refuses {}: {}", blueprint.config_name, printable(&refusal)),
            )?;
        }
        Ok(Self { store, classify_failure, classify_message, drain, transform })
    }
}

pub(super) struct Sandbox {
    blueprint: Arc<Blueprint>,
    wasi: WasiCtx,
    table: ResourceTable,
    memory_bytes: usize,
    /// The SDK logs a panic just before it traps.
    pub last_error_line: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("asked for {wanted} of memory; its limit is {limit} (raise `--plugin-memory`)")]
struct MemoryLimit {
    wanted: ByteSize,
    limit: ByteSize,
}

/// wasmtime's type for this error is private, so its text is all there is.
pub(super) fn is_too_long_a_reply(error: &wasmtime::Error) -> bool {
    error.root_cause().to_string().contains("hostcall")
}

impl Sandbox {
    /// Completes "plugin `x` …".
    pub fn explain(&self, hook: &str, error: &wasmtime::Error) -> String {
        if let Some(limit) = error.downcast_ref::<MemoryLimit>() {
            return limit.to_string();
        }
        let cause = printable(&error.root_cause().to_string());
        if is_too_long_a_reply(error) {
            let limit = ByteSize(self.blueprint.limits.output_bytes as u64);
            return format!("returned more than {limit} from `{hook}` (raise `--plugin-output`)");
        }
        format!("trapped in `{hook}`: {}", self.last_error_line.as_ref().unwrap_or(&cause))
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let (wanted, limit) =
            (self.memory_bytes.saturating_add(bytes), self.blueprint.limits.memory_bytes);
        if wanted > limit {
            return Err(MemoryLimit {
                wanted: ByteSize(wanted as u64),
                limit: ByteSize(limit as u64),
            }
            .into());
        }
        self.memory_bytes = wanted;
        self.blueprint.peak_memory_bytes.fetch_max(wanted, Ordering::Relaxed);
        Ok(true)
    }
}

impl ResourceLimiter for Sandbox {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        MAX_CORE_ITEMS
    }

    fn tables(&self) -> usize {
        MAX_CORE_ITEMS
    }

    fn memories(&self) -> usize {
        MAX_CORE_ITEMS
    }
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl log::Host for Sandbox {
    fn log(&mut self, level: log::Level, message: String) {
        let (plugin, line) = (&self.blueprint.name, printable(&message));
        let count = {
            let mut window = lock(&self.blueprint.log_window);
            if window.0.elapsed() >= Duration::from_secs(1) {
                *window = (Instant::now(), 0);
            }
            window.1 = window.1.saturating_add(1);
            window.1
        };
        match level {
            _ if count == LOG_LINES_PER_SECOND + 1 => {
                tracing::warn!(
                    "plugin `{plugin}` logs more than {LOG_LINES_PER_SECOND} lines a second; the rest are dropped"
                );
            }
            _ if count > LOG_LINES_PER_SECOND => {}
            log::Level::Error => tracing::error!("plugin `{plugin}`: {line}"),
            log::Level::Warn => tracing::warn!("plugin `{plugin}`: {line}"),
            log::Level::Info => tracing::info!("plugin `{plugin}`: {line}"),
            log::Level::Debug => tracing::debug!("plugin `{plugin}`: {line}"),
        }
        if level == log::Level::Error {
            self.last_error_line = Some(line);
        }
    }
}
