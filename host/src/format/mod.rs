//! Turns bytes into records, a step at a time and with no I/O. How the bytes are cut into chunks
//! never changes the records.

mod codec;
mod decoder;
mod framer;
mod layers;
mod lines;

pub(crate) use decoder::{Decoder, Step};
pub(crate) use framer::Decoded;

#[derive(Clone, Debug)]
pub(crate) struct DecodeOptions {
    pub max_record_bytes: usize,
}

/// Why the rest of an object can't be read, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct DecodeError(pub String);
