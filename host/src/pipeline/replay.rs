//! Sends what dead letters hold through the whole chain again.

use std::sync::Arc;

use futures::FutureExt;

use super::Source;
use super::actions::Errand;
use super::flow::{Flow, Job};
use super::letter::{Kind, Letter, Place};
use super::outlet::Pass;
use super::progress::Progress;
use crate::error::printable;
use crate::format::{DecodeOptions, Decoded, Decoder, Format, Step};
use crate::objects::{Location, ObjectRef, ReadError, Reader};
use crate::policy::Message;
use crate::record::{self, Origin, Receipt, Rejected};

pub(super) struct Replay<'a> {
    pub flow: &'a Flow,
    pub receipt: &'a Receipt,
}

type Opened = (Letter, Option<Vec<u8>>);

/// A record that could not be decoded is read again, unless it is JSON, which can be mended in
/// its letter.
fn needs_its_origin((letter, content): &Opened) -> bool {
    content.is_none()
        || letter.stage == Rejected::DECODE && letter.origin.to_origin().format != "json"
}

impl Replay<'_> {
    /// Replays a file of letters. Returns whether each was delivered or dead-lettered again.
    pub async fn file(&self, job: &Job) -> bool {
        let stats = &self.flow.context().stats;
        self.read(job).await.unwrap_or_else(|error| {
            tracing::warn!("{}: {error}", printable(&job.origin.source));
            stats.objects_failed.add(1);
            false
        })
    }

    /// Replays a message whose body is a letter.
    pub async fn message(&self, message: &Message) -> Progress {
        let lines = Decoded::of(0, [message.body.as_bytes()]);
        let origin = record::origin(format!("sqs://{}", message.queue));
        if self.lines(lines, &origin).await { Progress::complete() } else { Progress::default() }
    }

    async fn read(&self, job: &Job) -> Result<bool, ReadError> {
        // As JSON text, a record can take six times its bytes.
        let largest = self.flow.config.reading.decode.max_record_bytes;
        let max_record_bytes = (largest * 6 + (8 << 20)).min(1 << 30);
        let options = Arc::new(DecodeOptions { max_record_bytes, ..DecodeOptions::default() });
        let decoder = Decoder::new(options, Format::Text, "");
        let mut reader = Reader::open(&self.flow.store, &job.object, decoder).await?;
        let mut is_complete = true;
        while let Some(lines) = reader.next().await? {
            reader.stand_aside();
            is_complete &= self.lines(lines, &job.origin).await;
        }
        Ok(is_complete)
    }

    async fn lines(&self, lines: Decoded, origin: &Origin) -> bool {
        let mut failures: Vec<_> =
            lines.rejects.into_iter().map(|reject| (reject.index, reject.reason)).collect();
        let mut letters = Vec::new();
        for (line, &index) in lines.batch.records.iter().zip(&lines.batch.indexes) {
            match Letter::parse(line) {
                Ok(letter) => letters.push(letter),
                Err(reason) => failures.push((index, reason)),
            }
        }
        // They stay where they are, since a letter about a letter could never be replayed.
        if let Some((index, reason)) = failures.first() {
            let (source, count) = (printable(&origin.source), failures.len());
            tracing::warn!("{source}: {count} rejected, first line {}: {reason}", index + 1);
            self.flow.context().stats.records_rejected.add(count);
        }
        let go_together = |first: &Opened, second: &Opened| {
            [first.0.kind, second.0.kind] == [Kind::Record; 2]
                && (first.0.stage == Rejected::DECODE) == (second.0.stage == Rejected::DECODE)
                && needs_its_origin(first) == needs_its_origin(second)
                && first.0.origin.precedes(&second.0.origin)
        };
        let groups: Vec<_> = letters.chunk_by(go_together).collect();
        let mut is_complete = failures.is_empty();
        for group in groups {
            is_complete &= self.group(group).boxed().await;
        }
        is_complete
    }

    /// One letter, or several of one object's records.
    async fn group(&self, letters: &[Opened]) -> bool {
        let (first, content) = &letters[0];
        let (place, etag) = (&first.origin, first.origin.to_origin().etag);
        let read_as: Format =
            place.read_as.as_deref().and_then(|name| name.parse().ok()).unwrap_or_default();
        let location = Location::parse(&place.source);
        let rule =
            location.as_ref().and_then(|location| self.flow.config.reading.rule_for(location));
        match (first.kind, content) {
            (Kind::Message, Some(body)) => self.classify(place, body).await,
            (Kind::Record, Some(_)) if !needs_its_origin(&letters[0]) => {
                let origin = place.to_origin();
                let key = origin.message_group.as_deref().map(str::as_bytes);
                let pass = Pass::new(self.receipt, key, place.read_as.as_ref().map(|_| &read_as));
                let decoded = self.records(letters, rule == Some(Format::Text));
                self.flow.deliver_records(decoded, &origin, pass).await.is_complete
            }
            (Kind::Record, _) => {
                let indexes = letters.iter().map(|(letter, _)| letter.origin.index);
                self.fetch(place, location, read_as, Progress::all_but(etag, indexes)).await
            }
            (Kind::Object | Kind::Message, _) => {
                let format = rule.unwrap_or_else(|| read_as.clone());
                let start = if format == read_as { place.index } else { 0 };
                self.fetch(place, location, format, Progress::up_to(etag, start)).await
            }
        }
    }

    /// What the decoder rejected must pass it now, unless it is to be taken as text.
    fn records(&self, letters: &[Opened], is_text: bool) -> Decoded {
        let mut records = Decoded::new(0, 0);
        for (letter, content) in letters {
            let content = content.as_deref().unwrap_or_default();
            records.next_index = letter.origin.index.min(u64::MAX - 1);
            if letter.stage != Rejected::DECODE || is_text {
                records.push(content);
                continue;
            }
            let options = self.flow.config.reading.decode.clone();
            let mut decoder = Decoder::new(options, Format::Ndjson, "");
            decoder.feed(content);
            decoder.finish();
            match decoder.step(content.len() * 16 + 1024) {
                Ok(Step::Records(one)) if one.batch.len() == 1 && one.rejects.is_empty() => {
                    records.push(one.batch.records.get(0));
                }
                Ok(Step::Records(mut bad)) if !bad.rejects.is_empty() => {
                    records.reject(bad.rejects.swap_remove(0).reason, content);
                }
                _ => records.reject("it is not one JSON value".into(), content),
            }
        }
        records
    }

    async fn classify(&self, place: &Place, body: &[u8]) -> bool {
        let origin = place.to_origin();
        let message = Message {
            id: origin.message_id.unwrap_or_default(),
            queue: origin.source.trim_start_matches("sqs://").into(),
            body: String::from_utf8_lossy(body).into(),
            group: origin.message_group,
            message_attributes: origin.attributes,
            attributes: Vec::new(),
        };
        let Some(action) = self.flow.context().policy.classify_messages(&[&message]).await.pop()
        else {
            return false;
        };
        let is_fifo = message.queue.ends_with(".fifo");
        let errand = Errand { flow: self.flow, message: &message, is_fifo, receipt: self.receipt };
        errand.carry_out(action, Vec::new()).await.iter().all(|object| object.is_complete)
    }

    async fn fetch(
        &self,
        place: &Place,
        location: Option<Location>,
        format: Format,
        earlier: Progress,
    ) -> bool {
        // Whoever can write to a bucket or a queue must not get to name a file of this machine.
        let is_local = matches!(self.flow.config.from, Source::Path(_) | Source::Stdin);
        let Some(location) =
            location.filter(|location| is_local || matches!(location, Location::S3(_)))
        else {
            tracing::warn!(
                "{} can't be read again for its dead letter; a file's letters must be replayed from a file",
                printable(&place.source)
            );
            self.flow.context().stats.objects_failed.add(1);
            return false;
        };
        let origin = place.to_origin();
        let object = ObjectRef { version: origin.version.clone(), ..location.into() };
        let default_key = origin.message_group.clone().map(String::into_bytes);
        let job = Job { object, format, origin, default_key };
        self.flow.deliver_object(&job, earlier, self.receipt).await.is_complete
    }
}
