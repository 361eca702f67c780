//! Describes a plugin, and an output that has settings of its own.

use super::sink::{self, Batches, Sink};
use crate::config::{Keys, OutputSettings, PluginEntry};
use crate::sink::Custom;

/// A WebAssembly component.
#[derive(Clone)]
#[must_use]
pub struct Plugin(pub(super) PluginEntry);

impl Plugin {
    /// From a path, or from `https://…` or `s3://…`, which need [`sha256`](Self::sha256).
    pub fn new(source: impl Into<String>) -> Self {
        Self(PluginEntry { source: source.into(), ..PluginEntry::default() })
    }

    /// Its configuration as JSON text.
    pub fn config(self, json: impl Into<String>) -> Self {
        Self(PluginEntry { config: Some(json.into()), ..self.0 })
    }

    /// The digest that the file must have, in hex.
    pub fn sha256(self, digest: impl Into<String>) -> Self {
        Self(PluginEntry { sha256: Some(digest.into()), ..self.0 })
    }
}

/// One of a pipeline's destinations, for [`Pipeline::output`](super::Pipeline::output).
#[must_use]
pub struct Output {
    keys: Keys<OutputSettings>,
    /// The first mistake, which is reported when its pipeline is added.
    mistake: Result<(), String>,
    plugins: Vec<PluginEntry>,
    sink: Option<Custom>,
}

impl Output {
    fn named(name: &str, sink: Option<Custom>) -> Self {
        Self { keys: Keys::new(), mistake: Ok(()), plugins: Vec::new(), sink }.set("name", name)
    }

    /// `to` is what `--to` takes. The name is that of its counters and its dead letters.
    pub fn new(name: &str, to: &str) -> Self {
        Self::named(name, None).set("to", to)
    }

    /// Delivers to a sink of the program's own.
    pub fn with_sink(name: &str, sink: impl Sink) -> Self {
        Self::named(name, Some(sink::adapt(sink)))
    }

    /// Delivers to a stream, from which the program takes each batch and commits it.
    pub fn with_batches(name: &str) -> (Self, Batches) {
        let (sink, batches) = sink::channel();
        (Self::named(name, Some(sink)), batches)
    }

    /// Sets any key of an output in the configuration file, such as `("routes", "errors/*")` or
    /// `("linger", "1s")`. Give a list's items one by one.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.mistake = self.mistake.and(self.keys.set(key, value.to_string().into()));
        self
    }

    /// Adds a transform to the end of its own chain, which follows the pipeline's.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.plugins.push(plugin.0);
        self
    }

    pub(super) fn settings(self) -> Result<OutputSettings, String> {
        let mut settings = self.mistake.and(self.keys.settings())?;
        (settings.plugins, settings.sink, settings.turned_off) =
            (self.plugins, self.sink, self.keys.turned_off);
        Ok(settings)
    }
}
