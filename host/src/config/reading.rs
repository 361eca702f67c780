//! The settings that say which objects are read, and as what.

use std::sync::Arc;

use clap::Args;
use encoding_rs::Encoding;
use globset::Glob;
use serde::Deserialize;

use super::plugins::PluginEntry;
use super::values::{self, Count, RecordSize, choice, parsed, value};
use crate::error::{Error, Result};
use crate::format::{CsvHeader, DecodeOptions, Format, MultilineStart};
use crate::source::{Reading, Replay, Rule};

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Reading")]
pub(crate) struct KeySettings {
    /// Read objects whose keys match a glob in this format, such as `*.log=text`. The first rule
    /// that matches wins
    #[arg(long, value_name = "PATTERN=FORMAT")]
    format_rule: Vec<FormatRule>,
    /// Read only objects whose keys match this glob. `*` matches any text, including `/`
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Skip objects whose keys match this glob. If the source is a queue, their notifications
    /// are still deleted
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
}

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Reading")]
pub(crate) struct DecodeSettings {
    /// The input's format: auto, json, json:PATH (the array at a dotted path), ndjson, text, csv,
    /// tsv, w3c, parquet, avro, or dead-letter to replay dead letters [default: auto]
    #[arg(long)]
    format: Option<SourceFormat>,
    /// The CSV delimiter: one character, `tab` or `space` [default: detected among comma,
    /// semicolon, tab, pipe and space]
    #[arg(long, value_name = "CHAR")]
    csv_delimiter: Option<Delimiter>,
    /// Whether the first row of a CSV or TSV file names the columns [default: auto]
    #[arg(long, value_name = "WHEN")]
    #[serde(deserialize_with = "choice")]
    csv_header: Option<CsvHeader>,
    /// Column names for a CSV or TSV file that has no header. With `--csv-header yes` they replace
    /// the names in the header
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    csv_columns: Vec<String>,
    /// The character that escapes a quote or a delimiter inside a CSV cell, such as '\'
    #[arg(long, value_name = "CHAR")]
    csv_escape: Option<Escape>,
    /// For text: the pattern of a line that starts a new record. Other lines, such as those of a
    /// stack trace, join the record above
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    #[serde(deserialize_with = "parsed")]
    multiline_start: Option<MultilineStart>,
    /// The encoding of text that has no byte order mark, such as `shift_jis` [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<EncodingName>,
    /// Reject records that are larger than this [default: 16MiB]
    #[arg(long, value_name = "SIZE")]
    max_record_size: Option<RecordSize>,
    /// Reject JSON records that are nested deeper than this [default: 512]
    #[arg(long, value_name = "N")]
    max_depth: Option<Count<1, { u32::MAX as u64 }>>,
    /// Refuse an object once it has expanded to more than 256 MiB and more than this many times its
    /// stored size [default: 20000]
    #[arg(long, value_name = "N")]
    max_expansion: Option<Count<1, { u64::MAX }>>,
}

/// It has no flags. `Args` gives the names and shapes of its keys.
#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct RuleSettings {
    #[arg(long)]
    pub keys: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    decode: DecodeSettings,
    #[arg(skip)]
    #[serde(skip)]
    pub plugins: Vec<PluginEntry>,
}

value!(
    /// `None` is for dead letters.
    SourceFormat(Option<Format>) = source_format
);
value!(FormatRule((Glob, Format)) = rule);
value!(Delimiter(u8) = delimiter);
value!(Escape(u8) = escape);
value!(EncodingName(&'static Encoding) = encoding);

fn source_format(text: &str) -> Result<Option<Format>, String> {
    match text {
        "dead-letter" => Ok(None),
        _ => text
            .parse()
            .map(Some)
            .map_err(|formats| format!("{formats}; use dead-letter to replay dead letters")),
    }
}

fn rule(text: &str) -> Result<(Glob, Format), String> {
    let (pattern, format) = text.rsplit_once('=').ok_or("give a rule such as `*.log=text`")?;
    Ok((Glob::new(pattern).map_err(|error| error.to_string())?, format.parse()?))
}

fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or `tab` or `space`".into()),
    }
}

fn escape(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        // Accept a backslash that was escaped once too often for the shell or TOML.
        b"\\\\" => Ok(b'\\'),
        b"\"" => Err("a doubled quote is always read as one, so leave this out".into()),
        &[byte] if byte.is_ascii_punctuation() && !b",;|".contains(&byte) => Ok(byte),
        _ => Err("give one punctuation mark that is not a delimiter, such as '\\'".into()),
    }
}

fn encoding(text: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(text.as_bytes())
        .ok_or_else(|| "give a name such as `utf-16le`, `windows-1252` or `shift_jis`".into())
}

impl DecodeSettings {
    /// Unset settings are taken from `base`.
    fn options(&self, base: &DecodeOptions) -> Result<Arc<DecodeOptions>> {
        let columns = (!self.csv_columns.is_empty()).then(|| self.csv_columns.clone().into());
        let options = DecodeOptions {
            max_record_bytes: self.max_record_size.map_or(base.max_record_bytes, |size| size.0),
            max_depth: self.max_depth.map_or(base.max_depth, |count| count.0 as usize),
            max_expansion: self.max_expansion.map_or(base.max_expansion, |count| count.0),
            encoding: self.encoding.as_ref().map(|encoding| encoding.0).or(base.encoding),
            csv_delimiter: self
                .csv_delimiter
                .as_ref()
                .map(|delimiter| delimiter.0)
                .or(base.csv_delimiter),
            csv_header: self.csv_header.unwrap_or(base.csv_header),
            csv_columns: columns.or(base.csv_columns.clone()),
            csv_escape: self.csv_escape.as_ref().map(|escape| escape.0).or(base.csv_escape),
            multiline_start: self.multiline_start.clone().or(base.multiline_start.clone()),
            is_escape_new: false,
            earlier_limits: None,
        };
        if options.csv_escape.is_some() && options.csv_escape == options.csv_delimiter {
            return Err(Error::Config(
                "`--csv-escape` and `--csv-delimiter` are the same; correct one".into(),
            ));
        }
        Ok(Arc::new(options))
    }
}

impl RuleSettings {
    pub(super) fn rule(&self, base: &DecodeOptions) -> Result<Rule> {
        let wrong = |what: &str| Error::Config(what.into());
        let format = self.decode.format.clone().map(|format| {
            format.0.ok_or_else(|| {
                wrong("a rule's `format` can't be `dead-letter`; use `penstock replay`")
            })
        });
        Ok(Rule {
            keys: values::glob_set("keys", &self.keys)?
                .ok_or_else(|| wrong("a rule needs `keys`, such as \"*.csv\""))?,
            format: format.transpose()?,
            decode: self.decode.options(base)?,
        })
    }
}

impl KeySettings {
    pub fn reading(&self, decode: &DecodeSettings, rules: &[RuleSettings]) -> Result<Reading> {
        let format = decode.format.clone().map_or(Some(Format::Auto), |format| format.0);
        let (decode, format_rules) =
            (decode.options(&DecodeOptions::default())?, self.format_rule.iter());
        Ok(Reading {
            replay: format.is_none().then(Replay::default),
            format: format.unwrap_or_default(),
            format_rules: format_rules
                .map(|FormatRule((glob, format))| (glob.compile_matcher(), format.clone()))
                .collect(),
            rules: rules.iter().map(|rule| rule.rule(&decode)).collect::<Result<_>>()?,
            include: values::glob_set("--include", &self.include)?,
            exclude: values::glob_set("--exclude", &self.exclude)?,
            decode,
        })
    }
}
