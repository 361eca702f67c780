//! Makes a pipeline's calls: each takes a slot, and the policy says what a failure means.

use std::sync::Arc;

use tokio::time::Instant;

use super::CallError;
use crate::halt::Halt;
use crate::policy::{FailureClass, Policy};
use crate::pool::{CallKind, Share, Slot};
use crate::retry::{TRIES_BEFORE_WARNING, call_delay, may_retry};
use crate::stats::Stats;
use crate::sync::caught;
use crate::tls::HttpClients;

/// What every part of one pipeline shares.
#[derive(Clone)]
pub(crate) struct AwsContext {
    pub share: Arc<Share>,
    pub policy: Arc<Policy>,
    pub stats: Arc<Stats>,
    pub halt: Arc<Halt>,
    pub http_clients: Arc<HttpClients>,
    /// Set while a destination is being opened. Calls are then retried until this time, which is
    /// its delivery deadline.
    pub retries_until: Option<Instant>,
}

/// A failure that is not tried again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub(crate) struct FailedCall {
    pub class: FailureClass,
    pub error: CallError,
}

impl From<FailedCall> for crate::error::Error {
    fn from(failed_call: FailedCall) -> Self {
        match failed_call.error.has_code(&["InvalidObjectState"]) {
            true => Self::Archived(failed_call.to_string()),
            false => Self::Failed(failed_call.to_string()),
        }
    }
}

impl From<CallError> for crate::error::Error {
    fn from(error: CallError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl AwsContext {
    /// `None` if `work` panics. The panic is counted, so that the run is not reported as complete.
    pub async fn catch_panic<F: Future>(&self, work: F) -> Option<F::Output> {
        let output = caught(work).await;
        self.stats.panics.add(usize::from(output.is_none()));
        output
    }

    pub async fn classify(&self, error: &CallError, attempt: u32) -> FailureClass {
        let class = self.policy.classify_failure(&error.failure(attempt)).await;
        tracing::debug!("try {attempt}, {class:?}: {error}");
        class
    }

    /// Waits until the next try is due, or fails if there is to be none. The first try began at
    /// `started`.
    pub async fn back_off(
        &self,
        error: CallError,
        attempt: u32,
        started: Instant,
    ) -> Result<(), FailedCall> {
        let class = self.classify(&error, attempt).await;
        let goes_on = match self.retries_until {
            Some(deadline) => may_retry(class, 1) && Instant::now() < deadline,
            None => may_retry(class, attempt),
        };
        if !goes_on {
            return Err(FailedCall { class, error });
        } else if self.retries_until.is_some() && attempt == TRIES_BEFORE_WARNING {
            tracing::warn!("{error}; trying on until `--delivery-deadline`");
        }
        self.stats.stalls.keeps_failing(error.call.operation, &error, started.elapsed());
        self.stats.count_retry(class);
        tokio::time::sleep(call_delay(attempt)).await;
        Ok(())
    }

    /// Returns the reply with its slot, for a body that is still to be read.
    pub async fn call_holding<T, F>(
        &self,
        kind: CallKind,
        call: impl Fn() -> F,
    ) -> Result<(T, Slot), FailedCall>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let (mut attempt, mut started) = (0, None);
        loop {
            attempt += 1;
            let slot = self.share.slot(kind).await;
            let started = *started.get_or_insert_with(Instant::now);
            // Boxed, since the SDK's futures are large and deeply nested.
            let error = match Box::pin(call()).await {
                Ok(reply) => return Ok((reply, slot)),
                Err(error) => error,
            };
            drop(slot);
            self.back_off(error, attempt, started).await?;
        }
    }

    pub async fn call<T, F>(&self, kind: CallKind, call: impl Fn() -> F) -> Result<T, FailedCall>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        Ok(self.call_holding(kind, call).await?.0)
    }
}
