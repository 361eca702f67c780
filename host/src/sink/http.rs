//! NDJSON by POST. Only a 2xx is a delivery. Errors name the host alone, since a path, a query, a
//! header or a reply may hold a secret.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Url};

use super::lines::{Compressor, as_line};
use super::{Compression, Delivery, Profile, Sink, SinkOptions};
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

    async fn post(&self, delivery: &Arc<Delivery>, run: Range<usize>) -> Result<(), CallError> {
        let key = format!("{}-{}-{}", delivery.id, run.start, run.end);
        let (delivery, compression) = (delivery.clone(), self.compression);
        let encode = move || {
            let mut body = Compressor::new(compression, Vec::new())?;
            let records = delivery.records().skip(run.start).take(run.len());
            let lines: Vec<u8> = records
                .flat_map(|(piece, position)| as_line(piece.batch.records.get(position)))
                .collect();
            body.input().write_all(&lines)?;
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
            has_partitions: true,
            ..Profile::FILES
        }
    }

    /// Lanes, each with one request in flight, so that a key keeps its order.
    fn known_partitions(&self, _: &str) -> Option<u32> {
        Some(self.lanes)
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<(), CallError> {
        delivery.write_runs(|run| self.post(delivery, run), |error| error.status == Some(413)).await
    }
}
