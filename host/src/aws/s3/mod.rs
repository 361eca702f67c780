//! The S3 calls, each sent to its bucket's region. Each makes one attempt, and the caller retries.

use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{EncodingType, OptionalObjectAttributes, RequestPayer};

use bytes::Bytes;
use lru::LruCache;

use percent_encoding::percent_decode_str;

use super::{Call, CallError};
use crate::error::with_causes;
use crate::stats::Stats;
use crate::sync::lock;

/// For a reply's headers, and for each chunk of its body.
const TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_UPLOAD_BYTES_PER_SECOND: usize = 256 << 10;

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

/// Begins an object. A kind of encryption that is asked for takes the place of an SSE-C key.
macro_rules! new_object {
    ($request:expr, $path:expr, $access:expr, $options:expr) => {{
        let request = (in_bucket!($request, $path, $access).key(&$path.key))
            .set_server_side_encryption($options.encryption.clone())
            .set_ssekms_key_id($options.kms_key.clone())
            .set_acl($options.acl.clone())
            .set_storage_class($options.storage_class.clone());
        if $options.encryption.is_some() { request } else { with_key!(request, $access) }
    }};
}

mod access;
mod path;

pub(crate) use access::{CustomerKey, ObjectAccess, WriteOptions};
pub(crate) use path::S3Path;

// Below the macros, which they use.
mod multipart;
#[cfg(feature = "sql")]
pub(crate) mod select;

/// One pipeline's access to S3.
pub(crate) struct S3 {
    clients: Arc<S3Clients>,
    access: ObjectAccess,
    stats: Arc<Stats>,
}

/// The S3 clients that all pipelines with one identity share.
pub(super) struct S3Clients {
    config: SdkConfig,
    home: Client,
    is_custom: bool,
    /// Clients whose region, signing or addressing differs from that of `home`.
    others: Mutex<LruCache<ClientKey, Client>>,
    /// The region of each bucket, as S3 has reported it.
    bucket_regions: Mutex<LruCache<String, String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum RequestKind<'a> {
    /// `region` is a hint.
    Read {
        region: Option<&'a str>,
    },
    /// A read of what the pipeline has written. It is signed even where other reads are not.
    ReadBack,
    Write,
}

/// The settings in which a client can differ from the home client.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientKey {
    /// `None` for the home region.
    region: Option<String>,
    is_unsigned: bool,
    /// Set for an access point at a custom endpoint, since a path-style URL can't name one.
    needs_own_host: bool,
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
    /// The size of the whole object, even if only a range was asked for.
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
    /// Whether it must be restored before it can be read.
    pub is_archived: bool,
}

/// What must be true of a key for a write to it to happen.
#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Absent,
    HasEtag(String),
}

fn client_builder(config: &SdkConfig, is_custom: bool) -> aws_sdk_s3::config::Builder {
    // Any region will do to begin with, since S3's reply names the right one.
    let region = config.region().cloned().unwrap_or(Region::from_static("us-east-1"));
    let builder =
        aws_sdk_s3::config::Builder::from(config).region(region).force_path_style(is_custom);
    if !is_custom {
        return builder;
    }
    // Several compatible stores refuse the checksums that the SDK adds by default.
    (builder.request_checksum_calculation(RequestChecksumCalculation::WhenRequired))
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
}

impl S3Clients {
    pub fn new(config: &SdkConfig, is_custom: bool) -> Self {
        Self {
            config: config.clone(),
            home: Client::from_conf(client_builder(config, is_custom).build()),
            is_custom,
            others: Mutex::new(LruCache::new(const { NonZero::new(64).unwrap() })),
            bucket_regions: Mutex::new(LruCache::new(const { NonZero::new(1024).unwrap() })),
        }
    }
}

impl S3 {
    pub(super) fn new(clients: Arc<S3Clients>, access: ObjectAccess, stats: Arc<Stats>) -> Self {
        Self { clients, access, stats }
    }

    pub fn allows(&self, bucket: &str) -> bool {
        self.access.allows(bucket)
    }

    /// `options` without the settings that would keep us from reading the file back at once.
    pub fn for_reading_back(&self, options: &WriteOptions) -> WriteOptions {
        options.for_reading_back(self.access.customer_key.is_some())
    }

    fn client(&self, path: &S3Path, region: Option<&str>, is_read: bool) -> Client {
        // A region ends up in a host name, and may come from a message.
        let is_name = |region: &&str| {
            (1..64).contains(&region.len())
                && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let home = self.clients.home.config();
        let region = region
            .filter(is_name)
            .filter(|&region| home.region().map(Region::as_ref) != Some(region));
        let is_unsigned = is_read
            && self.access.reads_unsigned
            && !self.access.own_buckets.contains(&path.bucket);
        let needs_own_host = self.clients.is_custom && path.is_in_access_point();
        if region.is_none() && !is_unsigned && !needs_own_host {
            return self.clients.home.clone();
        }
        let connect = || {
            let mut builder = home.to_builder();
            if is_unsigned {
                let mut base = self.clients.config.to_builder();
                base.set_credentials_provider(None);
                builder = client_builder(&base.build(), self.clients.is_custom);
            }
            if let Some(region) = region {
                builder = builder.region(Region::new(region.to_owned()));
            }
            Client::from_conf(
                builder.force_path_style(self.clients.is_custom && !needs_own_host).build(),
            )
        };
        let key = ClientKey { region: region.map(String::from), is_unsigned, needs_own_host };
        lock(&self.clients.others).get_or_insert(key, connect).clone()
    }

    /// Sends a request, and once more if S3 answers that the bucket is elsewhere.
    async fn in_region<T, F>(
        &self,
        path: &S3Path,
        kind: RequestKind<'_>,
        send: impl Fn(Client) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let send = |client| {
            self.stats.count_request("s3");
            send(client)
        };
        let (bucket, is_read) = (&*path.bucket, matches!(kind, RequestKind::Read { .. }));
        let hint = if let RequestKind::Read { region } = kind { region } else { None };
        let known = lock(&self.clients.bucket_regions).get(bucket).cloned();
        let mut hint = hint.filter(|_| !self.clients.is_custom && known.is_none());
        let (tried, error) = loop {
            let client = self.client(path, known.as_deref().or(hint), is_read);
            let tried = client.config().region().map(Region::to_string);
            let error = match send(client).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // A message may name a region that does not exist, or that the account does not use.
            let may_be_wrong =
                error.is_unreachable() || error.has_code(&["InvalidToken", "InvalidAccessKeyId"]);
            let is_home =
                tried.as_deref() == self.clients.home.config().region().map(Region::as_ref);
            if !may_be_wrong || is_home || hint.take().is_none() {
                break (tried, error);
            }
        };
        match &error.bucket_region {
            Some(region)
                if matches!(error.status, Some(301 | 307 | 400))
                    && tried.as_ref() != Some(region) =>
            {
                lock(&self.clients.bucket_regions).put(bucket.into(), region.clone());
                send(self.client(path, Some(region), is_read)).await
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
        self.get_for(RequestKind::Read { region }, path, version, if_match, range).await
    }

    /// Reads a file that the pipeline also writes, so the request is always signed.
    pub async fn get_own(&self, path: &S3Path, range: Option<&str>) -> Result<Download, CallError> {
        self.get_for(RequestKind::ReadBack, path, None, None, range).await
    }

    async fn get_for(
        &self,
        kind: RequestKind<'_>,
        path: &S3Path,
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
        let reply = self.in_region(path, kind, send).await?;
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
        self.list_for(RequestKind::Read { region: None }, prefix, token).await
    }

    /// The first page of a folder that the pipeline writes to.
    pub async fn list_own(&self, folder: &S3Path) -> Result<Vec<Listed>, CallError> {
        Ok(self.list_for(RequestKind::ReadBack, folder, None).await?.0)
    }

    async fn list_for(
        &self,
        kind: RequestKind<'_>,
        prefix: &S3Path,
        token: Option<&str>,
    ) -> Result<(Vec<Listed>, Option<String>), CallError> {
        let call = prefix.call("ListObjectsV2", "s3:ListBucket");
        // A directory bucket lists only whole folders, and has no archives.
        let is_directory = prefix.is_in_directory_bucket();
        let asked = match is_directory {
            true => &prefix.key[..prefix.key.rfind('/').map_or(0, |slash| slash + 1)],
            false => &prefix.key,
        };
        let attributes = (!is_directory).then(|| vec![OptionalObjectAttributes::RestoreStatus]);
        let send = |client: Client| {
            let request = (in_bucket!(client.list_objects_v2(), prefix, self.access).prefix(asked))
                .set_optional_object_attributes(attributes.clone())
                // XML can't carry the control characters that a key may hold.
                .encoding_type(EncodingType::Url)
                .set_continuation_token(token.map(String::from));
            call.send(TIMEOUT, request.send())
        };
        let reply = self.in_region(prefix, kind, send).await?;
        let is_encoded = reply.encoding_type == Some(EncodingType::Url);
        let decode = |key: String| {
            if is_encoded {
                percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
            } else {
                key
            }
        };
        let objects = reply.contents.unwrap_or_default().into_iter().map(|object| Listed {
            is_archived: object
                .storage_class()
                .is_some_and(|class| access::is_archive(class.as_str()))
                && object
                    .restore_status()
                    .is_none_or(|status| status.restore_expiry_date.is_none()),
            key: decode(object.key.unwrap_or_default()),
            size: object.size.unwrap_or(0) as u64,
            etag: object.e_tag.map(unquote),
            modified: object.last_modified.map(|time| time.secs()),
        });
        let objects = objects.filter(|object| !is_directory || object.key.starts_with(&prefix.key));
        Ok((objects.collect(), reply.next_continuation_token.filter(|token| !token.is_empty())))
    }

    /// What a listing would say of one object, with only the right to read it.
    pub async fn look_up(&self, path: &S3Path) -> Result<Listed, CallError> {
        let (size, etag, modified) = match self.get(path, None, None, None, Some("bytes=0-0")).await
        {
            Ok(Download { size, etag, modified, .. }) => (size.unwrap_or(1), etag, modified),
            // An empty object has no first byte, so S3 refuses the range.
            Err(error) if error.status == Some(416) => (0, None, None),
            Err(error) => return Err(error),
        };
        Ok(Listed { key: path.key.clone(), size, etag, modified, is_archived: false })
    }

    pub async fn put(
        &self,
        path: &S3Path,
        body: Bytes,
        options: &WriteOptions,
    ) -> Result<(), CallError> {
        self.put_object(path, body, options, None).await.map(drop)
    }

    /// For a checkpoint. Returns the new ETag. A condition that is not met fails with the status 412.
    pub async fn put_if(
        &self,
        path: &S3Path,
        body: Bytes,
        condition: Option<&Condition>,
    ) -> Result<String, CallError> {
        self.put_object(path, body, &self.access.own_writes, condition).await
    }

    async fn put_object(
        &self,
        path: &S3Path,
        body: Bytes,
        options: &WriteOptions,
        condition: Option<&Condition>,
    ) -> Result<String, CallError> {
        let call = path.call("PutObject", "s3:PutObject");
        let timeout = upload_timeout(&body);
        let send = |client: Client| {
            let request = new_object!(client.put_object(), path, self.access, options)
                .body(body.clone().into());
            let request = match condition {
                Some(Condition::Absent) => request.if_none_match("*"),
                Some(Condition::HasEtag(etag)) => request.if_match(format!("\"{etag}\"")),
                None => request,
            };
            call.send(timeout, request.send())
        };
        let reply = self.in_region(path, RequestKind::Write, send).await?;
        Ok(reply.e_tag.map(unquote).unwrap_or_default())
    }

    pub async fn delete(&self, path: &S3Path) -> Result<(), CallError> {
        let call = path.call("DeleteObject", "s3:DeleteObject");
        let send = |client: Client| {
            let request = in_bucket!(client.delete_object(), path, self.access).key(&path.key);
            call.send(TIMEOUT, request.send())
        };
        self.in_region(path, RequestKind::Write, send).await.map(drop)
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
