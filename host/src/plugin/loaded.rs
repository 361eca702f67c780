//! A compiled plugin and its instances, at most one more than there are cores.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::future::BoxFuture;
use tokio::sync::Semaphore;
use wasmtime::component::InstancePre;

use super::bindings::{classify_failure, classify_message, configure, drain, transform, types};
use super::instance::{Blueprint, Exports, Instance, Sandbox};
use super::{Engine, Limits, PluginConfig, Scope};
use crate::error::{Result, printable};
use crate::policy::HookError;
use crate::pool::{Cpu, Pace};
use crate::stats::Stats;
use crate::sync::lock;

const HOOKS: [&str; 5] =
    ["configure", "classify-failure", "classify-message", "drain", "transform"];

pub(crate) struct Plugin {
    pub(super) blueprint: Arc<Blueprint>,
    scope: Scope,
    was_passed_by: AtomicBool,
    has_seen_a_record: AtomicBool,
    idle: Mutex<Vec<Instance>>,
    turns: Semaphore,
    cpu: Cpu,
    pace: Pace,
    stats: Arc<Stats>,
}

impl Plugin {
    /// Compiles the plugin and starts one instance, so that a bad one fails here.
    pub async fn load(
        engine: Arc<Engine>,
        config: &PluginConfig,
        wasm: Vec<u8>,
        pipeline: &str,
        cpu: Cpu,
        stats: Arc<Stats>,
    ) -> Result<Self> {
        let refuse = |what: String| config.refusal(what);
        let (component, _shared) = engine.compile(wasm).await.map_err(refuse)?;
        let exports = probe(&component).map_err(refuse)?;
        if exports.configure.is_none() && config.config != "{}" {
            return Err(refuse("has no `configure` hook, so it takes no `--plugin-config`".into()));
        }
        if exports.transform.is_none() && !config.scope.all_of.is_empty() {
            return Err(refuse(
                "has no transform, which is all that `--plugin-only` or a rule can limit".into(),
            ));
        }
        let limits = config.limits;
        let setup = types::Setup {
            config: config.config.clone(),
            pipeline: pipeline.into(),
            limits: types::Limits {
                time_ms: limits.time.as_millis() as u64,
                memory_bytes: limits.memory_bytes as u64,
                output_bytes: limits.output_bytes as u64,
            },
            attributes: Vec::new(),
        };
        let name = printable(
            &std::path::Path::new(&config.shown())
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy(),
        );
        let log_window = Mutex::new((Instant::now(), 0));
        let blueprint = Arc::new(Blueprint {
            name,
            config_name: config.program.clone().unwrap_or("its `--plugin-config`".into()),
            component,
            _shared,
            exports,
            limits,
            setup,
            log_window,
            longest_micros: 0.into(),
            peak_memory_bytes: 0.into(),
            largest_output_bytes: 0.into(),
        });
        let plugin = Self {
            blueprint,
            scope: config.scope.clone(),
            was_passed_by: false.into(),
            has_seen_a_record: false.into(),
            idle: Mutex::default(),
            turns: Semaphore::new(cpu.cores() + 1),
            cpu,
            pace: Pace::slow(),
            stats,
        };
        let first = plugin.start().await.map_err(refuse)?;
        lock(&plugin.idle).push(first);
        Ok(plugin)
    }

    pub(super) fn applies_to(&self, source: &str) -> bool {
        let applies = self.scope.has(source);
        let flag = if applies { &self.has_seen_a_record } else { &self.was_passed_by };
        flag.store(true, Ordering::Relaxed);
        applies
    }

    /// A slip in a glob would else turn off a plugin such as `redact` in silence.
    pub(super) fn warn_if_passed_by(&self) {
        if self.was_passed_by.load(Ordering::Relaxed)
            && !self.has_seen_a_record.load(Ordering::Relaxed)
        {
            tracing::warn!(
                "plugin `{}` has seen no record, since no key has matched its `--plugin-only` or its rule",
                self.blueprint.name
            );
        }
    }

    /// Whether it transforms, classifies messages, classifies failures and drains.
    pub fn hooks(&self) -> [bool; 4] {
        let Exports { transform, classify_message, classify_failure, drain, .. } =
            &self.blueprint.exports;
        [
            transform.is_some(),
            classify_message.is_some(),
            classify_failure.is_some(),
            drain.is_some(),
        ]
    }

    /// The most that one call has used so far.
    pub fn usage(&self) -> Limits {
        Limits {
            time: std::time::Duration::from_micros(
                self.blueprint.longest_micros.load(Ordering::Relaxed),
            ),
            memory_bytes: self.blueprint.peak_memory_bytes.load(Ordering::Relaxed),
            output_bytes: self.blueprint.largest_output_bytes.load(Ordering::Relaxed),
        }
    }

    fn error(&self, what: impl Into<String>) -> HookError {
        HookError { plugin: self.blueprint.name.clone(), what: what.into(), is_at_start: false }
    }

    /// Runs `call` on an instance within the limits. The instance is reused only after a success.
    pub(super) async fn call<T, F>(&self, hook: &'static str, call: F) -> Result<T, HookError>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Instance) -> BoxFuture<'a, wasmtime::Result<T>> + Send + 'static,
    {
        let _turn = self.turns.acquire().await;
        let idle = lock(&self.idle).pop();
        let mut instance = match idle {
            Some(instance) => instance,
            None => self
                .start()
                .await
                .map_err(|what| HookError { is_at_start: true, ..self.error(what) })?,
        };
        let work = async move {
            instance.store.set_epoch_deadline(1);
            instance.store.data_mut().last_error_line = None;
            match call(&mut instance).await {
                Ok(answer) => Ok((instance, answer)),
                Err(error) => Err(instance.store.data().explain(hook, &error)),
            }
        };
        let (instance, answer) = self.in_time(hook, work).await.map_err(|what| self.error(what))?;
        lock(&self.idle).push(instance);
        Ok(answer)
    }

    async fn start(&self) -> Result<Instance, String> {
        self.in_time("start-up", Instance::start(self.blueprint.clone())).await
    }

    async fn in_time<T: Send + 'static>(
        &self,
        hook: &str,
        work: impl Future<Output = Result<T, String>> + Send + 'static,
    ) -> Result<T, String> {
        let limit = self.blueprint.limits.time;
        let mut left = limit;
        let result = self.cpu.run_within(&self.pace, &mut left, work).await;
        self.stats.plugin_micros.add((limit - left).as_micros() as usize);
        self.blueprint
            .longest_micros
            .fetch_max((limit - left).as_micros() as u64, Ordering::Relaxed);
        result.unwrap_or_else(|| {
            Err(format!(
                "took more than {} in `{hook}` (raise `--plugin-time`)",
                humantime::format_duration(limit)
            ))
        })
    }
}

/// An export of ours that this host can't call is an error, since ignoring a transform would let
/// data through.
pub(super) fn probe(pre: &InstancePre<Sandbox>) -> Result<Exports, String> {
    let component = pre.component();
    let mut found = Vec::new();
    for (name, _) in component.component_type().exports(component.engine()) {
        let Some(interface) = name.strip_prefix("penstock:plugin/") else { continue };
        let (hook, version) = interface.split_once('@').unwrap_or((interface, ""));
        match HOOKS.into_iter().find(|&known| known == hook) {
            Some(hook) if version.starts_with("1.") => found.push(hook),
            _ => {
                return Err(format!(
                    "exports `{}`, which this host does not know; build it against \
                     `penstock:plugin@1.0.0`, or upgrade penstock",
                    printable(name)
                ));
            }
        }
    }
    if found.iter().all(|&hook| hook == "configure") {
        return Err(format!(
            "has no hook; it must export one of `penstock:plugin`'s {}",
            HOOKS[1..].join(", ")
        ));
    }
    macro_rules! hook {
        ($module:ident, $name:literal) => {
            (found.contains(&$name).then(|| $module::GuestIndices::new(pre)).transpose()).map_err(
                |error| format!("has a `{}` hook that does not match the WIT: {error:#}", $name),
            )?
        };
    }
    Ok(Exports {
        configure: hook!(configure, "configure"),
        classify_failure: hook!(classify_failure, "classify-failure"),
        classify_message: hook!(classify_message, "classify-message"),
        drain: hook!(drain, "drain"),
        transform: hook!(transform, "transform"),
    })
}
