//! What every source does.

use std::sync::Arc;

use async_trait::async_trait;

use super::intake::Intake;
use crate::error::Result;

#[async_trait]
pub(crate) trait Source: Send {
    /// Whether the outputs must write in the order of the records' arrival.
    fn keeps_order(&self) -> bool {
        false
    }

    /// Returns once it has ended or the pipeline has stopped, and each job has its answer.
    async fn run(self: Box<Self>, intake: Arc<Intake>) -> Result<Ending>;
}

/// How a run ended, if not with an error.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub reason: String,
    /// False if some input was neither delivered nor dead-lettered.
    pub is_complete: bool,
}

impl Ending {
    pub fn finished(is_complete: bool) -> Self {
        Self { reason: "finished".into(), is_complete }
    }

    pub fn stopped(is_complete: bool) -> Self {
        Self { reason: "stopped".into(), is_complete }
    }
}
