//! Cuts a step into parts that are small enough for what the plugins make of them.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::format::Decoded;

/// Growth is counted in this many parts of one.
const SCALE: usize = 16;
/// Until a plugin has answered. Too large a batch can cost it all its memory.
const FIRST_GUESS: usize = 32 * SCALE;

/// How many times larger records have lately become. 0 stands for not known.
#[derive(Default)]
pub(crate) struct Growth(AtomicUsize);

impl Growth {
    fn get(&self) -> usize {
        Some(self.0.load(Ordering::Relaxed)).filter(|known| *known > 0).unwrap_or(FIRST_GUESS)
    }

    pub(super) fn is_known(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }

    /// It rises at once, and falls slowly.
    pub(super) fn note(&self, given_bytes: usize, made_bytes: usize) {
        if let Some(growth) = made_bytes.saturating_mul(SCALE).checked_div(given_bytes) {
            let faded = self.0.load(Ordering::Relaxed) / 4 * 3;
            self.0.store(growth.max(faded).max(1), Ordering::Relaxed);
        }
    }

    /// 0 while nothing is known.
    pub(super) fn expected_of(&self, given_bytes: usize) -> usize {
        given_bytes.saturating_mul(self.0.load(Ordering::Relaxed)) / SCALE
    }

    /// How much is likely to fill no more than half of `allowance`.
    pub(super) fn part_bytes(&self, allowance: usize) -> usize {
        allowance / 2 * SCALE / self.get()
    }
}

/// What plugins may make of one part of a step without a reservation of their own. The reader's
/// claim covers it.
pub(super) fn allowance_for(step: &Decoded) -> usize {
    (step.bytes() + (3 * step.bytes()).min(768 << 10)).max(256 << 10)
}

/// Whether it has the records of one index only, which can't be parted.
pub(super) fn is_indivisible(step: &Decoded) -> bool {
    step.batch.indexes.first() == step.batch.indexes.last()
}

pub(super) struct Parts {
    step: Option<Decoded>,
    /// The first record that is in no part yet.
    position: usize,
}

impl Parts {
    pub fn new(step: Decoded) -> Self {
        Self { step: Some(step), position: 0 }
    }

    pub fn is_whole(&self) -> bool {
        self.position == 0
    }

    pub fn is_empty(&self) -> bool {
        self.step.is_none()
    }

    /// Undoes the first call of [`next`](Self::next).
    pub fn put_back(&mut self, first: Decoded) {
        match &mut self.step {
            Some(step) => drop(step.rejects.splice(..0, first.rejects)),
            None => self.step = Some(first),
        }
        self.position = 0;
    }

    /// About `bytes` of records, and at least one.
    pub fn next(&mut self, bytes: usize) -> Option<Decoded> {
        let step = self.step.as_mut()?;
        if self.position == 0 && (step.batch.weight() <= bytes || is_indivisible(step)) {
            return self.step.take();
        }
        let (mut part, batch) = (Decoded::new(step.next_index, 0), &step.batch);
        while let Some(&index) = batch.indexes.get(self.position) {
            let is_full = part.batch.records.data().len()
                + 12 * part.batch.len()
                + batch.records.get(self.position).len()
                >= bytes;
            if is_full && part.batch.indexes.last().is_some_and(|last| *last != index) {
                part.next_index = index;
                break;
            }
            part.batch.push_from(batch, self.position);
            self.position += 1;
        }
        let is_last = self.position == batch.len();
        part.rejects = step
            .rejects
            .extract_if(.., |reject| is_last || reject.index < part.next_index)
            .collect();
        self.step.take_if(|_| is_last);
        Some(part)
    }
}
