//! The data files of a partition, a page at a time, and the first bytes of one.

use std::sync::Arc;

use bytes::Bytes;

use super::source::Files;
use super::{Tables, read_error};
use crate::aws::{Paging, S3Path};
use crate::error::{Error, Result, printable};
use crate::format::{Decoder, Format, Step, compression_of};
use crate::objects::{ObjectRef, ObjectStore, is_hidden, read_range, refuse_table_format};
use crate::pool::CallKind;
use crate::record::Packed;

const HEAD_BYTES: u64 = 16 << 10;

pub(super) struct Page {
    pub objects: Arc<[ObjectRef]>,
    next: Option<String>,
}

/// What the start of a text object shows.
pub(super) struct Head {
    pub bytes: Bytes,
    pub compression: Option<&'static str>,
    /// Only complete lines, decompressed.
    pub lines: Packed,
}

impl Tables {
    /// The next page of the listing.
    pub(super) async fn page(
        &self,
        store: &ObjectStore,
        files: &Files,
        paging: &mut Paging,
    ) -> Result<Arc<Page>> {
        let folder = match files {
            Files::Known(objects) => {
                return Ok(Arc::new(Page { objects: objects.clone(), next: None }));
            }
            Files::Under(folder) => folder,
        };
        let token = paging.token();
        let page = self
            .cache
            .get_or_load(format!("page {token:?} {folder}"), list(store, folder, token))
            .await?;
        let first = page.objects.first().map(|object| &object.location);
        paging.turn(folder, first, page.next.clone())?;
        Ok(page)
    }

    pub(super) async fn all_objects(
        &self,
        store: &ObjectStore,
        files: &Files,
    ) -> Result<Vec<ObjectRef>> {
        let mut paging = Paging::default();
        let mut objects = self.page(store, files, &mut paging).await?.objects.to_vec();
        while paging.has_more() {
            objects.extend_from_slice(&self.page(store, files, &mut paging).await?.objects);
        }
        Ok(objects)
    }

    pub(super) async fn head(&self, store: &ObjectStore, object: &ObjectRef) -> Result<Head> {
        let size = object.size.unwrap_or(0);
        let bytes = read_range(store, object, 0..size.min(HEAD_BYTES))
            .await
            .map_err(|error| read_error(object, error))?;
        let mut decoder = Decoder::new(self.options.decode.clone(), Format::Text, "");
        decoder.feed(&bytes);
        if size <= HEAD_BYTES {
            decoder.finish();
        }
        decoder.hurry();
        let lines = std::iter::from_fn(|| match decoder.step(4 * HEAD_BYTES as usize) {
            Ok(Step::Records(decoded)) => Some(decoded.batch.records),
            _ => None,
        });
        let lines = lines.take(16).find(|lines| !lines.is_empty()).unwrap_or_default();
        Ok(Head { compression: compression_of(&bytes), bytes, lines })
    }
}

async fn list(store: &ObjectStore, folder: &S3Path, token: Option<&str>) -> Result<(Page, usize)> {
    let s3 = store.aws.s3().await;
    if !s3.allows(&folder.bucket) {
        return Err(Error::Failed(printable(&format!(
            "{folder} is not read, since its bucket is not among `--allow-buckets`"
        ))));
    }
    let (listed, next) = store.context.call(CallKind::Intake, || s3.list(folder, token)).await?;
    let (mut objects, mut bytes, location) = (Vec::new(), 0, folder.to_string());
    for object in listed {
        let below = object.key.strip_prefix(&folder.key).unwrap_or(&object.key);
        refuse_table_format(&location, below)?;
        if object.size > 0 && !is_hidden(below) && !object.key.ends_with('/') {
            bytes += size_of::<ObjectRef>() + object.key.len() + 96;
            objects.push(ObjectRef::listed(folder, object));
        }
    }
    Ok((Page { objects: objects.into(), next }, bytes))
}

impl Head {
    pub fn is_plain_utf8(&self) -> bool {
        !self.bytes.starts_with(b"\xef\xbb\xbf")
            && (self.compression.is_some() || !self.bytes.contains(&0))
            && str::from_utf8(self.lines.data()).is_ok()
    }

    /// Whether each line is one JSON object, and a row as it stands.
    pub fn has_json_lines(&self) -> bool {
        let is_row = |line: &[u8]| {
            line.starts_with(b"{") && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok()
        };
        let wraps = [&b"\"Records\""[..], b"\"logEvents\""]
            .map(|key| memchr::memmem::find(self.lines.data(), key).is_some());
        !self.lines.is_empty() && self.lines.iter().all(is_row) && wraps == [false; 2]
    }
}
