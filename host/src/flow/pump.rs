//! Moves a unit's records a step at a time: decoded in order, transformed on all cores, and sent
//! in order.

use futures::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::fan_out::{FanOut, Halted};
use super::transform::prepare;
use crate::error::Error;
use crate::format::Decoded;
use crate::ledger::Spans;
use crate::objects::{ReadError, Reader};
use crate::policy::HookError;
use crate::record::Origin;
use crate::source::Feed;
use crate::sync::{joined, spawn};

pub(super) enum Steps<'a> {
    /// The origin learns the format once there are records.
    Object(&'a mut Reader, &'a mut Origin),
    Feed(Feed),
}

/// Why a unit was not sent to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Feed(#[from] Error),
    #[error(transparent)]
    Plugin(#[from] HookError),
    #[error("the pipeline has stopped")]
    Halted,
}

impl From<Halted> for Failure {
    fn from(_: Halted) -> Self {
        Self::Halted
    }
}

impl Steps<'_> {
    /// Waits until there is room for another step.
    async fn turn<'a>(
        &mut self,
        turns: &'a Semaphore,
        width: usize,
    ) -> Option<SemaphorePermit<'a>> {
        let Self::Object(reader, _) = self else { return turns.acquire().await.ok() };
        let free = turns.acquire_many((width - reader.batches_allowed()) as u32);
        reader.wait_for(free).await.ok()?.split(1)
    }

    async fn next(&mut self) -> Result<Option<(Decoded, Origin)>, Failure> {
        match self {
            Self::Feed(feed) => Ok(feed.try_next().await?),
            Self::Object(reader, origin) => Ok(reader.next().await?.map(|decoded| {
                origin.format = reader.format().into();
                (decoded, origin.clone())
            })),
        }
    }
}

pub(super) async fn pump(
    mut steps: Steps<'_>,
    fan_out: &mut FanOut,
    default_key: &Option<Vec<u8>>,
) -> Result<(), Failure> {
    let (outputs, unit) = (fan_out.outputs.clone(), fan_out.unit.clone());
    let wanted_to = unit.wanted.iter().map(Spans::end).max().unwrap_or(0);
    let width = outputs.context.share.cpu.cores() + 1;
    let turns = Semaphore::new(width);
    let (in_transit, mut arrivals) = mpsc::unbounded_channel();
    let decode = async {
        let in_transit = in_transit;
        loop {
            let turn = steps.turn(&turns, width).await;
            let Some((decoded, origin)) = steps.next().await? else { return Ok(()) };
            let (outputs, unit, key) = (outputs.clone(), unit.clone(), default_key.clone());
            let is_last = decoded.next_index >= wanted_to;
            let task = spawn(async move {
                prepare(&outputs, &unit.wanted, decoded, origin, key.as_deref()).await
            });
            drop(in_transit.send((AbortOnDropHandle::new(task), turn)));
            if is_last {
                return Ok(());
            }
        }
    };
    let send = async {
        while let Some((task, _turn)) = arrivals.recv().await {
            fan_out.send(joined(task.await)?).await?;
        }
        Ok(())
    };
    // Records that precede a read error are still sent, but nothing follows a plugin's failure.
    futures::try_join!(async { Ok::<_, Failure>(decode.await) }, send)?.0
}
