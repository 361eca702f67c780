//! Turns bytes into records, a step at a time and with no I/O. How the bytes are cut into chunks
//! never changes the records.

pub(crate) mod arrow_json;
mod avro;
mod binary;
mod codec;
mod csv;
mod decoder;
mod framer;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod json;
mod layers;
mod lines;
mod numbering;
mod options;
pub(crate) mod parquet;
mod sniff;
mod transcode;
mod w3c;

pub(crate) use self::parquet::{ParquetRows, ParquetStep, is_guarding};
pub(crate) use codec::compression_of;
pub(crate) use decoder::{Decoder, Step};
pub(crate) use framer::{Decoded, SkippedLines, text_of, texts_of};
pub(crate) use json::members::{each_element, each_member, unquoted};
pub(crate) use numbering::{LARGEST_RECORD_BYTES, Numbering};
pub(crate) use options::{CsvHeader, DecodeOptions, Format, MultilineStart};

/// Why the rest of an object can't be read, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct DecodeError(pub String);

#[cfg(test)]
pub(crate) mod tests;
