//! NDJSON by POST. Only a 2xx is a delivery. Errors name the host alone, since a path, a query, a
//! header or a reply may hold a secret.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Url};

use super::contract::{Blame, Profile, Sink, Written};
use super::delivery::Delivery;
use super::lines::{Compression, Compressor, Style};
use super::options::SinkOptions;
use crate::aws::{Call, CallError};
use crate::error::{Error, Result, with_causes};
use crate::pool::Cpu;

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
    compression: Compression,
    lanes: u32,
    cpu: Cpu,
    call: Call,
}

impl Endpoint {
    pub fn open(url: &Url, options: &SinkOptions, cpu: Cpu) -> Result<Self> {
        let client = (Client::builder().redirect(reqwest::redirect::Policy::none()))
            .user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(5))
            .timeout(options.request_timeout);
        // Plain HTTP must work on a machine that has no certificates.
        let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
        let client = client.build().map_err(|error| {
            Error::Failed(format!("HTTP can't be set up: {}", with_causes(&error)))
        })?;
        let compression = options.compression.unwrap_or_default();
        let mut headers = HeaderMap::from_iter([(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-ndjson"),
        )]);
        match compression {
            Compression::Gzip => headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip")),
            Compression::Zstd => headers.insert(CONTENT_ENCODING, HeaderValue::from_static("zstd")),
            _ => None,
        };
        headers.extend(options.http_headers.clone());
        let call = Call {
            service: "http",
            operation: "POST",
            resource: url.origin().ascii_serialization().into(),
            action: "",
        };
        Ok(Self {
            client,
            url: url.clone(),
            headers,
            compression,
            lanes: options.http_lanes,
            cpu,
            call,
        })
    }

    async fn post(&self, delivery: &Arc<Delivery>) -> Result<(), CallError> {
        // The count tells it from an earlier try that a FIFO group has cut short since.
        let key = format!("{}-0-{}", delivery.id, delivery.len());
        let (delivery, compression) = (delivery.clone(), self.compression);
        let encode = move || {
            let mut body = Compressor::new(compression, Vec::new())?;
            for (piece, positions) in &delivery.parts {
                Style::default().write_records(
                    &piece.batch.records,
                    positions.clone(),
                    body.input(),
                )?;
            }
            body.finish()
        };
        let body = self.cpu.run(encode).await.map_err(|error| self.call.io_error(&error))?;
        let request = self.client.post(self.url.clone()).headers(self.headers.clone());
        let mut reply =
            request.header("idempotency-key", key).body(body).send().await.map_err(|error| {
                let kind = if error.is_connect() {
                    "connect"
                } else if error.is_timeout() {
                    "timeout"
                } else {
                    "io"
                };
                self.call.transport_error(kind, with_causes(&error.without_url()))
            })?;
        // Read to its end, so that the connection can be used again.
        for _ in 0..16 {
            if !matches!(reply.chunk().await, Ok(Some(_))) {
                break;
            }
        }
        if reply.status().is_success() {
            return Ok(());
        }
        let wait =
            reply.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
        Err(self.call.status_error(reply.status().as_u16(), wait))
    }
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until = || {
        (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now())
            .to_std()
            .ok()
    };
    text.trim()
        .parse::<u32>()
        .ok()
        .map(|seconds| Duration::from_secs(seconds.into()))
        .or_else(until)
}

#[async_trait]
impl Sink for Endpoint {
    fn profile(&self) -> Profile {
        Profile {
            batch_bytes: 1 << 20,
            linger: Duration::from_millis(200),
            writes_in_flight: 1,
            has_routes: false,
            ..Profile::FILES
        }
    }

    /// Lanes, each with one request in flight, so that a key keeps its order.
    fn known_partitions(&self, _: &str) -> Option<u32> {
        Some(self.lanes)
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError> {
        self.post(delivery).await.map(|()| Written::default())
    }

    fn blame(&self, error: &CallError) -> Option<Blame> {
        match error.status? {
            413 => Some(Blame::Size),
            400 | 422 => Some(Blame::Content),
            _ => None,
        }
    }
}
