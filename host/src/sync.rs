//! Small tools for locks, timers and tasks that every module needs.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::task::{JoinError, JoinHandle};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::error::Error;

/// Locks, also after a panic elsewhere: several locks are taken in `Drop`.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps until the deadline, or for ever if there is none.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Starts a task in the caller's span, so that its log lines name their pipeline.
pub(crate) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    tokio::spawn(task.in_current_span())
}

/// The result of a task that nobody aborts. Its panic becomes ours.
pub(crate) fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => std::panic::resume_unwind(Box::new("the runtime is shutting down")),
    })
}

/// Ends a pipeline's intake, on request or for the first fatal error.
#[derive(Default)]
pub(crate) struct Halt {
    token: CancellationToken,
    error: OnceLock<Error>,
}

impl Halt {
    /// Stops when this one does, and fails by itself.
    pub fn child(&self) -> Arc<Self> {
        Arc::new(Self { token: self.token.child_token(), error: OnceLock::new() })
    }

    pub fn stop(&self) {
        self.token.cancel();
    }

    pub fn fail(&self, error: impl ToString) {
        self.error.get_or_init(|| Error::Failed(error.to_string()));
        self.stop();
    }

    pub fn is_stopped(&self) -> bool {
        self.token.is_cancelled()
    }

    pub async fn stopped(&self) {
        self.token.cancelled().await;
    }

    /// `None` if the pipeline stops first.
    pub async fn unless_stopped<F: Future>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.stopped() => None,
            output = work => Some(output),
        }
    }

    pub fn error(&self) -> Option<Error> {
        self.error.get().cloned()
    }
}
