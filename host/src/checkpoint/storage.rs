//! The files of a checkpoint, in a folder or in S3.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::format::{SEGMENT_PREFIX, is_segment_name};
use crate::aws::{AwsContext, Condition, FailedCall, S3, S3Path};
use crate::disk::{at_path, create_folder, sync_up_to, unless_missing};
use crate::policy::FailureClass;
use crate::pool::CallKind;

/// These calls keep our ownership of the checkpoint alive, so they must not wait behind an output
/// that hangs.
const LANE: CallKind = CallKind::Renewal;

type Result<T> = std::result::Result<T, FailedCall>;

pub(super) enum Storage {
    /// An absolute path.
    Folder(PathBuf),
    S3(Arc<S3>, Arc<AwsContext>, S3Path),
}

async fn in_folder<T: Send + 'static>(
    path: PathBuf,
    operation: &'static str,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let result = at_path(path, operation, work).await;
    result.map_err(|error| FailedCall { class: FailureClass::Retry, error })
}

fn within(folder: &S3Path, name: &str) -> S3Path {
    folder.with_key(folder.key.clone() + name)
}

impl Storage {
    /// Makes the folder, and locks it until the returned file is dropped or the process ends.
    /// `None` if another process has the lock.
    pub async fn lock(folder: &Path) -> Result<Option<File>> {
        let lock = |folder: &Path| {
            create_folder(folder, 0o777)?;
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(folder.join(".lock"))?;
            match file.try_lock() {
                Ok(()) => Ok(Some(file)),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(fs::TryLockError::Error(error)) => Err(error),
            }
        };
        in_folder(folder.into(), "Write", lock).await
    }

    /// The file's bytes, and in S3 its ETag. `None` if there is no such file.
    pub async fn read(&self, name: &str) -> Result<Option<(Vec<u8>, String)>> {
        let (s3, context, path) = match self {
            Self::Folder(folder) => {
                let bytes =
                    in_folder(folder.join(name), "Read", |path| unless_missing(fs::read(path)))
                        .await?;
                return Ok(bytes.map(|bytes| (bytes, String::new())));
            }
            Self::S3(s3, context, folder) => (s3, context, within(folder, name)),
        };
        let get = || async {
            let (mut download, mut bytes) =
                (s3.get(&path, None, None, None, None).await?, Vec::new());
            while let Some(chunk) = download.next().await? {
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes, download.etag.unwrap_or_default()))
        };
        match context.call(LANE, get).await {
            Err(failed_call) if failed_call.error.code.as_deref() == Some("NoSuchKey") => Ok(None),
            result => result.map(Some),
        }
    }

    /// Writes the file atomically and durably. Returns its ETag, or `None` if the condition is not
    /// met. A folder ignores the condition, since its lock keeps other writers out.
    pub async fn write(
        &self,
        name: &str,
        bytes: Vec<u8>,
        condition: Option<&Condition>,
    ) -> Result<Option<String>> {
        match self {
            Self::Folder(folder) => {
                let (folder, unfinished) = (folder.clone(), folder.join(".part"));
                let path = folder.join(name);
                let write = move |path: &Path| {
                    let mut file = File::create(&unfinished)?;
                    file.write_all(&bytes).and_then(|()| file.sync_all())?;
                    fs::rename(&unfinished, path)?;
                    sync_up_to(&folder, &folder)
                };
                in_folder(path, "Write", write).await.map(|()| Some(String::new()))
            }
            Self::S3(s3, context, folder) => {
                let (path, bytes) = (within(folder, name), Bytes::from(bytes));
                match context.call(LANE, || s3.put_if(&path, bytes.clone(), condition)).await {
                    // If-Match on a key that is gone fails as a missing key.
                    Err(FailedCall { error, .. })
                        if error.status == Some(412)
                            || error.code.as_deref() == Some("NoSuchKey") =>
                    {
                        Ok(None)
                    }
                    result => result.map(Some),
                }
            }
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                in_folder(folder.join(name), "Delete", |path| fs::remove_file(path)).await
            }
            Self::S3(s3, context, folder) => {
                let path = within(folder, name);
                context.call(LANE, || s3.delete(&path)).await
            }
        }
    }

    /// The names of the stored segments. In S3, only the first thousand.
    pub async fn segments(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = match self {
            Self::Folder(folder) => {
                let list = |folder: &Path| {
                    let entries = unless_missing(fs::read_dir(folder))?.into_iter().flatten();
                    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
                };
                in_folder(folder.clone(), "Read", list).await?
            }
            Self::S3(s3, context, folder) => {
                let prefix = within(folder, SEGMENT_PREFIX);
                let (listed, _) = context.call(LANE, || s3.list(&prefix, None)).await?;
                listed
                    .iter()
                    .filter_map(|object| Some(object.key.strip_prefix(&folder.key)?.into()))
                    .collect()
            }
        };
        names.retain(|name| is_segment_name(name));
        Ok(names)
    }
}
