//! The one model of settings. Flags fill it directly; a file's keys and a program's calls are
//! turned into the same flags, so all three have the same names, defaults and errors.

mod aws;
mod delivery;
pub(crate) mod file;
mod host;
mod plugins;
mod queue;
mod reading;
pub(crate) mod values;

use std::hash::{DefaultHasher, Hash, Hasher};

pub(crate) use aws::AwsArgs;
use clap::{ArgMatches, Args, Command, FromArgMatches, value_parser};
pub(crate) use delivery::DeliveryArgs;
pub(crate) use host::HostArgs;
pub(crate) use plugins::{LimitArgs, PluginArgs};
pub(crate) use queue::QueueArgs;
pub(crate) use reading::{DecodeArgs, KeyArgs};

use super::{PipelineConfig, Source};
use crate::error::{Error, Result};
use crate::pool::Quota;

#[derive(Args)]
pub(crate) struct PipelineArgs {
    /// `sqs://NAME`, `sqs://PREFIX*`, a queue URL, `s3://bucket/prefix`, `glue://db/table`, a file, a
    /// folder, or `-` for standard input
    #[arg(long, value_name = "SOURCE")]
    pub from: Option<Source>,
    #[command(flatten)]
    pub delivery: DeliveryArgs,
    #[command(flatten)]
    pub queue: QueueArgs,
    #[command(flatten)]
    pub keys: KeyArgs,
    #[command(flatten)]
    pub decode: DecodeArgs,
    #[command(flatten)]
    pub plugins: PluginArgs,
    #[command(flatten)]
    pub aws: AwsArgs,
    #[command(flatten)]
    pub quota: QuotaArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Beside other pipelines")]
pub(crate) struct QuotaArgs {
    /// Its share of slots, memory and cores while others want them too
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    weight: u16,
    /// The most of --concurrency that it may use
    #[arg(long, value_name = "N")]
    max_slots: Option<usize>,
    /// The most of --memory that it may use
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_memory: Option<usize>,
}

/// A flag's name and its value. One without a value is a switch.
pub(crate) type Setting = (String, Option<String>);

/// What is wrong, and with which flag if that is known.
pub(crate) struct Misuse(pub Option<String>, pub String);

pub(crate) fn command<A: Args>() -> Command {
    A::augment_args(Command::new("penstock").no_binary_name(true).disable_help_flag(true))
}

/// The cure for a key that `A` does not have, or `None` if it has.
pub(crate) fn unknown<A: Args>(key: &str, also_known: &[&str]) -> Option<String> {
    let command = command::<A>();
    let known = command.get_arguments().filter_map(|flag| Some(flag.get_long()?.replace('-', "_")));
    let known: Vec<_> = known
        .filter(|key| !plugins::FLAGS.contains(&&*key.replace('_', "-")))
        .chain(also_known.iter().map(|key| key.to_string()))
        .collect();
    nearest(key, &known)
}

fn nearest(key: &str, known: &[impl AsRef<str>]) -> Option<String> {
    let distance = |known: &&str| strsim::damerau_levenshtein(key, known);
    let nearest =
        known.iter().map(AsRef::as_ref).min_by_key(distance).filter(|nearest| *nearest != key)?;
    Some(crate::error::printable(&format!("unknown key `{key}`; the nearest is `{nearest}`")))
}

pub(crate) fn parse<A: Args + FromArgMatches>(
    settings: &[Setting],
) -> Result<(A, ArgMatches), Misuse> {
    let words = settings.iter().map(|(flag, value)| match value {
        Some(value) => format!("--{flag}={value}"),
        None => format!("--{flag}"),
    });
    let parsed = command::<A>()
        .try_get_matches_from(words)
        .and_then(|matches| Ok((A::from_arg_matches(&matches)?, matches)));
    parsed.map_err(|error| {
        let flag = error.get(clap::error::ContextKind::InvalidArg).map(ToString::to_string);
        let flag =
            flag.and_then(|flag| Some(flag.trim_start_matches('-').split(' ').next()?.to_owned()));
        let text = error.to_string();
        let what = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Misuse(flag, what.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

impl PipelineArgs {
    /// With every default, for a command that has only some of the flags.
    pub fn defaults() -> Self {
        parse(&[]).ok().expect("each flag has a default").0
    }

    pub fn config_of(name: &str, settings: &[Setting]) -> Result<PipelineConfig, Misuse> {
        let (args, matches) = parse::<Self>(settings)?;
        let mut hasher = DefaultHasher::new();
        settings
            .iter()
            .filter(|(flag, _)| !flag.starts_with("plugin"))
            .for_each(|setting| setting.hash(&mut hasher));
        let config = args.config(name, &matches).and_then(|config| config.check().map(|()| config));
        Ok(PipelineConfig {
            fingerprint: hasher.finish(),
            ..config.map_err(|error| Misuse(None, error.to_string()))?
        })
    }

    pub fn config(&self, name: &str, matches: &ArgMatches) -> Result<PipelineConfig> {
        let QuotaArgs { weight, max_slots, max_memory } = self.quota;
        Ok(PipelineConfig {
            name: name.into(),
            from: self.from.clone().ok_or_else(|| {
                Error::Config("there is no source; give `--from`, or `--config`".into())
            })?,
            to: self.delivery.destination()?,
            plugins: self.plugins.configs(matches)?,
            queue: self.queue.options(),
            bodies: self.queue.bodies,
            reading: self.keys.reading(&self.decode)?,
            dead_letter: self.delivery.dead_letter()?,
            access: self.aws.access()?,
            identity: self.aws.identity()?,
            quota: Quota { weight, max_slots, max_bytes: max_memory },
            send: self.delivery.send_options(),
            sink: self.delivery.sink_options()?,
            fingerprint: 0,
        })
    }
}
