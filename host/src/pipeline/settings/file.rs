//! The configuration file. Errors give a line but never quote one, since it may hold a secret.

use std::ops::Range;
use std::path::Path;

use clap::{Args, Command};
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{HostArgs, Misuse, PipelineArgs, Setting, command, nearest, parse, unknown};
use crate::error::{Error, Result, printable};
use crate::format::text_of;
use crate::pipeline::config::{PipelineConfig, find_clash};

pub(crate) struct ConfigFile {
    pub host: HostArgs,
    pub pipelines: Vec<PipelineConfig>,
}

/// What is wrong, and where.
type Fault = (Range<usize>, String);
type Located = Vec<(Setting, Range<usize>)>;

/// `until_drained` is added to each pipeline.
pub(crate) fn read(path: &Path, until_drained: bool) -> Result<ConfigFile> {
    let bytes = std::fs::read(path)
        .map_err(|error| Error::Config(format!("{} can't be read: {error}", path.display())))?;
    let text = match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, _)) => encoding.decode(&bytes).0,
        None => text_of(&bytes),
    };
    interpret(&text, until_drained).map_err(|(span, what)| {
        let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        Error::Config(printable(&format!("{}, line {line}: {what}", path.display())))
    })
}

fn interpret(text: &str, until_drained: bool) -> Result<ConfigFile, Fault> {
    let root = DeTable::parse(text).map_err(|error| {
        (error.span().unwrap_or_default(), format!("it is not TOML: {}", error.message()))
    })?;
    let mut file = ConfigFile { host: HostArgs::default(), pipelines: Vec::new() };
    let mut spans = Vec::new();
    for (key, value) in root.get_ref() {
        if let Some(what) = nearest(key.get_ref(), &["host", "pipelines"]) {
            return Err((
                key.span(),
                format!("{what}, since settings belong under `[host]` or `[pipelines.NAME]`"),
            ));
        } else if key.get_ref() == "host" {
            let located = settings::<HostArgs>(table(value)?, &[])?;
            file.host =
                parse(&plain(&located)).map_err(|misuse| locate(misuse, &located, key.span()))?.0;
            continue;
        }
        for (name, pipeline) in table(value)? {
            let mut located = settings::<PipelineArgs>(table(pipeline)?, &["plugins"])?;
            let has = |located: &Located, name| located.iter().any(|((flag, _), _)| flag == name);
            if !has(&located, "from") {
                return Err((name.span(), format!("pipeline `{}` has no `from`", name.get_ref())));
            } else if until_drained && !has(&located, "until-drained") {
                located.push((("until-drained".into(), None), name.span()));
            }
            spans.push(name.span());
            let config = PipelineArgs::config_of(name.get_ref(), &plain(&located));
            file.pipelines.push(config.map_err(|misuse| locate(misuse, &located, name.span()))?);
        }
    }
    if file.pipelines.is_empty() {
        return Err((0..0, "there is no pipeline; add `[pipelines.NAME]` with a `from`".into()));
    }
    find_clash(&file.pipelines)
        .map_or(Ok(file), |(position, what)| Err((spans[position].clone(), what)))
}

fn plain(located: &Located) -> Vec<Setting> {
    located.iter().map(|(setting, _)| setting.clone()).collect()
}

/// At the key that is named, or else at its table.
fn locate(Misuse(flag, what): Misuse, located: &Located, table: Range<usize>) -> Fault {
    let is_named = |name: &String| {
        flag.as_ref().map_or_else(|| what.contains(&format!("`--{name}`")), |flag| flag == name)
    };
    (
        located
            .iter()
            .find(|((name, _), _)| is_named(name))
            .map_or(table, |(_, span)| span.clone()),
        with_keys(what),
    )
}

/// Spells each flag that an error names as the file does.
fn with_keys(mut what: String) -> String {
    let commands = [command::<PipelineArgs>(), command::<HostArgs>()];
    for flag in commands.iter().flat_map(Command::get_arguments) {
        let Some(name) = flag.get_long() else { continue };
        let key = match name {
            "plugin" => "`plugins`".into(),
            "plugin-config" => "`config`".into(),
            "plugin-sha256" => "`sha256`".into(),
            _ => format!("`{}`", name.replace('-', "_")),
        };
        let value =
            flag.get_value_names().and_then(<[_]>::first).map_or("", |value| value.as_str());
        for spelling in
            [format!("`--{name}`"), format!("'--{name}'"), format!("'--{name} <{value}>'")]
        {
            what = what.replace(&spelling, &key);
        }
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

fn settings<A: Args>(table: &DeTable<'_>, also_known: &[&str]) -> Result<Located, Fault> {
    let mut located = Vec::new();
    for (key, value) in table {
        if let Some(what) = unknown::<A>(key.get_ref(), also_known) {
            return Err((key.span(), what));
        }
        let flag = key.get_ref().replace('_', "-");
        // Read as no restriction, an empty list would allow everything.
        if items(value).is_empty() && ["allow-buckets", "include"].contains(&&*flag) {
            return Err((
                key.span(),
                format!("`{}` is empty; name something, or remove it", key.get_ref()),
            ));
        }
        for item in items(value) {
            let text = match json(item)? {
                _ if flag == "plugins" => {
                    located.extend(plugin(item)?);
                    continue;
                }
                Value::Bool(is_on) if flag == "csv-header" => {
                    Some(if is_on { "yes" } else { "no" }.into())
                }
                Value::Bool(false) => continue,
                Value::Bool(true) => None,
                Value::String(text) => Some(text),
                Value::Number(number) => Some(number.to_string()),
                _ => {
                    return Err((
                        key.span(),
                        format!(
                            "`{}` takes a string, as its flag does, or a list of them",
                            key.get_ref()
                        ),
                    ));
                }
            };
            located.push(((flag.clone(), text), key.span()));
        }
    }
    Ok(located)
}

/// A path, or a table.
fn plugin(value: &Spanned<DeValue<'_>>) -> Result<Located, Fault> {
    let setting = |flag: &str, value: &Spanned<DeValue<'_>>| {
        let text = match json(value)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        Ok(((flag.to_owned(), Some(text)), value.span()))
    };
    let Some(table) = value.get_ref().as_table() else {
        return Ok(vec![setting("plugin", value)?]);
    };
    if let Some(fault) = table.keys().find_map(|key| {
        Some((key.span(), nearest(key.get_ref(), &["path", "url", "config", "sha256"])?))
    }) {
        return Err(fault);
    }
    if table.contains_key("path") == table.contains_key("url") {
        return Err((value.span(), "a plugin needs either `path` or `url`".into()));
    }
    let keys = [
        ("path", "plugin"),
        ("url", "plugin"),
        ("config", "plugin-config"),
        ("sha256", "plugin-sha256"),
    ];
    keys.into_iter().filter_map(|(key, flag)| Some(setting(flag, table.get(key)?))).collect()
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
