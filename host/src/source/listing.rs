//! Reads a prefix, a folder or standard input: once, or again and again.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::address::Address;
use super::contract::{Ending, Source};
use super::intake::Intake;
use super::job::{Content, Job, Sent, listed_revision};
use super::own_files::OwnFiles;
use super::reading::Reading;
use super::replay;
use super::tasks::Tasks;
use crate::error::{Error, Result, printable};
use crate::ledger::Spans;
use crate::objects::{
    Listing, Location, ObjectRef, ObjectStore, is_our_stream, list_folder, list_prefix,
};
use crate::record;

/// A followed file is read once it has not changed for this long.
const MIN_FILE_AGE: Duration = Duration::from_secs(1);

type Objects = BoxStream<'static, Result<ObjectRef>>;

/// Lists a source's objects, without those that the pipeline has written.
pub(crate) struct Lister {
    pub from: Address,
    pub store: ObjectStore,
    pub own_files: OwnFiles,
    pub reading: Reading,
}

pub(crate) struct ListingSource {
    lister: Lister,
    first: Objects,
    width: usize,
    follow_interval: Option<Duration>,
}

impl Lister {
    async fn list(&self, is_followed: bool, is_repeat: bool) -> Result<Objects> {
        let listing = Listing {
            own_folders: self.own_files.folders(),
            exclude: self.reading.exclude.clone(),
            min_age: is_followed.then_some(MIN_FILE_AGE),
            // A replay would only warn about skipping its own checkpoint.
            is_quiet: is_repeat || self.reading.replays_own_letters(),
        };
        let files = match &self.from {
            Address::Prefix(path) => {
                let (objects, own_files, path) = (
                    list_prefix(&self.store, path, listing).await?,
                    self.own_files.clone(),
                    path.clone(),
                );
                let is_input = move |object: &ObjectRef| {
                    std::future::ready(!own_files.has(&object.location, Some(&path)))
                };
                return Ok(objects.try_filter(is_input).boxed());
            }
            Address::Path(path) => {
                std::fs::metadata(path).map_err(|error| {
                    Error::Failed(format!("`--from {}` can't be read: {error}", path.display()))
                })?;
                list_folder(&self.store, path, listing).await?
            }
            _ => {
                let input = std::io::stdin()
                    .as_fd()
                    .try_clone_to_owned()
                    .and_then(|it| File::from(it).metadata());
                if input.is_ok_and(|input| is_our_stream(&input)) {
                    return Err(Error::Config(
                        "standard input is this run's own output; write to another file".into(),
                    ));
                }
                vec![Location::Stdin.into()]
            }
        };
        Ok(stream::iter(files).map(Ok).boxed())
    }
}

impl ListingSource {
    /// `width` is how many objects are read at once.
    pub async fn open(
        lister: Lister,
        width: usize,
        follow_interval: Option<Duration>,
    ) -> Result<Self> {
        let first = lister.list(follow_interval.is_some(), false).await?;
        Ok(Self { lister, first, width, follow_interval })
    }
}

fn nothing_to_read(from: &Address) -> String {
    let cure = match from {
        Address::Prefix(path) if path.key.contains('*') => {
            format!(
                "{path} holds nothing to read; a prefix is no pattern, so end `--from` at a folder, and give `--include '{}'`",
                path.key
            )
        }
        Address::Prefix(path) => {
            format!("{path} holds nothing to read; check its spelling and its capitals")
        }
        _ => "`--from` holds nothing to read".into(),
    };
    printable(&format!(
        "{cure}. Empty files, names that start with `.` or `_`, and what `--include` and `--exclude` leave out are skipped"
    ))
}

#[async_trait]
impl Source for ListingSource {
    async fn run(self: Box<Self>, intake: Arc<Intake>) -> Result<Ending> {
        let Self { lister, first, width, follow_interval } = *self;
        let (halt, mut tasks) = (&intake.context().halt, Tasks::new(&intake, width));
        let found = halt.unless_stopped(start_all(&intake, first, &mut tasks, false)).await;
        let Some(interval) = follow_interval else {
            match &found {
                Some(Ok(0)) if intake.reading.replays_own_letters() => {
                    tracing::info!("there are no dead letters")
                }
                Some(Ok(0)) => tracing::warn!("{}", nothing_to_read(&lister.from)),
                Some(Err(error)) => halt.fail(error),
                _ => {}
            }
            return Ok(tasks.finish(matches!(found, Some(Ok(_)))).await);
        };
        let mut result = found;
        while let Some(listed) = result {
            if let Err(error) = listed {
                tracing::warn!("{error}; it is listed again after `--follow-interval`");
            }
            let again = async {
                tasks.all_read().await;
                tokio::time::sleep(interval).await;
                start_all(&intake, lister.list(true, true).await?, &mut tasks, true).await
            };
            result = halt.unless_stopped(again).await;
        }
        Ok(tasks.finish(false).await)
    }
}

/// Returns how many objects are wanted, whether or not they were done before.
async fn start_all(
    intake: &Arc<Intake>,
    mut objects: Objects,
    tasks: &mut Tasks,
    is_repeat: bool,
) -> Result<usize> {
    let (stats, reading, mut found) = (&intake.context().stats, &intake.reading, 0);
    let all = vec![Spans::all(); intake.tracker.with_ledger(|ledger| ledger.outputs())];
    while let Some(object) = objects.try_next().await? {
        // `--include` and `--exclude` apply to the pipeline's data, not to its dead letters.
        if !reading.replays_own_letters() && !reading.wants(&object.location) {
            stats.objects_skipped.add(usize::from(!is_repeat));
            continue;
        }
        found += 1;
        // Most objects of a followed listing are skipped without an await, so yield to other tasks.
        tokio::task::coop::consume_budget().await;
        let intake = intake.clone();
        if reading.replay.is_some() {
            tasks.start(1, async move { replay::file(&intake, object).await }).await;
            continue;
        }
        let origin = record::origin(object.location.to_string());
        let job = intake.object_job(object, None, String::new());
        match intake.tracker.already_sent(job.unit(&listed_revision(&job.object)), &all) {
            Some(_) if is_repeat => {}
            Some(done) => {
                stats.objects_repeated.add(1);
                tasks.start(0, std::future::ready(Sent { has_failed: false, done })).await;
            }
            None => {
                let job = Job::new(Content::Object(job), origin);
                tasks.start(1, async move { intake.consumer.deliver(job).await }).await;
            }
        }
    }
    Ok(found)
}
