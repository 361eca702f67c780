//! The sinks that deliver by HTTP. They share one client, and each speaks its own protocol.

mod bulk;
mod client;
mod fields;
mod otlp;
mod plain;
mod service;
mod splunk;

pub(super) use bulk::Bulk;
pub(super) use otlp::Otlp;
pub(super) use plain::Endpoint;
pub(crate) use service::{Api, Service};
pub(super) use splunk::Splunk;
