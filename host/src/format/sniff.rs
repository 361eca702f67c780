//! Chooses a format by an object's first bytes. Its name only tips a close call.

use super::csv::Csv;
use super::framer::Framer;
use super::json::Json;
use super::lines::{LineCutter, Lines};
use super::w3c::W3c;
use super::{DecodeError, DecodeOptions, Format};

/// Every choice is made on this much, so that it can't depend on how the bytes arrive.
pub(super) const HEAD_BYTES: usize = 64 << 10;

const FOREIGN: [(usize, &[u8], &str); 18] = [
    (0, b"PK\x03\x04", "a zip archive or an Office file"),
    (0, b"PK\x05\x06", "a zip archive"),
    (257, b"ustar\0", "a tar archive"),
    (257, b"ustar  \0", "a tar archive"),
    (0, b"7z\xbc\xaf", "a 7z archive"),
    (0, b"\xfd7zXZ\0", "compressed with xz"),
    (0, b"\x04\x22\x4d\x18", "compressed with LZ4"),
    (0, b"Obj\x01", "an Avro file"),
    (0, b"ARROW1\0", "an Arrow file"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (0, b"GIF87a", "a GIF image"),
    (0, b"GIF89a", "a GIF image"),
    (0, b"%PDF-", "a PDF document"),
    (0, b"\xd0\xcf\x11\xe0", "an Office file"),
    (0, b"SQLite format 3\0", "an SQLite database"),
    (0, b"<?xml ", "an XML document"),
    (0, b"\xff\xfe\0\0", "text in UTF-32"),
];

/// The start of an object.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub bytes: &'a [u8],
    /// Whether nothing follows.
    pub is_whole: bool,
}

fn is_binary(head: &[u8]) -> bool {
    // Left out: Hive's separators, white space, terminal colours and ASCII's own separators.
    let controls = head.iter().filter(|byte| matches!(byte, 0 | 4..=6 | 14..=26)).count();
    controls * 40 > head.len() && controls > 1
}

pub(super) fn is_parquet(head: &[u8]) -> bool {
    // A page header or the footer follows, and both begin with a Thrift integer.
    head.starts_with(b"PAR1\x15")
        || head.starts_with(b"PAR1") && is_binary(&head[..head.len().min(256)])
}

pub(super) fn refuse_foreign(head: &[u8]) -> Result<(), DecodeError> {
    let known = FOREIGN
        .iter()
        .find(|(at, magic, _)| head.get(*at..).is_some_and(|bytes| bytes.starts_with(magic)));
    let sample = &head[..head.len().min(4096)];
    let what = match known {
        Some((.., what)) => what,
        None if !is_binary(sample) => return Ok(()),
        None if head.starts_with(b"ORC") => "an ORC file",
        None if head.starts_with(b"PARE") => "an encrypted Parquet file",
        None => "binary data of an unknown kind",
    };
    Err(DecodeError(format!(
        "it is {what}, which penstock does not read; convert it, leave it out with `--exclude`, \
         or force its lines through with `--format text`"
    )))
}

/// The last extension that is not a codec's, in lower case.
fn extension(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    let is_codec =
        |part: &str| ["gz", "gzip", "zst", "zstd", "bz2", "sz", "snappy"].contains(&part);
    let parts: Vec<_> = name.split('.').skip(1).collect();
    parts.into_iter().rfind(|part| !is_codec(part)).unwrap_or_default().into()
}

pub(super) fn framer(
    head: Head<'_>,
    format: &Format,
    name: &str,
    options: &DecodeOptions,
) -> Result<Box<dyn Framer>, DecodeError> {
    let text = || Box::new(Lines(LineCutter::new(options.max_record_bytes)));
    Ok(match format {
        Format::Text => text(),
        Format::Json | Format::JsonAt(_) | Format::Ndjson => {
            Box::new(Json::new(head, format, options))
        }
        Format::Csv => Box::new(Csv::named(head, b',', options)?),
        Format::Tsv => Box::new(Csv::named(head, b'\t', options)?),
        Format::W3c => Box::new(W3c::new(options)),
        Format::Parquet => {
            return Err(DecodeError("it is not Parquet; leave `--format` at `auto`".into()));
        }
        Format::Auto => {
            let extension = extension(name);
            let is_named_json = ["json", "jsonl", "ndjson"].contains(&&*extension);
            let named = match &*extension {
                _ if Json::recognises(head, is_named_json) => Format::Json,
                _ if W3c::recognises(head) => Format::W3c,
                "csv" | "psv" => Format::Csv,
                "tsv" | "tab" => Format::Tsv,
                _ => {
                    return Ok(Csv::unnamed(head, options)
                        .map_or_else(|| text() as _, |csv| Box::new(csv) as _));
                }
            };
            framer(head, &named, name, options)?
        }
    })
}
