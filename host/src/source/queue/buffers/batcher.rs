//! Gathers the entries of separate callers into batch calls, and retries those that fail.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::BufferError;
use super::registry::Shared;
use crate::aws::{CallError, FailedCall, Outgoing, Sqs};
use crate::pool::CallKind;
use crate::retry::{call_delay, may_retry};
use crate::sync::lock;

const LINGER: Duration = Duration::from_millis(5);

type Results = Result<Vec<Result<(), CallError>>, CallError>;
type Pending<E> = Vec<(E, oneshot::Sender<Result<(), BufferError>>)>;

pub(super) trait Entry: Clone + Send + Sync + 'static {
    fn call(sqs: &Sqs, entries: Vec<Self>) -> BoxFuture<'_, Results>;

    fn bytes(&self) -> usize {
        0
    }
}

/// A receipt handle to delete.
impl Entry for String {
    fn call(sqs: &Sqs, handles: Vec<Self>) -> BoxFuture<'_, Results> {
        async move { sqs.delete(&handles.iter().map(Self::as_str).collect::<Vec<_>>()).await }
            .boxed()
    }
}

impl Entry for (String, Duration) {
    fn call(sqs: &Sqs, changes: Vec<Self>) -> BoxFuture<'_, Results> {
        let change = async move {
            let changes: Vec<_> =
                changes.iter().map(|(handle, hidden)| (handle.as_str(), *hidden)).collect();
            sqs.change_visibility(&changes, Duration::MAX).await
        };
        change.boxed()
    }
}

impl Entry for Outgoing {
    fn call(sqs: &Sqs, messages: Vec<Self>) -> BoxFuture<'_, Results> {
        sqs.send(messages).boxed()
    }

    fn bytes(&self) -> usize {
        self.body.len()
    }
}

pub(super) struct Batcher<E> {
    sqs: Arc<Sqs>,
    shared: Arc<Shared>,
    /// The batch that is being filled, and the number of batches so far.
    open: Mutex<(Pending<E>, u64)>,
}

impl<E: Entry> Batcher<E> {
    pub fn new(sqs: &Arc<Sqs>, shared: &Arc<Shared>) -> Arc<Self> {
        Arc::new(Self { sqs: sqs.clone(), shared: shared.clone(), open: Mutex::default() })
    }

    /// The entry is sent whether or not the result is awaited.
    pub fn submit(
        self: &Arc<Self>,
        entry: E,
    ) -> impl Future<Output = Result<(), BufferError>> + use<E> {
        let (report, result) = oneshot::channel();
        let mut open = lock(&self.open);
        if open.0.iter().map(|(entry, _)| entry.bytes()).sum::<usize>() + entry.bytes()
            > Sqs::MAX_BATCH_BYTES
        {
            self.dispatch(&mut open);
        }
        open.0.push((entry, report));
        if open.0.len() == Sqs::MAX_BATCH_ENTRIES {
            self.dispatch(&mut open);
        } else if open.0.len() == 1 {
            let (batcher, number) = (self.clone(), open.1);
            self.shared.spawn(async move {
                tokio::time::sleep(LINGER).await;
                let mut open = lock(&batcher.open);
                if open.1 == number {
                    batcher.dispatch(&mut open);
                }
            });
        }
        result.map(|result| result.unwrap_or(Err(BufferError::Closed)))
    }

    fn dispatch(self: &Arc<Self>, (entries, number): &mut (Pending<E>, u64)) {
        *number += 1;
        self.shared.spawn(self.clone().send(std::mem::take(entries)));
    }

    async fn send(self: Arc<Self>, mut pending: Pending<E>) {
        let (context, mut attempt) = (&self.shared.context, 0);
        while !pending.is_empty() {
            attempt += 1;
            let slot = context.share.slot(CallKind::Outflow).await;
            let results =
                E::call(&self.sqs, pending.iter().map(|(entry, _)| entry.clone()).collect()).await;
            drop(slot);
            let results = results.unwrap_or_else(|error| vec![Err(error); pending.len()]);
            for ((entry, report), result) in std::mem::take(&mut pending).into_iter().zip(results) {
                let Err(error) = result else {
                    drop(report.send(Ok(())));
                    continue;
                };
                match context.classify(&error, attempt).await {
                    class if may_retry(class, attempt) => pending.push((entry, report)),
                    class => {
                        if let Err(Err(unheard)) =
                            report.send(Err(FailedCall { class, error }.into()))
                        {
                            tracing::warn!("{unheard}");
                        }
                    }
                }
            }
            if !pending.is_empty() {
                tokio::time::sleep(call_delay(attempt)).await;
            }
        }
    }
}
