//! The settings of the process as a whole.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::values;
use crate::error::Result;
use crate::pipeline::Host;

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Process")]
pub(crate) struct HostArgs {
    /// Network calls in flight [default: 256]
    #[arg(long, value_name = "N")]
    concurrency: Option<u16>,
    /// The budget for messages and records in memory [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<usize>,
    /// Serve /metrics, /health and /ready at this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub metrics: Option<String>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = ["text", "json"])]
    pub log_format: Option<String>,
}

fn address(text: &str) -> Result<String, &'static str> {
    let has_port = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("give HOST:PORT, such as 127.0.0.1:9090")
}

impl HostArgs {
    /// With `other`'s settings where it has none.
    pub fn or(&self, other: Self) -> Self {
        Self {
            concurrency: self.concurrency.or(other.concurrency),
            memory: self.memory.or(other.memory),
            metrics: self.metrics.clone().or(other.metrics),
            log_format: self.log_format.clone().or(other.log_format),
        }
    }

    pub fn start(&self) -> Result<Arc<Host>> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache_folder = variable("PENSTOCK_CACHE_DIR")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("penstock")))
            .or_else(|| Some(variable("HOME")?.join(".cache/penstock")));
        let (slots, bytes) =
            (self.concurrency.unwrap_or(Host::SLOTS), self.memory.unwrap_or(Host::BYTES));
        Ok(Arc::new(Host::new(slots.into(), bytes, cache_folder, Arc::default())?))
    }
}
