//! The settings that name plugins, and their limits.

use std::time::Duration;

use clap::{ArgMatches, Args};
use serde::Deserialize;

use super::values::{RecordSize, Size, Time};
use crate::error::{Error, Result};
use crate::plugin::{Limits, PluginConfig};

/// One link of a chain.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct PluginEntry {
    /// A path, or a URL.
    pub source: String,
    /// JSON text.
    pub config: Option<String>,
    pub sha256: Option<String>,
}

/// A chain, as the command line spells it.
#[derive(Args)]
#[command(next_help_heading = "Plugins")]
pub(crate) struct PluginFlags {
    /// A WebAssembly component: a path, `https://…` or `s3://…`. Give several to chain them
    #[arg(long, value_name = "FILE")]
    plugin: Vec<String>,
    /// The configuration of the --plugin before it
    #[arg(long, value_name = "JSON")]
    plugin_config: Vec<String>,
    /// The digest of the --plugin before it. One from a URL must have it
    #[arg(long, value_name = "HEX")]
    plugin_sha256: Vec<String>,
}

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Plugins")]
pub(crate) struct LimitSettings {
    /// The time limit of each call into a plugin [default: 10s]
    #[arg(long, value_name = "TIME")]
    plugin_time: Option<Time>,
    /// The memory limit of each instance of a plugin [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    plugin_memory: Option<Size>,
    /// The limit on what one call into a plugin returns [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    plugin_output: Option<RecordSize>,
}

fn sha256(text: &str) -> Result<String> {
    let hex = text.strip_prefix("sha256:").unwrap_or(text).to_ascii_lowercase();
    (hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(hex).ok_or_else(
        || Error::Config("give `--plugin-sha256` 64 hex digits, as `sha256sum` prints them".into()),
    )
}

impl LimitSettings {
    pub fn config(&self, plugin: &PluginEntry) -> Result<PluginConfig> {
        let limits = Limits {
            time: self.plugin_time.map_or(Duration::from_secs(10), |time| time.0),
            memory_bytes: self.plugin_memory.map_or(256 << 20, |size| size.0),
            output_bytes: self.plugin_output.map_or(64 << 20, |size| size.0),
        };
        let config = PluginConfig {
            source: plugin.source.clone(),
            sha256: plugin.sha256.as_deref().map(sha256).transpose()?,
            config: plugin.config.as_deref().unwrap_or("{}").into(),
            limits,
        };
        // The text is left out of the error, since it may hold a secret.
        serde_json::from_str::<serde::de::IgnoredAny>(&config.config).map_err(|error| {
            Error::Config(format!(
                "`--plugin-config` is not JSON ({error}); in a shell, put it in single quotes"
            ))
        })?;
        if config.is_remote() && config.sha256.is_none() {
            return Err(config.refusal("comes from a URL, so it needs its SHA-256: give `--plugin-sha256`, or `sha256` in a file"));
        }
        Ok(config)
    }

    pub(super) fn configs(&self, plugins: &[PluginEntry]) -> Result<Vec<PluginConfig>> {
        plugins.iter().map(|plugin| self.config(plugin)).collect()
    }
}

impl PluginFlags {
    pub fn entries(&self, matches: &ArgMatches) -> Result<Vec<PluginEntry>> {
        let configs = self.by_plugin(matches, "plugin_config", &self.plugin_config)?;
        let digests = self.by_plugin(matches, "plugin_sha256", &self.plugin_sha256)?;
        let plugins = self.plugin.iter().cloned().zip(configs).zip(digests);
        Ok(plugins
            .map(|((source, config), sha256)| PluginEntry { source, config, sha256 })
            .collect())
    }

    /// Gives each value to the plugin before it.
    fn by_plugin(
        &self,
        matches: &ArgMatches,
        flag: &str,
        values: &[String],
    ) -> Result<Vec<Option<String>>> {
        let positions = |flag| matches.indices_of(flag).into_iter().flatten();
        let mut owned = vec![None; self.plugin.len()];
        for (position, value) in positions(flag).zip(values) {
            let owner =
                positions("plugin").take_while(|&plugin| plugin < position).count().checked_sub(1);
            if owner.is_none_or(|owner| owned[owner].replace(value.clone()).is_some()) {
                return Err(Error::Config(format!(
                    "each `--{}` must follow a `--plugin` of its own",
                    flag.replace('_', "-")
                )));
            }
        }
        Ok(owned)
    }
}
