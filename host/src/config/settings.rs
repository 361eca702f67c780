//! One pipeline's settings, as its user gave them.

use std::time::Duration;

use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::aws::AwsSettings;
use super::checks::check;
use super::iceberg::CatalogSettings;
use super::outputs::DestinationSettings;
use super::pipeline::PipelineConfig;
use super::plugins::{LimitSettings, PluginEntry};
use super::queue::QueueSettings;
use super::reading::{DecodeSettings, KeySettings, RuleSettings};
use super::values::{Count, Size, Time, glob_set, needs, parsed};
use crate::aws::WriteOptions;
use crate::error::{Error, Result};
use crate::iceberg::{SnapshotChoice, TableAddress};
use crate::plugin::PluginConfig;
use crate::pool::Quota;
use crate::sink::Destination;
use crate::source::{Address, Replay};

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct PipelineSettings {
    /// Where to read from: `sqs://NAME`, `sqs://PREFIX*`, a queue URL, `s3://bucket/prefix`,
    /// `glue://db/table`, an Iceberg table's URL as for --to, a file, a folder, or `-` for standard
    /// input
    #[arg(long, value_name = "SOURCE")]
    #[serde(deserialize_with = "parsed")]
    pub from: Option<Address>,
    /// Print what would be delivered. Nothing is written or deleted, and messages go back to their
    /// queue
    #[arg(long)]
    pub dry_run: bool,
    /// Take no input until the pipeline is resumed by a reload or the admin API
    #[arg(long, hide = true)]
    pub paused: bool,
    /// Set if the command must end by itself, so that it can't wait for a pipeline that starts paused.
    #[arg(skip)]
    #[serde(skip)]
    pub skip_if_paused: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub destinations: DestinationSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub catalog: CatalogSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub resume: ResumeSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub queue: QueueSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub keys: KeySettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub decode: DecodeSettings,
    #[arg(skip)]
    #[serde(skip)]
    pub rules: Vec<RuleSettings>,
    /// The table that `select --from` names.
    #[arg(skip)]
    #[serde(skip)]
    pub queried: Option<TableAddress>,
    #[arg(skip)]
    #[serde(skip)]
    pub plugins: Vec<PluginEntry>,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: LimitSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub aws: AwsSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub quota: QuotaSettings,
}

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Prefix, folder or table")]
pub(crate) struct ResumeSettings {
    /// Save progress in this folder or `s3://bucket/prefix/`, and resume from it on the next run
    #[arg(long, value_name = "DIR_OR_S3_URL")]
    pub checkpoint: Option<String>,
    /// Keep listing the prefix or folder, and deliver new files as they appear
    #[arg(long)]
    follow: bool,
    /// With --follow: how long to wait between listings [default: 30s]
    #[arg(long, value_name = "TIME")]
    follow_interval: Option<Time>,
    /// Read an Iceberg table as of a snapshot id, a branch, a tag, or a time such as
    /// 2026-01-02T03:00:00Z
    #[arg(long, value_name = "WHICH")]
    #[serde(deserialize_with = "parsed")]
    snapshot: Option<SnapshotChoice>,
}

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Beside other pipelines")]
pub(crate) struct QuotaSettings {
    /// This pipeline's relative share of network calls, memory and CPU when pipelines compete for
    /// them [default: 1]
    #[arg(long, value_name = "N")]
    weight: Option<Count<1, 65_535>>,
    /// The maximum number of network calls that this pipeline may have in flight, out of
    /// --concurrency
    #[arg(long, value_name = "N")]
    max_slots: Option<Count<0, { u64::MAX }>>,
    /// The maximum memory that this pipeline may use, out of --memory
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<Size>,
}

fn checkpoint(text: &str) -> Result<Destination> {
    let cure = match text.parse() {
        Ok(Destination::Folder(path)) if path.is_file() => "it is a file, so give a folder".into(),
        Ok(place @ (Destination::Folder(_) | Destination::S3(_))) => return Ok(place),
        Err(cure) if !text.is_empty() && !text.contains("://") => cure,
        _ => "give a folder or `s3://bucket/prefix/`".into(),
    };
    Err(Error::Config(format!("`--checkpoint` is not a usable location; {cure}")))
}

impl PipelineSettings {
    /// Validates the settings and resolves them into a configuration. Makes no network calls.
    pub fn config(&self, name: &str) -> Result<PipelineConfig> {
        let from = self.from.clone().ok_or_else(|| {
            Error::Config("there is no source; give `--from`, or `--config`".into())
        })?;
        let (ResumeSettings { checkpoint: place, follow, follow_interval, snapshot }, quota) =
            (&self.resume, &self.quota);
        needs(("follow-interval", follow_interval.is_some()), ("follow", *follow))?;
        if *follow && !matches!(from, Address::Prefix(_) | Address::Path(_)) {
            return Err(Error::Config("`--follow` needs a prefix or a folder as `--from`".into()));
        }
        let queue = self.queue.options(self.dry_run);
        let interval = follow_interval
            .map_or(Duration::from_secs(30), |time| time.0.max(Duration::from_millis(100)));
        let (writes, mut access) = (self.destinations.delivery.files.writes()?, self.aws.access()?);
        access.own_writes = writes.for_reading_back(access.customer_key.is_some());
        let mut config = PipelineConfig {
            name: name.into(),
            from,
            outputs: self.destinations.outputs(&self.limits)?,
            plugins: self.plugin_configs()?,
            queue,
            bodies: self.queue.bodies,
            reading: self.keys.reading(&self.decode, &self.rules)?,
            dead_letter: self.destinations.dead_letters(&access.own_writes)?,
            checkpoint: place.as_deref().map(checkpoint).transpose()?,
            follow_interval: (*follow && !queue.drain.until_drained).then_some(interval),
            snapshot: snapshot.clone(),
            catalog: self.catalog.options()?,
            is_dry_run: self.dry_run,
            is_paused: self.paused,
            is_left_out: self.paused && self.skip_if_paused,
            is_query: false,
            access,
            identity: self.aws.identity()?,
            quota: Quota {
                weight: quota.weight.map_or(1, |count| count.0 as u16),
                max_slots: quota.max_slots.map(|count| count.0 as usize),
                max_bytes: quota.max_memory.map(|size| size.0),
            },
        };
        config.outputs.iter_mut().for_each(|output| output.sink.catalog = config.catalog.clone());
        let tables = config.destinations().filter_map(Destination::table);
        self.catalog.check(tables.chain(config.from.table().or(self.queried.as_ref()).cloned()))?;
        if !self.limits.lookup.is_empty() && config.all_plugins().next().is_none() {
            return Err(Error::Config(
                "`--lookup` has no effect without a plugin, such as `enrich`".into(),
            ));
        }
        let places = || config.destinations().chain(&config.checkpoint);
        if writes != WriteOptions::default()
            && !places().any(|to| {
                matches!(to, Destination::S3(_) | Destination::Glue(_) | Destination::Iceberg(_))
            })
        {
            return Err(Error::Config(
                "`--sse`, `--sse-kms-key`, `--acl` and `--storage-class` have no effect, since nothing is written to S3; remove them, or correct `--to`".into(),
            ));
        }
        // Dead letters and checkpoints are read back and are not public, so those reads are signed.
        let own = config.dead_letter.iter().map(|letters| &letters.to).chain(&config.checkpoint);
        config.access.own_buckets = own
            .filter_map(|to| {
                if let Destination::S3(path) = to { Some(path.bucket.clone()) } else { None }
            })
            .collect();
        check(&config).map(|()| config)
    }

    /// Skips the checks that depend on this machine, since `check` may run on a different one than
    /// the pipeline. Returns what is missing here.
    pub fn skip_local_checks(&mut self) -> Vec<String> {
        self.aws.may_lack_the_profile = true;
        let profile = self.aws.missing_profile().map(|name| format!("the AWS profile `{name}`"));
        let cas = self.destinations.take_missing_cas();
        profile.into_iter().chain(cas.map(|path| format!("the file {}", path.display()))).collect()
    }

    /// The rules' plugins, and then the pipeline's own. A rule's plugins see only the objects for
    /// which it is the first matching rule.
    fn plugin_configs(&self) -> Result<Vec<PluginConfig>> {
        let (mut configs, mut earlier) = (Vec::new(), Vec::new());
        for rule in &self.rules {
            for mut config in self.limits.configs(&rule.plugins)? {
                config.scope.all_of.extend(glob_set("keys", &rule.keys)?);
                config.scope.none_of = glob_set("keys", &earlier)?;
                configs.push(config);
            }
            earlier.extend_from_slice(&rule.keys);
        }
        configs.extend(self.limits.configs(&self.plugins)?);
        Ok(configs)
    }

    /// The pipeline with its own dead letters as its source. What is rejected again stays there.
    pub fn replay_config(&self, name: &str, neighbours: Vec<String>) -> Result<PipelineConfig> {
        let mut config = self.config(name)?;
        let wrong = |what: &str| Error::Config(format!("pipeline `{name}` {what}"));
        let letters = config
            .dead_letter
            .take()
            .ok_or_else(|| wrong("has no `dead_letter`, so there is nothing to replay"))?;
        // The replay's checkpoint lies among the dead letters. Listings skip names that start with
        // `_`.
        let below = format!("_replayed/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        (config.from, config.checkpoint) = match letters.to {
            Destination::Folder(path) => {
                (Address::Path(path.clone()), Some(Destination::Folder(path.join(below))))
            }
            Destination::S3(path) => {
                let folder = path.as_folder();
                (
                    Address::Prefix(folder.clone()),
                    Some(Destination::S3(folder.with_key(folder.key.clone() + &below))),
                )
            }
            Destination::Queue(queue) => (Address::Queue(queue), None),
            _ => {
                return Err(wrong(
                    "sends its dead letters where they can't be read back; save them, and use `run --format dead-letter`",
                ));
            }
        };
        let mut queue = self.queue.clone();
        (queue.until_drained, queue.max_messages) = (true, None);
        (config.queue, config.follow_interval) = (queue.options(self.dry_run), None);
        config.is_paused = false;
        config.reading.replay = Some(Replay { pipeline: Some(name.into()), neighbours });
        Ok(config)
    }

    /// The pipeline as a Lambda function. If `from` names a queue, that is the one which invokes it.
    pub fn lambda_config(&self, name: &str) -> Result<PipelineConfig> {
        let from = self.from.clone().unwrap_or(Address::Lambda);
        let problem = if !from.has_messages() {
            "a Lambda function reads the events that invoke it; give its queue or `lambda://` as `--from`"
        } else if self.destinations.to.is_empty() && self.destinations.outputs.is_empty() {
            "there is no destination; give `--to`, or `--to -` if the records are meant for the function's log"
        } else if self.dry_run {
            "Lambda would delete the messages of a dry run; remove `--dry-run`"
        } else if self.paused {
            "a Lambda function can't be paused; remove `paused`, and disable its trigger"
        } else if self.queue.until_drained || self.queue.max_messages.is_some() {
            "Lambda decides when a function runs; remove `--until-drained` and `--max-messages`"
        } else {
            let config = Self { from: Some(from), ..self.clone() }.config(name)?;
            return Ok(PipelineConfig { from: Address::Lambda, ..config });
        };
        Err(Error::Config(problem.into()))
    }

    /// Whether the two differ only in their plugins and in `paused`, which can change without a
    /// restart.
    pub fn differ_only_in_live_settings(&self, other: &Self) -> bool {
        let bare = |settings: &Self| {
            let mut bare = Self {
                plugins: Vec::new(),
                limits: LimitSettings::default(),
                paused: false,
                ..settings.clone()
            };
            bare.destinations.outputs.iter_mut().for_each(|output| output.plugins.clear());
            bare.rules.iter_mut().for_each(|rule| rule.plugins.clear());
            bare
        };
        bare(self) == bare(other)
    }
}
