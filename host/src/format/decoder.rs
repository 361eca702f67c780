//! Finds out what a stream is from its first bytes, then decodes it in bounded steps.

use std::sync::Arc;

use super::codec::{self, MAGIC_BYTES};
use super::framer::{Decoded, Framer};
use super::layers::Layers;
use super::lines::{LineCutter, Lines};
use super::{DecodeError, DecodeOptions};

const MAX_LAYERS: usize = 4;
/// A record that is longer than this is looked at again only once the buffer has doubled, which
/// keeps the time linear.
const EAGER_BYTES: usize = 16 << 10;

pub(crate) enum Step {
    /// Some records, or none if the step's work went into decompressing.
    Records(Decoded),
    NeedsInput,
    Done,
}

pub(crate) struct Decoder {
    options: Arc<DecodeOptions>,
    layers: Layers,
    framer: Option<Box<dyn Framer>>,
    /// How many unread bytes make the next look worthwhile.
    wanted: usize,
    next_index: u64,
    end: Option<Result<(), DecodeError>>,
}

impl Decoder {
    pub fn new(options: Arc<DecodeOptions>) -> Self {
        Self {
            options,
            layers: Layers::default(),
            framer: None,
            wanted: MAGIC_BYTES,
            next_index: 0,
            end: None,
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        self.layers.feed(chunk);
    }

    pub fn finish(&mut self) {
        self.layers.finish();
    }

    pub fn held_bytes(&self) -> usize {
        self.layers.held_bytes()
    }

    /// The most that the next record can be known to take already.
    pub fn pending_bytes(&mut self) -> usize {
        self.layers.top().unread().len()
    }

    /// Known once there are records.
    pub fn format(&self) -> &'static str {
        self.framer.as_ref().map_or("", |framer| framer.name())
    }

    /// Whether the next step has nothing left to do but report the end.
    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    /// Decodes about `room` bytes. Records that precede an error come out before it.
    pub fn step(&mut self, room: usize) -> Result<Step, DecodeError> {
        if let Some(end) = &self.end {
            return end.clone().map(|()| Step::Done);
        }
        let mut output = Decoded::new(self.next_index, room);
        // Bounds a step's time and memory also where the bytes yield no record.
        let mut advances = 0;
        while self.end.is_none() && !output.is_full() && advances < 2 * MAX_LAYERS {
            let top = self.layers.top();
            if top.unread().len() >= self.wanted || top.end.is_some() {
                if let Err(error) = self.look(&mut output) {
                    self.end = Some(Err(error));
                }
            } else if self.layers.advance(room) {
                advances += 1;
            } else if output.is_empty() {
                return Ok(Step::NeedsInput);
            } else {
                break;
            }
        }
        self.next_index = output.next_index;
        Ok(Step::Records(output))
    }

    fn look(&mut self, output: &mut Decoded) -> Result<(), DecodeError> {
        let Some(framer) = &mut self.framer else { return self.identify() };
        let top = self.layers.top();
        let taken = framer.frame(top.unread(), top.end == Some(Ok(())), output)?;
        top.consume(taken);
        let left = top.unread().len();
        if output.is_full() {
            self.wanted = 1;
        } else if top.end.is_some() {
            self.end = top.end.clone();
        } else if left < EAGER_BYTES {
            self.wanted = left + 1;
        } else {
            self.wanted = (left * 2).min(self.options.max_record_bytes.max(left) + EAGER_BYTES);
        }
        Ok(())
    }

    fn identify(&mut self) -> Result<(), DecodeError> {
        if let Some(codec) = codec::detect(self.layers.top().unread()) {
            if self.layers.depth() == MAX_LAYERS {
                return Err(DecodeError(format!(
                    "it is compressed more than {MAX_LAYERS} times over"
                )));
            }
            self.layers.push(codec);
        } else {
            self.framer = Some(Box::new(Lines(LineCutter::new(self.options.max_record_bytes))));
        }
        Ok(())
    }
}
