//! Finds the data files under an S3 prefix or in a local folder.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use globset::GlobSet;

use super::body::file_error;
use super::location::stamp;
use super::{Location, ObjectRef, ObjectStore};
use crate::aws::{Listed, Paging, S3Path};
use crate::error::{Error, Result, printable};
use crate::pool::CallKind;
use crate::stats::Stats;
use crate::sync::joined;

/// The folders in which table formats keep their logs.
const TABLE_LOGS: [&str; 3] = ["_delta_log/", ".hoodie/", "metadata/"];

/// What a listing leaves out, beside hidden and empty files.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// Local folders that the pipeline writes to.
    pub own_folders: Vec<PathBuf>,
    /// The `--exclude` globs. A table is not refused if its log is excluded.
    pub exclude: Option<GlobSet>,
    /// Local files that have changed more recently may still be growing.
    pub min_age: Option<Duration>,
    /// Set for a location that was listed before, so that counts, warnings and probes for a table's
    /// log are not repeated.
    pub is_quiet: bool,
}

/// Whether a path below a location is a marker or unfinished, by Hadoop's convention and ours.
pub(crate) fn is_hidden(relative: &str) -> bool {
    relative.ends_with("_$folder$")
        || relative.split('/').any(|segment| segment.starts_with(['.', '_']))
}

/// Fails if the path `below` shows that `location` holds a Delta, Hudi or Iceberg table, whose
/// files must not be read directly.
pub(crate) fn refuse_table_format(location: &str, below: &str) -> Result<()> {
    let (folders, name) = below.rsplit_once('/').unwrap_or_default();
    let is_in = |wanted| folders.split('/').any(|folder| folder == wanted);
    let (kind, cure) = if is_in("_delta_log") {
        ("a Delta", "use an engine made for it")
    } else if is_in(".hoodie") {
        ("a Hudi", "use an engine made for it")
    } else if is_in("metadata") && name.ends_with(".metadata.json") {
        ("an Iceberg", "name it as `glue://db/table`, `iceberg+https://…` or `iceberg:///FOLDER`")
    } else {
        return Ok(());
    };
    Err(Error::Failed(printable(&format!(
        "{location} holds {kind} table, whose files include rows that were deleted or never committed; {cure}"
    ))))
}

/// Whether this process's standard output or error goes to that file.
pub(crate) fn is_our_stream(file: &Metadata) -> bool {
    let streams = [
        std::io::stdout().as_fd().try_clone_to_owned(),
        std::io::stderr().as_fd().try_clone_to_owned(),
    ];
    let mut streams =
        streams.into_iter().flatten().flat_map(|stream| File::from(stream).metadata());
    file.is_file() && streams.any(|stream| (stream.dev(), stream.ino()) == (file.dev(), file.ino()))
}

impl Listing {
    /// `below` is the part of `found` that follows `root`.
    fn refuse_table(
        &self,
        root: &str,
        below: &str,
        found: impl FnOnce() -> Location,
    ) -> Result<()> {
        refuse_table_format(root, below).or_else(|error| match &self.exclude {
            Some(exclude) if found().matches(|name| exclude.is_match(name)) => Ok(()),
            _ => Err(error),
        })
    }

    fn refuse_tables(&self, prefix: &S3Path, page: &[Listed]) -> Result<()> {
        let root = prefix.to_string();
        page.iter().try_for_each(|Listed { key, .. }| {
            let below = key.strip_prefix(&prefix.key).unwrap_or(key);
            self.refuse_table(&root, below, || Location::S3(prefix.with_key(key)))
        })
    }

    fn count_skipped(&self, stats: &Stats, count: usize) {
        stats.objects_skipped.add(if self.is_quiet { 0 } else { count });
    }
}

/// One page of keys, and the state for requesting the next page.
type Page = (Vec<Listed>, Paging);

async fn page(store: &ObjectStore, prefix: &S3Path, mut paging: Paging) -> Result<Page> {
    let s3 = store.aws.s3().await;
    loop {
        let listed = store.context.call(CallKind::Intake, || s3.list(prefix, paging.token())).await;
        let (keys, token) = match listed {
            // One object can be read without the right to list its bucket.
            Err(denial) if denial.error.status == Some(403) && *prefix != prefix.as_folder() => {
                let found = store.context.call(CallKind::Intake, || s3.look_up(prefix)).await;
                (vec![found.map_err(|_| denial)?], None)
            }
            listed => listed?,
        };
        paging.turn(prefix, keys.first().map(|listed| &listed.key), token)?;
        // S3 may give an empty page before the end.
        if !keys.is_empty() || !paging.has_more() {
            return Ok((keys, paging));
        }
    }
}

/// Lists the object with this key, or else the folder of this name, or else all keys that start
/// with it. Pages are fetched only as they are needed.
pub(crate) async fn list_prefix(
    store: &ObjectStore,
    path: &S3Path,
    listing: Listing,
) -> Result<BoxStream<'static, Result<ObjectRef>>> {
    let (mut prefix, folder) = (path.clone(), path.as_folder());
    let mut first = page(store, path, Paging::default()).await?;
    // A directory bucket lists its keys in no order, so the object itself may come late.
    if path.is_in_directory_bucket() && folder != *path {
        let s3 = store.aws.s3().await;
        if let Ok(object) = store.context.call(CallKind::Intake, || s3.look_up(path)).await {
            first.0.retain(|other| other.key != object.key);
            first.0.insert(0, object);
        }
    }
    match first.0.first() {
        Some(object) if folder != *path && object.key == path.key && object.size > 0 => {
            first = (vec![object.clone()], Paging::default());
        }
        Some(_) if folder != *path => {
            let inside = page(store, &folder, Paging::default()).await?;
            if !inside.0.is_empty() {
                (prefix, first) = (folder, inside);
            }
        }
        _ => {}
    }
    listing.refuse_tables(&prefix, &first.0)?;
    // A table's log may come pages after its data.
    for log in TABLE_LOGS.into_iter().filter(|_| first.1.has_more() && !listing.is_quiet) {
        let log = prefix.with_key(prefix.as_folder().key + log);
        listing.refuse_tables(&prefix, &page(store, &log, Paging::default()).await?.0)?;
    }
    let state = (store.clone(), prefix.clone(), listing.clone(), first.1);
    let later = stream::try_unfold(state, |(store, prefix, listing, paging)| async move {
        if !paging.has_more() {
            return Result::<_>::Ok(None);
        }
        let (keys, paging) = page(&store, &prefix, paging).await?;
        listing.refuse_tables(&prefix, &keys)?;
        Ok(Some((stream::iter(keys).map(Ok), (store, prefix, listing, paging))))
    });
    let stats = store.context.stats.clone();
    let keys = stream::iter(first.0).map(Ok).chain(later.try_flatten());
    let objects = keys.try_filter_map(move |object: Listed| {
        // Only the segments after the prefix can hide a key. The prefix `a/b` lists `a/b_1`,
        // although the remainder `_1` looks hidden.
        let below = object.key.strip_prefix(&prefix.key).unwrap_or(&object.key);
        let below = if prefix == prefix.as_folder() {
            below
        } else {
            below.split_once('/').map_or("", |(_, below)| below)
        };
        let is_data = object.size > 0 && !is_hidden(below);
        listing.count_skipped(&stats, usize::from(!is_data));
        std::future::ready(Ok(is_data.then(|| ObjectRef::listed(&prefix, object))))
    });
    Ok(objects.boxed())
}

/// The file itself, or the files in the folder and below it, in the order of their names.
pub(crate) async fn list_folder(
    store: &ObjectStore,
    root: &Path,
    listing: Listing,
) -> Result<Vec<ObjectRef>> {
    let root = std::path::absolute(root).map_err(|error| file_error(root, &error))?;
    let (stats, span) = (store.context.stats.clone(), tracing::Span::current());
    let walk = move || span.in_scope(|| walk(&root, &listing, &stats));
    joined(tokio::task::spawn_blocking(walk).await)
}

fn walk(root: &Path, listing: &Listing, stats: &Stats) -> Result<Vec<ObjectRef>> {
    // Skips the pipeline's own output folders, and stops at a loop of symlinks.
    let mut visited: HashSet<_> = listing.own_folders.iter().flat_map(fs::canonicalize).collect();
    let (mut pending, mut files) = (vec![root.to_owned()], Vec::new());
    let shown_root = Location::File(root.into()).to_string();
    let refuse_table = |path: &Path| {
        let below = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
        listing.refuse_table(&shown_root, &below, || Location::File(path.into()))
    };
    while let Some(path) = pending.pop() {
        let failed = |error| file_error(&path, &error);
        let metadata = fs::metadata(&path).ok();
        if metadata.as_ref().is_some_and(Metadata::is_dir) {
            if !visited.insert(fs::canonicalize(&path).map_err(failed)?) {
                continue;
            }
            let entries = fs::read_dir(&path).map_err(failed)?.map(|entry| Ok(entry?.file_name()));
            let mut names = entries.collect::<std::io::Result<Vec<_>>>().map_err(failed)?;
            names.sort();
            let (hidden, shown): (Vec<_>, Vec<_>) =
                names.into_iter().partition(|name| is_hidden(&name.to_string_lossy()));
            hidden.iter().try_for_each(|name| refuse_table(&path.join(name).join("log")))?;
            listing.count_skipped(stats, hidden.len());
            pending.extend(shown.into_iter().rev().map(|name| path.join(name)));
        } else if path != root && metadata.as_ref().is_some_and(|found| !found.is_file()) {
            listing.count_skipped(stats, 1);
            if !listing.is_quiet {
                let path = printable(&path.to_string_lossy());
                tracing::warn!(
                    "{path} is a pipe, a socket or a device, and is skipped; to read it, name it as `--from`"
                );
            }
        } else if metadata.as_ref().is_some_and(is_our_stream) {
            let problem = printable(&format!("{} is this run's own output", path.display()));
            if path == root {
                return Err(Error::Config(format!("{problem}; write to another file")));
            } else if !listing.is_quiet {
                tracing::warn!("{problem}, and is not read");
            }
        } else {
            refuse_table(&path)?;
            let age = metadata.as_ref().and_then(|file| file.modified().ok()?.elapsed().ok());
            if age.zip(listing.min_age).is_none_or(|(age, min_age)| age >= min_age) {
                let (size, etag) =
                    (metadata.as_ref().map(Metadata::len), metadata.as_ref().and_then(stamp));
                files.push(ObjectRef { size, etag, ..Location::File(path).into() });
            }
        }
    }
    Ok(files)
}
