//! The settings of a queue as a source.

use std::time::Duration;

use clap::Args;
use serde::Deserialize;

use super::values::{Count, Time, Visibility, Wait};
use crate::policy::DrainSettings;
use crate::source::queue::QueueOptions;

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Queue")]
pub(crate) struct QueueSettings {
    /// Stop once the queue is empty
    #[arg(long)]
    pub until_drained: bool,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    pub max_messages: Option<Count<1, { u64::MAX }>>,
    /// Treat each message body as a record, instead of as an S3 notification
    #[arg(long)]
    pub bodies: bool,
    /// How many receives, and how many deletes, may be in flight for each queue. With 1, a prefix
    /// or folder is read in order [default: 16 receives, and up to 32 deletes]
    #[arg(long, value_name = "N")]
    parallelism: Option<Count<1, 10_000>>,
    /// How many messages each receive asks for [default: 10]
    #[arg(long, value_name = "N")]
    receive_size: Option<Count<1, 10>>,
    /// How long a receive waits for messages [default: 20s, or 1s with --until-drained]
    #[arg(long, value_name = "TIME")]
    wait: Option<Wait>,
    /// How long SQS hides a message after each receive or renewal [default: the queue's visibility
    /// timeout]
    #[arg(long, value_name = "TIME")]
    visibility: Option<Visibility>,
    /// The maximum number of messages to hold from one queue at once. SQS allows about 120,000
    /// across all consumers [default: 20000]
    #[arg(long, value_name = "N")]
    max_held: Option<Count<1, 100_000>>,
    /// How often to look for new queues that match `sqs://PREFIX*` [default: 30s, or --wait if that
    /// is given]
    #[arg(long, value_name = "TIME")]
    discovery_interval: Option<Time>,
}

impl QueueSettings {
    pub fn options(&self, is_dry_run: bool) -> QueueOptions {
        let (wait, until_drained) =
            (self.wait.map(|wait| wait.0), self.until_drained || is_dry_run);
        let drain = DrainSettings {
            parallelism: self.parallelism.map_or(16, |count| count.0 as u32),
            receive_size: self.receive_size.map_or(10, |count| count.0 as u32),
            wait_seconds: wait
                .map_or(if until_drained { 1 } else { 20 }, |wait| wait.as_secs() as u32),
            max_messages: self.max_messages.map(|count| count.0),
            max_held: self.max_held.map_or(20_000, |count| count.0 as u32),
            until_drained,
        };
        let discovery_interval =
            self.discovery_interval.map(|time| time.0).or(wait).unwrap_or(Duration::from_secs(30));
        QueueOptions {
            drain,
            // One commit frees thousands of messages at once, so by default deletes get more calls.
            max_deletes: self.parallelism.map_or(2 * drain.parallelism, |_| drain.parallelism)
                as usize,
            visibility: self.visibility.map(|time| time.0),
            discovery_interval: discovery_interval.max(Duration::from_secs(1)),
            is_dry_run,
        }
    }
}
