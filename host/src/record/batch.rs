//! Consecutive records of one source.

use super::{Labels, Packed};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Batch {
    pub records: Packed,
    /// Each record's position in its source. Never falling.
    pub indexes: Vec<u64>,
    pub routes: Labels,
    pub keys: Labels,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn push(&mut self, record: &[u8], index: u64, route: Option<&[u8]>, key: Option<&[u8]>) {
        self.routes.push(self.len(), route);
        self.keys.push(self.len(), key);
        self.records.push(record);
        self.indexes.push(index);
    }

    pub fn push_from(&mut self, other: &Self, position: usize) {
        let (route, key) = (other.routes.get(position), other.keys.get(position));
        self.push(other.records.get(position), other.indexes[position], route, key);
    }

    /// Keeps the records whose index is wanted.
    pub fn retain(&mut self, wanted: impl Fn(u64) -> bool) {
        if self.indexes.iter().all(|&index| wanted(index)) {
            return;
        }
        let all = std::mem::take(self);
        for position in (0..all.len()).filter(|&position| wanted(all.indexes[position])) {
            self.push_from(&all, position);
        }
    }

    /// Gives back spare room, and returns the bytes still held.
    pub fn shrink(&mut self) -> usize {
        let labels = [&mut self.routes, &mut self.keys]
            .map(|labels| labels.values.shrink() + labels.picks.capacity() * 4);
        self.records.shrink() + self.indexes.capacity() * 8 + labels.iter().sum::<usize>()
    }
}
