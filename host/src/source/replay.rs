//! Turns dead letters into jobs, so that what they hold goes through the whole chain again.

use std::sync::Arc;

use bytesize::ByteSize;
use futures::FutureExt;

use super::intake::Intake;
use super::job::{Content, Job, ObjectJob, Sent, listed_revision, object_id};
use super::messages::{Classified, source_of};
use super::reading::Replay;
use crate::deadletter::{Kind, Letter, Place};
use crate::error::{hex, printable};
use crate::format::{DecodeOptions, Decoded, Decoder, Format, Numbering, Step};
use crate::ledger::{Group, Spans, UnitId};
use crate::objects::{Location, ObjectRef, ReadError, Reader};
use crate::policy::Message;
use crate::record::Rejected;
use crate::sink::ReadAs;

type Opened = (Letter, Option<Vec<u8>>);

/// Replays a file of letters.
pub(super) async fn file(intake: &Intake, object: ObjectRef) -> Sent {
    let (source, mut sent) = (object.location.to_string(), Vec::new());
    let read = async {
        // As JSON text, a record can take six times its bytes.
        let limits = intake.reading.rules.iter().map(|rule| rule.decode.max_record_bytes);
        let max_record_bytes =
            (limits.fold(intake.reading.decode.max_record_bytes, usize::max) * 6 + (8 << 20))
                .min(1 << 30);
        let options = Arc::new(DecodeOptions { max_record_bytes, ..DecodeOptions::default() });
        let mut reader =
            Reader::open(&intake.store, &object, Decoder::new(options, Format::Text, "")).await?;
        // Someone who can write to a bucket or queue must not be able to make us read a local file.
        let replay = Letters {
            intake,
            source: &source,
            is_local: !matches!(object.location, Location::S3(_)),
            group: None,
        };
        while let Some(lines) = reader.next().await? {
            reader.release_resources();
            sent.push(replay.lines(lines).await);
        }
        Ok::<_, ReadError>(Sent::all(std::mem::take(&mut sent)))
    };
    let read = read.map(|result| {
        result.unwrap_or_else(|error| {
            tracing::warn!("{}: {error}", printable(&source));
            intake.context().stats.objects_failed.add(1);
            Sent::failed()
        })
    });
    intake.once(object_id(&object, &listed_revision(&object), "letters"), read).await
}

/// Replays a message whose body is a letter.
pub(super) async fn message(intake: &Intake, message: &Message, group: Option<&Group>) -> Sent {
    let replay = Letters { intake, source: &source_of(message), is_local: false, group };
    replay.lines(Decoded::of(0, [message.body.as_bytes()])).await
}

/// Whether the record must be read from its object again. That is so if it could not be decoded,
/// unless it is JSON, which can be fixed in the dead letter. A batch of log events holds many
/// records, so it needs its object too.
fn needs_its_origin((letter, content): &Opened) -> bool {
    let Some(content) = content else { return true };
    let is_log_batch = || {
        letter.origin.read_as.is_some()
            && letter.reason.contains("--max-depth")
            && memchr::memmem::find(content, b"\"logEvents\"").is_some()
    };
    letter.stage == Rejected::DECODE
        && (letter.origin.to_origin().format != "json" || is_log_batch())
}

/// Whether two letters are for records of one reading of one object, and can be one job.
fn can_share_job(first: &Opened, second: &Opened) -> bool {
    [first.0.kind, second.0.kind] == [Kind::Record; 2]
        && has_object(&first.0.origin)
        && (first.0.stage == Rejected::DECODE) == (second.0.stage == Rejected::DECODE)
        && needs_its_origin(first) == needs_its_origin(second)
        && first.0.output == second.0.output
        && first.0.origin.precedes(&second.0.origin)
}

fn has_object(place: &Place) -> bool {
    place.read_as.is_some() && place.to_origin().etag.is_some()
}

/// The first release stored no numbering, so recover it from the limit that the reason names.
fn numbering_of(letters: &[Opened], now: &DecodeOptions) -> Numbering {
    letters[0].0.origin.numbering.clone().unwrap_or_else(|| {
        let named = |before: &str, after: &str| {
            letters.iter().find_map(|(letter, _)| {
                Some(letter.reason.split_once(before)?.1.split_once(after)?.0)
            })
        };
        let size =
            named("is larger than ", " (raise").and_then(|size| size.parse::<ByteSize>().ok());
        let depth = named("nested deeper than ", " levels").and_then(|depth| depth.parse().ok());
        Numbering::of(&DecodeOptions {
            max_record_bytes: size.map_or(now.max_record_bytes, |size| size.0 as usize),
            max_depth: depth.unwrap_or(now.max_depth),
            // The first release had none of these settings.
            csv_escape: None,
            csv_columns: None,
            multiline_start: None,
            ..now.clone()
        })
    })
}

/// The records that the dead letters hold. A record that failed decoding is decoded again, unless
/// `is_text`.
fn records(options: &Arc<DecodeOptions>, letters: &[Opened], is_text: bool) -> Decoded {
    let mut records = Decoded::new(0, 0);
    for (letter, content) in letters {
        let content = content.as_deref().unwrap_or_default();
        records.next_index = letter.origin.index.min(u64::MAX - 1);
        if letter.stage != Rejected::DECODE || is_text {
            records.push(content);
            continue;
        }
        let mut decoder = Decoder::new(options.clone(), Format::Ndjson, "");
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

struct Letters<'a> {
    intake: &'a Intake,
    /// Where the letters lie.
    source: &'a str,
    is_local: bool,
    group: Option<&'a Group>,
}

impl Letters<'_> {
    async fn lines(&self, lines: Decoded) -> Sent {
        let mut failures: Vec<_> =
            lines.rejects.into_iter().map(|reject| (reject.index, reject.reason)).collect();
        let (mut letters, mut sent) = (Vec::new(), Vec::new());
        for (line, &index) in lines.batch.records.iter().zip(&lines.batch.indexes) {
            match Letter::parse(line) {
                Ok(letter) => letters.push(letter),
                Err(reason) => failures.push((index, reason)),
            }
        }
        let source = printable(self.source);
        // Unreadable letters stay where they are: a letter about a letter could never be replayed.
        if let Some((index, reason)) = failures.first() {
            tracing::warn!(
                "{source}: {} rejected, first line {}: {reason}",
                failures.len(),
                index + 1
            );
            self.intake.context().stats.records_rejected.add(failures.len());
            sent.push(Sent::failed());
        }
        let Replay { pipeline, neighbours } =
            self.intake.reading.replay.clone().unwrap_or_default();
        let is_foreign = |(letter, _): &mut Opened| {
            pipeline.as_ref().is_some_and(|name| *name != letter.pipeline)
        };
        let foreign: Vec<_> =
            letters.extract_if(.., is_foreign).map(|(letter, _)| letter.pipeline).collect();
        if let Some(name) = foreign.iter().find(|name| !neighbours.contains(name)) {
            let name = printable(name);
            tracing::warn!(
                "{source}: it has letters of a pipeline `{name}`, which the file lacks; to replay them, give a pipeline that name"
            );
            sent.push(Sent::failed());
        } else if let Some(name) = foreign.first().filter(|_| self.source.starts_with("sqs://")) {
            // Fail the message, or it would be deleted. A file is never deleted, so it needs no
            // failure.
            tracing::warn!(
                "{source}: a dead letter stays on the queue, since it belongs to pipeline `{}`",
                printable(name)
            );
            sent.push(Sent::failed());
        }
        let groups: Vec<_> = letters.chunk_by(can_share_job).collect();
        for group in groups {
            sent.push(self.letters(group).boxed().await);
        }
        Sent::all(sent)
    }

    /// One letter, or several of one object's records.
    async fn letters(&self, letters: &[Opened]) -> Sent {
        let (first, content) = &letters[0];
        let (place, reading) = (&first.origin, &self.intake.reading);
        let format: Format =
            place.read_as.as_deref().and_then(Format::of_dead_letter).unwrap_or_default();
        let location = Location::parse(&place.source);
        let now =
            location.as_ref().map_or(&reading.decode, |location| reading.decode_for(location));
        let read_as = ReadAs {
            format,
            numbering: numbering_of(letters, now),
            dialect: now.dialect(),
            modified: place.modified,
        };
        let rule = location.and_then(|location| reading.ruled_format(&location));
        let indexes =
            Spans::of(letters.iter().map(|(letter, _)| letter.origin.index.min(Spans::END - 1)));
        let content = match (first.kind, content) {
            (Kind::Message, Some(body)) => return self.classify(place, body).await,
            (Kind::Record, Some(content)) if !needs_its_origin(&letters[0]) => {
                let (id, asked) = if has_object(place) {
                    (record_id(place, &[&salt(&read_as)]), indexes)
                } else {
                    // With no object, the record is identified by its content, and its message or
                    // time.
                    let time =
                        if place.to_origin().message_id.is_some() { "" } else { &first.time };
                    (
                        record_id(place, &[&place.index.to_string(), time, &hex(content)]),
                        Spans::all(),
                    )
                };
                let decoded = records(now, letters, rule == Some(Format::Text));
                let read_as = place.read_as.is_some().then(|| Arc::new(read_as));
                Some(Content::Records { unit: id.numbered_by(""), decoded, asked, read_as })
            }
            (Kind::Record, _) => self.object(place, read_as, indexes),
            (Kind::Object | Kind::Message, _) => {
                // No rule overrides a plugin that decodes.
                let is_by_plugin = matches!(read_as.format, Format::Plugin(_));
                match rule.filter(|rule| *rule != read_as.format && !is_by_plugin) {
                    Some(format) => self.object(place, ReadAs { format, ..read_as }, Spans::all()),
                    None => self.object(
                        place,
                        read_as,
                        (place.index.min(Spans::END - 1)..Spans::END).into(),
                    ),
                }
            }
        };
        let Some(content) = content else { return Sent::failed() };
        let origin = place.to_origin();
        let default_key = origin.message_group.clone().map(String::into_bytes);
        let (turn, output) = (self.group.map(Group::next_turn), first.output.clone());
        self.intake.consumer.deliver(Job { content, origin, default_key, turn, output }).await
    }

    async fn classify(&self, place: &Place, body: &[u8]) -> Sent {
        let origin = place.to_origin();
        let message = Message {
            id: origin.message_id.unwrap_or_default(),
            queue: origin.source.trim_start_matches("sqs://").into(),
            body: String::from_utf8_lossy(body).into(),
            group: origin.message_group,
            message_attributes: origin.attributes,
            attributes: Vec::new(),
        };
        let Some(action) = self.intake.context().policy.classify_messages(&[&message]).await.pop()
        else {
            return Sent::failed();
        };
        let own_group = message.queue.ends_with(".fifo").then(Group::default);
        let group = self.group.or(own_group.as_ref());
        Classified { intake: self.intake, message: &message, group }.execute(action).await
    }

    fn object(&self, place: &Place, mut read_as: ReadAs, asked: Spans) -> Option<Content> {
        let location = Location::parse(&place.source);
        let Some(location) =
            location.filter(|location| self.is_local || matches!(location, Location::S3(_)))
        else {
            tracing::warn!(
                "{} can't be read again for its dead letter; dead letters of local files can be replayed only from a local folder",
                printable(&place.source)
            );
            self.intake.context().stats.objects_failed.add(1);
            return None;
        };
        let (origin, now) = (place.to_origin(), self.intake.reading.decode_for(&location));
        // If the whole object is wanted, the old numbering no longer matters.
        if asked.is_all() {
            read_as.numbering = Numbering::of(now);
        }
        Some(Content::Object(ObjectJob {
            object: ObjectRef { version: origin.version, ..location.into() },
            decode: Arc::new(read_as.numbering.apply(now)),
            notice: salt(&read_as),
            format: read_as.format,
            asked: Some((origin.etag, asked)),
        }))
    }
}

/// Keeps indexes that were counted in different ways apart. Checkpoints store hashes of it.
fn salt(read_as: &ReadAs) -> String {
    format!("replay {} {}", read_as.format, read_as.numbering.to_text())
}

/// The unit id for records that are stored in their dead letters. Checkpoints store it, so it can
/// never change.
fn record_id(place: &Place, more: &[&str]) -> UnitId {
    let origin = place.to_origin();
    let message = origin.message_id.filter(|_| !has_object(place));
    let known =
        [origin.version, origin.etag, place.modified.map(|seconds| seconds.to_string()), message];
    let known = known.iter().map(|text| text.as_deref().unwrap_or_default());
    UnitId::of(
        &["letter", &origin.source]
            .into_iter()
            .chain(known)
            .chain(more.iter().copied())
            .collect::<Vec<_>>(),
    )
}
