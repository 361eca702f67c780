//! Makes a pipeline's calls: each takes a slot, and the policy says what a failure means.

use std::sync::Arc;

use super::CallError;
use crate::policy::{FailureClass, Policy};
use crate::pool::{Lane, Share, Slot};
use crate::retry::{call_delay, may_retry};
use crate::stats::Stats;
use crate::sync::Halt;

/// What every part of one pipeline shares.
#[derive(Clone)]
pub(crate) struct AwsContext {
    pub share: Arc<Share>,
    pub policy: Arc<Policy>,
    pub stats: Arc<Stats>,
    pub halt: Arc<Halt>,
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
        Self::Failed(failed_call.to_string())
    }
}

impl AwsContext {
    pub async fn classify(&self, error: &CallError, attempt: u32) -> FailureClass {
        let class = self.policy.classify_failure(&error.failure(attempt)).await;
        tracing::debug!("try {attempt}, {class:?}: {error}");
        class
    }

    /// Waits until the next try is due, or refuses it.
    pub async fn back_off(&self, error: CallError, attempt: u32) -> Result<(), FailedCall> {
        let class = self.classify(&error, attempt).await;
        if !may_retry(class, attempt) {
            return Err(FailedCall { class, error });
        }
        self.stats.count_retry(class);
        tokio::time::sleep(call_delay(attempt)).await;
        Ok(())
    }

    /// Returns the reply with its slot, for a body that is still to be read.
    pub async fn call_holding<T, F>(
        &self,
        lane: Lane,
        call: impl Fn() -> F,
    ) -> Result<(T, Slot), FailedCall>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let slot = self.share.slot(lane).await;
            let error = match call().await {
                Ok(reply) => return Ok((reply, slot)),
                Err(error) => error,
            };
            drop(slot);
            self.back_off(error, attempt).await?;
        }
    }

    pub async fn call<T, F>(&self, lane: Lane, call: impl Fn() -> F) -> Result<T, FailedCall>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        Ok(self.call_holding(lane, call).await?.0)
    }
}
