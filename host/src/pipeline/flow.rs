//! The way of one object's records: decoded in order, transformed on all cores, and sent in order.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use penstock_guest::attribute;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::PipelineConfig;
use super::letter::{Kind, Letter};
use super::outlet::{Outlet, Pass};
use super::progress::Progress;
use super::stage::Stage;
use crate::aws::{AwsContext, FailedCall};
use crate::error::printable;
use crate::format::{Decoded, Decoder, Format};
use crate::objects::{Location, ObjectRef, ObjectStore, ReadError, Reader};
use crate::plugin::Chain;
use crate::policy::{FailureClass, HookError};
use crate::record::{Origin, Receipt, Rejected};
use crate::sink::RunId;
use crate::sync::{joined, lock};

/// This many objects that can't be fetched, before any that can, point to the set-up.
const HOPELESS_OBJECTS: usize = 50;
const MAX_RESTARTS: usize = 3;
/// Failures that no retry and no permission cures. All others leave their message on the queue.
const LASTING_CODES: [&str; 4] =
    ["NoSuchKey", "NoSuchVersion", "NoSuchBucket", "InvalidObjectState"];

pub(super) struct Flow {
    pub config: Arc<PipelineConfig>,
    pub store: ObjectStore,
    pub run: RunId,
    pub outlet: Outlet,
    pub stage: Arc<Stage>,
    has_fetched: AtomicBool,
    unfetched: Mutex<HashSet<Location>>,
}

/// An object to deliver.
#[derive(Clone)]
pub(super) struct Job {
    pub object: ObjectRef,
    pub format: Format,
    /// As far as it is known before the object is opened.
    pub origin: Origin,
    /// For records that no plugin gives a key.
    pub default_key: Option<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Plugin(#[from] HookError),
}

/// How one reading of an object went.
struct Attempt<'a> {
    pass: Pass<'a>,
    /// As far as the reading got to know it.
    origin: Origin,
    result: Result<(), Failure>,
}

impl Attempt<'_> {
    fn refusal(&self) -> Option<&FailedCall> {
        match &self.result {
            Err(Failure::Read(ReadError::Refused(failed_call))) => Some(failed_call),
            _ => None,
        }
    }

    /// Without the right to list a bucket, a missing key is reported as denied.
    fn may_be_missing(&self) -> bool {
        self.pass.progress.etag.is_none()
            && self.refusal().is_some_and(|failed_call| {
                matches!(
                    failed_call.error.code.as_deref(),
                    Some("NoSuchKey" | "NoSuchVersion" | "AccessDenied")
                )
            })
    }
}

impl Job {
    /// The same under its other key, where a notification leaves the spelling open.
    fn fallback(&self) -> Option<Self> {
        let Location::S3(path) = &self.object.location else { return None };
        let path = path.with_key(attribute(&self.origin.attributes, "fallback-key")?);
        let mut job = self.clone();
        job.origin.attributes.retain(|(name, _)| name != "fallback-key");
        job.origin.source = path.to_string();
        job.object.location = Location::S3(path);
        Some(job)
    }
}

impl Flow {
    pub fn new(
        config: Arc<PipelineConfig>,
        store: ObjectStore,
        run: RunId,
        chain: Arc<Chain>,
        outlet: Outlet,
    ) -> Self {
        let stage = Arc::new(Stage {
            chain,
            sink: outlet.sender.sink().clone(),
            context: store.context.clone(),
        });
        Self {
            config,
            store,
            run,
            outlet,
            stage,
            has_fetched: false.into(),
            unfetched: Mutex::default(),
        }
    }

    pub fn context(&self) -> &AwsContext {
        &self.store.context
    }

    /// Sends the records that an `earlier` delivery has left, each under a fork of `receipt`.
    pub async fn deliver_object(
        &self,
        job: &Job,
        earlier: Progress,
        receipt: &Receipt,
    ) -> Progress {
        if earlier.is_complete {
            return earlier;
        }
        let (stats, source) = (&self.context().stats, printable(&job.origin.source));
        if matches!(&job.object.location, Location::S3(path) if !self.config.allows(&path.bucket)) {
            tracing::warn!("{source} is not read, since its bucket is not among `--allow-buckets`");
            stats.objects_failed.add(1);
            return earlier;
        }
        let fallback;
        let mut attempt = self.read_anew_if_overwritten(job, &earlier, receipt).await;
        if attempt.may_be_missing()
            && let Some(other) = job.fallback()
        {
            fallback = other;
            let second = self.read_anew_if_overwritten(&fallback, &earlier, receipt).await;
            // A denial of either key may hide the object, and must not end as a dead letter.
            if second.refusal().is_none_or(|failed_call| failed_call.error.status != Some(404)) {
                attempt = second;
            }
        }
        if let Some(failed_call) = attempt.refusal() {
            self.note_refusal(&job.object.location, failed_call);
        }
        (if attempt.result.is_ok() { &stats.objects_read } else { &stats.objects_failed }).add(1);
        let progress = &mut attempt.pass.progress;
        if progress.etag.is_none() || progress.etag == earlier.etag {
            progress.etag.clone_from(&earlier.etag);
            progress.extend_with(&earlier);
        }
        self.conclude(attempt).await
    }

    /// Sends records that need no reading.
    pub async fn deliver_records(
        &self,
        decoded: Decoded,
        origin: &Origin,
        mut pass: Pass<'_>,
    ) -> Progress {
        let read_to = decoded.next_index;
        let result = match self.stage.pass(decoded, origin, pass.default_key).await {
            Ok(transformed) => {
                self.outlet.send(transformed, origin, read_to, &mut pass).await;
                Ok(())
            }
            Err(error) => Err(error.into()),
        };
        self.conclude(Attempt { pass, origin: origin.clone(), result }).await
    }

    async fn read_anew_if_overwritten<'a>(
        &self,
        job: &'a Job,
        earlier: &Progress,
        receipt: &'a Receipt,
    ) -> Attempt<'a> {
        let mut restarts = 0;
        loop {
            let mut pass = Pass::new(receipt, job.default_key.as_deref(), Some(&job.format));
            let mut origin = job.origin.clone();
            let result = self.read(job, earlier, &mut origin, &mut pass).await;
            if !matches!(result, Err(Failure::Read(ReadError::Overwritten)))
                || restarts == MAX_RESTARTS
            {
                return Attempt { pass, origin, result };
            }
            tracing::warn!(
                "{} was overwritten while it was read; reading it as it now stands",
                printable(&job.origin.source)
            );
            restarts += 1;
        }
    }

    async fn read(
        &self,
        job: &Job,
        earlier: &Progress,
        origin: &mut Origin,
        pass: &mut Pass<'_>,
    ) -> Result<(), Failure> {
        let options = self.config.reading.decode.clone();
        let decoder = Decoder::new(options, job.format.clone(), &job.object.location.name());
        let mut reader = Reader::open(&self.store, &job.object, decoder).await?;
        self.has_fetched.store(true, Ordering::Relaxed);
        (origin.version, origin.etag) = reader.identity();
        pass.progress.etag.clone_from(&origin.etag);
        let earlier =
            Some(earlier).filter(|earlier| !earlier.is_fresh() && earlier.etag == origin.etag);

        let width = self.context().share.cpu.cores() + 1;
        let turns = Semaphore::new(width);
        let (in_transit, mut arrivals) = mpsc::unbounded_channel();
        let decode = async {
            let in_transit = in_transit;
            loop {
                let free_turns = turns.acquire_many((width - reader.batches_allowed()) as u32);
                let turn =
                    reader.wait_for(free_turns).await.ok().and_then(|mut turns| turns.split(1));
                let Some(mut decoded) = reader.next().await? else { break };
                origin.format = reader.format().into();
                if let Some(earlier) = earlier {
                    decoded.batch.retain(|index| earlier.wants(index));
                    decoded.rejects.retain(|reject| earlier.wants(reject.index));
                }
                let (stage, key) = (self.stage.clone(), job.default_key.clone());
                let (origin, read_to) = (origin.clone(), decoded.next_index);
                let task = tokio::spawn(async move {
                    (stage.pass(decoded, &origin, key.as_deref()).await, origin)
                });
                drop(in_transit.send((AbortOnDropHandle::new(task), read_to, turn)));
                if earlier.is_some_and(|earlier| earlier.wants_none_from(read_to)) {
                    break;
                }
            }
            Ok(())
        };
        let send = async {
            while let Some((task, read_to, _turn)) = arrivals.recv().await {
                let (transformed, origin) = joined(task.await);
                self.outlet.send(transformed?, &origin, read_to, pass).await;
            }
            Ok(())
        };
        // Records that precede a read error are still sent, but nothing follows a plugin's failure.
        let (decoded, ()): (Result<(), ReadError>, ()) =
            futures::try_join!(async { Ok::<_, HookError>(decode.await) }, send)?;
        Ok(decoded?)
    }

    async fn conclude(&self, attempt: Attempt<'_>) -> Progress {
        let Attempt { mut pass, origin, result } = attempt;
        let Err(failure) = result else { return pass.conclude(&origin.source, true) };
        if self.context().halt.is_stopped() {
            return pass.conclude(&origin.source, false);
        }
        let stage = match &failure {
            Failure::Read(ReadError::Refused(failed_call)) => {
                tracing::warn!("{failed_call}");
                let code = failed_call.error.code.as_deref().unwrap_or_default();
                LASTING_CODES.contains(&code).then_some("fetch")
            }
            _ => {
                tracing::warn!(
                    "{}: {}",
                    printable(&origin.source),
                    printable(&failure.to_string())
                );
                matches!(failure, Failure::Read(ReadError::Undecodable(_)))
                    .then_some(Rejected::DECODE)
            }
        };
        if let Some(stage) = stage {
            let place = pass.place(&origin, pass.progress.first_wanted());
            let letter = Letter::new(Kind::Object, stage, &failure.to_string(), place);
            if self.outlet.dead_letter(letter, None, pass.receipt).await {
                pass.progress = Progress::dead_lettered();
                return pass.conclude(&origin.source, true);
            }
        }
        pass.conclude(&origin.source, false)
    }

    /// One object's error fails only that object, unless nothing can be fetched at all.
    fn note_refusal(&self, location: &Location, failed_call: &FailedCall) {
        let halt = &self.context().halt;
        let has_fetched = self.has_fetched.load(Ordering::Relaxed);
        if failed_call.class == FailureClass::Fatal
            || !has_fetched && failed_call.error.is_unreachable()
        {
            halt.fail(failed_call);
        } else if !has_fetched {
            let mut unfetched = lock(&self.unfetched);
            unfetched.insert(location.clone());
            if unfetched.len() >= HOPELESS_OBJECTS {
                halt.fail(format!("{HOPELESS_OBJECTS} objects failed and none could be fetched; the last: {failed_call}"));
            }
        }
    }
}
