//! One pipeline's plugin. Instances start on demand, up to one more than the number of cores.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Semaphore;

use super::bindings::types;
use super::instance::{Blueprint, Instance, is_too_long_a_reply};
use super::logging::Log;
use super::memory::{Lease, Memory, Owner};
use super::routes::Routes;
use super::{Compiled, Engine, Hook, Limits, LookupTables, PluginConfig, Quotas, Scope};
use crate::error::{Result, hex, printable};
use crate::ledger::UnitId;
use crate::policy::HookError;
use crate::pool::{CallTime, Cpu, JobTime, Share};
use crate::setup_check::SetupCheck;
use crate::stats::Stats;
use crate::sync::lock;

pub(crate) struct Plugin {
    pub(super) blueprint: Arc<Blueprint>,
    pub(super) quotas: Quotas,
    pub(super) routes: Routes,
    /// A hash of the component, its configuration and its lookup tables, since each can change what
    /// a decoder returns.
    pub version: String,
    /// Whether its decoder has given any record.
    pub decodes: SetupCheck,
    scope: Scope,
    has_skipped_an_object: AtomicBool,
    has_seen_a_record: AtomicBool,
    memory: Arc<Memory<Instance>>,
    owner: Owner,
    /// The lease ids of idle instances. Some of these instances may have been dropped.
    idle: Mutex<Vec<u64>>,
    /// The memory of the last instance. The same amount is reserved for the next.
    expected_bytes: AtomicUsize,
    turns: Semaphore,
    cpu: Cpu,
    pace: JobTime,
}

enum Place {
    Idle(Box<Instance>),
    New(Lease<Instance>),
}

impl Plugin {
    /// Runs none of the plugin's code; see [`validate`](Self::validate).
    pub fn new(
        (engine, compiled): (&Engine, Arc<Compiled>),
        config: &PluginConfig,
        tables: LookupTables,
        pipeline: &str,
        (share, stats): (&Share, Arc<Stats>),
    ) -> Result<Self> {
        let is_allowed =
            |hook: &&Hook| config.quotas.hooks.as_ref().is_none_or(|all| all.contains(hook));
        let sees_records =
            [Hook::Transform, Hook::Decode].iter().any(|hook| compiled.hooks.contains(hook));
        if let Some(hook) = compiled.hooks.iter().find(|hook| !is_allowed(hook)) {
            let name = hook.name();
            return Err(config
                .refusal(format!("has the hook `{name}`, which `--plugin-hooks` does not allow")));
        } else if compiled.exports.configure.is_none() && config.config != "{}" {
            return Err(config.refusal("has no `configure` hook, so it takes no `--plugin-config`"));
        } else if !sees_records && !config.scope.all_of.is_empty() {
            return Err(config.refusal(
                "has no transform or decoder, so `--plugin-only` or a rule has nothing to limit",
            ));
        }
        let limits = Limits {
            memory_bytes: engine.memory.admit(config.limits.memory_bytes),
            ..config.limits
        };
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
        let shown = config.redacted_source();
        let name = printable(
            &std::path::Path::new(&shown).file_stem().unwrap_or_default().to_string_lossy(),
        );
        let can_look_up =
            compiled.imports().iter().any(|name| name.starts_with("penstock:plugin/lookup"));
        let own_tables =
            tables.iter().filter(|_| can_look_up).flat_map(|(name, table)| [name, &table.sha256]);
        let parts = [&compiled.sha256, &config.config].into_iter().chain(own_tables);
        let version = hex(&UnitId::of(&Vec::from_iter(parts.map(String::as_str))).0[..8]);
        let is_capped_by_total = limits.memory_bytes < config.limits.memory_bytes;
        Ok(Self {
            quotas: config.quotas.clone(),
            routes: Routes::new(config.quotas.routes_a_minute),
            version,
            decodes: SetupCheck::default(),
            scope: config.scope.clone(),
            has_skipped_an_object: false.into(),
            has_seen_a_record: false.into(),
            memory: engine.memory.clone(),
            // A pipeline keeps its `Stats` through reloads, so their address identifies the
            // pipeline.
            owner: Owner { id: Arc::as_ptr(&stats).addr(), weight: share.weight.into() },
            idle: Mutex::default(),
            expected_bytes: 0.into(),
            turns: Semaphore::new(share.cpu.cores() + 1),
            cpu: share.cpu.clone(),
            pace: JobTime::slow(),
            blueprint: Arc::new(Blueprint {
                log: Log::new(&name),
                name,
                config_name: config.program.clone().unwrap_or("its `--plugin-config`".into()),
                compiled,
                limits,
                memory_flag: if is_capped_by_total {
                    "--plugin-memory-total"
                } else {
                    "--plugin-memory"
                },
                setup,
                tables,
                stats,
                longest_micros: 0.into(),
                peak_memory_bytes: 0.into(),
                largest_output_bytes: 0.into(),
            }),
        })
    }

    /// Starts one instance, so that a bad plugin fails here. The error completes "plugin `x` …".
    pub async fn validate(&self) -> Result<(), String> {
        let nothing = self.call("start-up", |_| Box::pin(async { Ok(()) }));
        nothing.await.map_err(|error| error.what)
    }

    /// Like `validate` but without `configure`, for a component whose configuration is not known
    /// yet.
    pub async fn check_types(self) -> Result<(), String> {
        let checked = self.run("start-up", None, false, |_| Box::pin(async { Ok(()) }));
        checked.await.map(drop).map_err(|error| error.what)
    }

    pub fn name(&self) -> &str {
        &self.blueprint.name
    }

    /// The most bytes that one reply may have.
    pub fn output_limit(&self) -> usize {
        self.blueprint.limits.output_bytes
    }

    pub fn has(&self, hook: Hook) -> bool {
        self.blueprint.compiled.hooks.contains(&hook)
    }

    pub(super) fn applies_to(&self, source: &str) -> bool {
        let applies = self.scope.has(source);
        let flag = if applies { &self.has_seen_a_record } else { &self.has_skipped_an_object };
        flag.store(true, Ordering::Relaxed);
        applies
    }

    /// Without this warning, a typo in a glob would silently turn off a plugin such as `redact`.
    pub(super) fn warn_if_unused(&self) {
        if self.has_skipped_an_object.load(Ordering::Relaxed)
            && !self.has_seen_a_record.load(Ordering::Relaxed)
        {
            tracing::warn!(
                "plugin `{}` has seen no record, since no key has matched its `--plugin-only` or its rule",
                self.blueprint.name
            );
        }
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
        F: for<'a> FnOnce(&'a mut Instance) -> BoxFuture<'a, wasmtime::Result<T>>
            + Clone
            + Send
            + 'static,
    {
        let answer = self.run(hook, None, true, call).await?;
        Ok(answer.unwrap_or_else(|| unreachable!("only an allowance cuts a reply off")))
    }

    /// Like `call`, but returns `None` if the reply is longer than an `allowance` that is below the
    /// plugin's own limit.
    pub(super) async fn call_within<T, F>(
        &self,
        hook: &'static str,
        allowance: usize,
        call: F,
    ) -> Result<Option<T>, HookError>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Instance) -> BoxFuture<'a, wasmtime::Result<T>>
            + Clone
            + Send
            + 'static,
    {
        let allowance = Some(allowance).filter(|bytes| *bytes < self.blueprint.limits.output_bytes);
        self.run(hook, allowance, true, call).await
    }

    /// Repeats a call whose memory is revoked. That does not count as the plugin's failure.
    async fn run<T, F>(
        &self,
        hook: &'static str,
        allowance: Option<usize>,
        configures: bool,
        call: F,
    ) -> Result<Option<T>, HookError>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Instance) -> BoxFuture<'a, wasmtime::Result<T>>
            + Clone
            + Send
            + 'static,
    {
        let (_turn, limits) = (self.turns.acquire().await, self.blueprint.limits);
        let mut needed_bytes = 0;
        loop {
            let place = self.place(needed_bytes).await;
            let (revoked, wanted_bytes) = match &place {
                Place::Idle(instance) => {
                    let sandbox = instance.store.data();
                    (sandbox.lease.revoked.clone(), sandbox.wanted_bytes.clone())
                }
                Place::New(lease) => (lease.revoked.clone(), Arc::default()),
            };
            let attempt = async {
                let mut instance =
                    match place {
                        Place::Idle(instance) => instance,
                        Place::New(lease) => {
                            lease.until_room_is_made().await;
                            let start = Instance::start(
                                self.blueprint.clone(),
                                lease,
                                wanted_bytes.clone(),
                                configures,
                            );
                            let started = self.run_with_time_limit("start-up", start).await;
                            Box::new(started.map_err(|what| HookError {
                                is_at_start: true,
                                ..self.error(what)
                            })?)
                        }
                    };
                let call = call.clone();
                let work = async move {
                    instance.store.set_epoch_deadline(1);
                    instance.store.data_mut().last_error_line = None;
                    // wasmtime refuses a longer reply before it copies it out.
                    instance.store.set_hostcall_fuel(allowance.unwrap_or(limits.output_bytes));
                    match call(&mut instance).await {
                        Ok(answer) => Ok(Some((instance, answer))),
                        Err(error) if allowance.is_some() && is_too_long_a_reply(&error) => {
                            Ok(None)
                        }
                        Err(error) => Err(instance.store.data().explain(hook, &error)),
                    }
                };
                self.run_with_time_limit(hook, work).await.map_err(|what| self.error(what))
            };
            match revoked.run_until_cancelled(attempt).await {
                Some(Ok(done)) => {
                    return Ok(done.map(|(instance, answer)| {
                        self.park(*instance);
                        answer
                    }));
                }
                Some(Err(error)) if !revoked.is_cancelled() => return Err(error),
                _ => {
                    needed_bytes = needed_bytes.max(wanted_bytes.load(Ordering::Relaxed));
                    self.expected_bytes.fetch_max(needed_bytes, Ordering::Relaxed);
                }
            }
        }
    }

    /// An idle instance with at least `needed_bytes`, or else the memory for a new instance.
    async fn place(&self, needed_bytes: usize) -> Place {
        loop {
            let changed = self.memory.changed.notified();
            while let Some(id) = { lock(&self.idle).pop() } {
                let idle = self.memory.unpark(id);
                if let Some(instance) =
                    idle.filter(|it| it.store.data().memory_bytes >= needed_bytes)
                {
                    return Place::Idle(Box::new(instance));
                }
            }
            let expected_bytes = self.expected_bytes.load(Ordering::Relaxed);
            let lease =
                |bytes| self.memory.lease(self.owner, bytes, self.blueprint.compiled.memories);
            let lease = match needed_bytes {
                0 => lease(expected_bytes),
                // Ask for half as much again if possible, so that the call doesn't restart for each
                // page.
                bytes => lease((bytes + bytes / 2).min(self.blueprint.limits.memory_bytes))
                    .or_else(|| lease(bytes)),
            };
            if let Some(lease) = lease {
                return Place::New(lease);
            }
            if tokio::time::timeout(Duration::from_secs(5), changed).await.is_err() {
                self.blueprint.stats.stalls.warn_once(
                    "plugin memory",
                    format_args!(
                        "plugin `{}` waits for memory, since it needs more than its share of `--plugin-memory-total`",
                        self.name()
                    ),
                );
            }
        }
    }

    fn park(&self, instance: Instance) {
        let sandbox = instance.store.data();
        let (id, bytes) = (sandbox.lease.id, sandbox.lease.charge_for(sandbox.memory_bytes));
        sandbox.end_lines();
        self.expected_bytes.store(sandbox.memory_bytes, Ordering::Relaxed);
        // Under this lock, so that no call can take the id before its instance is there.
        let mut idle = lock(&self.idle);
        self.memory.park(id, bytes, instance);
        idle.push(id);
    }

    async fn run_with_time_limit<T: Send + 'static>(
        &self,
        hook: &str,
        work: impl Future<Output = Result<T, String>> + Send + 'static,
    ) -> Result<T, String> {
        let (time_limit, cpu_a_minute) = (self.blueprint.limits.time, self.quotas.cpu_a_minute);
        let mut spent = CallTime { time: Duration::ZERO, time_limit, cpu_a_minute };
        let result = self.cpu.run_within(&self.pace, &mut spent, work).await;
        let micros = spent.time.min(time_limit).as_micros() as u64;
        self.blueprint.longest_micros.fetch_max(micros, Ordering::Relaxed);
        result.unwrap_or_else(|| {
            Err(format!(
                "took more than {} in `{hook}` (raise `--plugin-time`)",
                humantime::format_duration(time_limit)
            ))
        })
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        lock(&self.idle).iter().for_each(|id| drop(self.memory.unpark(*id)));
    }
}
