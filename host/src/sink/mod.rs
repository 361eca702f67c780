//! Destinations, and the sender that batches records for them. Records go from `sender` through
//! `driver` and `writer` to a `Sink`, and each file's answer comes back as a value.

mod commits;
mod contract;
mod delivery;
mod destination;
mod direct;
mod driver;
mod folder;
mod freshness;
mod glue;
mod health;
mod http;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod names;
mod options;
mod parquet;
mod parquet_files;
mod parquet_writer;
mod plan;
mod preview;
mod s3;
mod sender;
mod split;
mod sqs;
mod stdout;
mod transaction;
mod uploads;
mod writer;

pub(crate) use contract::{Miss, Profile, Sink, Written};
pub(crate) use delivery::{Delivery, Originals, Provenance, ReadAs, Step, input_of};
pub(crate) use destination::{Custom, Destination};
pub(crate) use driver::Refusals;
pub(crate) use http::Api;
pub(crate) use lines::{Compression, as_line};
pub(crate) use names::{RunId, is_delivery_name};
pub(crate) use options::{
    FileFormat, FileOptions, HttpBody, HttpOptions, KafkaOptions, Sasl, SinkOptions,
};
pub(crate) use plan::Refused;
pub(crate) use sender::{SendOptions, Sender};
pub(crate) use transaction::Transactional;
pub(crate) use writer::{OnFailure, Role, Writer};
#[cfg(test)]
pub(crate) use {contract::Blame, delivery::Piece, plan::Plan};
