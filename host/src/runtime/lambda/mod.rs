//! A pipeline as a Lambda function. Each invocation is one run of it, from opening its outputs to
//! closing them, since Lambda freezes the process once it has the reply.

mod event;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use tracing::Instrument;

use self::event::{Event, partial_batch_reply};
use super::host::Host;
use super::open::queues_written;
use super::status::redacted;
use super::tenant::Tenant;
use crate::aws::Sqs;
use crate::config::PipelineConfig;
use crate::error::{Error, Result};
use crate::policy::Message;
use crate::setup_check::SetupCheck;
use crate::source::{Ending, InvocationSource};
use crate::sync::caught;

/// The time before the deadline that is kept for the reply.
const REPLY_TIME: Duration = Duration::from_millis(500);
/// Far above Lambda's 15 minutes, and far from overflowing an instant.
const LONGEST_INVOCATION: Duration = Duration::from_secs(u32::MAX as u64);

pub(crate) struct Function {
    /// Keeps the plugins, the clients and the ledger from one invocation to the next.
    pub tenant: Arc<Tenant>,
    /// Shared by the invocations, since one alone may see too few objects to judge the set-up.
    fetch_check: Arc<SetupCheck>,
    stop_timeout: Duration,
}

/// How long an invocation may read, and how long the stop after that may take.
fn split_time(left: Duration, stop_timeout: Duration) -> (Duration, Duration) {
    let usable = left.min(LONGEST_INVOCATION) - REPLY_TIME.min(left / 5);
    let stopping = stop_timeout.min(usable / 3);
    (usable - stopping, stopping)
}

impl Function {
    /// Loads the plugins. The outputs are opened at each invocation.
    pub async fn new(host: &Arc<Host>, config: PipelineConfig) -> Result<Self> {
        let tenant = Tenant::new(host, config);
        tenant.load_plugins(&tenant.config).await?;
        Ok(Self { tenant, fetch_check: Arc::default(), stop_timeout: host.stop_timeout })
    }

    /// The reply for Lambda. After an error, Lambda offers the whole event again.
    pub async fn invoke(
        &self,
        request_id: &str,
        payload: &[u8],
        deadline: SystemTime,
    ) -> Result<String> {
        let Event { messages, queue_arn } = Event::parse(request_id, payload)?;
        if let Some(arn) = &queue_arn
            && queues_written(&self.tenant.config).any(|queue| Sqs::has_arn(queue, arn))
        {
            return Err(Error::Config(
                "the queue that invokes the function is also one of its destinations, so its output would come back as input; choose another queue".into(),
            ));
        }
        let started = SystemTime::now();
        let (stats, count) = (self.tenant.stats(), messages.len());
        let (failed_ids, ending) =
            self.deliver(messages, deadline).instrument(self.tenant.span.clone()).await;
        stats.messages_received.add(count);
        stats.messages_failed.add(failed_ids.len());
        match ending {
            Err(error) if failed_ids.len() == count => return Err(error),
            Err(error) => tracing::error!(parent: &self.tenant.span, "{error}"),
            Ok(_) if queue_arn.is_none() && !failed_ids.is_empty() => {
                return Err(Error::Failed(format!(
                    "the event was not delivered{}",
                    self.cause(started)
                )));
            }
            Ok(_) => {}
        }
        if !failed_ids.is_empty() {
            tracing::warn!(
                parent: &self.tenant.span,
                "{} of {count} messages are not delivered; they stay on the queue if the trigger has `ReportBatchItemFailures`", failed_ids.len()
            );
        }
        Ok(partial_batch_reply(&failed_ids))
    }

    /// The end of a sentence that says why the invocation that began at `started` has failed.
    fn cause(&self, started: SystemTime) -> String {
        match self.tenant.last_error().filter(|(time, _)| *time >= started) {
            Some((_, error)) => format!(": {}", redacted(&error)),
            None => "; the function's log says why".into(),
        }
    }

    /// With the ids of the messages that are not done.
    async fn deliver(
        &self,
        messages: Vec<Message>,
        deadline: SystemTime,
    ) -> (Vec<String>, Result<Ending>) {
        let (config, context) = (&self.tenant.config, &self.tenant.store.context);
        let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
        let (reading, stopping) = split_time(left, self.stop_timeout);
        let ids: Vec<_> = messages.iter().map(|message| message.id.clone()).collect();
        let width = config.width(context.share.intake_slots());
        let (source, progress) = InvocationSource::new(messages, width);
        let halt = context.halt.child_within(stopping);
        let run = self.tenant.run_under(
            halt.clone(),
            config,
            Some(Box::new(source)),
            self.fetch_check.clone(),
        );
        let stop_in_time = async {
            tokio::time::sleep(reading).await;
            tracing::warn!(
                "the function's timeout is near, so the invocation stops; if no error is logged above, raise the timeout or make the batches smaller"
            );
            halt.stop();
            std::future::pending().await
        };
        // Also if the caller drops this future, so that no task of the run goes on.
        let _stop = halt.stop_on_drop();
        let ending = tokio::select! {
            ending = caught(run.boxed()) => ending,
            never = stop_in_time => never,
        };
        let ending = match ending {
            None => Err(Error::Failed("penstock hit an internal error".into())),
            Some(Ok(_)) if !progress.has_started() => Err(Error::Failed(
                "the outputs could not be opened within the function's timeout; the function's log says why".into(),
            )),
            Some(ending) => ending,
        };
        let failed =
            ids.into_iter().enumerate().filter(|(position, _)| !progress.is_done(*position));
        (failed.map(|(_, id)| id).collect(), ending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invocation_keeps_time_for_its_stop_and_its_reply() {
        let millis = |left| {
            let (reading, stopping) =
                split_time(Duration::from_millis(left), Duration::from_secs(25));
            (reading.as_millis(), stopping.as_millis())
        };
        assert_eq!(millis(900_000), (874_500, 25_000));
        assert_eq!(millis(3_500), (2_000, 1_000));
        assert_eq!(millis(750), (400, 200));
        assert_eq!(millis(0), (0, 0));
    }
}
