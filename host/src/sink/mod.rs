//! Destinations, and the sender that batches records for them. Records go from `sender` through
//! `driver` and `writer` to a `Sink`, and each file's answer comes back as a value.

mod contract;
mod delivery;
mod destination;
mod direct;
mod driver;
mod folder;
mod glue;
mod health;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod names;
mod options;
mod parquet;
mod parquet_files;
mod plan;
mod preview;
mod s3;
mod sender;
mod split;
mod sqs;
mod stdout;
mod uploads;
mod writer;

pub(crate) use contract::{Miss, Profile, Sink, Written};
pub(crate) use delivery::{Delivery, Originals, Provenance, ReadAs};
pub(crate) use destination::{Custom, Destination};
pub(crate) use driver::Refusals;
pub(crate) use folder::{create_folder, sync_up_to};
pub(crate) use http::Api;
pub(crate) use lines::{Compression, as_line};
pub(crate) use names::{RunId, is_delivery_name};
pub(crate) use options::{
    FileFormat, FileOptions, HttpBody, HttpOptions, KafkaOptions, Sasl, SinkOptions,
};
pub(crate) use plan::Refused;
pub(crate) use sender::{SendOptions, Sender};
pub(crate) use writer::{OnFailure, Role, Writer};
#[cfg(test)]
pub(crate) use {contract::Blame, delivery::Piece, plan::Plan};
