//! Finds the data files under an S3 prefix or in a local folder.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::body::file_error;
use super::{Location, ObjectRef, ObjectStore};
use crate::aws::{FailedCall, Listed, S3Path};
use crate::pool::Lane;
use crate::sync::joined;

/// Whether a path below a location is a marker or unfinished, by Hadoop's convention and ours.
pub(crate) fn is_hidden(relative: &str) -> bool {
    relative.ends_with("_$folder$")
        || relative.split('/').any(|segment| segment.starts_with(['.', '_']))
}

/// Every key that starts with the prefix, a page at a time and only as they are asked for.
fn list_keys(
    store: &ObjectStore,
    prefix: S3Path,
) -> BoxStream<'static, Result<Listed, FailedCall>> {
    let pages = stream::try_unfold(
        (store.clone(), prefix, Some(None::<String>)),
        |(store, prefix, next)| async move {
            let Some(token) = next else { return Ok::<_, FailedCall>(None) };
            let s3 = store.aws.s3().await;
            let (page, token) =
                store.context.call(Lane::Intake, || s3.list(&prefix, token.as_deref())).await?;
            Ok(Some((stream::iter(page).map(Ok), (store, prefix, token.map(Some)))))
        },
    );
    pages.try_flatten().boxed()
}

/// The object with this key; else the folder of this name; else all keys that start with it.
pub(crate) async fn list_prefix(
    store: &ObjectStore,
    path: &S3Path,
) -> Result<BoxStream<'static, Result<ObjectRef, FailedCall>>, FailedCall> {
    let mut prefix = path.clone();
    let mut keys = list_keys(store, prefix.clone());
    let mut first = keys.try_next().await?;
    let folder = path.as_folder();
    match &first {
        Some(object) if folder != *path && object.key == path.key && object.size > 0 => {
            keys = stream::empty().boxed()
        }
        Some(_) if folder != *path => {
            let mut inside = list_keys(store, folder.clone());
            if let Some(object) = inside.try_next().await? {
                (prefix, keys, first) = (folder, inside, Some(object));
            }
        }
        _ => {}
    }
    let stats = store.context.stats.clone();
    let objects = stream::iter(first.map(Ok)).chain(keys).try_filter_map(move |object| {
        // What the user typed is wanted even if it is hidden, and the rest of a name is not its start.
        let below = object.key.strip_prefix(&prefix.key).unwrap_or(&object.key);
        let below = if prefix == prefix.as_folder() {
            below
        } else {
            below.split_once('/').map_or("", |(_, below)| below)
        };
        let is_data = object.size > 0 && !is_hidden(below);
        stats.objects_skipped.add(usize::from(!is_data));
        let found = is_data.then(|| ObjectRef {
            size: Some(object.size),
            etag: object.etag,
            ..Location::S3(prefix.with_key(object.key)).into()
        });
        std::future::ready(Ok(found))
    });
    Ok(objects.boxed())
}

/// The file itself, or the files in the folder and below it, in the order of their names.
/// The folders in `outputs` are left out.
pub(crate) async fn list_folder(
    store: &ObjectStore,
    root: &Path,
    outputs: Vec<PathBuf>,
) -> Result<Vec<ObjectRef>, FailedCall> {
    let root = std::path::absolute(root).map_err(|error| file_error(root, &error))?;
    let stats = store.context.stats.clone();
    let walk = move || {
        // Also keeps a loop of links from being followed.
        let mut visited: HashSet<_> = outputs.iter().flat_map(fs::canonicalize).collect();
        let (mut pending, mut files) = (vec![root], Vec::new());
        while let Some(path) = pending.pop() {
            let failed = |error| file_error(&path, &error);
            if !path.is_dir() {
                let size = fs::metadata(&path).ok().map(|metadata| metadata.len());
                files.push(ObjectRef { size, ..Location::File(path).into() });
            } else if visited.insert(fs::canonicalize(&path).map_err(failed)?) {
                let mut names = fs::read_dir(&path)
                    .and_then(|entries| {
                        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>()
                    })
                    .map_err(failed)?;
                names.sort();
                let (hidden, shown): (Vec<_>, Vec<_>) =
                    names.into_iter().partition(|name| is_hidden(&name.to_string_lossy()));
                stats.objects_skipped.add(hidden.len());
                pending.extend(shown.into_iter().rev().map(|name| path.join(name)));
            }
        }
        Ok(files)
    };
    joined(tokio::task::spawn_blocking(walk).await)
}
