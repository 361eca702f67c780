//! Carries out what the policy said of a queue message.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::flow::{Flow, Job};
use super::progress::{Progress, Staying};
use crate::aws::S3Path;
use crate::error::printable;
use crate::objects::{Location, ObjectRef};
use crate::policy::{HookError, Message, MessageAction, Object};
use crate::queue::{Consumed, Consumer};
use crate::record::{self, Origin, Outcome, Receipt};
use crate::sync::lock;

/// For a message that lists several files.
const OBJECTS_AT_ONCE: usize = 8;

pub(super) struct Messages {
    flow: Arc<Flow>,
    staying: Arc<Mutex<Staying>>,
}

#[async_trait]
impl Consumer for Messages {
    async fn consume(
        &self,
        message: Message,
        action: Result<MessageAction, HookError>,
        is_fifo: bool,
    ) -> Consumed {
        let (receipt, settlement) = Receipt::open();
        let earlier = lock(&self.staying).recall(&message.id);
        let progress = match action {
            Ok(action) => self.carry_out(&message, action, is_fifo, earlier, &receipt).await,
            Err(error) => Err(error.to_string()),
        };
        let progress = progress.unwrap_or_else(|reason| {
            tracing::warn!(
                "message {} of sqs://{}: {}",
                printable(&message.id),
                message.queue,
                printable(&reason)
            );
            vec![Progress::default()]
        });
        let has_failed = progress.iter().any(|object| !object.is_complete);
        receipt.settle(if has_failed { Outcome::Stays } else { Outcome::Done });

        let (staying, id) = (self.staying.clone(), message.id);
        let outcome = async move {
            let outcome = settlement.outcome().await;
            match outcome {
                Outcome::Done => lock(&staying).forget(&id),
                Outcome::Stays => lock(&staying).remember(id, progress),
                Outcome::Undelivered => {}
            }
            outcome
        };
        Consumed { has_failed, outcome: Box::pin(outcome) }
    }

    fn flush(&self) {
        self.flow.flush();
    }
}

impl Messages {
    pub fn new(flow: Arc<Flow>) -> Self {
        Self { flow, staying: Arc::new(Mutex::new(Staying::new())) }
    }

    /// The error is the reason for rejecting the message as a whole.
    async fn carry_out(
        &self,
        message: &Message,
        action: MessageAction,
        is_fifo: bool,
        earlier: Vec<Progress>,
        receipt: &Receipt,
    ) -> Result<Vec<Progress>, String> {
        let default_key = message.group.as_deref().filter(|_| is_fifo).map(str::as_bytes);
        let objects = match action {
            MessageAction::Objects(objects) if !objects.is_empty() => objects,
            MessageAction::Objects(_) | MessageAction::NoOpinion => {
                return Err("its classifier named no object".into());
            }
            MessageAction::Reject(reason) => return Err(reason),
            MessageAction::Skip(reason) => {
                tracing::debug!(
                    "message {} is skipped: {}",
                    printable(&message.id),
                    printable(&reason)
                );
                self.flow.caller().stats.messages_skipped.add(1);
                return Ok(Vec::new());
            }
            MessageAction::Body => {
                let origin = Origin {
                    format: "body".into(),
                    ..origin_in(message, format!("sqs://{}", message.queue))
                };
                return Ok(vec![
                    self.flow
                        .deliver_body(message.body.as_bytes(), &origin, default_key, receipt)
                        .await,
                ]);
            }
        };

        let jobs = objects.into_iter().map(|object| job(message, object, default_key));
        let mut earlier = earlier.into_iter();
        let deliveries: Vec<_> =
            jobs.map(|job| (job, earlier.next().unwrap_or_default())).collect();
        let mut deliveries = stream::iter(deliveries)
            .map(|(job, earlier)| self.deliver(job, earlier, receipt))
            .buffered(if is_fifo { 1 } else { OBJECTS_AT_ONCE });
        let mut progress = Vec::new();
        while let Some(object) = deliveries.next().await {
            progress.push(object);
        }
        Ok(progress)
    }

    async fn deliver(&self, job: Job, earlier: Progress, receipt: &Receipt) -> Progress {
        let stats = &self.flow.caller().stats;
        let Location::S3(path) = &job.object.location else { return earlier };
        if !self.flow.config.allows(&path.bucket) {
            tracing::warn!(
                "{} is not read, since its bucket is not among `--allow-buckets`",
                printable(&job.origin.source)
            );
            stats.objects_failed.add(1);
            return earlier;
        }
        if self.flow.run.wrote(&path.key) {
            tracing::warn!(
                "{} is this run's own output and is skipped; keep `--to` out of the bucket's notifications",
                printable(&job.origin.source)
            );
            stats.objects_skipped.add(1);
            return Progress::complete();
        }
        self.flow.deliver_object(&job, earlier, receipt).await
    }
}

fn origin_in(message: &Message, source: String) -> Origin {
    Origin {
        message_id: Some(message.id.clone()),
        message_group: message.group.clone(),
        ..record::origin(source)
    }
}

fn job(message: &Message, object: Object, default_key: Option<&[u8]>) -> Job {
    let path = S3Path { bucket: object.bucket, key: object.key };
    let origin = Origin {
        version: object.version.clone(),
        etag: object.etag,
        event_time: object.event_time,
        attributes: object.attributes,
        ..origin_in(message, path.to_string())
    };
    let object = ObjectRef {
        location: Location::S3(path),
        version: object.version,
        size: object.size,
        region: object.region,
    };
    Job { object, origin, default_key: default_key.map(Vec::from) }
}
