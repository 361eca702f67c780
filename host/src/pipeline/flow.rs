//! The way of one object's records: decoded in order, transformed on all cores, and sent in order.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::PipelineConfig;
use super::progress::Progress;
use crate::aws::{Caller, Refusal};
use crate::error::printable;
use crate::format::{Decoded, Decoder};
use crate::objects::{Location, ObjectRef, ReadError, Reader, Store};
use crate::plugin::{Chain, Transformed};
use crate::policy::{FailureClass, HookError};
use crate::record::{Origin, Receipt};
use crate::sink::{RunId, Sender};
use crate::sync::{joined, lock};

/// This many objects that can't be fetched, before any that can, point to the set-up.
const HOPELESS_OBJECTS: usize = 50;
const MAX_RESTARTS: usize = 3;

pub(super) struct Flow {
    pub config: Arc<PipelineConfig>,
    pub store: Store,
    pub run: RunId,
    chain: Arc<Chain>,
    sender: Sender,
    has_fetched: AtomicBool,
    unfetched: Mutex<HashSet<Location>>,
}

/// An object to deliver.
pub(super) struct Job {
    pub object: ObjectRef,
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

/// One try at one object or message body.
struct Pass<'a> {
    receipt: &'a Receipt,
    default_key: Option<&'a [u8]>,
    progress: Progress,
    rejected: usize,
    first_reject: Option<String>,
}

impl Flow {
    pub fn new(
        config: Arc<PipelineConfig>,
        store: Store,
        run: RunId,
        chain: Chain,
        sender: Sender,
    ) -> Self {
        Self {
            config,
            store,
            run,
            chain: Arc::new(chain),
            sender,
            has_fetched: false.into(),
            unfetched: Mutex::default(),
        }
    }

    pub fn caller(&self) -> &Caller {
        &self.store.caller
    }

    pub fn flush(&self) {
        self.sender.flush();
    }

    pub async fn close(&self) {
        self.sender.close().await;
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
        let mut restarts = 0;
        loop {
            let mut pass = Pass::new(receipt, job.default_key.as_deref());
            let result = self.read(job, &earlier, &mut pass).await;
            match &result {
                Err(Failure::Read(ReadError::Overwritten)) if restarts < MAX_RESTARTS => {
                    tracing::warn!(
                        "{} was overwritten while it was read; reading it as it now stands",
                        printable(&job.origin.source)
                    );
                    restarts += 1;
                    continue;
                }
                Err(Failure::Read(ReadError::Refused(refusal))) => {
                    self.note_refusal(&job.object.location, refusal)
                }
                _ => {}
            }
            let stats = &self.caller().stats;
            (if result.is_ok() { &stats.objects_read } else { &stats.objects_failed }).add(1);
            if pass.progress.etag.is_none() || pass.progress.etag == earlier.etag {
                pass.progress.etag.clone_from(&earlier.etag);
                pass.progress.extend_with(&earlier);
            }
            return self.conclude(pass, &job.origin, result);
        }
    }

    /// Sends a message's body as one record.
    pub async fn deliver_body(
        &self,
        body: &[u8],
        origin: &Origin,
        default_key: Option<&[u8]>,
        receipt: &Receipt,
    ) -> Progress {
        let mut decoded = Decoded::new(0, body.len() + 1);
        decoded.push(body);
        let mut pass = Pass::new(receipt, default_key);
        let result = match transform(&self.chain, self.caller(), origin, decoded).await {
            Ok(transformed) => {
                self.send(transformed, 1, &mut pass).await;
                Ok(())
            }
            Err(error) => Err(error.into()),
        };
        self.conclude(pass, origin, result)
    }

    async fn read(
        &self,
        job: &Job,
        earlier: &Progress,
        pass: &mut Pass<'_>,
    ) -> Result<(), Failure> {
        let mut reader =
            Reader::open(&self.store, &job.object, Decoder::new(self.config.decode.clone()))
                .await?;
        self.has_fetched.store(true, Ordering::Relaxed);
        let mut origin = job.origin.clone();
        (origin.version, origin.etag) = reader.identity();
        pass.progress.etag.clone_from(&origin.etag);
        let earlier =
            Some(earlier).filter(|earlier| !earlier.is_fresh() && earlier.etag == origin.etag);

        let width = self.caller().share.cpu.cores() + 1;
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
                let (chain, caller, origin, read_to) = (
                    self.chain.clone(),
                    self.store.caller.clone(),
                    origin.clone(),
                    decoded.next_index,
                );
                let task =
                    tokio::spawn(async move { transform(&chain, &caller, &origin, decoded).await });
                drop(in_transit.send((AbortOnDropHandle::new(task), read_to, turn)));
            }
            Ok(())
        };
        let send = async {
            while let Some((task, read_to, _turn)) = arrivals.recv().await {
                self.send(joined(task.await)?, read_to, pass).await;
            }
            Ok(())
        };
        // Records that precede a read error are still sent, but nothing follows a plugin's failure.
        let (decoded, ()): (Result<(), ReadError>, ()) =
            futures::try_join!(async { Ok::<_, HookError>(decode.await) }, send)?;
        Ok(decoded?)
    }

    async fn send(&self, transformed: Transformed, read_to: u64, pass: &mut Pass<'_>) {
        let Transformed { mut batch, rejects, dropped } = transformed;
        let stats = &self.caller().stats;
        stats.records_dropped.add(dropped);
        stats.records_rejected.add(rejects.len());
        if let Some(key) = pass.default_key {
            batch.keys.fill(batch.len(), key);
        }
        self.sender.send(batch, pass.receipt).await;
        pass.rejected += rejects.len();
        if let Some(first) = rejects.first().filter(|_| pass.first_reject.is_none()) {
            pass.first_reject = Some(printable(&format!(
                "record {} ({}): {}",
                first.index + 1,
                first.stage,
                first.reason
            )));
        }
        pass.progress.advance(read_to, rejects.iter().map(|reject| reject.index));
    }

    fn conclude(
        &self,
        mut pass: Pass<'_>,
        origin: &Origin,
        result: Result<(), Failure>,
    ) -> Progress {
        let source = printable(&origin.source);
        if let Some(first) = &pass.first_reject {
            tracing::warn!("{source}: {} rejected, first {first}", pass.rejected);
        }
        match &result {
            Err(_) if self.caller().halt.is_stopped() => {}
            Err(Failure::Read(ReadError::Refused(refusal))) => tracing::warn!("{refusal}"),
            Err(failure) => tracing::warn!("{source}: {failure}"),
            Ok(()) => {}
        }
        pass.progress.is_complete = result.is_ok() && !pass.progress.has_gaps();
        pass.progress
    }

    /// One object's error fails only that object, unless nothing can be fetched at all.
    fn note_refusal(&self, location: &Location, refusal: &Refusal) {
        let halt = &self.caller().halt;
        let has_fetched = self.has_fetched.load(Ordering::Relaxed);
        if refusal.class == FailureClass::Fatal || !has_fetched && refusal.error.is_unreachable() {
            halt.fail(refusal);
        } else if !has_fetched {
            let mut unfetched = lock(&self.unfetched);
            unfetched.insert(location.clone());
            if unfetched.len() >= HOPELESS_OBJECTS {
                halt.fail(format!("{HOPELESS_OBJECTS} objects failed and none could be fetched; the last: {refusal}"));
            }
        }
    }
}

impl<'a> Pass<'a> {
    fn new(receipt: &'a Receipt, default_key: Option<&'a [u8]>) -> Self {
        Self {
            receipt,
            default_key,
            progress: Progress::default(),
            rejected: 0,
            first_reject: None,
        }
    }
}

/// The result's rejects are the decoder's and the plugins', in order.
async fn transform(
    chain: &Chain,
    caller: &Caller,
    origin: &Origin,
    decoded: Decoded,
) -> Result<Transformed, HookError> {
    caller.stats.records_read.add(decoded.batch.len() + decoded.rejects.len());
    let mut transformed = chain.transform(origin, decoded.batch).await?;
    transformed.rejects.extend(decoded.rejects);
    transformed.rejects.sort_by_key(|reject| reject.index);
    Ok(transformed)
}
