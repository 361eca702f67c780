//! Makes a pipeline's calls: each takes a slot, and the policy says what a failure means.

use std::sync::Arc;

use super::CallError;
use crate::policy::{FailureClass, Policy, backoff, may_retry};
use crate::pool::{Lane, Share, Slot};
use crate::stats::Stats;
use crate::sync::Halt;

/// What every part of one pipeline shares.
#[derive(Clone)]
pub(crate) struct Caller {
    pub share: Arc<Share>,
    pub policy: Arc<Policy>,
    pub stats: Arc<Stats>,
    pub halt: Arc<Halt>,
}

/// A failure that is not tried again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub(crate) struct Refusal {
    pub class: FailureClass,
    pub error: CallError,
}

impl From<Refusal> for crate::error::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Failed(refusal.to_string())
    }
}

impl Caller {
    pub async fn classify(&self, error: &CallError, attempt: u32) -> FailureClass {
        let class = self.policy.classify_failure(&error.failure(attempt)).await;
        tracing::debug!("try {attempt}, {class:?}: {error}");
        class
    }

    /// Waits until the next try is due, or refuses it.
    pub async fn back_off(&self, error: CallError, attempt: u32) -> Result<(), Refusal> {
        let class = self.classify(&error, attempt).await;
        if !may_retry(class, attempt) {
            return Err(Refusal { class, error });
        }
        self.stats.count_retry(class);
        tokio::time::sleep(backoff(attempt, fastrand::f64())).await;
        Ok(())
    }

    /// Returns the reply with its slot, for a body that is still to be read.
    pub async fn call_holding<T, F>(
        &self,
        lane: Lane,
        call: impl Fn() -> F,
    ) -> Result<(T, Slot), Refusal>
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

    pub async fn call<T, F>(&self, lane: Lane, call: impl Fn() -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        Ok(self.call_holding(lane, call).await?.0)
    }
}
