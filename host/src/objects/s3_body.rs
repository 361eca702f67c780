//! An S3 object's bytes. A body that breaks resumes by range, pinned to the ETag it began with.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{ObjectRef, ObjectStore, ReadError};
use crate::aws::{AwsContext, Download, FailedCall, S3, S3Path};
use crate::policy::FailureClass;
use crate::pool::{CallKind, Slot};

pub(super) struct S3Body {
    s3: Arc<S3>,
    context: Arc<AwsContext>,
    path: S3Path,
    region: Option<String>,
    /// Set only if the source named a version. Reading by version needs an extra permission.
    wanted_version: Option<String>,
    pub version: Option<String>,
    pub etag: Option<String>,
    pub modified: Option<i64>,
    pub size: Option<u64>,
    pub offset: u64,
    has_sought: bool,
    /// Set after a seek.
    end: Option<u64>,
    /// How often the download has broken since the last byte arrived.
    breaks: u32,
    download: Option<(Download, Slot)>,
}

impl S3Body {
    /// The first request has no If-Match: after a mismatch the current object would be read anyway.
    pub async fn open(
        store: &ObjectStore,
        path: &S3Path,
        object: &ObjectRef,
    ) -> Result<Self, ReadError> {
        let (s3, context) = (store.aws.s3().await, store.context.clone());
        let get = || s3.get(path, object.region.as_deref(), object.version.as_deref(), None, None);
        let (download, slot) = context.call_holding(CallKind::Intake, get).await?;
        Ok(Self {
            path: path.clone(),
            region: object.region.clone(),
            wanted_version: object.version.clone(),
            version: download.version.clone(),
            etag: download.etag.clone(),
            modified: download.modified,
            size: download.size,
            offset: 0,
            has_sought: false,
            end: None,
            breaks: 0,
            download: Some((download, slot)),
            s3,
            context,
        })
    }

    /// Makes no request yet. Later reads are pinned to the ETag from the listing.
    pub async fn unopened(store: &ObjectStore, path: &S3Path, object: &ObjectRef) -> Self {
        Self {
            s3: store.aws.s3().await,
            context: store.context.clone(),
            path: path.clone(),
            region: object.region.clone(),
            wanted_version: object.version.clone(),
            version: object.version.clone(),
            etag: object.etag.clone(),
            modified: object.modified,
            size: object.size,
            offset: 0,
            has_sought: false,
            end: None,
            breaks: 0,
            download: None,
        }
    }

    /// Gives up the connection and its slot. The next read resumes by range.
    pub fn park(&mut self) {
        self.download = None;
    }

    /// The next request asks for this range. Reading past its end takes another request.
    pub fn seek(&mut self, range: Range<u64>) {
        (self.offset, self.end, self.download) = (range.start, Some(range.end), None);
        self.has_sought = true;
    }

    /// Whether the object is read from start to end, and has an ETag to pin further requests to.
    pub fn is_sequential(&self) -> bool {
        !self.has_sought && self.etag.is_some()
    }

    pub fn skip_to(&mut self, offset: u64) {
        (self.offset, self.download) = (offset, None);
    }

    /// Another body for a range of the same object.
    pub fn fork(&self, range: Range<u64>) -> Self {
        Self {
            s3: self.s3.clone(),
            context: self.context.clone(),
            path: self.path.clone(),
            region: self.region.clone(),
            wanted_version: self.wanted_version.clone(),
            version: None,
            etag: self.etag.clone(),
            modified: self.modified,
            size: self.size,
            offset: range.start,
            has_sought: true,
            end: Some(range.end),
            breaks: 0,
            download: None,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, ReadError> {
        let started = tokio::time::Instant::now();
        loop {
            let is_whole = self.size == Some(self.offset);
            let download = match &mut self.download {
                Some((download, _)) => download,
                None if is_whole => return Ok(None),
                None => {
                    self.end.take_if(|end| *end <= self.offset);
                    let last = self.end.map(|end| (end - 1).to_string()).unwrap_or_default();
                    let resumed = self.get(&format!("bytes={}-{last}", self.offset)).await?;
                    &mut self.download.insert(resumed).0
                }
            };
            let error = match download.next().await {
                Ok(Some(chunk)) => {
                    // A server that ignores Range starts over.
                    let seen = self.offset.saturating_sub(download.start).min(chunk.len() as u64);
                    download.start += chunk.len() as u64;
                    if seen == chunk.len() as u64 {
                        continue;
                    }
                    (self.offset, self.breaks) = (download.start, 0);
                    return Ok(Some(chunk.slice(seen as usize..)));
                }
                Ok(None) if self.size.is_none_or(|size| size == self.offset) => {
                    (self.size, self.download) = (Some(self.offset), None);
                    return Ok(None);
                }
                Ok(None) if self.end == Some(self.offset) => {
                    self.park();
                    continue;
                }
                Ok(None) => download.call.transport_error("body", "it ended early"),
                // The SDK reports a wrong checksum after the last byte.
                Err(error) if is_whole => {
                    return Err(FailedCall { class: FailureClass::Retry, error }.into());
                }
                Err(error) => error,
            };
            self.park();
            self.breaks += 1;
            self.context.back_off(error, self.breaks, started).await?;
        }
    }

    async fn get(&self, range: &str) -> Result<(Download, Slot), ReadError> {
        let (region, version) = (self.region.as_deref(), self.wanted_version.as_deref());
        let get = || self.s3.get(&self.path, region, version, self.etag.as_deref(), Some(range));
        match self.context.call_holding(CallKind::Intake, get).await {
            // The ETag is compared here too, since some stores ignore If-Match.
            Ok((download, slot))
                if (self.etag.is_none() || download.etag == self.etag)
                    && download.start <= self.offset =>
            {
                Ok((download, slot))
            }
            Err(failed_call) if !matches!(failed_call.error.status, Some(412 | 416)) => {
                Err(failed_call.into())
            }
            _ => Err(ReadError::Overwritten),
        }
    }
}
