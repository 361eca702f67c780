//! Checks a transform's reply against its batch, and builds the records that go on.

use wasmtime::{bail, ensure, format_err};

use super::bindings::types;
use crate::record::{Batch, Labels, Packed};

const KEEP: u8 = 0;
const DROP: u8 = 1;
const REJECT: u8 = 2;
const EMIT: u8 = 3;

/// A reply whose counts and offsets add up.
pub(super) struct Reply {
    verdicts: Vec<u8>,
    reasons: Vec<String>,
    emit_counts: Vec<u32>,
    emitted: Packed,
    routes: Labels,
    keys: Labels,
    /// Kept and emitted records.
    outputs: usize,
}

pub(super) struct Applied {
    /// `None` if every record was kept as it is.
    pub output: Option<Batch>,
    /// The index and the reason of each.
    pub rejects: Vec<(u64, String)>,
    pub dropped: usize,
}

impl Reply {
    pub fn check(reply: types::BatchReply, records: usize) -> wasmtime::Result<Self> {
        let types::BatchReply { verdicts, reasons, emit_counts, emitted, routes, keys, .. } = reply;
        ensure!(
            verdicts.len() == records,
            "it gave {} verdicts for {records} records",
            verdicts.len()
        );
        if let unknown @ 4.. = verdicts.iter().copied().fold(0, u8::max) {
            bail!("it gave the verdict {unknown}, and only 0 to 3 exist");
        }
        let count = |wanted| memchr::memchr_iter(wanted, &verdicts).count();
        ensure!(reasons.len() == count(REJECT), "its reasons don't match its rejects in number");
        ensure!(
            emit_counts.len() == count(EMIT),
            "its emit counts don't match its emits in number"
        );
        let emitted = packed(emitted, "emitted records")?;
        let promised: u64 = emit_counts.iter().map(|&count| u64::from(count)).sum();
        ensure!(
            promised == emitted.len() as u64,
            "it announced {promised} records and emitted {}",
            emitted.len()
        );
        let outputs = count(KEEP) + emitted.len();
        let (routes, keys) = (labels(routes, outputs, "routes")?, labels(keys, outputs, "keys")?);
        ensure!(str::from_utf8(routes.values.data()).is_ok(), "one of its routes is not UTF-8");
        Ok(Self { verdicts, reasons, emit_counts, emitted, routes, keys, outputs })
    }

    pub fn apply(self, input: &Batch) -> Applied {
        let kept = self.outputs - self.emitted.len();
        let is_unlabelled = self.routes.picks.is_empty() && self.keys.picks.is_empty();
        if kept == input.len() && is_unlabelled {
            return Applied { output: None, rejects: Vec::new(), dropped: 0 };
        }

        let (mut rejects, mut dropped) = (Vec::new(), 0);
        let (mut reasons, mut emit_counts) =
            (self.reasons.into_iter(), self.emit_counts.into_iter());
        // With nothing kept, the emitted buffer is the output as it stands.
        let copies = kept > 0;
        let mut records = Packed::with_capacity(if copies {
            input.records.data().len() + self.emitted.data().len()
        } else {
            0
        });
        let mut emitted = self.emitted.iter();
        let mut indexes = Vec::with_capacity(self.outputs);
        let (mut routes, mut keys) =
            (Inherited::new(self.routes, &input.routes), Inherited::new(self.keys, &input.keys));
        for (position, (&verdict, &index)) in self.verdicts.iter().zip(&input.indexes).enumerate() {
            let count = match verdict {
                KEEP => {
                    records.push(input.records.get(position));
                    1
                }
                DROP => 0,
                REJECT => {
                    rejects.push((index, reasons.next().unwrap_or_default()));
                    continue;
                }
                _ => emit_counts.next().unwrap_or(0) as usize,
            };
            if verdict == EMIT && copies {
                emitted.by_ref().take(count).for_each(|record| records.push(record));
            }
            dropped += usize::from(count == 0);
            for _ in 0..count {
                routes.inherit(indexes.len(), position);
                keys.inherit(indexes.len(), position);
                indexes.push(index);
            }
        }
        drop(emitted);
        let records = if copies { records } else { self.emitted };
        let output = Batch {
            records,
            indexes,
            routes: routes.finish(self.outputs),
            keys: keys.finish(self.outputs),
        };
        Applied { output: Some(output), rejects, dropped }
    }
}

/// A reply's labels, filled in from the input's where the plugin set none. Values are shared and
/// never repeated, so that a small reply can't make the host copy much.
struct Inherited<'a> {
    own: Labels,
    earlier: &'a Labels,
    /// Where the earlier values begin among the own.
    offset: u32,
}

impl<'a> Inherited<'a> {
    fn new(mut own: Labels, earlier: &'a Labels) -> Self {
        let offset = own.values.len() as u32;
        earlier.values.iter().for_each(|value| own.values.push(value));
        Self { own, earlier, offset }
    }

    fn inherit(&mut self, output: usize, input: usize) {
        if let Some(&pick @ 1..) = self.earlier.picks.get(input) {
            if self.own.picks.len() <= output {
                self.own.picks.resize(output + 1, 0);
            }
            if self.own.picks[output] == 0 {
                self.own.picks[output] = self.offset + pick;
            }
        }
    }

    fn finish(mut self, outputs: usize) -> Labels {
        if !self.own.picks.is_empty() {
            self.own.picks.resize(outputs, 0);
        }
        self.own
    }
}

fn packed(packed: types::Packed, what: &str) -> wasmtime::Result<Packed> {
    Packed::checked(packed.data, packed.ends)
        .ok_or_else(|| format_err!("the offsets of its {what} don't match their bytes"))
}

fn labels(labels: types::Labels, outputs: usize, what: &str) -> wasmtime::Result<Labels> {
    /// Kafka's and S3's own limits are far lower, and each output record may repeat a label.
    const MAX_LABEL_BYTES: usize = 4_096;
    let (values, picks) = (packed(labels.values, what)?, labels.picks);
    ensure!(
        picks.is_empty() || picks.len() == outputs,
        "it gave {} {what} for {outputs} records",
        picks.len()
    );
    ensure!(
        picks.iter().all(|&pick| pick as usize <= values.len()),
        "it picked {what} that it did not give"
    );
    ensure!(
        values.iter().all(|value| value.len() <= MAX_LABEL_BYTES),
        "one of its {what} is longer than {MAX_LABEL_BYTES} bytes"
    );
    Ok(Labels { values, picks })
}
