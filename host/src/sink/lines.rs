//! Writes records one a line, compressed if asked.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use flate2::write::GzEncoder;

use super::delivery::Delivery;
use crate::record::Packed;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Compression {
    #[default]
    None,
    Gzip,
    Zstd,
    /// For Kafka and Parquet only
    Snappy,
    /// For Kafka only
    Lz4,
}

/// What a file of lines looks like.
#[derive(Clone, Debug, Default)]
pub(crate) struct Style {
    pub compression: Compression,
    /// Set for CSV, whose rows may span lines. Each file starts with it.
    pub csv_header: Option<Arc<[u8]>>,
}

pub(super) enum Compressor<W: Write> {
    None(W),
    Gzip(GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Compressor<W> {
    pub fn new(compression: Compression, output: W) -> io::Result<Self> {
        Ok(match compression {
            // Twice as fast as the usual level, for a few percent in size.
            Compression::Gzip => Self::Gzip(GzEncoder::new(output, flate2::Compression::new(3))),
            Compression::Zstd => Self::Zstd(zstd::Encoder::new(output, 0)?),
            _ => Self::None(output),
        })
    }

    pub fn input(&mut self) -> &mut dyn Write {
        match self {
            Self::None(output) => output,
            Self::Gzip(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }

    pub fn output(&mut self) -> &mut W {
        match self {
            Self::None(output) => output,
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::None(output) => Ok(output),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

impl Style {
    pub(super) fn extension(&self) -> String {
        let codec = match self.compression {
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zst",
            _ => "",
        };
        format!("{}{codec}", if self.csv_header.is_some() { "csv" } else { "ndjson" })
    }

    pub(super) fn begin<W: Write>(&self, output: W) -> io::Result<Compressor<W>> {
        let mut compressor = Compressor::new(self.compression, output)?;
        compressor.input().write_all(self.csv_header.as_deref().unwrap_or_default())?;
        Ok(compressor)
    }

    pub(super) fn write_records(
        &self,
        records: &Packed,
        positions: Range<usize>,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let bytes = records.bytes_of(positions.clone());
        if self.csv_header.is_some() || memchr::memchr_iter(b'\n', bytes).count() == positions.len()
        {
            output.write_all(bytes)
        } else {
            positions.into_iter().try_for_each(|at| output.write_all(&as_line(records.get(at))))
        }
    }

    pub(super) fn write_file(&self, delivery: &Delivery, output: impl Write) -> io::Result<()> {
        let mut compressor = self.begin(io::BufWriter::with_capacity(64 << 10, output))?;
        for (piece, positions) in &delivery.parts {
            self.write_records(&piece.batch.records, positions.clone(), compressor.input())?;
        }
        compressor.finish()?.flush()
    }
}

/// JSON loses its line breaks, and anything else that has some becomes a JSON string.
pub(crate) fn as_line(record: &[u8]) -> Vec<u8> {
    let mut line = Vec::with_capacity(record.len() + 1);
    if !record.contains(&b'\n') {
        line.extend_from_slice(record);
    } else if serde_json::from_slice::<serde::de::IgnoredAny>(record).is_ok() {
        record
            .split(|&byte| byte == b'\n')
            .for_each(|part| line.extend_from_slice(part.trim_ascii()));
    } else {
        line.push(b'"');
        for &byte in record {
            match byte {
                b'\n' => line.extend_from_slice(b"\\n"),
                b'"' | b'\\' => line.extend_from_slice(&[b'\\', byte]),
                ..0x20 => line.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
                _ => line.push(byte),
            }
        }
        line.push(b'"');
    }
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_with_line_breaks_stays_one_line() {
        assert_eq!(super::as_line(b"{\r\n  \"a b\": 1.0\n}\n"), b"{\"a b\": 1.0}\n");
        assert_eq!(super::as_line(b"say \"hi\"\r\nbye"), b"\"say \\\"hi\\\"\\u000d\\nbye\"\n");
    }
}
