//! Describes a pipeline, and watches one that runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_config::SdkConfig;

use super::Error;
use super::sink::{self, Batches, Sink};
use crate::pipeline::settings::{PipelineArgs, Setting, unknown};
use crate::pipeline::{Host, Status, Tenant};
use crate::sink::{Custom, Destination};

/// A source, plugins and a destination, for [`Host::add`](super::Host::add).
#[must_use]
pub struct Pipeline {
    name: String,
    settings: Vec<Setting>,
    /// The first mistake, which is reported when it is added.
    mistake: Option<String>,
    sink: Option<Custom>,
    aws: Option<SdkConfig>,
    restarts: bool,
}

/// A WebAssembly component.
#[derive(Clone)]
#[must_use]
pub struct Plugin(Vec<Setting>);

impl Plugin {
    /// From a path, or from `https://…` or `s3://…`, which need [`sha256`](Self::sha256).
    pub fn new(source: impl Into<String>) -> Self {
        Self(vec![("plugin".into(), Some(source.into()))])
    }

    /// Its configuration as JSON text.
    pub fn config(mut self, json: impl Into<String>) -> Self {
        self.0.push(("plugin-config".into(), Some(json.into())));
        self
    }

    /// The digest that the file must have, in hex.
    pub fn sha256(mut self, digest: impl Into<String>) -> Self {
        self.0.push(("plugin-sha256".into(), Some(digest.into())));
        self
    }
}

impl Pipeline {
    /// `from` is what `--from` takes. Records go to standard output unless `to` is set.
    pub fn new(name: impl Into<String>, from: &str) -> Self {
        Self {
            name: name.into(),
            settings: Vec::new(),
            mistake: None,
            sink: None,
            aws: None,
            restarts: false,
        }
        .set("from", from)
    }

    /// Sets any key of a pipeline in the configuration file, such as `("to", "out/")`,
    /// `("linger", "1s")` or `("until_drained", true)`. Give a list's items one by one.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.mistake = self.mistake.or_else(|| unknown::<PipelineArgs>(key, &[]));
        let (flag, value) = (key.replace('_', "-"), value.to_string());
        let command = crate::pipeline::settings::command::<PipelineArgs>();
        let is_switch = command
            .get_arguments()
            .any(|known| known.get_long() == Some(&flag) && !known.get_action().takes_values());
        match &*value {
            "true" if is_switch => self.settings.push((flag, None)),
            "false" if is_switch => self.settings.retain(|(known, _)| *known != flag),
            _ => self.settings.push((flag, Some(value))),
        }
        self
    }

    /// Adds a plugin to the end of the chain.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.settings.extend(plugin.0);
        self
    }

    /// In place of the host's.
    pub fn aws_config(self, config: SdkConfig) -> Self {
        Self { aws: Some(config), ..self }
    }

    /// After a failure it starts again with backoff, if its source is a queue that it never ends.
    pub fn restart_on_failure(self) -> Self {
        Self { restarts: true, ..self }
    }

    /// Delivers to a sink of the program's own.
    pub fn with_sink(self, sink: impl Sink) -> Self {
        Self { sink: Some(sink::adapt(sink)), ..self }
    }

    /// Delivers to a stream, from which the program takes each batch and commits it.
    pub fn with_batches(self) -> (Self, Batches) {
        let (sink, batches) = sink::channel();
        (Self { sink: Some(sink), ..self }, batches)
    }

    pub(super) async fn start(self, host: &Arc<Host>) -> Result<Running, Error> {
        self.mistake.map_or(Ok(()), |mistake| Err(Error::configuration(mistake)))?;
        let mut config = PipelineArgs::config_of(&self.name, &self.settings)
            .map_err(|misuse| Error::configuration(misuse.1))?;
        config.identity.config = self.aws;
        config.to = self.sink.map_or(config.to, Destination::Custom);
        let tenant = Tenant::new(host, config).map_err(Error)?;
        tenant.load_plugins(&tenant.config.plugins).await.map_err(Error)?;
        tokio::spawn(tenant.clone().supervise(self.restarts));
        Ok(Running(tenant))
    }
}

/// A pipeline that has been added. Dropping it stops the pipeline, as [`stop`](Self::stop) does.
#[must_use = "dropping it stops the pipeline"]
pub struct Running(Arc<Tenant>);

/// A pipeline's counters at one moment.
#[derive(Clone, Debug)]
pub struct Summary {
    counters: BTreeMap<String, u64>,
    ending: Option<crate::pipeline::Ending>,
}

impl Running {
    /// Waits until its source ends, it fails, or it is stopped.
    pub async fn wait(&self) -> Result<Summary, Error> {
        self.0.ended().await.map(|_| self.summary()).map_err(Error)
    }

    /// Removes it: intake stops, what is finished is committed, and the rest is handed back.
    pub async fn stop(&self) -> Result<Summary, Error> {
        self.0.stop();
        self.wait().await
    }

    /// How far it has come.
    pub fn summary(&self) -> Summary {
        let ending = match &*self.0.status.borrow() {
            Status::Ended(result) => result.clone().ok(),
            _ => None,
        };
        Summary { counters: self.0.stats().counters(), ending }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Summary {
    /// A counter of `--summary`, such as `records_written`.
    pub fn counter(&self, name: &str) -> Option<u64> {
        self.counters.get(name).copied()
    }

    /// As in `--summary`, once it has ended without an error.
    pub fn stop_reason(&self) -> Option<&str> {
        self.ending.as_ref().map(|ending| ending.reason.as_str())
    }

    /// Whether it has ended with all its input delivered or dead-lettered.
    pub fn is_complete(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.is_complete)
    }
}
