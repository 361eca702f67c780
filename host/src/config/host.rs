//! The settings of the process as a whole.

use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::Deserialize;

use super::values::{Count, Size, Time, choice, value};
use crate::halt::Halt;

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Process")]
pub(crate) struct HostSettings {
    /// Network calls in flight [default: 256]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<Count<0, 65_535>>,
    /// The budget for messages and records in memory [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// How long a stop may take. What is not finished by then is left at its source [default: 25s]
    #[arg(long, value_name = "TIME")]
    stop_timeout: Option<Time>,
    /// Serve /metrics, /health and /ready at this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<HostAndPort>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT")]
    #[serde(deserialize_with = "choice")]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

value!(HostAndPort(String) = host_and_port);

fn host_and_port(text: &str) -> Result<String, String> {
    let has_port = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or_else(|| "give HOST:PORT, such as 127.0.0.1:9090".into())
}

impl HostSettings {
    /// With `other`'s settings where it has none.
    pub fn or(&self, other: Self) -> Self {
        Self {
            concurrency: self.concurrency.or(other.concurrency),
            memory: self.memory.or(other.memory),
            stop_timeout: self.stop_timeout.or(other.stop_timeout),
            metrics: self.metrics.clone().or(other.metrics),
            log_format: self.log_format.or(other.log_format),
        }
    }

    pub fn stop_timeout(&self) -> Duration {
        self.stop_timeout.map_or(Halt::TIMEOUT, |time| time.0)
    }

    pub fn logs_json(&self) -> bool {
        self.log_format == Some(LogFormat::Json)
    }
}
