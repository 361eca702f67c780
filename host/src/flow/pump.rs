//! Moves a unit's records a step at a time: decoded in order, transformed on all cores, and sent
//! in order.

use std::pin::pin;
use std::sync::Arc;

use bytesize::ByteSize;
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, TryStreamExt};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::fan_out::{FanOut, Halted};
use super::parts::{Parts, allowance_for, is_indivisible};
use super::transform::{Prepared, Unprepared, prepare};
use crate::error::{Error, printable};
use crate::format::Decoded;
use crate::ledger::Spans;
use crate::objects::{ReadError, Reader};
use crate::plugin::{Allowance, stage};
use crate::policy::HookError;
use crate::pool::Budget;
use crate::record::{Origin, Rejected};
use crate::source::Feed;
use crate::stall::Stalls;
use crate::sync::{joined, spawn};

/// Without plugins, a smaller step takes less time to prepare than to hand to another task.
const MIN_SPAWNED_BYTES: usize = 32 << 10;

type Task = BoxFuture<'static, Result<Result<Prepared, Unprepared>, HookError>>;

pub(super) enum Steps<'a> {
    /// The origin learns the format once there are records.
    Object(&'a mut Reader, &'a mut Origin),
    /// With the source's name if the feed is an object, for stall warnings. A query has none, since
    /// its next row may take any time.
    Feed(Feed, Option<&'a String>),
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

    async fn next(&mut self, stalls: &Stalls) -> Result<Option<(Decoded, Origin)>, Failure> {
        const AWAITED: &str = "its next bytes, or the memory for them";
        match self {
            Self::Feed(feed, None) => Ok(feed.try_next().await?),
            Self::Feed(feed, Some(source)) => {
                Ok(stalls.watch(AWAITED, || printable(source), feed.try_next()).await?)
            }
            Self::Object(reader, origin) => {
                let decoded = match (reader.is_live(), pin!(reader.next())) {
                    (true, next) => next.await?,
                    (false, next) => {
                        stalls.watch(AWAITED, || printable(&origin.source), next).await?
                    }
                };
                reader.describe(origin);
                Ok(decoded.map(|decoded| (decoded, origin.clone())))
            }
        }
    }
}

pub(super) async fn pump(
    mut steps: Steps<'_>,
    fan_out: &mut FanOut,
    default_key: &Option<Vec<u8>>,
) -> Result<(), Failure> {
    let (outputs, unit) = (fan_out.outputs.clone(), fan_out.unit.clone());
    let stalls = &outputs.context.stats.stalls;
    let wanted_to = unit.wanted.iter().map(Spans::end).max().unwrap_or(0);
    let width = outputs.context.share.cpu.cores() + 1;
    let turns = Semaphore::new(width);
    let (in_transit, mut arrivals) = mpsc::unbounded_channel();
    let decode = async {
        let in_transit = in_transit;
        loop {
            let mut turn = steps.turn(&turns, width).await;
            let Some((mut step, origin)) = steps.next(stalls).await? else { return Ok(()) };
            let (is_last, allowance) = (step.next_index >= wanted_to, allowance_for(&step));
            let (reservation, has_plugins) =
                (step.reservation.take().map(Arc::new), outputs.output_limit().is_some());
            let mut parts = Parts::new(step);
            loop {
                let (is_known, is_first) = (outputs.growth.is_known(), parts.is_whole());
                let most =
                    if has_plugins { outputs.growth.part_bytes(allowance) } else { usize::MAX };
                let Some(part) = parts.next(most) else { break };
                // Only a whole step can tell a plugin that always traps from one bad record.
                let within = Allowance {
                    bytes: allowance,
                    is_trial: !is_known && is_first && !parts.is_empty(),
                };
                let (outputs, unit, key, own_origin) =
                    (outputs.clone(), unit.clone(), default_key.clone(), origin.clone());
                let is_spawned = has_plugins || part.bytes() >= MIN_SPAWNED_BYTES;
                let mut task: Task = Box::pin(async move {
                    // The output is not expected to fit, and a reply that is cut off discards the
                    // instance.
                    if has_plugins && outputs.growth.expected_of(part.batch.weight()) > allowance {
                        return Ok(Err(Unprepared(part, None)));
                    }
                    prepare(&outputs, &unit.wanted, part, own_origin, key.as_deref(), within).await
                });
                if is_spawned {
                    task = AbortOnDropHandle::new(spawn(task)).map(joined).boxed();
                }
                if within.is_trial {
                    match stalls.watch("its plugins", || printable(&origin.source), task).await? {
                        Ok(prepared) => task = ready(Ok(Ok(prepared))).boxed(),
                        Err(Unprepared(part, _)) => {
                            parts.put_back(part);
                            continue;
                        }
                    }
                }
                let room = (turn.take(), reservation.clone());
                // Boxed, since the channel allocates space for 32 items at once.
                drop(in_transit.send(Box::new((task, origin.clone(), allowance, room))));
                if !parts.is_empty() {
                    turn = steps.turn(&turns, width).await;
                }
            }
            if is_last {
                return Ok(());
            }
        }
    };
    let send_all = async {
        while let Some(arrival) = arrivals.recv().await {
            let (task, origin, allowance, _room) = *arrival;
            match stalls.watch("its plugins", || printable(&origin.source), task).await? {
                Ok(prepared) => send(fan_out, prepared, &origin).await?,
                Err(Unprepared(part, _)) => {
                    Box::pin(send_piece_by_piece(
                        fan_out,
                        part,
                        &origin,
                        default_key.as_deref(),
                        allowance,
                    ))
                    .await?;
                }
            }
        }
        Ok(())
    };
    // Records that precede a read error are still sent, but nothing follows a plugin's failure.
    futures::try_join!(async { Ok::<_, Failure>(decode.await) }, send_all)?.0
}

async fn send(fan_out: &mut FanOut, prepared: Prepared, origin: &Origin) -> Result<(), Halted> {
    let (stats, send) = (fan_out.outputs.context.stats.clone(), pin!(fan_out.send(prepared)));
    stats.stalls.watch("an output to take its records", || printable(&origin.source), send).await
}

/// For records whose output exceeds `allowance`. Reserves memory for one piece at a time, after all
/// earlier pieces are sent. So while it holds memory, it waits only for the outputs.
async fn send_piece_by_piece(
    fan_out: &mut FanOut,
    part: Decoded,
    origin: &Origin,
    default_key: Option<&[u8]>,
    allowance: usize,
) -> Result<(), Failure> {
    let (outputs, unit) = (fan_out.outputs.clone(), fan_out.unit.clone());
    let limit = outputs.output_limit().unwrap_or(0);
    // One `limit` for the reply, and one for the records that the reply keeps and their keys.
    let ceiling = 2 * limit.max(allowance);
    let (mut pending, mut at_least) = (vec![Parts::new(part)], 0);
    while let Some(parts) = pending.last_mut() {
        let Some(piece) = parts.next(outputs.growth.part_bytes(allowance)) else {
            pending.pop();
            continue;
        };
        let (is_single, expected) =
            (is_indivisible(&piece), outputs.growth.expected_of(2 * piece.batch.weight()));
        let bytes = if is_single {
            expected.max(std::mem::take(&mut at_least)).clamp(allowance, ceiling)
        } else {
            allowance
        };
        let reserve = pin!(outputs.context.share.reserve(Budget::Replies, bytes));
        let _memory = outputs
            .context
            .stats
            .stalls
            .watch("memory for its plugins' records", || printable(&origin.source), reserve)
            .await;
        match prepare(
            &outputs,
            &unit.wanted,
            piece,
            origin.clone(),
            default_key,
            Allowance { bytes, is_trial: false },
        )
        .await?
        {
            Ok(prepared) => send(fan_out, prepared, origin).await?,
            Err(Unprepared(mut piece, plugin)) => {
                if is_single && bytes == ceiling {
                    let (batch, plugin) =
                        (std::mem::take(&mut piece.batch), plugin.unwrap_or_default());
                    piece.rejects.extend(batch.indexes.first().map(|&index| Rejected {
                        index,
                        stage: stage(&plugin),
                        reason: format!("plugin `{plugin}` made more than {} of one record (raise `--plugin-output`)", ByteSize(limit as u64)),
                        original: batch.only_record(index).map(Vec::from),
                    }));
                } else if is_single {
                    at_least = 8 * bytes;
                }
                pending.push(Parts::new(piece));
            }
        }
    }
    Ok(())
}
