//! Reads one object into records. It holds a claim on the budget for its buffers, and for the
//! batches that its caller is still transforming.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::body::Body;
use super::{ObjectRef, ReadError, Store};
use crate::aws::Caller;
use crate::format::{Decoded, Decoder, Step};
use crate::pool::Claim;

/// Large enough to spread the cost of a plugin call, and small enough to stay in the cache.
const MAX_STEP_BYTES: usize = 256 << 10;
const MIN_STEP_BYTES: usize = 8 << 10;
/// A guess at how much an object grows when it is decompressed.
const EXPANSION: u64 = 4;
/// How long a blocked body keeps its slot. Resuming costs one request.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Reader {
    caller: Arc<Caller>,
    body: Body,
    /// Away while a step runs.
    decoder: Option<Decoder>,
    needs_input: bool,
    claim: Claim,
    /// The larger of the expected size and what has been decoded so far.
    scale: u64,
    decoded_bytes: u64,
    last_step_bytes: usize,
}

fn step_bytes(scale: u64) -> usize {
    scale.clamp(MIN_STEP_BYTES as u64, MAX_STEP_BYTES as u64) as usize
}

/// The connection's buffer and the decoder's, and each batch in transit before and after a plugin.
fn working_bytes(scale: u64, batches_in_transit: usize) -> usize {
    let batches = (scale / MAX_STEP_BYTES as u64).min(batches_in_transit as u64) as usize + 1;
    step_bytes(scale) * (2 + 2 * batches)
}

impl Reader {
    /// Reserves memory before it takes a slot.
    pub async fn open(
        store: &Store,
        object: &ObjectRef,
        decoder: Decoder,
    ) -> Result<Self, ReadError> {
        let caller = store.caller.clone();
        let mut claim = caller.share.claim();
        claim
            .resize(working_bytes(
                object.size.unwrap_or(0).saturating_mul(EXPANSION),
                caller.share.cpu.cores(),
            ))
            .await;
        let body = Body::open(store, object).await?;
        let scale = body.size().unwrap_or(u64::MAX).saturating_mul(EXPANSION);
        Ok(Self {
            caller,
            body,
            decoder: Some(decoder),
            needs_input: true,
            claim,
            scale,
            decoded_bytes: 0,
            last_step_bytes: 0,
        })
    }

    /// The version and the ETag of what is really being read.
    pub fn identity(&self) -> (Option<String>, Option<String>) {
        match &self.body {
            Body::S3(body) => (body.version.clone(), body.etag.clone()),
            _ => (None, None),
        }
    }

    /// Known once there are records.
    pub fn format(&self) -> &'static str {
        self.decoder.as_ref().map_or("", Decoder::format)
    }

    /// How many batches the caller may have in transit when it asks for the next. None after a
    /// huge record, whose memory is given back at the next step.
    pub fn batches_allowed(&self) -> usize {
        if self.last_step_bytes > 2 * MAX_STEP_BYTES { 0 } else { self.caller.share.cpu.cores() }
    }

    /// Waits for something further down, and gives up the body's slot if that takes long.
    pub async fn wait_for<F: Future>(&mut self, downstream: F) -> F::Output {
        wait_parking(&mut self.body, downstream).await
    }

    /// `None` at the end of the object. It must not be called again after an error.
    pub async fn next(&mut self) -> Result<Option<Decoded>, ReadError> {
        while let Some(mut decoder) = self.decoder.take() {
            let room = step_bytes(self.scale);
            let step;
            if decoder.has_ended() {
                step = decoder.step(room);
            } else {
                // A buffer that has grown holds one huge record, which will be copied twice.
                let buffers = decoder.held_bytes();
                let copies = decoder.pending_bytes().saturating_sub(2 * MAX_STEP_BYTES) * 2;
                let bytes =
                    working_bytes(self.scale, self.caller.share.cpu.cores()) + buffers + copies;
                wait_parking(&mut self.body, self.claim.resize(bytes)).await;
                if self.needs_input {
                    self.feed(&mut decoder, room).await?;
                }
                let run = move || {
                    let step = decoder.step(room);
                    (decoder, step)
                };
                (decoder, step) = self.caller.share.cpu.run(run).await;
            }
            self.decoder = Some(decoder);
            self.needs_input = matches!(step, Ok(Step::NeedsInput));
            match step? {
                Step::Records(decoded) if !decoded.is_empty() => {
                    self.last_step_bytes = decoded.bytes();
                    self.decoded_bytes += decoded.bytes() as u64;
                    self.scale = self.scale.max(self.decoded_bytes);
                    return Ok(Some(decoded));
                }
                Step::Records(_) | Step::NeedsInput => {}
                Step::Done => break,
            }
        }
        Ok(None)
    }

    /// Gathers a step's worth, except from a stream whose next chunk may be long in coming.
    async fn feed(&mut self, decoder: &mut Decoder, room: usize) -> Result<(), ReadError> {
        let mut fed = 0;
        while fed < room && (fed == 0 || self.body.size().is_some()) {
            let Some(chunk) = self.body.next().await? else {
                decoder.finish();
                break;
            };
            decoder.feed(&chunk);
            fed += chunk.len();
        }
        self.caller.stats.bytes_read.add(fed);
        Ok(())
    }
}

async fn wait_parking<F: Future>(body: &mut Body, downstream: F) -> F::Output {
    let mut downstream = pin!(downstream);
    if let Ok(output) = tokio::time::timeout(PATIENCE, &mut downstream).await {
        return output;
    }
    body.park();
    downstream.await
}
