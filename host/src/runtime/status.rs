//! What an operator sees of one pipeline. It holds no secret, and its fields' names may never change.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::tenant::{Status, Tenant};
use crate::aws::REPLY_MARK;
use crate::config::json::without_url_secrets;
use crate::error::Error;
use crate::stats::Stats;

/// What a pipeline is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PipelineState {
    /// Loading its plugins, or opening its source and outputs.
    Starting,
    /// Taking input and delivering it.
    Running,
    /// Taking no new input. Input that was already taken is still delivered.
    Paused,
    /// Running, but an output keeps failing or does not answer.
    Failing,
    /// Waiting to start again after a failure.
    Restarting,
    /// Committing what it has, before it is replaced or removed.
    Stopping,
    /// Its source has ended, or it was stopped.
    Finished,
    /// It has failed, and will not be restarted.
    Failed,
    /// Its configuration is wrong, and no earlier version of it runs.
    Invalid,
}

/// A pipeline at one moment, as the admin API shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PipelineStatus {
    /// The pipeline's name.
    pub name: String,
    /// What the pipeline is doing.
    pub state: PipelineState,
    /// Records written per second, averaged over the last minute.
    pub records_per_second: f64,
    /// The age of the oldest message in the last receive, or of the oldest unfinished input,
    /// whichever is greater.
    pub lag_seconds: f64,
    /// The number of messages waiting on the queue. `None` if the source is not a queue.
    pub backlog_messages: Option<u64>,
    /// The last thing that went wrong, however long ago.
    pub last_error: Option<String>,
    /// When `last_error` happened, in RFC 3339.
    pub last_error_time: Option<String>,
    /// Why the current contents of the pipeline's file could not be applied.
    pub config_error: Option<String>,
    /// The counters of `--summary`, by name.
    pub counters: BTreeMap<String, u64>,
    /// The resources that the pipeline has used.
    pub usage: Usage,
}

/// What a pipeline has used in this process, through all its restarts and changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// When counting began, in RFC 3339.
    pub since: String,
    /// CPU time in decoders, plugins, compressors and encoders.
    pub cpu_seconds: f64,
    /// The part of `cpu_seconds` that plugins have used.
    pub plugin_cpu_seconds: f64,
    /// The memory that the pipeline's plugin instances hold now.
    pub plugin_memory_bytes: u64,
    /// `plugin_memory_bytes` summed over time.
    pub plugin_memory_byte_seconds: f64,
    /// Bytes read from objects, before decompression.
    pub bytes_read: u64,
    /// Bytes of records written, before compression.
    pub bytes_written: u64,
    /// The number of requests to each service, such as `s3` or `sqs`. Retries count too.
    pub requests: BTreeMap<String, u64>,
}

fn rfc_3339(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// An error without secrets, and without the server's reply, which can quote records.
pub(super) fn redacted(error: &str) -> String {
    without_url_secrets(error.split(REPLY_MARK).next().unwrap_or_default())
}

impl Usage {
    pub(crate) fn of(stats: &Stats) -> Self {
        Self {
            since: rfc_3339(stats.rate.since),
            cpu_seconds: stats.cpu_nanos.get() as f64 / 1e9,
            plugin_cpu_seconds: stats.plugin_cpu_nanos.get() as f64 / 1e9,
            plugin_memory_bytes: stats.plugin_memory.bytes() as u64,
            plugin_memory_byte_seconds: stats.plugin_memory.byte_seconds(),
            bytes_read: stats.bytes_read.get(),
            bytes_written: stats.bytes_written.get(),
            requests: stats.requests(),
        }
    }
}

fn state_of(tenant: &Tenant) -> PipelineState {
    let (halt, status) = (&tenant.store.context.halt, tenant.status.borrow().clone());
    let is_failing =
        || tenant.output_health().any(|health| health.is_down() || health.stalled_calls > 0);
    match status {
        Status::Ended(Ok(_)) => PipelineState::Finished,
        Status::Ended(Err(_)) => PipelineState::Failed,
        _ if halt.is_stopped() => PipelineState::Stopping,
        _ if halt.is_paused() => PipelineState::Paused,
        Status::Starting => PipelineState::Starting,
        Status::Restarting(_) => PipelineState::Restarting,
        Status::Running if is_failing() => PipelineState::Failing,
        Status::Running => PipelineState::Running,
    }
}

impl PipelineStatus {
    pub(crate) fn of(name: &str, tenant: Option<&Tenant>, refusal: Option<&Error>) -> Self {
        let nothing = Stats::default();
        let stats = tenant.map_or(&nothing, Tenant::stats);
        let last_error = tenant.and_then(Tenant::last_error);
        let lag = stats.stalls.oldest().as_secs_f64().max(stats.lag_millis.get() as f64 / 1e3);
        let has_queue = tenant.is_some_and(|tenant| tenant.config.from.is_queue());
        Self {
            name: name.into(),
            state: tenant.map_or(PipelineState::Invalid, state_of),
            records_per_second: stats.rate.per_second(),
            lag_seconds: lag,
            backlog_messages: has_queue.then(|| stats.backlog.get().max(0) as u64),
            last_error: last_error.as_ref().map(|(_, error)| redacted(error)),
            last_error_time: last_error.map(|(time, _)| rfc_3339(time)),
            config_error: refusal.map(|error| redacted(&error.to_string())),
            counters: stats.counters(),
            usage: Usage::of(stats),
        }
    }
}
