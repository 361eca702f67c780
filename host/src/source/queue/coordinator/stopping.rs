//! When a drain ends: at a limit, with an empty queue, or after waiting too long for either.

use std::time::Duration;

use tokio::time::Instant;

use super::{Coordinator, Step};
use crate::error::printable;
use crate::pool::CallKind;
use crate::source::queue::leases::Leases;
use crate::source::queue::work::Drain;

/// Close to SQS's cap of about 120,000 messages in flight, at which long polls come back empty.
const NEARLY_CAPPED: u64 = 110_000;
/// With nothing held, how long `--until-drained` waits for a queue that gives no usable answer,
/// and for a policy that does not end.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2 * 60);
const POLICY_TIMEOUT: Duration = Duration::from_secs(60 * 60);

impl Coordinator {
    /// Fails the pipeline if `--until-drained` would otherwise never end.
    pub(super) fn check_drain_timeouts(&mut self) {
        let Drain { context, sqs, keeper, settings, .. } = &*self.drain;
        if keeper.look(Leases::held) > 0 {
            (self.busy_at, self.capped_since) = (Instant::now(), None);
        }
        self.busy_at = self.busy_at.max(context.halt.paused_until().unwrap_or(self.busy_at));
        let is_over = |since: Option<Instant>| {
            since.is_some_and(|since| since.max(self.busy_at).elapsed() > QUEUE_TIMEOUT)
        };
        let why = if !settings.until_drained || context.halt.is_stopped() {
            return;
        } else if let Some(error) =
            self.cycle.last_error.as_ref().filter(|_| is_over(self.failing_since))
        {
            format!("no receive has worked for 2 minutes: {error}")
        } else if is_over(self.capped_since) {
            "others have kept it at its in-flight cap for 2 minutes; let them finish first".into()
        } else if self.busy_at.elapsed() > POLICY_TIMEOUT {
            "the drain plugin has not ended an hour after the last message".into()
        } else {
            return;
        };
        context.halt.fail(format!("sqs://{} is not known to be drained, since {why}", sqs.name));
    }

    pub(super) fn is_dispatch_over(&self) -> bool {
        matches!(self.step, Step::End { .. }) || self.limit_reached().is_some()
    }

    pub(super) fn limit_reached(&self) -> Option<&'static str> {
        let settings = &self.drain.settings;
        if self.drain.context.halt.is_stopped() {
            Some("stopped")
        } else if settings.max_messages.is_some_and(|max| self.total_messages >= max) {
            Some("max-messages")
        } else if self.drain.keeper.look(|leases| leases.hidden() - leases.held())
            >= settings.max_held as usize
        {
            Some("max-held")
        } else {
            None
        }
    }

    pub(super) async fn reason_to_stop(&mut self) -> Option<String> {
        if let Some(error) = self
            .cycle
            .last_error
            .as_ref()
            .filter(|_| !self.cycle.is_reachable && !self.drain.context.halt.is_stopped())
        {
            self.drain.context.halt.fail(error);
        }
        if let Some(limit) = self.limit_reached() {
            return Some(limit.into());
        }
        let Step::End { reason, is_conclusive: true } = &self.step else { return None };
        if !self.drain.settings.until_drained || self.cycle.messages > 0 {
            return None;
        }
        let reason = printable(reason);
        if !self.cycle.began_with_nothing_held {
            self.flush();
            return None;
        }
        let Drain { context, sqs, keeper, .. } = &*self.drain;
        let Some(info) =
            context.halt.unless_stopped(context.call(CallKind::Intake, || sqs.info())).await
        else {
            return Some("stopped".into());
        };
        let info = info.ok();
        let (visible, in_flight) = info.map_or((0, 0), |info| (info.visible, info.in_flight));
        let elsewhere = in_flight.saturating_sub(keeper.look(Leases::hidden) as u64);
        if visible > 0 && in_flight >= NEARLY_CAPPED {
            self.capped_since.get_or_insert_with(Instant::now);
            tracing::warn!(
                "sqs://{} is at its in-flight cap and only looks empty; waiting",
                sqs.name
            );
            return None;
        }
        if elsewhere > 0 {
            tracing::info!(
                "sqs://{} reports about {elsewhere} messages in flight elsewhere; its counts may lag",
                sqs.name
            );
        }
        Some(reason)
    }
}
