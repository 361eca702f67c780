//! The configuration file. Errors give a line but never quote one, since it may hold a secret.

use std::ops::Range;
use std::path::Path;

use clap::{Args, Command};
use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::clashes::Footprint;
use super::host::HostSettings;
use super::keys::{Keys, command, unknown};
use super::outputs::OutputSettings;
use super::pipeline::PipelineConfig;
use super::plugins::PluginEntry;
use super::reading::RuleSettings;
use super::settings::PipelineSettings;
use super::values::read_text;
use crate::error::{Error, Result, printable};
use crate::format::DecodeOptions;

/// One pipeline, checked with no network.
#[derive(Clone)]
pub(crate) struct Definition {
    pub settings: PipelineSettings,
    pub config: PipelineConfig,
    /// The keys as they are in the file, including any secrets.
    pub keys: Value,
}

pub(crate) struct ConfigFile {
    pub host: HostSettings,
    /// By name. An error in one pipeline does not affect the others.
    pub pipelines: Vec<(String, Result<Definition>)>,
}

/// The keys that add plugins. Their plugins run in this order.
const CHAIN_KEYS: [&str; 3] = ["plugins", "jq", "jq_file"];

/// What is wrong, and where.
type Fault = (Range<usize>, String);

/// `adjust` changes each pipeline before it is checked.
pub(super) fn read(path: &Path, adjust: &dyn Fn(&mut PipelineSettings)) -> Result<ConfigFile> {
    let file = parse(&read_text(path)?, path, true, adjust)?;
    if file.pipelines.is_empty() {
        return Err(Error::Config(printable(&format!(
            "{}, line 1: there is no pipeline; add `[pipelines.NAME]` with a `from`",
            path.display()
        ))));
    }
    Ok(file)
}

/// A file with no `[pipelines.NAME]` or `[host]` header is one pipeline, named after the file.
/// Errors give the path and the line if `is_stored`.
pub(super) fn parse(
    text: &str,
    path: &Path,
    is_stored: bool,
    adjust: &dyn Fn(&mut PipelineSettings),
) -> Result<ConfigFile> {
    let explain = |(span, what): Fault| {
        let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        let place =
            if is_stored { format!("{}, line {line}: ", path.display()) } else { String::new() };
        Error::Config(printable(&(place + &what)))
    };
    let root = DeTable::parse(text).map_err(|error| {
        explain((error.span().unwrap_or_default(), format!("it is not TOML: {}", error.message())))
    })?;
    let has = |key: &str| root.get_ref().contains_key(key);
    if !root.get_ref().is_empty() && !has("pipelines") && !has("host") && !has("pipeline") {
        let (name, span) = (path.file_stem().unwrap_or_default().to_string_lossy(), root.span());
        let value = Spanned::new(span, DeValue::Table(root.into_inner()));
        let definition = definition(&name, 0..0, &value, adjust).map_err(explain);
        return Ok(ConfigFile {
            host: HostSettings::default(),
            pipelines: vec![(name.into(), definition)],
        });
    }
    let (mut host, mut pipelines, mut footprints) =
        (HostSettings::default(), Vec::new(), Vec::new());
    for (key, value) in root.get_ref() {
        if let Some(what) = unknown(key.get_ref(), ["host", "pipelines"]) {
            let what =
                format!("{what}, since settings belong under `[host]` or `[pipelines.NAME]`");
            return Err(explain((key.span(), what)));
        } else if key.get_ref() == "host" {
            host = fill(value, &[]).map_err(explain)?.0;
            continue;
        }
        for (name, value) in table(value).map_err(explain)? {
            let alone = definition(name.get_ref(), name.span(), value, adjust);
            let beside_the_others = alone.and_then(|definition| {
                let own = Footprint::of(&definition.config);
                if let Some(what) = footprints.iter().find_map(|other| own.clash_with(other)) {
                    return Err((name.span(), what));
                }
                footprints.push(own);
                Ok(definition)
            });
            pipelines.push((name.get_ref().to_string(), beside_the_others.map_err(explain)));
        }
    }
    Ok(ConfigFile { host, pipelines })
}

fn definition(
    name: &str,
    header: Range<usize>,
    value: &Spanned<DeValue<'_>>,
    adjust: &dyn Fn(&mut PipelineSettings),
) -> Result<Definition, Fault> {
    let mut settings = pipeline(value)?;
    if settings.from.is_none() {
        return Err((header, format!("pipeline `{name}` has no `from`")));
    }
    adjust(&mut settings);
    // Checked first, so that an error can point to the output's own lines.
    let values = table(value)?.get("outputs").into_iter().flat_map(items);
    for (output, value) in settings.destinations.outputs.iter().zip(values) {
        output
            .config(&settings.destinations, &settings.limits)
            .map_err(|error| locate(&error, value, value.span()))?;
    }
    let config = settings.config(name).map_err(|error| locate(&error, value, header))?;
    Ok(Definition { settings, config, keys: json(value)? })
}

fn pipeline(value: &Spanned<DeValue<'_>>) -> Result<PipelineSettings, Fault> {
    let host = Keys::<HostSettings>::new();
    if let Some(key) = table(value)?.keys().find(|key| host.check_key(key.get_ref(), &[]).is_ok()) {
        return Err((
            key.span(),
            format!("`{}` is a key of the whole process; move it under `[host]`", key.get_ref()),
        ));
    }
    let (mut settings, _) =
        fill::<PipelineSettings>(value, &[&CHAIN_KEYS[..], &["outputs", "rules"]].concat())?;
    settings.plugins = plugins(value)?;
    for value in table(value)?.get("rules").into_iter().flat_map(items) {
        let (mut rule, _) = part::<RuleSettings>(value, "rule")?;
        rule.plugins = plugins(value)?;
        rule.rule(&DecodeOptions::default())
            .map_err(|error| locate(&error, value, value.span()))?;
        settings.rules.push(rule);
    }
    for value in table(value)?.get("outputs").into_iter().flat_map(items) {
        let (mut output, turned_off) = part::<OutputSettings>(value, "output")?;
        (output.plugins, output.turned_off) = (plugins(value)?, turned_off);
        settings.destinations.outputs.push(output);
    }
    Ok(settings)
}

/// One of a pipeline's outputs or rules.
fn part<S: Args + DeserializeOwned>(
    value: &Spanned<DeValue<'_>>,
    kind: &str,
) -> Result<(S, Vec<String>), Fault> {
    let Some(keys) = value.get_ref().as_table() else {
        return Err((
            value.span(),
            format!("each {kind} is a table, as under `[[pipelines.NAME.{kind}s]]`"),
        ));
    };
    let (own, shared) = (Keys::<S>::new(), Keys::<PipelineSettings>::new());
    let is_misplaced =
        |key: &str| own.check_key(key, &[]).is_err() && shared.check_key(key, &[]).is_ok();
    if let Some(key) = keys.keys().find(|key| is_misplaced(key.get_ref())) {
        let cure = match &**key.get_ref() {
            "format" => {
                "it says how the input is read, and `to_format` how an output is written".into()
            }
            _ => format!("move it above the {kind}s"),
        };
        return Err((key.span(), format!("`{}` is a key of the pipeline; {cure}", key.get_ref())));
    }
    fill(value, &CHAIN_KEYS)
}

/// Reads a table into settings, and also returns the switches that it sets to false. The caller
/// reads the keys in `left_out`.
fn fill<S: Args + DeserializeOwned>(
    value: &Spanned<DeValue<'_>>,
    left_out: &[&str],
) -> Result<(S, Vec<String>), Fault> {
    let mut keys = Keys::<S>::new();
    for (key, value) in table(value)? {
        let (name, here) = (key.get_ref().as_ref(), |what| (key.span(), what));
        keys.check_key(name, left_out).map_err(here)?;
        // An empty list would be read as no restriction, and allow everything.
        if items(value).is_empty()
            && ["allow_buckets", "include", "routes", "outputs", "plugin_hooks"].contains(&name)
        {
            return Err(here(format!("`{name}` is empty; name something, or remove it")));
        }
        for item in items(value).iter().filter(|_| !left_out.contains(&name)) {
            keys.set(name, json(item)?).map_err(here)?;
        }
    }
    Ok((keys.settings().map_err(|what| (value.span(), what))?, keys.turned_off))
}

/// Places an error at the first key that it names, or else at `fallback`.
fn locate(error: &Error, table: &Spanned<DeValue<'_>>, fallback: Range<usize>) -> Fault {
    let what = with_keys(error.to_string());
    let keys = table.get_ref().as_table().into_iter().flat_map(DeTable::keys);
    let named =
        keys.filter_map(|key| Some((what.find(&format!("`{}`", key.get_ref()))?, key.span())));
    (named.min_by_key(|(position, _)| *position).map_or(fallback, |(_, span)| span), what)
}

/// Rewrites the flags in an error as keys: `--dead-letter` becomes `dead_letter`.
fn with_keys(what: String) -> String {
    let mut what = what
        .replace("`--plugin-only`", "`only`")
        .replace("`--plugin-config`", "`config`")
        .replace("`--plugin-sha256`", "`sha256`");
    for flag in [command::<PipelineSettings>(), command::<HostSettings>()]
        .iter()
        .flat_map(Command::get_arguments)
    {
        let key = flag.get_id().as_str();
        what = what.replace(&format!("`--{}`", key.replace('_', "-")), &format!("`{key}`"));
    }
    what
}

fn table<'a, 'b>(value: &'a Spanned<DeValue<'b>>) -> Result<&'a DeTable<'b>, Fault> {
    value
        .get_ref()
        .as_table()
        .ok_or_else(|| (value.span(), "a table is needed here, as under `[pipelines.NAME]`".into()))
}

fn items<'a, 'b>(value: &'a Spanned<DeValue<'b>>) -> &'a [Spanned<DeValue<'b>>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| &array[..])
}

fn text(value: &Spanned<DeValue<'_>>) -> Result<String, Fault> {
    json(value).map(|value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    })
}

fn plugins(owner: &Spanned<DeValue<'_>>) -> Result<Vec<PluginEntry>, Fault> {
    let mut chain = Vec::new();
    for key in CHAIN_KEYS {
        for value in table(owner)?.get(key).into_iter().flat_map(items) {
            chain.push(if key == "plugins" && value.get_ref().is_table() {
                plugin(value)?
            } else {
                link(key, value)?
            });
        }
    }
    Ok(chain)
}

/// `key` says whether `value` names a plugin or gives a jq program.
fn link(key: &str, value: &Spanned<DeValue<'_>>) -> Result<PluginEntry, Fault> {
    let source = value
        .get_ref()
        .as_str()
        .ok_or_else(|| (value.span(), format!("`{key}` takes a string")))?;
    Ok(PluginEntry::of_key(key, source)
        .unwrap_or_else(|| PluginEntry { source: source.into(), ..PluginEntry::default() }))
}

fn plugin(value: &Spanned<DeValue<'_>>) -> Result<PluginEntry, Fault> {
    const SOURCES: [&str; 5] = ["name", "path", "url", "jq", "jq_file"];
    let (table, known) = (table(value)?, SOURCES.into_iter().chain(["config", "sha256", "only"]));
    if let Some(fault) =
        table.keys().find_map(|key| Some((key.span(), unknown(key.get_ref(), known.clone())?)))
    {
        return Err(fault);
    }
    let sources: Vec<_> =
        SOURCES.into_iter().filter_map(|key| Some((key, table.get(key)?))).collect();
    let [(key, source)] = sources[..] else {
        return Err((
            value.span(),
            "a plugin needs either `name`, `path`, `url`, `jq` or `jq_file`".into(),
        ));
    };
    if let Some(only) = table.get("only").filter(|only| items(only).is_empty()) {
        return Err((only.span(), "`only` is empty; name something, or remove it".into()));
    }
    let [config, sha256] = ["config", "sha256"].map(|key| table.get(key).map(text).transpose());
    let only = table.get("only").into_iter().flat_map(items).map(text).collect::<Result<_, _>>()?;
    Ok(PluginEntry { config: config?, sha256: sha256?, only, ..link(key, source)? })
}

fn json(value: &Spanned<DeValue<'_>>) -> Result<Value, Fault> {
    let converted = match value.get_ref() {
        DeValue::String(text) => Some(text.as_ref().into()),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).ok().map(Value::from)
        }
        DeValue::Float(number) => {
            number.as_str().parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number)
        }
        DeValue::Boolean(is_on) => Some((*is_on).into()),
        DeValue::Datetime(time) => Some(time.to_string().into()),
        DeValue::Array(items) => Some(items.iter().map(json).collect::<Result<_, _>>()?),
        DeValue::Table(members) => Some(
            members
                .iter()
                .map(|(key, value)| Ok((key.get_ref().to_string(), json(value)?)))
                .collect::<Result<_, _>>()?,
        ),
    };
    converted.ok_or_else(|| (value.span(), "the number is out of range".into()))
}
