//! The flags that say which objects are read, and as what.

use std::sync::Arc;

use clap::{Args, value_parser};
use encoding_rs::Encoding;
use globset::{Glob, GlobMatcher};

use super::values;
use crate::error::Result;
use crate::format::{CsvHeader, DecodeOptions, Format};
use crate::pipeline::Reading;

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct KeyArgs {
    /// The format of keys that match, such as `*.log=text`. The first rule that matches wins
    #[arg(long, value_name = "PATTERN=FORMAT", value_parser = rule)]
    format_rule: Vec<(GlobMatcher, Format)>,
    /// Read only keys that match. `*` matches any text, `/` too
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Skip keys that match. A message that announces one is deleted
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct DecodeArgs {
    /// auto, json, json:PATH (the array at a dotted path), ndjson, text, csv, tsv, w3c, parquet, or
    /// dead-letter to replay dead letters
    #[arg(long, default_value = "auto", value_parser = source_format)]
    format: SourceFormat,
    /// One character, or `tab` [default: whichever of comma, semicolon, tab and pipe fits]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    csv_delimiter: Option<u8>,
    /// Whether a table's first row names its columns
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    csv_header: CsvHeader,
    /// Of text without a byte order mark, such as `shift_jis` [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Larger records are rejected
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = values::size_within_a_batch)]
    max_record_size: usize,
    /// JSON records that are nested deeper are rejected
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = value_parser!(u32).range(1..))]
    max_depth: u32,
    /// An object is refused once it has grown past 256 MiB and this many times its stored size
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u64).range(1..))]
    max_expansion: u64,
}

#[derive(Clone)]
enum SourceFormat {
    Data(Format),
    DeadLetters,
}

fn source_format(text: &str) -> Result<SourceFormat, String> {
    match text {
        "dead-letter" => Ok(SourceFormat::DeadLetters),
        _ => text
            .parse()
            .map(SourceFormat::Data)
            .map_err(|formats| format!("{formats}; dead-letter replays")),
    }
}

fn rule(text: &str) -> Result<(GlobMatcher, Format), String> {
    let (pattern, format) = text.rsplit_once('=').ok_or("give a rule such as `*.log=text`")?;
    Ok((Glob::new(pattern).map_err(|error| error.to_string())?.compile_matcher(), format.parse()?))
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

impl KeyArgs {
    pub fn reading(&self, decode: &DecodeArgs) -> Result<Reading> {
        let (is_replay, format) = match &decode.format {
            SourceFormat::Data(format) => (false, format.clone()),
            SourceFormat::DeadLetters => (true, Format::Auto),
        };
        Ok(Reading {
            is_replay,
            format,
            rules: self.format_rule.clone(),
            include: values::glob_set("--include", &self.include)?,
            exclude: values::glob_set("--exclude", &self.exclude)?,
            decode: Arc::new(DecodeOptions {
                max_record_bytes: decode.max_record_size,
                max_depth: decode.max_depth as usize,
                max_expansion: decode.max_expansion,
                encoding: decode.encoding,
                csv_delimiter: decode.csv_delimiter,
                csv_header: decode.csv_header,
            }),
        })
    }
}
