//! The flags of `run`, and the settings that they make.

use std::path::PathBuf;

use std::time::Duration;

use clap::{ArgMatches, Args, value_parser};

use super::reading_args::ReadingArgs;
use super::values;
use crate::aws::{CustomerKey, ObjectAccess};
use crate::error::{Error, Result};
use crate::pipeline::{DeadLetterConfig, Host, PipelineConfig, Source};
use crate::plugin::{Limits, PluginConfig};
use crate::policy::DrainSettings;
use crate::queue::QueueOptions;
use crate::sink::Destination;

#[derive(Args)]
pub(super) struct RunArgs {
    /// `sqs://NAME`, a queue URL, `s3://bucket/prefix`, a file, a folder, or `-` for standard input
    #[arg(long, value_name = "SOURCE")]
    from: Source,
    /// A folder, `s3://bucket/prefix/`, or `-` for standard output
    #[arg(long, value_name = "DEST", default_value = "-")]
    to: Destination,
    /// Write the run's counters to this file as JSON
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    #[command(flatten)]
    queue: QueueArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    plugins: PluginArgs,
    #[command(flatten)]
    delivery: DeliveryArgs,
    #[command(flatten)]
    s3: S3Args,
    #[command(flatten)]
    pub host: HostArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Queue")]
struct QueueArgs {
    /// Stop once the queue is empty
    #[arg(long)]
    until_drained: bool,
    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_messages: Option<u64>,
    /// Message bodies are the records, not notifications of objects
    #[arg(long)]
    bodies: bool,
    /// Receives in flight, and likewise deletes. With 1, a prefix or folder is read in order
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=10_000))]
    parallelism: u32,
    /// Messages that one receive asks for
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=10))]
    receive_size: u32,
    /// How long a receive waits for messages [default: 20s, or 1s with --until-drained]
    #[arg(long, value_name = "TIME", value_parser = values::wait)]
    wait: Option<Duration>,
    /// The length of every lease and renewal [default: the queue's visibility timeout]
    #[arg(long, value_name = "TIME", value_parser = values::visibility)]
    visibility: Option<Duration>,
    /// The most messages held at once. SQS allows about 120,000 among all consumers
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u32).range(1..=100_000))]
    max_held: u32,
}

#[derive(Args)]
#[command(next_help_heading = "Plugins")]
struct PluginArgs {
    /// A WebAssembly component. Give several to chain them
    #[arg(long, value_name = "FILE")]
    plugin: Vec<PathBuf>,
    /// The configuration of the --plugin before it
    #[arg(long, value_name = "JSON")]
    plugin_config: Vec<String>,
    /// The time limit of each call into a plugin
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::duration)]
    plugin_time: Duration,
    /// The memory limit of each instance of a plugin
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size)]
    plugin_memory: usize,
    /// The limit on what one call into a plugin returns
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = values::size_within_a_batch)]
    plugin_output: usize,
}

#[derive(Args)]
#[command(next_help_heading = "Delivery")]
struct DeliveryArgs {
    /// The size at which a batch is written [default: 32MiB for files]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    batch_size: Option<usize>,
    /// How long a batch may wait to fill [default: 5s for a folder, 10s for S3]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    linger: Option<Duration>,
    /// How long a failing write is retried
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = values::duration)]
    delivery_deadline: Duration,
    /// Where rejects go, as they were before any plugin. Without it their messages stay on the queue
    #[arg(long, value_name = "DEST")]
    dead_letter: Option<Destination>,
    /// Store only where a reject came from. A replay then reads it from there
    #[arg(long, requires = "dead_letter")]
    dead_letter_origins_only: bool,
}

#[derive(Args)]
#[command(next_help_heading = "S3")]
struct S3Args {
    /// Read only from these buckets. `*` matches any text
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    allow_buckets: Vec<String>,
    /// Refuse buckets that this account does not own
    #[arg(long, value_name = "ACCOUNT")]
    expected_bucket_owner: Option<String>,
    /// Agree to pay for requests to requester-pays buckets
    #[arg(long)]
    requester_pays: bool,
    /// The environment variable that holds an SSE-C key in base64
    #[arg(long, value_name = "NAME")]
    sse_c_key_env: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub(super) struct HostArgs {
    /// Network calls in flight
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16))]
    concurrency: u16,
    /// The budget for messages and records in memory
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = values::size)]
    memory: usize,
}

impl RunArgs {
    pub fn config(&self, matches: &ArgMatches) -> Result<PipelineConfig> {
        Ok(PipelineConfig {
            name: "default".into(),
            from: self.from.clone(),
            to: self.to.clone(),
            plugins: self.plugins.configs(matches)?,
            queue: self.queue.options(),
            bodies: self.queue.bodies,
            reading: self.reading.reading()?,
            dead_letter: (self.delivery.dead_letter.clone()).map(|to| DeadLetterConfig {
                to,
                origins_only: self.delivery.dead_letter_origins_only,
            }),
            access: self.s3.access()?,
            allow_buckets: values::glob_set("--allow-buckets", &self.s3.allow_buckets)?,
            batch_bytes: self.delivery.batch_size,
            linger: self.delivery.linger,
            delivery_deadline: self.delivery.delivery_deadline,
        })
    }
}

impl HostArgs {
    pub fn start(&self) -> Result<Host> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache_folder = variable("PENSTOCK_CACHE_DIR")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("penstock")))
            .or_else(|| Some(variable("HOME")?.join(".cache/penstock")));
        Host::new(self.concurrency.into(), self.memory, cache_folder)
    }
}

impl QueueArgs {
    fn options(&self) -> QueueOptions {
        let drain = DrainSettings {
            parallelism: self.parallelism,
            receive_size: self.receive_size,
            wait_seconds: self
                .wait
                .map_or(if self.until_drained { 1 } else { 20 }, |wait| wait.as_secs() as u32),
            max_messages: self.max_messages,
            max_held: self.max_held,
            until_drained: self.until_drained,
        };
        QueueOptions { drain, visibility: self.visibility }
    }
}

impl PluginArgs {
    fn configs(&self, matches: &ArgMatches) -> Result<Vec<PluginConfig>> {
        let positions = |flag| matches.indices_of(flag).into_iter().flatten();
        let mut texts = vec![None; self.plugin.len()];
        for (position, text) in positions("plugin_config").zip(&self.plugin_config) {
            let owner =
                positions("plugin").take_while(|&plugin| plugin < position).count().checked_sub(1);
            if owner.is_none_or(|owner| texts[owner].replace(text.clone()).is_some()) {
                return Err(Error::Config(
                    "each `--plugin-config` must follow a `--plugin` of its own".into(),
                ));
            }
            // The text is left out of the error, since it may hold a secret.
            serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|error| {
                Error::Config(format!(
                    "`--plugin-config` is not JSON ({error}); in a shell, put it in single quotes"
                ))
            })?;
        }
        let limits = Limits {
            time: self.plugin_time,
            memory_bytes: self.plugin_memory,
            output_bytes: self.plugin_output,
        };
        let config = |(path, text): (&PathBuf, Option<String>)| PluginConfig {
            path: path.clone(),
            config: text.unwrap_or_else(|| "{}".into()),
            limits,
        };
        Ok(self.plugin.iter().zip(texts).map(config).collect())
    }
}

impl S3Args {
    fn access(&self) -> Result<ObjectAccess> {
        let key = |name: &String| {
            // The name is left out of the error, in case the key itself was given.
            (std::env::var(name).ok().as_deref().and_then(CustomerKey::from_base64))
                .ok_or_else(|| Error::Config("`--sse-c-key-env` must name an environment variable that holds a 256-bit key in base64".into()))
        };
        Ok(ObjectAccess {
            expected_owner: self.expected_bucket_owner.clone(),
            requester_pays: self.requester_pays,
            customer_key: self.sse_c_key_env.as_ref().map(key).transpose()?,
        })
    }
}
