//! The settings that say where records and dead letters go.

use clap::Args;
use serde::Deserialize;

use super::delivery::DeliverySettings;
use super::pipeline::{LetterConfig, OutputConfig};
use super::plugins::{LimitSettings, PluginEntry};
use super::values::{glob_set, needs};
use crate::error::{Error, Result, hex};
use crate::ledger::UnitId;
use crate::sink::{Custom, Destination, SendOptions, SinkOptions};

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Delivery")]
pub(crate) struct DestinationSettings {
    /// `-` for standard output, a folder, `s3://bucket/prefix/`, `glue://db/table`, `https://…`,
    /// `sqs://NAME` or `kafka://host:port/topic`. Give several to send every record to each [default: -]
    #[arg(long, value_name = "DEST", help_heading = None)]
    pub to: Vec<String>,
    /// Where rejects go, as they were before any plugin. Without it their messages stay on the queue
    #[arg(long, value_name = "DEST")]
    pub dead_letter: Option<String>,
    /// Store only where a reject came from. A replay then reads it from there
    #[arg(long)]
    pub dead_letter_origins_only: bool,
    #[command(flatten)]
    #[serde(flatten)]
    delivery: DeliverySettings,
    /// Those that have settings of their own. They follow those of `to`.
    #[arg(skip)]
    #[serde(skip)]
    pub outputs: Vec<OutputSettings>,
}

/// It has no flags. `Args` gives the names and shapes of its keys.
#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct OutputSettings {
    #[arg(long)]
    pub to: Option<String>,
    #[arg(long)]
    pub name: Option<String>,
    #[arg(long)]
    routes: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    delivery: DeliverySettings,
    #[arg(skip)]
    #[serde(skip)]
    pub plugins: Vec<PluginEntry>,
    /// In the place of `to`.
    #[arg(skip)]
    #[serde(skip)]
    pub sink: Option<Custom>,
    /// The switches that it sets to false, whatever the pipeline says.
    #[arg(skip)]
    #[serde(skip)]
    pub turned_off: Vec<String>,
}

/// The text is left out of the error, since a URL may hold a secret.
pub(super) fn destination(flag: &str, text: &str) -> Result<Destination> {
    text.parse().map_err(|cure| Error::Config(format!("`{flag}` names no destination; {cure}")))
}

fn misfit(flag: &str, places: &str) -> Error {
    Error::Config(match flag {
        "compress" => format!("{places} can't take that `--compress`; see `--help`"),
        _ => format!("`--{flag}` has no effect on {places}; remove it, or correct `--to`"),
    })
}

impl OutputSettings {
    pub(super) fn config(
        &self,
        pipeline: &DestinationSettings,
        limits: &LimitSettings,
    ) -> Result<OutputConfig> {
        let to = match (&self.sink, &self.to) {
            (Some(sink), _) => Destination::Custom(sink.clone()),
            (None, Some(text)) => destination("--to", text)?,
            (None, None) => return Err(Error::Config("an output needs a `to`".into())),
        };
        if let Some(flag) = self.delivery.misfits(&to).first() {
            return Err(misfit(flag, &to.to_string()));
        }
        let (delivery, mut routes) =
            (self.delivery.or(&pipeline.delivery, &to, &self.turned_off), self.routes.clone());
        routes.sort();
        // A query may choose an index, or hold a token that changes. A name can stand in for it.
        let detail = match &to {
            Destination::Http(url) => {
                url.query().map(|query| self.name.as_deref().unwrap_or(query))
            }
            Destination::Custom(_) => self.name.as_deref(),
            _ => None,
        };
        Ok(OutputConfig {
            name: self.name.clone().unwrap_or_else(|| to.to_string()),
            is_named: self.name.is_some(),
            identity: serde_json::json!([to.identity(), routes, detail]).to_string(),
            routes: glob_set("routes", &routes)?,
            plugins: limits.configs(&self.plugins)?,
            send: delivery.send_options(),
            sink: delivery.sink_options()?,
            to,
        })
    }
}

impl DestinationSettings {
    pub(super) fn outputs(&self, limits: &LimitSettings) -> Result<Vec<OutputConfig>> {
        let is_unset = self.to.is_empty() && self.outputs.is_empty();
        let plain = self.to.iter().cloned().chain(is_unset.then(|| "-".into()));
        let all = plain
            .map(|to| OutputSettings { to: Some(to), ..OutputSettings::default() })
            .chain(self.outputs.clone());
        let mut outputs =
            all.map(|output| output.config(self, limits)).collect::<Result<Vec<_>>>()?;
        let fits_none = |flag: &&str| {
            outputs.iter().all(|output| self.delivery.misfits(&output.to).contains(flag))
        };
        if let Some(flag) = self.delivery.misfits(&outputs[0].to).into_iter().find(fits_none) {
            let places: Vec<_> = outputs.iter().map(|output| output.to.to_string()).collect();
            return Err(misfit(flag, &places.join(" or ")));
        }
        // Two paths of one host are shown alike. A hash keeps them apart wherever they stand.
        let names: Vec<_> = outputs.iter().map(|output| output.name.clone()).collect();
        for output in outputs.iter_mut().filter(|output| !output.is_named) {
            if names.iter().filter(|name| **name == output.name).count() > 1 {
                output.name += &format!("#{}", hex(&UnitId::of(&[&output.identity]).0[..3]));
            }
        }
        for (position, output) in outputs.iter().enumerate() {
            let is_twin = |other: &OutputConfig| {
                other.name == output.name
                    || other.identity == output.identity && !other.is_named && !output.is_named
            };
            if outputs[..position].iter().any(is_twin) {
                return Err(Error::Config(match output.is_named {
                    true => format!(
                        "two outputs are named `{}`; give each a `name` of its own",
                        output.name
                    ),
                    false => format!(
                        "two outputs go to {}; remove one, or give each a `name`",
                        output.to
                    ),
                }));
            }
        }
        // Outputs to one place may differ in their plugins or headers, and must not share progress.
        let identities: Vec<_> = outputs.iter().map(|output| output.identity.clone()).collect();
        for output in &mut outputs {
            if identities.iter().filter(|identity| **identity == output.identity).count() > 1 {
                output.identity += &output.name;
            }
        }
        Ok(outputs)
    }

    pub(super) fn dead_letters(&self) -> Result<Option<LetterConfig>> {
        needs(
            ("dead-letter-origins-only", self.dead_letter_origins_only),
            ("dead-letter", self.dead_letter.is_some()),
        )?;
        let to =
            self.dead_letter.as_ref().map(|to| destination("--dead-letter", to)).transpose()?;
        Ok(to.map(|to| LetterConfig {
            to,
            origins_only: self.dead_letter_origins_only,
            send: SendOptions { batch_bytes: None, ..self.delivery.send_options() },
            // The outputs' headers and passwords are not for another place.
            sink: SinkOptions {
                is_private: true,
                request_timeout: self.delivery.request_timeout(),
                http_lanes: 1,
                ..SinkOptions::default()
            },
        }))
    }
}
