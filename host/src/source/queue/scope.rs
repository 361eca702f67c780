//! Starts the coordinator and the keeper of one queue, and ends them in that order.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::coordinator::Coordinator;
use super::keeper::Keeper;
use super::leases::Leases;
use super::work::{Drain, EXPECTED_BYTES, QueueOptions};
use crate::aws::{AwsContext, QueueInfo, Sqs};
use crate::halt::Cutoff;
use crate::source::Intake;
use crate::sync::{joined, spawn};

/// Returns once `work` has, and every message has been deleted or handed back.
pub(super) async fn with_coordinator<F: Future>(
    sqs: Arc<Sqs>,
    info: &QueueInfo,
    options: QueueOptions,
    context: Arc<AwsContext>,
    intake: Arc<Intake>,
    work: impl FnOnce(Coordinator) -> F,
) -> F::Output {
    let (visibility, settings) = (options.visibility.unwrap_or(info.lease()), options.drain);
    let parallelism = settings.parallelism as usize;
    // Deletes that hang must leave slots for writes.
    let deletes = (context.share.outflow_slots() / 2).clamp(parallelism, options.max_deletes);
    let keeper =
        Arc::new(Keeper::new(sqs.clone(), context.clone(), visibility, deletes, parallelism));
    keeper.update(|leases, _| leases.sets_undeleted_aside = settings.until_drained);
    let halt = context.halt.clone();
    // Aborted on drop, so that after a panic the leases expire instead of being renewed for ever.
    let keeping = AbortOnDropHandle::new(spawn(keeper.clone().run()));
    let drain = Drain {
        sqs,
        context,
        intake,
        keeper: keeper.clone(),
        settings,
        visibility,
        is_fifo: info.is_fifo,
        is_dry_run: options.is_dry_run,
        unread: 0.into(),
        expected_bytes: EXPECTED_BYTES.into(),
        failures: Default::default(),
    };
    let output = work(Coordinator::new(Arc::new(drain), info.visible)).await;
    keeper.update(|leases, now| leases.close(now));
    match halt.before(Cutoff::DeletesAndReleases, keeping).await {
        Some(kept) => joined(kept),
        None if keeper.look(Leases::hidden) > 0 => keeper.report_abandoned(),
        None => {}
    }
    output
}
