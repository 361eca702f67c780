//! S3's REST protocol, with the bucket in the path, or in a host name of AWS's.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;

use bytes::Bytes;
use hyper::http::request::Parts;
use hyper::{Method, Response};
use percent_encoding::percent_decode_str;

use super::{Fault, State, form_encode, select};
use crate::process::REGION;

const PAGE_KEYS: usize = 1_000;

#[derive(Default)]
pub struct Bucket {
    pub is_versioned: bool,
    /// Whether it may be read without a signature.
    pub is_public: bool,
    /// The storage class of each key that must be restored first.
    pub archived: HashMap<String, &'static str>,
    /// Ignores `If-Match` and `If-None-Match` on writes, as some S3-compatible stores do.
    pub ignores_conditions: bool,
    /// `None` is the default region.
    pub region: Option<&'static str>,
    /// Each key's versions, the newest last.
    pub objects: BTreeMap<String, Vec<Stored>>,
    /// The parts of unfinished uploads, by their ids.
    pub uploads: HashMap<String, BTreeMap<u32, Bytes>>,
    writes: u64,
}

#[derive(Clone)]
pub struct Stored {
    pub content: Bytes,
    pub etag: String,
    pub version: Option<String>,
    pub sequence: u64,
}

impl Bucket {
    pub fn put(&mut self, key: &str, content: impl Into<Bytes>) -> Stored {
        self.writes += 1;
        let (sequence, version) =
            (self.writes, self.is_versioned.then(|| format!("version-{}", self.writes)));
        let stored =
            Stored { content: content.into(), etag: format!("{sequence:032x}"), version, sequence };
        let versions = self.objects.entry(key.into()).or_default();
        versions.retain(|_| self.is_versioned);
        versions.push(stored.clone());
        stored
    }

    /// The keys and current contents under a prefix.
    pub fn under(&self, prefix: &str) -> Vec<(String, Bytes)> {
        let objects = self.objects.iter().filter(|(key, _)| key.starts_with(prefix));
        objects
            .map(|(key, versions)| (key.clone(), versions.last().unwrap().content.clone()))
            .collect()
    }
}

pub(super) struct Request<'a> {
    head: &'a Parts,
    bucket: String,
    key: String,
    query: HashMap<String, String>,
    body: Bytes,
}

pub(super) fn error(status: u16, code: &str) -> Response<Bytes> {
    let body =
        format!("<Error><Code>{code}</Code><Message>The simulator refuses.</Message></Error>");
    Response::builder().status(status).body(body.into()).unwrap()
}

impl<'a> Request<'a> {
    pub fn new(head: &'a Parts, body: Bytes) -> Self {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let path = &head.uri.path()[1..];
        let host = head.headers.get("host").and_then(|host| host.to_str().ok()?.split_once(".s3"));
        let (bucket, key) =
            host.map(|(bucket, _)| (bucket, path)).or(path.split_once('/')).unwrap_or((path, ""));
        let pairs = head
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self {
            head,
            bucket: decode(bucket),
            key: decode(key),
            query: pairs.map(|(name, value)| (decode(name), decode(value))).collect(),
            body,
        }
    }

    pub fn operation(&self) -> &'static str {
        match self.head.method {
            Method::GET if self.query.contains_key("list-type") => "ListObjectsV2",
            Method::GET if self.query.contains_key("session") => "CreateSession",
            Method::GET | Method::HEAD => "GetObject",
            Method::PUT if self.query.contains_key("uploadId") => "UploadPart",
            Method::PUT => "PutObject",
            Method::POST if self.query.contains_key("select") => "SelectObjectContent",
            Method::POST if self.query.contains_key("uploads") => "CreateMultipartUpload",
            Method::POST => "CompleteMultipartUpload",
            Method::DELETE if self.query.contains_key("uploadId") => "AbortMultipartUpload",
            Method::DELETE => "DeleteObject",
            _ => "Unknown",
        }
    }

    pub fn resource(&self) -> String {
        format!("{}/{}", self.bucket, self.query.get("prefix").unwrap_or(&self.key))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub fn answer(&self, state: &mut State, fault: Option<&Fault>) -> Response<Bytes> {
        let Some(bucket) = state.buckets.get_mut(&self.bucket) else {
            return error(404, "NoSuchBucket");
        };
        let region = bucket.region.unwrap_or(REGION);
        let signature = self.header("authorization");
        if signature.is_none() && !(bucket.is_public && self.head.method == Method::GET) {
            return error(403, "AccessDenied");
        } else if signature.is_some_and(|signature| !signature.contains(&format!("/{region}/s3"))) {
            let mut redirect = error(301, "PermanentRedirect");
            redirect.headers_mut().insert("x-amz-bucket-region", region.parse().unwrap());
            return redirect;
        }
        match self.operation() {
            "ListObjectsV2" => self.list(bucket),
            "CreateSession" => Response::new(
                "<CreateSessionResult><Credentials><SessionToken>t</SessionToken><SecretAccessKey>s</SecretAccessKey>\
                 <AccessKeyId>a</AccessKeyId><Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>".into(),
            ),
            "GetObject" if bucket.archived.contains_key(&self.key) => error(403, "InvalidObjectState"),
            "GetObject" => self.get(bucket),
            "DeleteObject" => {
                bucket.objects.remove(&self.key);
                Response::builder().status(204).body(Bytes::new()).unwrap()
            }
            "PutObject" => {
                let stored = bucket.objects.get(&self.key).and_then(|versions| versions.last());
                let etag = stored.map(|stored| format!("\"{}\"", stored.etag));
                match (self.header("if-match"), self.header("if-none-match"), etag) {
                    _ if bucket.ignores_conditions => {}
                    (Some(_), _, None) => return error(404, "NoSuchKey"),
                    (Some(expected), _, Some(etag)) if expected != etag => {
                        return error(412, "PreconditionFailed");
                    }
                    (_, Some(_), Some(_)) => return error(412, "PreconditionFailed"),
                    _ => {}
                }
                let etag = bucket.put(&self.key, self.body.clone()).etag;
                Response::builder()
                    .header("etag", format!("\"{etag}\""))
                    .body(Bytes::new())
                    .unwrap()
            }
            "SelectObjectContent" => {
                self.get(bucket).map(|object| select::events(&object, &self.body, fault))
            }
            "Unknown" => error(501, "NotImplemented"),
            _ => self.upload(bucket),
        }
    }

    fn upload(&self, bucket: &mut Bucket) -> Response<Bytes> {
        let Some(id) = self.query.get("uploadId") else {
            bucket.writes += 1;
            bucket.uploads.insert(bucket.writes.to_string(), BTreeMap::new());
            let xml = format!(
                "<InitiateMultipartUploadResult><UploadId>{}</UploadId></InitiateMultipartUploadResult>",
                bucket.writes
            );
            return Response::new(xml.into());
        };
        let Some(mut parts) = bucket.uploads.remove(id) else { return error(404, "NoSuchUpload") };
        match self.operation() {
            "UploadPart" => {
                parts.insert(self.query["partNumber"].parse().unwrap(), self.body.clone());
                bucket.uploads.insert(id.clone(), parts);
                Response::builder().header("etag", "\"part\"").body(Bytes::new()).unwrap()
            }
            "AbortMultipartUpload" => Response::builder().status(204).body(Bytes::new()).unwrap(),
            _ if parts.values().rev().skip(1).any(|part| part.len() < 5 << 20) => {
                error(400, "EntityTooSmall")
            }
            _ => {
                bucket.put(&self.key, Vec::from_iter(parts.into_values()).concat());
                Response::new(
                    "<CompleteMultipartUploadResult></CompleteMultipartUploadResult>".into(),
                )
            }
        }
    }

    fn get(&self, bucket: &Bucket) -> Response<Bytes> {
        let Some(versions) = bucket.objects.get(&self.key) else { return error(404, "NoSuchKey") };
        let wanted = self.query.get("versionId");
        let Some(stored) =
            versions.iter().rfind(|stored| wanted.is_none() || stored.version.as_ref() == wanted)
        else {
            return error(404, "NoSuchVersion");
        };
        let etag = format!("\"{}\"", stored.etag);
        if self.header("if-match").is_some_and(|expected| expected != etag) {
            return error(412, "PreconditionFailed");
        }
        let modified = format!("Fri, 02 Jan 2026 03:04:{:02} GMT", stored.sequence % 60);
        let mut response =
            Response::builder().header("etag", etag).header("last-modified", modified);
        if let Some(version) = &stored.version {
            response = response.header("x-amz-version-id", version);
        }
        let Some((first, last)) =
            self.header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'))
        else {
            return response.body(stored.content.clone()).unwrap();
        };
        let size = stored.content.len();
        let range = match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(first), last) => first..last.map_or(size, |last| size.min(last + 1)),
            (Err(_), count) => size.saturating_sub(count.unwrap_or(0))..size,
        };
        if range.is_empty() {
            return error(416, "InvalidRange");
        }
        let span = format!("bytes {}-{}/{size}", range.start, range.end - 1);
        response
            .status(206)
            .header("content-range", span)
            .body(stored.content.slice(range))
            .unwrap()
    }

    fn list(&self, bucket: &Bucket) -> Response<Bytes> {
        let prefix = self.query.get("prefix").cloned().unwrap_or_default();
        if self.bucket.ends_with("--x-s3") && !prefix.is_empty() && !prefix.ends_with('/') {
            return error(400, "InvalidRequest");
        }
        let after = self.query.get("continuation-token").map(|token| {
            percent_decode_str(&token.replace('+', " ")).decode_utf8_lossy().into_owned()
        });
        let start = after.map_or(Bound::Included(prefix.clone()), Bound::Excluded);
        let mut matching = bucket
            .objects
            .range((start, Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(&prefix));
        let page: Vec<_> = matching.by_ref().take(PAGE_KEYS).collect();
        if self.query.get("encoding-type").map(String::as_str) != Some("url") {
            return error(501, "NotImplemented");
        }
        let mut xml = String::from("<ListBucketResult><EncodingType>url</EncodingType>");
        for (key, versions) in &page {
            let Stored { content, etag, sequence, .. } = versions.last().unwrap();
            xml += &format!(
                "<Contents><Key>{}</Key><Size>{}</Size><ETag>&quot;{etag}&quot;</ETag><LastModified>2026-01-02T03:04:{:02}.123Z</LastModified><StorageClass>{}</StorageClass></Contents>",
                form_encode(key),
                content.len(),
                sequence % 60,
                bucket.archived.get(*key).unwrap_or(&"STANDARD")
            );
        }
        if let Some(((last, _), _)) = page.last().zip(matching.next()) {
            xml += &format!(
                "<IsTruncated>true</IsTruncated><NextContinuationToken>{}</NextContinuationToken>",
                form_encode(last)
            );
        }
        Response::new((xml + "</ListBucketResult>").into())
    }
}
