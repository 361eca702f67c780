//! The transform hook: one borrowed record at a time, over the packed batch.

use std::fmt::Display;
use std::sync::OnceLock;

use crate::Origin;
use crate::bindings::penstock::plugin::types::{Batch, BatchReply, Labels, Packed};

pub(crate) const KEEP: u8 = 0;
pub(crate) const DROP: u8 = 1;
pub(crate) const REJECT: u8 = 2;
pub(crate) const EMIT: u8 = 3;

/// Keeps, drops, rejects or replaces each record.
pub trait Transform {
    /// An error rejects this record alone, and discards what was emitted for it.
    fn transform(&mut self, record: &Record<'_>, output: &mut Output) -> Result<Verdict, Reject>;
}

/// What becomes of the record that was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It goes on unchanged, after any records that were emitted for it.
    Keep,
    /// It is left out on purpose. Records that were emitted for it go on in its place.
    Drop,
}

/// Why a record can't be processed. `?` makes one from any error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject(String);

impl Reject {
    /// The reason goes to the log and the dead letter, so keep the record's secrets out of it.
    pub fn new(reason: impl Display) -> Self {
        Self(reason.to_string())
    }

    /// The reason as text.
    pub fn reason(&self) -> &str {
        &self.0
    }
}

impl<E: Display> From<E> for Reject {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

/// One record of a batch.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    body: &'a [u8],
    origin: &'a Origin,
    batch: &'a Batch,
    all_text: &'a OnceLock<Option<&'a str>>,
    position: usize,
    start: usize,
}

impl<'a> Record<'a> {
    /// The record's bytes, with no line ending.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The record as text, or a reject if it is not UTF-8.
    #[inline]
    pub fn text(&self) -> Result<&'a str, Reject> {
        // One check of the whole batch is several times quicker than one for each record.
        let all =
            self.all_text.get_or_init(|| simdutf8::basic::from_utf8(&self.batch.records.data).ok());
        match all.and_then(|all| all.get(self.start..self.start + self.body.len())) {
            Some(text) => Ok(text),
            None => Ok(std::str::from_utf8(self.body)?),
        }
    }

    /// The record as a JSON object, or a reject if it is none.
    pub fn json(&self) -> Result<crate::json::Json<'a>, Reject> {
        crate::json::Json::parse(self.text()?)
    }

    /// Where the record came from.
    pub fn origin(&self) -> &'a Origin {
        self.origin
    }

    /// The record's position in its source, from 0.
    pub fn index(&self) -> u64 {
        self.batch.indexes[self.position]
    }

    /// The route that an earlier plugin set.
    pub fn route(&self) -> Option<&'a str> {
        std::str::from_utf8(self.batch.routes.get(self.position)?).ok()
    }

    /// The key that an earlier plugin set.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.batch.keys.get(self.position)
    }
}

/// Takes the new records, the route and the key for the record at hand.
pub struct Output {
    emitted: Packed,
    routes: LabelWriter,
    keys: LabelWriter,
    /// Kept and emitted records of the batch so far.
    count: usize,
}

impl Output {
    /// Adds a record. Returns [`Verdict::Drop`], so `Ok(output.emit(new))` replaces the old one.
    pub fn emit(&mut self, body: impl AsRef<[u8]>) -> Verdict {
        self.emit_with(|buffer| buffer.extend_from_slice(body.as_ref()))
    }

    /// As [`emit`](Self::emit), with no copy: `write` appends the record to the reply's buffer,
    /// and must leave the bytes before it alone.
    pub fn emit_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Verdict {
        write(&mut self.emitted.data);
        self.emitted.end_item();
        self.count_record();
        Verdict::Drop
    }

    /// Sets the route of the record at hand, and of those emitted for it from here on.
    pub fn route(&mut self, route: &str) -> &mut Self {
        self.routes.choose(route.as_bytes());
        self
    }

    /// Sets the key of the record at hand, and of those emitted for it from here on.
    pub fn key(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.keys.choose(key.as_ref());
        self
    }

    #[inline]
    fn count_record(&mut self) {
        self.routes.assign(self.count);
        self.keys.assign(self.count);
        self.count += 1;
    }

    fn take_back(&mut self, records: usize) {
        self.count -= records;
        self.emitted.ends.truncate(self.emitted.ends.len() - records);
        self.emitted.data.truncate(self.emitted.ends.last().map_or(0, |&end| end as usize));
        self.routes.labels.picks.truncate(self.count);
        self.keys.labels.picks.truncate(self.count);
    }
}

struct LabelWriter {
    labels: Labels,
    pick: u32,
}

impl LabelWriter {
    fn new() -> Self {
        Self { labels: Labels::none(), pick: 0 }
    }

    fn choose(&mut self, value: &[u8]) {
        let values = &mut self.labels.values;
        let last = values.ends.len().checked_sub(1).map(|last| values.get(last));
        if last != Some(value) {
            values.push(value);
        }
        self.pick = values.ends.len() as u32;
    }

    #[inline]
    fn assign(&mut self, position: usize) {
        if self.pick != 0 {
            self.labels.picks.resize(position, 0);
            self.labels.picks.push(self.pick);
        }
    }

    fn finish(mut self, records: usize) -> Labels {
        if !self.labels.picks.is_empty() {
            self.labels.picks.resize(records, 0);
        }
        self.labels
    }
}

impl Packed {
    pub(crate) fn empty() -> Self {
        Self { data: Vec::new(), ends: Vec::new() }
    }

    pub(crate) fn get(&self, position: usize) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.data[start as usize..self.ends[position] as usize - 1]
    }

    pub(crate) fn push(&mut self, item: &[u8]) {
        self.data.extend_from_slice(item);
        self.end_item();
    }

    fn end_item(&mut self) {
        self.data.push(b'\n');
        self.ends.push(self.data.len() as u32);
    }
}

impl Labels {
    pub(crate) fn none() -> Self {
        Self { values: Packed::empty(), picks: Vec::new() }
    }

    pub(crate) fn get(&self, position: usize) -> Option<&[u8]> {
        let pick = self.picks.get(position)?.checked_sub(1)?;
        Some(self.values.get(pick as usize))
    }
}

pub(crate) fn apply(plugin: &mut impl Transform, batch: &Batch) -> BatchReply {
    let mut output = Output {
        // Growing it step by step would copy it again and again.
        emitted: Packed { data: Vec::with_capacity(batch.records.data.len()), ends: Vec::new() },
        routes: LabelWriter::new(),
        keys: LabelWriter::new(),
        count: 0,
    };
    let mut verdicts = vec![KEEP; batch.records.ends.len()];
    let (mut reasons, mut emit_counts) = (Vec::new(), Vec::new());
    let (mut first, mut start, all_text) = (0, 0, &OnceLock::new());
    for run in &batch.origins {
        for (position, code) in (first..).zip(&mut verdicts[first..first + run.count as usize]) {
            let end = batch.records.ends[position] as usize;
            let body = &batch.records.data[start..end - 1];
            let record = Record { body, origin: &run.origin, batch, all_text, position, start };
            start = end;
            let before = output.count;
            let verdict = plugin.transform(&record, &mut output);
            match (verdict, output.count - before) {
                (Ok(Verdict::Keep), 0) => output.count_record(),
                (Ok(Verdict::Drop), 0) => *code = DROP,
                (Ok(verdict), _) => {
                    if verdict == Verdict::Keep {
                        output.emit(body);
                    }
                    emit_counts.push((output.count - before) as u32);
                    *code = EMIT;
                }
                (Err(Reject(reason)), emitted) => {
                    output.take_back(emitted);
                    reasons.push(reason);
                    *code = REJECT;
                }
            }
            (output.routes.pick, output.keys.pick) = (0, 0);
        }
        first += run.count as usize;
    }
    BatchReply {
        verdicts,
        reasons,
        emit_counts,
        emitted: output.emitted,
        routes: output.routes.finish(output.count),
        keys: output.keys.finish(output.count),
        attributes: Vec::new(),
    }
}
