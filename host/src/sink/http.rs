//! NDJSON by POST. Only a 2xx is a delivery. Errors name the host alone, since a path, a query or a
//! header may hold a secret. For the same reason those are blanked out where a reply quotes them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{percent_decode, percent_decode_str};
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Url};

use super::contract::{Blame, Profile, Sink, Written};
use super::delivery::Delivery;
use super::lines::{Compression, Compressor, Style};
use super::options::SinkOptions;
use crate::aws::{Call, CallError};
use crate::error::{Error, Result, with_causes};
use crate::pool::Cpu;

const MAX_REPLY_BYTES: usize = 64 << 10;
/// A shorter part of a URL or a header is a plain word, such as `Bearer` or `ingest`.
const MIN_SECRET_BYTES: usize = 7;

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
    compression: Compression,
    lanes: u32,
    cpu: Cpu,
    call: Call,
    /// The longest first.
    secrets: Vec<String>,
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
            secrets: secrets(url, &options.http_headers),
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
        let mut body = Vec::new();
        while body.len() < MAX_REPLY_BYTES
            && let Ok(Some(chunk)) = reply.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        if reply.status().is_success() {
            return Ok(());
        }
        let wait =
            reply.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
        let blank = |text: String, secret: &String| text.replace(secret, "…");
        let text =
            self.secrets.iter().fold(percent_decode(&body).decode_utf8_lossy().into(), blank);
        Err(self.call.status_error(reply.status().as_u16(), wait).with_reply(&text))
    }
}

/// All that the operator has put into a request, whole and in parts, as sent and as decoded.
fn secrets(url: &Url, headers: &HeaderMap) -> Vec<String> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = url
        .password()
        .map(|password| BASE64_STANDARD.encode(decoded(&format!("{}:{password}", url.username()))));
    let values =
        headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let values: Vec<_> = values.collect();
    let basic = values.iter().filter_map(|value| {
        String::from_utf8(BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok()?).ok()
    });
    let passwords = basic.filter_map(|login| Some(login.split_once(':')?.1.into()));
    let wholes: Vec<_> = values
        .iter()
        .cloned()
        .chain(passwords)
        .chain(login)
        .chain([url.password(), url.query()].into_iter().flatten().map(String::from))
        .collect();
    let texts = wholes.iter().map(String::as_str).chain([url.path()]);
    let parts = texts
        .flat_map(|text| text.split([' ', '/', '&', '=', ';']))
        // A token can itself hold slashes.
        .chain(values.iter().flat_map(|value| value.split(' ')))
        .filter(|part| part.len() >= MIN_SECRET_BYTES);
    let all = wholes.iter().map(String::as_str).chain(parts).filter(|text| !text.is_empty());
    let mut all: Vec<_> = all.flat_map(|text| [text.into(), decoded(text)]).collect();
    all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    all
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
