//! The settings that say which objects are read, and as what.

use std::sync::Arc;

use clap::Args;
use encoding_rs::Encoding;
use globset::Glob;
use serde::Deserialize;

use super::values::{self, Count, RecordSize, choice, value};
use crate::error::Result;
use crate::format::{CsvHeader, DecodeOptions, Format};
use crate::source::{Reading, Replay};

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Reading")]
pub(crate) struct KeySettings {
    /// The format of keys that match, such as `*.log=text`. The first rule that matches wins
    #[arg(long, value_name = "PATTERN=FORMAT")]
    format_rule: Vec<Rule>,
    /// Read only keys that match. `*` matches any text, `/` too
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Skip keys that match. A message that announces one is deleted
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
}

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Reading")]
pub(crate) struct DecodeSettings {
    /// auto, json, json:PATH (the array at a dotted path), ndjson, text, csv, tsv, w3c, parquet, or
    /// dead-letter to replay dead letters [default: auto]
    #[arg(long)]
    format: Option<SourceFormat>,
    /// One character, or `tab` [default: whichever of comma, semicolon, tab and pipe fits]
    #[arg(long, value_name = "CHAR")]
    csv_delimiter: Option<Delimiter>,
    /// Whether a table's first row names its columns [default: auto]
    #[arg(long, value_name = "WHEN")]
    #[serde(deserialize_with = "choice")]
    csv_header: Option<CsvHeader>,
    /// Of text without a byte order mark, such as `shift_jis` [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<EncodingName>,
    /// Larger records are rejected [default: 16MiB]
    #[arg(long, value_name = "SIZE")]
    max_record_size: Option<RecordSize>,
    /// JSON records that are nested deeper are rejected [default: 512]
    #[arg(long, value_name = "N")]
    max_depth: Option<Count<1, { u32::MAX as u64 }>>,
    /// An object is refused once it has grown past 256 MiB and this many times its stored size
    /// [default: 20000]
    #[arg(long, value_name = "N")]
    max_expansion: Option<Count<1, { u64::MAX }>>,
}

value!(
    /// `None` is for dead letters.
    SourceFormat(Option<Format>) = source_format
);
value!(Rule((Glob, Format)) = rule);
value!(Delimiter(u8) = delimiter);
value!(EncodingName(&'static Encoding) = encoding);

fn source_format(text: &str) -> Result<Option<Format>, String> {
    match text {
        "dead-letter" => Ok(None),
        _ => text.parse().map(Some).map_err(|formats| format!("{formats}; dead-letter replays")),
    }
}

fn rule(text: &str) -> Result<(Glob, Format), String> {
    let (pattern, format) = text.rsplit_once('=').ok_or("give a rule such as `*.log=text`")?;
    Ok((Glob::new(pattern).map_err(|error| error.to_string())?, format.parse()?))
}

fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or `tab`".into()),
    }
}

fn encoding(text: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(text.as_bytes())
        .ok_or_else(|| "give a name such as `utf-16le`, `windows-1252` or `shift_jis`".into())
}

impl KeySettings {
    pub fn reading(&self, decode: &DecodeSettings) -> Result<Reading> {
        let format = decode.format.clone().map_or(Some(Format::Auto), |format| format.0);
        let (default, rules) = (DecodeOptions::default(), self.format_rule.iter());
        Ok(Reading {
            replay: format.is_none().then(Replay::default),
            format: format.unwrap_or_default(),
            rules: rules
                .map(|Rule((glob, format))| (glob.compile_matcher(), format.clone()))
                .collect(),
            include: values::glob_set("--include", &self.include)?,
            exclude: values::glob_set("--exclude", &self.exclude)?,
            decode: Arc::new(DecodeOptions {
                max_record_bytes: decode
                    .max_record_size
                    .map_or(default.max_record_bytes, |size| size.0),
                max_depth: decode.max_depth.map_or(default.max_depth, |count| count.0 as usize),
                max_expansion: decode.max_expansion.map_or(default.max_expansion, |count| count.0),
                encoding: decode.encoding.as_ref().map(|encoding| encoding.0),
                csv_delimiter: decode.csv_delimiter.as_ref().map(|delimiter| delimiter.0),
                csv_header: decode.csv_header.unwrap_or_default(),
                earlier_limits: None,
            }),
        })
    }
}
