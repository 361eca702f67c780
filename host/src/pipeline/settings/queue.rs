//! The settings of a queue as a source.

use std::time::Duration;

use clap::{Args, value_parser};

use super::values;
use crate::policy::DrainSettings;
use crate::source::queue::QueueOptions;

#[derive(Args)]
#[command(next_help_heading = "Queue")]
pub(crate) struct QueueArgs {
    /// Stop once the queue is empty
    #[arg(long)]
    pub until_drained: bool,
    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_messages: Option<u64>,
    /// Message bodies are the records, not notifications of objects
    #[arg(long)]
    pub bodies: bool,
    /// Receives in flight for a queue, and likewise deletes. With 1, a prefix or folder is read in order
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
    /// The most messages of a queue held at once. SQS allows about 120,000 among all consumers
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u32).range(1..=100_000))]
    max_held: u32,
    /// How often `sqs://PREFIX*` looks for queues [default: 30s, or --wait if that is given]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    discovery_interval: Option<Duration>,
}

impl QueueArgs {
    pub fn options(&self) -> QueueOptions {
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
        let discovery_interval = self
            .discovery_interval
            .or(self.wait)
            .unwrap_or(Duration::from_secs(30))
            .max(Duration::from_secs(1));
        QueueOptions {
            drain,
            visibility: self.visibility,
            watches_backlog: false,
            discovery_interval,
        }
    }
}
