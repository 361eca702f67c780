//! Remembers which records of a message that stays on the queue are committed, so that its next
//! delivery sends only the rest. Forgetting costs duplicates, never records.

use std::ops::Range;

use lru::LruCache;

const MAX_RANGES_OF_ONE: usize = 1 << 16;
const MAX_BYTES: usize = 16 << 20;

/// How far one object has come.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    /// What the indexes refer to.
    pub etag: Option<String>,
    pub is_complete: bool,
    /// Also if they were dead-lettered.
    pub has_rejects: bool,
    /// Every record below this has been passed on, except those that are `missing`.
    read_to: u64,
    /// In order.
    missing: Vec<Range<u64>>,
}

impl Progress {
    /// Of an object that needs no reading.
    pub fn complete() -> Self {
        Self { is_complete: true, ..Self::default() }
    }

    pub fn dead_lettered() -> Self {
        Self { has_rejects: true, ..Self::complete() }
    }

    /// Of an object whose records are delivered up to `index`.
    pub fn up_to(etag: Option<String>, index: u64) -> Self {
        Self { etag, read_to: index, ..Self::default() }
    }

    /// Of an object whose records are all delivered but for these, which are in order.
    pub fn all_but(etag: Option<String>, indexes: impl Iterator<Item = u64>) -> Self {
        let mut progress = Self::up_to(etag, 0);
        progress.advance(u64::MAX, indexes);
        progress
    }

    pub fn first_wanted(&self) -> u64 {
        self.missing.first().map_or(self.read_to, |range| range.start)
    }

    pub fn wants_none_from(&self, index: u64) -> bool {
        self.read_to == u64::MAX && self.missing.last().is_none_or(|range| range.end <= index)
    }

    pub fn wants(&self, index: u64) -> bool {
        let after = self.missing.partition_point(|range| range.end <= index);
        index >= self.read_to || self.missing.get(after).is_some_and(|range| range.contains(&index))
    }

    pub fn is_fresh(&self) -> bool {
        self.read_to == 0
    }

    pub fn has_gaps(&self) -> bool {
        !self.missing.is_empty()
    }

    /// Notes the records up to `read_to` as passed on, but for `rejected`, which is in order.
    pub fn advance(&mut self, read_to: u64, rejected: impl Iterator<Item = u64>) {
        rejected.for_each(|index| self.miss(index..index.saturating_add(1)));
        self.read_to = read_to;
    }

    /// Takes over what an earlier delivery knew of the records that this one did not reach.
    pub fn extend_with(&mut self, earlier: &Self) {
        let reached = self.read_to;
        (earlier.missing.iter().filter(|range| range.end > reached))
            .for_each(|range| self.miss(range.start.max(reached)..range.end));
        self.read_to = reached.max(earlier.read_to);
        self.has_rejects |= earlier.has_rejects;
    }

    fn miss(&mut self, range: Range<u64>) {
        let is_full = self.missing.len() >= MAX_RANGES_OF_ONE;
        match self.missing.last_mut() {
            Some(last) if is_full || last.end == range.start => last.end = range.end,
            _ => self.missing.push(range),
        }
    }
}

/// By message id, the progress of each of its objects.
pub(super) struct Staying {
    messages: LruCache<String, Vec<Progress>>,
    bytes: usize,
}

fn bytes_of(objects: &[Progress]) -> usize {
    128 + objects.iter().map(|object| 128 + size_of_val(&object.missing[..])).sum::<usize>()
}

impl Staying {
    pub fn new() -> Self {
        Self { messages: LruCache::unbounded(), bytes: 0 }
    }

    pub fn recall(&mut self, id: &str) -> Vec<Progress> {
        self.messages.get(id).cloned().unwrap_or_default()
    }

    pub fn forget(&mut self, id: &str) {
        self.bytes -= self.messages.pop(id).map_or(0, |objects| bytes_of(&objects));
    }

    pub fn remember(&mut self, id: String, objects: Vec<Progress>) {
        self.forget(&id);
        self.bytes += bytes_of(&objects);
        self.messages.put(id, objects);
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.messages.pop_lru()
        {
            self.bytes -= bytes_of(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Progress;

    #[test]
    fn a_shorter_second_try_keeps_what_the_first_knew() {
        let (mut first, mut second) = (Progress::default(), Progress::default());
        first.advance(10, [1, 2, 3, 7].into_iter());
        second.advance(3, [2].into_iter());
        second.extend_with(&first);
        assert_eq!(
            (0..12).filter(|&index| second.wants(index)).collect::<Vec<_>>(),
            [2, 3, 7, 10, 11]
        );
    }
}
