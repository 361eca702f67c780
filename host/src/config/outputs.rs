//! The settings that say where records and dead letters go.

use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;
use url::Url;

use super::delivery::DeliverySettings;
use super::files::WRITE_FLAGS;
use super::pipeline::{LetterConfig, OutputConfig};
use super::plugins::{LimitSettings, PluginEntry};
use super::values::{glob_set, needs};
use crate::aws::WriteOptions;
use crate::error::{Error, Result, hex};
use crate::ledger::UnitId;
use crate::sink::{Custom, Destination, FileOptions, HttpOptions, SendOptions, SinkOptions};

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Delivery")]
pub(crate) struct DestinationSettings {
    /// Where to deliver records: `-` for standard output, a folder, `s3://bucket/prefix/`,
    /// `glue://db/table`, `iceberg:///FOLDER`, `iceberg+https://catalog/namespace/table`,
    /// `https://…`, `sqs://NAME`, `kafka://host:port/topic`, `opensearch://host:port/index`,
    /// `elasticsearch://…`, `otlp://host:port` or `splunk://host:port`. The last four use TLS; for
    /// plain HTTP add `+http`, as in `otlp+http://…`. Repeat --to to send every record to each
    /// destination [default: -]
    #[arg(long, value_name = "DEST", help_heading = None)]
    pub to: Vec<String>,
    /// Where to store rejected records, as they were before any plugin ran. Without this, their
    /// messages stay on the queue
    #[arg(long, value_name = "DEST")]
    pub dead_letter: Option<String>,
    /// Store only where each rejected record came from, not its content. A replay reads it from
    /// there again
    #[arg(long)]
    pub dead_letter_origins_only: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub(super) delivery: DeliverySettings,
    /// Outputs with settings of their own. They come after the outputs of `to`.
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
    /// A sink from the library's user, used instead of `to`.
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
        "compress" => format!(
            "{places} can't take that `--compress`: snappy is for Parquet and Kafka, lz4 for Kafka, and a queue takes none"
        ),
        "schema" => format!(
            "`--schema` has no effect on {places}; it needs a folder or S3 with `--to-format parquet`, or a table with `--create-table`"
        ),
        "evolve-schema" | "drop-unknown-fields" => format!(
            "`--{flag}` has no effect on {places}; it needs a table, or `--to-format parquet` and `--schema`"
        ),
        _ => format!("`--{flag}` has no effect on {places}; remove it, or correct `--to`"),
    })
}

impl OutputSettings {
    /// Also returns the pipeline's delivery flags that have no effect on this output.
    pub(super) fn config(
        &self,
        pipeline: &DestinationSettings,
        limits: &LimitSettings,
    ) -> Result<(OutputConfig, Vec<&'static str>)> {
        let to = match (&self.sink, &self.to) {
            (Some(sink), _) => Destination::Custom(sink.clone()),
            (None, Some(text)) => destination("--to", text)?,
            (None, None) => return Err(Error::Config("an output needs a `to`".into())),
        };
        let (delivery, mut routes) =
            (self.delivery.or(&pipeline.delivery, &to, &self.turned_off), self.routes.clone());
        if let Some(flag) = self.delivery.misfits(&to, &delivery).first() {
            return Err(misfit(flag, &to.to_string()));
        }
        let misfits = pipeline.delivery.misfits(&to, &delivery);
        routes.sort();
        // A URL's query is part of the output's identity, since it may choose an index. It may also
        // hold a token that changes, so a name replaces it if there is one.
        let detail = match &to {
            Destination::Custom(_) => self.name.as_deref(),
            _ => to.url().and_then(Url::query).map(|query| self.name.as_deref().unwrap_or(query)),
        };
        let id_salt = serde_json::json!([routes, self.name]).to_string();
        let config = OutputConfig {
            name: self.name.clone().unwrap_or_else(|| to.to_string()),
            is_named: self.name.is_some(),
            identity: serde_json::json!([to.identity(), routes, detail]).to_string(),
            routes: glob_set("routes", &routes)?,
            plugins: limits.configs(&self.plugins)?,
            send: delivery.send_options(),
            sink: SinkOptions { id_salt, ..delivery.sink_options(&to)? },
            to,
        };
        Ok((config, misfits))
    }
}

impl DestinationSettings {
    /// Unsets and returns the CA files for Kafka that are not on this machine.
    pub(super) fn take_missing_cas(&mut self) -> impl Iterator<Item = PathBuf> {
        let of_outputs = self.outputs.iter_mut().map(|output| &mut output.delivery);
        let all = [&mut self.delivery].into_iter().chain(of_outputs);
        all.filter_map(|delivery| delivery.kafka.take_missing_ca())
    }

    pub(super) fn outputs(&self, limits: &LimitSettings) -> Result<Vec<OutputConfig>> {
        let is_unset = self.to.is_empty() && self.outputs.is_empty();
        let plain = self.to.iter().cloned().chain(is_unset.then(|| "-".into()));
        let all = plain
            .map(|to| OutputSettings { to: Some(to), ..OutputSettings::default() })
            .chain(self.outputs.clone());
        let (mut outputs, misfits): (Vec<_>, Vec<_>) =
            all.map(|output| output.config(self, limits)).collect::<Result<_>>()?;
        // These flags also apply to dead letters or the checkpoint, so no output has to use them.
        let is_shared = |flag: &str| WRITE_FLAGS.contains(&flag) || flag == "no-kafka-idempotence";
        let fits_none =
            |flag: &&&str| !is_shared(flag) && misfits.iter().all(|misfits| misfits.contains(flag));
        if let Some(flag) = misfits[0].iter().find(fits_none) {
            let places: Vec<_> = outputs.iter().map(|output| output.to.to_string()).collect();
            return Err(misfit(flag, &places.join(" or ")));
        }
        // URLs that differ only in their path get the same name. Add a hash, which unlike a number
        // does not depend on the outputs' order.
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

    /// `writes` applies to dead letters that go to S3.
    pub(super) fn dead_letters(&self, writes: &WriteOptions) -> Result<Option<LetterConfig>> {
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
            // The outputs' headers and passwords must not be sent to the dead-letter destination.
            sink: SinkOptions {
                is_private: true,
                files: FileOptions { writes: writes.clone(), ..FileOptions::default() },
                http: HttpOptions { lanes: 1, ..HttpOptions::default() },

                ..self.delivery.plain_options()
            },
        }))
    }
}
