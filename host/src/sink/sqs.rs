//! A message for each record.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytesize::ByteSize;
use sha2::{Digest, Sha256};

use super::contract::{Blame, Faults, Miss, Profile, Sink, Written, screen_each};
use super::delivery::{Delivery, Piece};
use crate::aws::{Aws, AwsContext, CallError, Outgoing, Sqs};
use crate::error::{Result, hex};
use crate::policy::FailureClass;
use crate::pool::CallKind;
use crate::record::Batch;

/// A FIFO queue's groups are spread over this many lanes, each with one call in flight.
const LANES: u32 = 16;

pub(super) struct Queue {
    sqs: Sqs,
    context: Arc<AwsContext>,
    is_fifo: bool,
    max_message_bytes: usize,
}

/// SQS takes 128 visible ASCII characters.
fn group_of(key: &[u8]) -> String {
    let is_plain = (1..=128).contains(&key.len()) && key.iter().all(u8::is_ascii_graphic);
    if is_plain { String::from_utf8_lossy(key).into() } else { hex(&Sha256::digest(key)) }
}

impl Queue {
    pub async fn open(queue: &str, aws: &Aws, context: &Arc<AwsContext>) -> Result<Self> {
        let sqs = Sqs::connect(aws, context, queue).await?;
        let info = context.call(CallKind::Outflow, || sqs.info()).await?;
        Ok(Self {
            sqs,
            context: context.clone(),
            is_fifo: info.is_fifo,
            max_message_bytes: info.max_message_bytes,
        })
    }

    /// The same for a record that is delivered again, and for no other.
    fn deduplication_id(&self, piece: &Piece, position: usize) -> String {
        let (origin, batch) = (&piece.provenance.origin, &piece.batch);
        // The unit's id tells equal records apart if their origin has neither an ETag nor a message
        // id.
        let unit = hex(&piece.provenance.unit.0);
        let content = origin.etag.as_ref().or(origin.message_id.as_ref()).unwrap_or(&unit);
        let place = format!("{} {}", batch.indexes[position], piece.ordinal(position));
        let texts = [
            Some(&origin.source),
            origin.version.as_ref(),
            origin.event_time.as_ref(),
            Some(content),
            Some(&place),
        ];
        let mut hash = Sha256::new();
        for part in texts
            .map(|text| text.map_or(&[][..], String::as_bytes))
            .into_iter()
            .chain([batch.records.get(position)])
        {
            hash.update(part.len().to_le_bytes());
            hash.update(part);
        }
        hex(&hash.finalize())
    }

    /// As many of the first records as one call can take, each with its number.
    fn entries(&self, delivery: &Delivery) -> (Vec<usize>, Vec<Outgoing>) {
        // Servers that still have the old limit on a message have it on a batch too.
        let mut room = self.max_message_bytes.clamp(256 << 10, Sqs::MAX_BATCH_BYTES);
        let (mut entries, mut groups) = ((Vec::new(), Vec::new()), HashSet::new());
        for (number, (piece, position)) in delivery.records().enumerate() {
            let (record, key) = (
                piece.batch.records.get(position),
                piece.batch.keys.get(position).filter(|_| self.is_fifo),
            );
            if entries.0.len() == Sqs::MAX_BATCH_ENTRIES
                || record.len() > room && !entries.0.is_empty()
            {
                break;
            }
            // One record per group in a call: if an entry failed, a later one of its group would
            // overtake it.
            if key.is_none_or(|key| groups.insert(key)) {
                room = room.saturating_sub(record.len());
                let deduplication_id = self.is_fifo.then(|| self.deduplication_id(piece, position));
                entries.extend([(
                    number,
                    Outgoing {
                        body: String::from_utf8_lossy(record).into(),
                        group: key.map(group_of),
                        deduplication_id,
                    },
                )]);
            }
        }
        entries
    }
}

#[async_trait]
impl Sink for Queue {
    fn profile(&self) -> Profile {
        Profile {
            batch_bytes: Sqs::MAX_BATCH_BYTES,
            batch_records: Sqs::MAX_BATCH_ENTRIES * if self.is_fifo { 10 } else { 1 },
            linger: Duration::from_millis(50),
            writes_in_flight: if self.is_fifo { 1 } else { 64 },
            has_routes: false,
            ..Profile::FILES
        }
    }

    async fn screen(&self, batch: &mut Batch, source: &str) -> Faults {
        if self.is_fifo {
            batch.keys.fill(batch.len(), source.as_bytes());
        }
        let is_allowed =
            |character| matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
        screen_each(batch, |_, record| {
            if record.len() > self.max_message_bytes {
                return Some(format!(
                    "the queue takes messages of at most {}",
                    ByteSize(self.max_message_bytes as u64)
                ));
            }
            let is_text = str::from_utf8(record)
                .is_ok_and(|text| !text.is_empty() && text.chars().all(is_allowed));
            (!is_text).then(|| {
                "SQS takes only text that is not empty and has no control characters".into()
            })
        })
    }

    fn known_partitions(&self, _: &str) -> Option<u32> {
        Some(if self.is_fifo { LANES } else { 1 })
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError> {
        let (numbers, messages) = self.entries(delivery);
        let untried = (0..delivery.len()).filter(|number| !numbers.contains(number));
        let mut missed: Vec<_> = untried.map(|number| (number, Miss::Untried)).collect();
        for (number, result) in numbers.into_iter().zip(self.sqs.send(messages).await?) {
            let Err(error) = result else { continue };
            missed.push(match self.context.classify(&error, 1).await {
                FailureClass::Reject => (number, Miss::Refused(error.to_string())),
                _ => (number, Miss::Failed(error)),
            });
        }
        Ok(Written::all_except(missed))
    }

    /// For a server that takes less than its queue says.
    fn blame(&self, error: &CallError) -> Option<Blame> {
        error.code.as_ref()?.ends_with("BatchRequestTooLong").then_some(Blame::Size)
    }
}
