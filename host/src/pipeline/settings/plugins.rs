//! The settings that name plugins, and their limits.

use std::time::Duration;

use clap::{ArgMatches, Args};

use super::values;
use crate::error::{Error, Result};
use crate::plugin::{Limits, PluginConfig};

/// Those that make up one plugin. A file has them in its `plugins` list.
pub(super) const FLAGS: [&str; 3] = ["plugin", "plugin-config", "plugin-sha256"];

#[derive(Args)]
#[command(next_help_heading = "Plugins")]
pub(crate) struct PluginArgs {
    /// A WebAssembly component: a path, `https://…` or `s3://…`. Give several to chain them
    #[arg(long, value_name = "FILE")]
    plugin: Vec<String>,
    /// The configuration of the --plugin before it
    #[arg(long, value_name = "JSON")]
    plugin_config: Vec<String>,
    /// The digest of the --plugin before it. One from a URL must have it
    #[arg(long, value_name = "HEX", value_parser = sha256)]
    plugin_sha256: Vec<String>,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(Args)]
pub(crate) struct LimitArgs {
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

fn sha256(text: &str) -> Result<String, &'static str> {
    let hex = text.strip_prefix("sha256:").unwrap_or(text).to_ascii_lowercase();
    (hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then_some(hex)
        .ok_or("give 64 hex digits, as `sha256sum` prints them")
}

impl LimitArgs {
    pub fn config(
        &self,
        source: &str,
        config: Option<&str>,
        sha256: Option<&str>,
    ) -> Result<PluginConfig> {
        let limits = Limits {
            time: self.plugin_time,
            memory_bytes: self.plugin_memory,
            output_bytes: self.plugin_output,
        };
        let config = PluginConfig {
            source: source.into(),
            sha256: sha256.map(String::from),
            config: config.unwrap_or("{}").into(),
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
}

impl PluginArgs {
    pub fn is_empty(&self) -> bool {
        self.plugin.is_empty() && self.plugin_config.is_empty() && self.plugin_sha256.is_empty()
    }

    pub fn configs(&self, matches: &ArgMatches) -> Result<Vec<PluginConfig>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let configs = self.by_plugin(matches, "plugin_config", &self.plugin_config)?;
        let digests = self.by_plugin(matches, "plugin_sha256", &self.plugin_sha256)?;
        let plugins = self.plugin.iter().zip(configs).zip(digests);
        plugins
            .map(|((source, config), digest)| self.limits.config(source, config, digest))
            .collect()
    }

    /// Gives each value to the plugin before it.
    fn by_plugin<'a>(
        &self,
        matches: &ArgMatches,
        flag: &str,
        values: &'a [String],
    ) -> Result<Vec<Option<&'a str>>> {
        let positions = |flag| matches.indices_of(flag).into_iter().flatten();
        let mut owned = vec![None; self.plugin.len()];
        for (position, value) in positions(flag).zip(values) {
            let owner =
                positions("plugin").take_while(|&plugin| plugin < position).count().checked_sub(1);
            if owner.is_none_or(|owner| owned[owner].replace(value.as_str()).is_some()) {
                return Err(Error::Config(format!(
                    "each `--{}` must follow a `--plugin` of its own",
                    flag.replace('_', "-")
                )));
            }
        }
        Ok(owned)
    }
}
