//! The files of a table and of its ledger, in S3 or in a folder. Each call takes a slot of the pool,
//! and is tried again for a few seconds.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bytes::Bytes;

use super::TableAddress;
use crate::aws::{Aws, AwsContext, Call, CallError, S3Path, WriteOptions};
use crate::disk::{at_path, create_folder, sync_up_to, unless_missing};
use crate::format::parquet::guarded;
use crate::objects::Location;
use crate::pool::CallKind;

/// The largest file that is read whole.
pub(super) const MAX_FILE_BYTES: usize = 256 << 20;

pub(crate) type Result<T> = std::result::Result<T, CallError>;

#[derive(Clone)]
pub(crate) struct Store {
    pub aws: Arc<Aws>,
    pub context: Arc<AwsContext>,
    pub address: TableAddress,
    /// `None` for a reader.
    writes: Option<WriteOptions>,
}

/// A file in a listing.
pub(super) struct Found {
    pub name: String,
    /// In seconds since 1970, by the store's own clock.
    pub modified: u64,
}

/// Accepts each way in which writers spell a location, such as `file:///a`, `file:/a` and `/a`.
pub(crate) fn location_of(url: &str) -> Option<Location> {
    let path = url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(url);
    let file = || path.starts_with('/').then(|| Location::File(path.into()));
    S3Path::parse(url).map(Location::S3).or_else(file)
}

/// Whether `url` names something within `folder`.
pub(crate) fn lies_in(url: &str, folder: &str) -> bool {
    let spelled = |url| Some(location_of(url)?.to_string());
    (spelled(url).zip(spelled(folder)))
        .is_some_and(|(url, folder)| url.starts_with(&format!("{}/", folder.trim_end_matches('/'))))
}

/// The file gets its name only once it is whole and durable, and never replaces another.
pub(super) fn create_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder, 0o777)?;
    let hidden = folder.join(format!(".{}.part", uuid::Uuid::new_v4()));
    let linked = File::create_new(&hidden).and_then(|mut file| {
        file.write_all(content).and_then(|()| file.sync_all())?;
        fs::hard_link(&hidden, path)
    });
    drop(fs::remove_file(&hidden));
    linked.and_then(|()| sync_up_to(folder, folder))
}

impl Store {
    pub fn new(
        aws: &Arc<Aws>,
        context: &AwsContext,
        address: &TableAddress,
        writes: Option<WriteOptions>,
    ) -> Self {
        let context = Arc::new(AwsContext { retries_until: None, ..context.clone() });
        Self { aws: aws.clone(), context, address: address.clone(), writes }
    }

    pub fn call_kind(&self) -> CallKind {
        if self.writes.is_some() { CallKind::Outflow } else { CallKind::Intake }
    }

    /// An error in the table itself. No retry cures it.
    pub fn fault(&self, why: impl ToString) -> CallError {
        self.own_call().transport_error("request", why.to_string())
    }

    pub fn missing(&self) -> CallError {
        self.fault("there is no such table; check its name")
    }

    /// For a change that other writers keep getting ahead of. It is tried again.
    pub fn contended(&self) -> CallError {
        let why =
            "other writers keep changing the table first; raise `--linger`, or run fewer replicas";
        self.own_call().coded_error("ConcurrentModification", why)
    }

    fn own_call(&self) -> Call {
        Call {
            service: "iceberg",
            operation: "",
            resource: self.address.to_string().into(),
            action: "",
        }
    }

    pub async fn call<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        self.context.call(self.call_kind(), call).await.map_err(|failed| failed.error)
    }

    /// Runs `work` on the CPU pool and catches a panic, since the `iceberg` crate panics on some
    /// damaged files.
    pub async fn compute<T: Send + 'static, E: ToString>(
        &self,
        what: impl std::fmt::Display,
        work: impl FnOnce() -> std::result::Result<T, E> + Send + 'static,
    ) -> Result<T> {
        let work = || guarded(|| Ok(work().map_err(|error| error.to_string())));
        let outcome = self.context.share.cpu.run(work).await;
        outcome
            .unwrap_or_else(|_| Err("it is damaged".into()))
            .map_err(|why| self.fault(format!("{what}: {why}")))
    }

    /// Where a URL in the table's metadata leads, if we may go there.
    pub async fn locate(&self, url: &str) -> Result<Location> {
        let why = match location_of(url) {
            Some(Location::S3(path))
                if self.writes.is_none() && !self.aws.s3().await.allows(&path.bucket) =>
            {
                "its bucket is not among `--allow-buckets`"
            }
            Some(Location::File(_)) if !self.address.is_local() => {
                "a catalog on another machine may not name local files; use a location in S3"
            }
            Some(location) => return Ok(location),
            None => "it is neither in S3 nor on this machine",
        };
        Err(self.fault(format!("{url} can't be used, since {why}")))
    }

    /// `None` if there is no such file. The result is shorter than `range` if the file ends within
    /// it.
    pub async fn read_if_there(
        &self,
        url: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Bytes>> {
        let bytes = match self.locate(url).await? {
            Location::S3(path) => self.download(&path, range).await?,
            location => {
                let Range { start, end } = range.unwrap_or(0..MAX_FILE_BYTES as u64 + 1);
                let read = move |path: &Path| {
                    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
                    file.seek(SeekFrom::Start(start))?;
                    file.take(end - start).read_to_end(&mut bytes).map(|_| bytes)
                };
                at_path((&*location.name()).into(), "Read", move |path| unless_missing(read(path)))
                    .await?
            }
        };
        match bytes {
            Some(bytes) if bytes.len() > MAX_FILE_BYTES => Err(self.too_large(url)),
            bytes => Ok(bytes.map(Bytes::from)),
        }
    }

    pub(super) fn too_large(&self, url: &str) -> CallError {
        self.fault(format!(
            "{url} is larger than 256 MiB; expire old snapshots, and rewrite the manifests"
        ))
    }

    async fn download(&self, path: &S3Path, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>> {
        let s3 = self.aws.s3().await;
        let range = range.map(|range| format!("bytes={}-{}", range.start, range.end - 1));
        let get = || async {
            let mut download = match self.writes {
                Some(_) => s3.get_own(path, range.as_deref()).await?,
                None => s3.get(path, None, None, None, range.as_deref()).await?,
            };
            let mut bytes = Vec::new();
            while bytes.len() <= MAX_FILE_BYTES
                && let Some(chunk) = download.next().await?
            {
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        match self.call(get).await {
            Err(error) if error.has_code(&["NoSuchKey"]) => Ok(None),
            Err(error) if error.status == Some(416) => Ok(Some(Vec::new())),
            bytes => bytes.map(Some),
        }
    }

    /// For a file that the table's metadata names.
    pub async fn read(&self, url: &str) -> Result<Bytes> {
        let missing = || self.fault(format!("its file {url} is missing; restore it"));
        self.read_if_there(url, None).await?.ok_or_else(missing)
    }

    /// `url` must never have been used before. Once this returns, the file is durable.
    pub async fn write(&self, url: &str, content: Bytes) -> Result<()> {
        match self.locate(url).await? {
            Location::S3(path) => {
                let s3 = self.aws.s3().await;
                let options = s3.for_reading_back(&self.writes.clone().unwrap_or_default());
                self.call(|| s3.put(&path, content.clone(), &options)).await
            }
            location => {
                at_path((&*location.name()).into(), "Write", move |path| {
                    create_file(path, &content)
                })
                .await
            }
        }
    }

    /// The files whose names start with `start`. In S3, only the first thousand.
    pub(super) async fn list(&self, folder: &str, start: &str) -> Result<Vec<Found>> {
        let mut found: Vec<_> = match self.locate(folder).await? {
            Location::S3(path) => {
                let (s3, folder) = (self.aws.s3().await, path.as_folder());
                let prefix = folder.with_key(folder.key.clone() + start);
                let listed = self.call(|| s3.list_own(&prefix)).await?.into_iter();
                let found = listed.filter_map(|object| {
                    let name = object.key.strip_prefix(&folder.key)?.into();
                    Some(Found { name, modified: object.modified?.try_into().ok()? })
                });
                found.collect()
            }
            location => {
                let found = |entry: io::Result<fs::DirEntry>| {
                    let entry = entry.ok()?;
                    let age =
                        entry.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
                    Some(Found {
                        name: entry.file_name().into_string().ok()?,
                        modified: age.as_secs(),
                    })
                };
                let list =
                    move |folder: &Path| Ok(fs::read_dir(folder)?.filter_map(found).collect());
                at_path((&*location.name()).into(), "Read", list).await?
            }
        };
        found.retain(|file| file.name.starts_with(start));
        Ok(found)
    }

    pub(super) async fn delete(&self, url: &str) -> Result<()> {
        match self.locate(url).await? {
            Location::S3(path) => {
                let s3 = self.aws.s3().await;
                self.call(|| s3.delete(&path)).await
            }
            location => {
                let remove = |path: &Path| unless_missing(fs::remove_file(path)).map(drop);
                at_path((&*location.name()).into(), "Delete", remove).await
            }
        }
    }
}
