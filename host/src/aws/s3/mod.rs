//! Single tries of the S3 calls, each sent to its bucket's region.

use std::fmt;
use std::num::NonZero;
use std::sync::Mutex;
use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{EncodingType, RequestPayer};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use lru::LruCache;
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;

use super::{Call, CallError};
use crate::error::with_causes;
use crate::sync::lock;

/// For a reply's headers, and for each chunk of its body.
const TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_UPLOAD_BYTES_PER_SECOND: usize = 256 << 10;
/// S3's own limits. A request with far more can't even be built.
const MAX_BUCKET_BYTES: usize = 255;
const MAX_KEY_BYTES: usize = 1_024;
const MAX_VERSION_BYTES: usize = 1_024;

/// A key, or a prefix of keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct S3Path {
    pub bucket: String,
    pub key: String,
}

impl S3Path {
    /// Everything after the bucket is the key as it stands.
    pub fn parse(url: &str) -> Option<Self> {
        let rest = ["s3://", "s3a://", "s3n://"]
            .into_iter()
            .find_map(|scheme| url.strip_prefix(scheme))?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        (!bucket.is_empty()).then(|| Self { bucket: bucket.into(), key: key.into() })
    }

    pub fn with_key(&self, key: impl Into<String>) -> Self {
        Self { bucket: self.bucket.clone(), key: key.into() }
    }

    /// The prefix of what lies in this folder, since `month=1` would also list `month=10`.
    pub fn as_folder(&self) -> Self {
        let slash = if self.key.is_empty() || self.key.ends_with('/') { "" } else { "/" };
        self.with_key(format!("{}{slash}", self.key))
    }

    fn call(&self, operation: &'static str, action: &'static str) -> Call {
        Call { service: "s3", operation, resource: self.to_string().into(), action }
    }

    /// For names that come from a message or a letter, which may hold anything.
    fn check(&self, version: Option<&str>, call: &Call) -> Result<(), CallError> {
        let parts = [
            ("bucket's name", Some(&*self.bucket), MAX_BUCKET_BYTES),
            ("key", Some(&*self.key), MAX_KEY_BYTES),
            ("version", version, MAX_VERSION_BYTES),
        ];
        for (part, text, most) in parts {
            if let Some(length) = text.map(str::len).filter(|length| !(1..=most).contains(length)) {
                let why = format!(
                    "its {part} has {length} bytes, where S3 allows 1 to {most}; correct what announced it"
                );
                return Err(call.coded_error("InvalidObjectName", why));
            }
        }
        Ok(())
    }
}

impl fmt::Display for S3Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "s3://{}/{}", self.bucket, self.key)
    }
}

/// Settings for every object call.
#[derive(Clone, Debug, Default)]
pub(crate) struct ObjectAccess {
    pub expected_owner: Option<String>,
    pub requester_pays: bool,
    pub customer_key: Option<CustomerKey>,
    /// As the user gave them, and compiled.
    pub allowed_buckets: Option<(Vec<String>, globset::GlobSet)>,
}

impl ObjectAccess {
    /// Whether objects may be read from it.
    pub fn allows(&self, bucket: &str) -> bool {
        self.allowed_buckets.as_ref().is_none_or(|(_, allowed)| allowed.is_match(bucket))
    }
}

/// An SSE-C key and its MD5, both in base64.
#[derive(Clone)]
pub(crate) struct CustomerKey(String, String);

impl CustomerKey {
    /// `None` unless `text` is 256 bits in base64.
    pub fn from_base64(text: &str) -> Option<Self> {
        let key = BASE64_STANDARD.decode(text.trim()).ok().filter(|key| key.len() == 32)?;
        Some(Self(text.trim().into(), BASE64_STANDARD.encode(Md5::digest(key))))
    }
}

impl fmt::Debug for CustomerKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("CustomerKey(…)")
    }
}

macro_rules! in_bucket {
    ($request:expr, $path:expr, $access:expr) => {
        ($request.bucket(&$path.bucket))
            .set_expected_bucket_owner($access.expected_owner.clone())
            .set_request_payer($access.requester_pays.then_some(RequestPayer::Requester))
    };
}

macro_rules! with_key {
    ($request:expr, $access:expr) => {
        $request
            .set_sse_customer_algorithm($access.customer_key.as_ref().map(|_| "AES256".into()))
            .set_sse_customer_key($access.customer_key.as_ref().map(|key| key.0.clone()))
            .set_sse_customer_key_md5($access.customer_key.as_ref().map(|key| key.1.clone()))
    };
}

macro_rules! on_object {
    ($request:expr, $path:expr, $access:expr) => {
        with_key!(in_bucket!($request, $path, $access).key(&$path.key), $access)
    };
}

// Below the macros, which they use.
mod multipart;
#[cfg(feature = "sql")]
pub(crate) mod select;

pub(crate) struct S3 {
    home: Client,
    is_custom: bool,
    access: ObjectAccess,
    regional: Mutex<LruCache<String, Client>>,
    /// As S3 itself has reported them.
    bucket_regions: Mutex<LruCache<String, String>>,
}

/// A reply to GetObject whose body is still to come.
pub(crate) struct Download {
    pub call: Call,
    pub etag: Option<String>,
    pub version: Option<String>,
    /// In seconds since 1970.
    pub modified: Option<i64>,
    /// Where the body starts in the object.
    pub start: u64,
    /// Of the whole object.
    pub size: Option<u64>,
    body: ByteStream,
}

#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub key: String,
    pub size: u64,
    pub etag: Option<String>,
    /// In seconds since 1970.
    pub modified: Option<i64>,
}

/// What must be true of a key for a write to it to happen.
#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Absent,
    HasEtag(String),
}

impl S3 {
    pub(super) fn new(config: &SdkConfig, is_custom: bool, access: ObjectAccess) -> Self {
        // Any region will do to begin with, since S3 names the right one.
        let region = config.region().cloned().unwrap_or(Region::from_static("us-east-1"));
        let mut builder =
            aws_sdk_s3::config::Builder::from(config).region(region).force_path_style(is_custom);
        if is_custom {
            // Several compatible stores refuse the checksums that the SDK adds by default.
            builder = (builder
                .request_checksum_calculation(RequestChecksumCalculation::WhenRequired))
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        }
        Self {
            home: Client::from_conf(builder.build()),
            is_custom,
            access,
            regional: Mutex::new(LruCache::new(const { NonZero::new(64).unwrap() })),
            bucket_regions: Mutex::new(LruCache::new(const { NonZero::new(1024).unwrap() })),
        }
    }

    pub fn allows(&self, bucket: &str) -> bool {
        self.access.allows(bucket)
    }

    fn client(&self, region: Option<&str>) -> Client {
        // A region ends up in a host name, and may come from a message.
        let is_name = |region: &&str| {
            (1..64).contains(&region.len())
                && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let home = self.home.config();
        let Some(region) = region
            .filter(is_name)
            .filter(|&region| home.region().map(Region::as_ref) != Some(region))
        else {
            return self.home.clone();
        };
        let connect =
            || Client::from_conf(home.to_builder().region(Region::new(region.to_owned())).build());
        lock(&self.regional).get_or_insert(region.to_owned(), connect).clone()
    }

    /// Sends a request, and once more if S3 answers that the bucket is elsewhere.
    async fn in_region<T, F>(
        &self,
        bucket: &str,
        hint: Option<&str>,
        send: impl Fn(Client) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let known = lock(&self.bucket_regions).get(bucket).cloned();
        let mut hint = hint.filter(|_| !self.is_custom && known.is_none());
        let (tried, error) = loop {
            let client = self.client(known.as_deref().or(hint));
            let tried = client.config().region().map(Region::to_string);
            let error = match send(client).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // A message may name a region that does not exist, or that the account does not use.
            let may_be_wrong =
                error.is_unreachable() || error.has_code(&["InvalidToken", "InvalidAccessKeyId"]);
            let is_home = tried.as_deref() == self.home.config().region().map(Region::as_ref);
            if !may_be_wrong || is_home || hint.take().is_none() {
                break (tried, error);
            }
        };
        match &error.bucket_region {
            Some(region)
                if matches!(error.status, Some(301 | 307 | 400))
                    && tried.as_ref() != Some(region) =>
            {
                lock(&self.bucket_regions).put(bucket.into(), region.clone());
                send(self.client(Some(region))).await
            }
            _ => Err(error),
        }
    }

    /// `range` is the value of a Range header. `region` is a hint.
    pub async fn get(
        &self,
        path: &S3Path,
        region: Option<&str>,
        version: Option<&str>,
        if_match: Option<&str>,
        range: Option<&str>,
    ) -> Result<Download, CallError> {
        let call = path.call(
            "GetObject",
            if version.is_some() { "s3:GetObjectVersion" } else { "s3:GetObject" },
        );
        path.check(version, &call)?;
        let send = |client: Client| {
            let request = (on_object!(client.get_object(), path, self.access))
                .set_version_id(version.map(String::from))
                .set_if_match(if_match.map(|etag| format!("\"{etag}\"")))
                .set_range(range.map(String::from));
            call.send(TIMEOUT, request.send())
        };
        let reply = self.in_region(&path.bucket, region, send).await?;
        let span = reply.content_range.as_deref().and_then(|range| {
            let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
            Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
        });
        let (start, size) = span.unwrap_or((0, reply.content_length.map(|length| length as u64)));
        let version = reply.version_id.filter(|version| version != "null");
        Ok(Download {
            call,
            etag: reply.e_tag.map(unquote),
            version,
            modified: reply.last_modified.map(|time| time.secs()),
            start,
            size,
            body: reply.body,
        })
    }

    /// One page of keys, and the token for the next.
    pub async fn list(
        &self,
        prefix: &S3Path,
        token: Option<&str>,
    ) -> Result<(Vec<Listed>, Option<String>), CallError> {
        let call = prefix.call("ListObjectsV2", "s3:ListBucket");
        let send = |client: Client| {
            let request = (in_bucket!(client.list_objects_v2(), prefix, self.access)
                .prefix(&prefix.key))
            // XML can't carry the control characters that a key may hold.
            .encoding_type(EncodingType::Url)
            .set_continuation_token(token.map(String::from));
            call.send(TIMEOUT, request.send())
        };
        let reply = self.in_region(&prefix.bucket, None, send).await?;
        let is_encoded = reply.encoding_type == Some(EncodingType::Url);
        let decode = |key: String| {
            if is_encoded {
                percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
            } else {
                key
            }
        };
        let objects = reply.contents.unwrap_or_default().into_iter().map(|object| Listed {
            key: decode(object.key.unwrap_or_default()),
            size: object.size.unwrap_or(0) as u64,
            etag: object.e_tag.map(unquote),
            modified: object.last_modified.map(|time| time.secs()),
        });
        Ok((objects.collect(), reply.next_continuation_token.filter(|token| !token.is_empty())))
    }

    pub async fn put(&self, path: &S3Path, body: Bytes) -> Result<(), CallError> {
        self.put_if(path, body, None).await.map(drop)
    }

    /// Returns the new ETag. A condition that is not met fails with the status 412.
    pub async fn put_if(
        &self,
        path: &S3Path,
        body: Bytes,
        condition: Option<&Condition>,
    ) -> Result<String, CallError> {
        let call = path.call("PutObject", "s3:PutObject");
        let timeout = upload_timeout(&body);
        let send = |client: Client| {
            let request =
                on_object!(client.put_object(), path, self.access).body(body.clone().into());
            let request = match condition {
                Some(Condition::Absent) => request.if_none_match("*"),
                Some(Condition::HasEtag(etag)) => request.if_match(format!("\"{etag}\"")),
                None => request,
            };
            call.send(timeout, request.send())
        };
        let reply = self.in_region(&path.bucket, None, send).await?;
        Ok(reply.e_tag.map(unquote).unwrap_or_default())
    }

    pub async fn delete(&self, path: &S3Path) -> Result<(), CallError> {
        let call = path.call("DeleteObject", "s3:DeleteObject");
        let send = |client: Client| {
            let request = in_bucket!(client.delete_object(), path, self.access).key(&path.key);
            call.send(TIMEOUT, request.send())
        };
        self.in_region(&path.bucket, None, send).await.map(drop)
    }
}

impl Download {
    /// `None` at the end of the body.
    pub async fn next(&mut self) -> Result<Option<Bytes>, CallError> {
        match tokio::time::timeout(TIMEOUT, self.body.try_next()).await {
            Ok(chunk) => {
                chunk.map_err(|error| self.call.transport_error("body", with_causes(&error)))
            }
            Err(_) => Err(self.call.transport_error(
                "timeout",
                format!("the body stalled for {} s", TIMEOUT.as_secs()),
            )),
        }
    }
}

fn upload_timeout(body: &[u8]) -> Duration {
    TIMEOUT + Duration::from_secs((body.len() / SLOWEST_UPLOAD_BYTES_PER_SECOND) as u64)
}

/// Events give ETags without the quotes that the API has.
fn unquote(etag: String) -> String {
    etag.trim_matches('"').into()
}
