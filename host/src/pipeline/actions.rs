//! Carries out what the policy said of a message.

use futures::{StreamExt, stream};

use super::flow::{Flow, Job};
use super::letter::{Kind, Letter, Place};
use super::outlet::Pass;
use super::progress::Progress;
use crate::aws::S3Path;
use crate::error::printable;
use crate::format::Decoded;
use crate::objects::{Location, ObjectRef};
use crate::policy::{HookError, Message, MessageAction, Object};
use crate::record::{self, Origin, Receipt};

/// For a message that lists several files.
const OBJECTS_AT_ONCE: usize = 8;

pub(super) struct Errand<'a> {
    pub flow: &'a Flow,
    pub message: &'a Message,
    pub is_fifo: bool,
    pub receipt: &'a Receipt,
}

impl Errand<'_> {
    /// `earlier` and the result have an entry for each of the message's objects.
    pub async fn carry_out(
        &self,
        action: Result<MessageAction, HookError>,
        earlier: Vec<Progress>,
    ) -> Vec<Progress> {
        let progress = match action {
            Ok(MessageAction::Objects(objects)) if !objects.is_empty() => {
                match objects.into_iter().map(|object| self.job(object)).collect() {
                    Ok(jobs) => return self.deliver_all(jobs, earlier).await,
                    Err(reason) => self.reject(&reason).await,
                }
            }
            Ok(MessageAction::Objects(_) | MessageAction::NoOpinion) => {
                self.reject("its classifier named no object").await
            }
            Ok(MessageAction::Reject(reason)) => self.reject(&reason).await,
            Ok(MessageAction::Skip(reason)) => {
                let id = printable(&self.message.id);
                tracing::debug!("message {id} is skipped: {}", printable(&reason));
                self.flow.context().stats.messages_skipped.add(1);
                Progress::complete()
            }
            Ok(MessageAction::Body) => {
                let decoded = Decoded::of(0, [self.message.body.as_bytes()]);
                let origin = Origin { format: "body".into(), ..self.own_origin() };
                let pass = Pass::new(self.receipt, self.default_key(), None);
                self.flow.deliver_records(decoded, &origin, pass).await
            }
            Err(error) => {
                self.warn(&error.to_string());
                Progress::default()
            }
        };
        vec![progress]
    }

    fn default_key(&self) -> Option<&[u8]> {
        self.message.group.as_deref().filter(|_| self.is_fifo).map(str::as_bytes)
    }

    fn origin(&self, source: String) -> Origin {
        Origin {
            message_id: Some(self.message.id.clone()),
            message_group: self.message.group.clone(),
            ..record::origin(source)
        }
    }

    fn own_origin(&self) -> Origin {
        self.origin(format!("sqs://{}", self.message.queue))
    }

    fn warn(&self, reason: &str) {
        let Message { id, queue, .. } = self.message;
        tracing::warn!("{}", printable(&format!("message {id} of sqs://{queue}: {reason}")));
    }

    async fn reject(&self, reason: &str) -> Progress {
        self.warn(reason);
        let origin =
            Origin { attributes: self.message.message_attributes.clone(), ..self.own_origin() };
        let letter = Letter::new(Kind::Message, "classify", reason, Place::new(&origin, None, 0));
        let body = self.message.body.clone().into_bytes();
        if self.flow.outlet.dead_letter(letter, Some(body), self.receipt).await {
            Progress::dead_lettered()
        } else {
            Progress::default()
        }
    }

    fn job(&self, object: Object) -> Result<Job, String> {
        let location = Location::S3(S3Path { bucket: object.bucket, key: object.key });
        let format = match object.format {
            Some(name) => name.parse().map_err(|formats| {
                format!("its classifier named the format `{name}`, but {formats}")
            })?,
            None => self.flow.config.reading.format_of(&location),
        };
        let origin = Origin {
            version: object.version.clone(),
            etag: object.etag,
            event_time: object.event_time,
            attributes: object.attributes,
            ..self.origin(location.to_string())
        };
        let object = ObjectRef {
            version: object.version,
            size: object.size,
            region: object.region,
            ..location.into()
        };
        Ok(Job { object, format, origin, default_key: self.default_key().map(Vec::from) })
    }

    async fn deliver_all(&self, jobs: Vec<Job>, mut earlier: Vec<Progress>) -> Vec<Progress> {
        earlier.resize(jobs.len(), Progress::default());
        let mut deliveries = stream::iter(jobs.into_iter().zip(earlier))
            .map(|(job, earlier)| self.deliver(job, earlier))
            .buffered(if self.is_fifo { 1 } else { OBJECTS_AT_ONCE });
        let mut progress = Vec::new();
        while let Some(object) = deliveries.next().await {
            progress.push(object);
        }
        progress
    }

    async fn deliver(&self, job: Job, earlier: Progress) -> Progress {
        if self.flow.run.wrote(&job.origin.source) {
            tracing::warn!(
                "{} is this run's own output and is skipped; keep it out of the bucket's notifications",
                printable(&job.origin.source)
            );
        } else if self.flow.config.reading.wants(&job.object.location) {
            return self.flow.deliver_object(&job, earlier, self.receipt).await;
        }
        self.flow.context().stats.objects_skipped.add(1);
        Progress::complete()
    }
}
