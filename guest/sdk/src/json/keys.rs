//! A source's records mostly repeat the keys of the one before, so each key is first compared with
//! what stood in its place there. The host uses this too; it is no part of the SDK's promise.

use super::scan::{self, Key};

/// Bounds the memory that one wide record leaves behind.
const MAX_KEYS: usize = 256;
const WORD_BYTES: usize = size_of::<u128>();

/// The keys that were last seen, each with what its reader made of it.
#[derive(Clone, Debug, Default)]
pub struct Keys<T>(Vec<Lead<T>>);

/// The text before a value, from the brace or comma to the colon, as two words that may overlap.
#[derive(Clone, Copy, Debug)]
struct Lead<T> {
    head: u128,
    head_mask: u128,
    tail: u128,
    length: usize,
    meaning: T,
}

#[inline(always)]
fn word(json: &[u8], at: usize) -> Option<u128> {
    json.get(at..)?.first_chunk().copied().map(u128::from_le_bytes)
}

impl<T> Lead<T> {
    fn of(json: &[u8], at: usize, length: usize, meaning: T) -> Self {
        let head_mask = u128::MAX >> (8 * WORD_BYTES.saturating_sub(length));
        match word(json, at).zip(word(json, at + length.saturating_sub(WORD_BYTES))) {
            Some((head, tail)) if length <= 2 * WORD_BYTES => {
                Self { head: head & head_mask, head_mask, tail, length, meaning }
            }
            // Nothing matches this.
            _ => Self { head: 1, head_mask: 0, tail: 0, length, meaning },
        }
    }

    #[inline(always)]
    fn is_at(&self, json: &[u8], at: usize) -> bool {
        word(json, at).is_some_and(|head| head & self.head_mask == self.head)
            && (self.length <= WORD_BYTES
                || word(json, at + self.length - WORD_BYTES) == Some(self.tail))
    }
}

impl<T: Copy> Keys<T> {
    /// As [`scan::members`], where `meaning` must depend on the key's text alone.
    #[inline(always)]
    pub fn members(
        &mut self,
        json: &[u8],
        mut at: usize,
        meaning: impl Fn(Key) -> T,
        mut member: impl FnMut(T, usize) -> Option<usize>,
    ) -> Option<usize> {
        let mut position = 0;
        loop {
            let (past_colon, meaning) = match self.0.get(position) {
                Some(lead) if lead.is_at(json, at) => (at + lead.length, lead.meaning),
                _ => match (position, scan::token(json, at)?) {
                    (1.., (b'}', at)) => return Some(at + 1),
                    (0, (b'{', opener)) | (1.., (b',', opener)) => {
                        match scan::token(json, opener + 1)? {
                            (b'}', at) if position == 0 => return Some(at + 1),
                            (_, key) => self.learn(position, json, at, key, &meaning)?,
                        }
                    }
                    _ => return None,
                },
            };
            at = member(meaning, scan::token(json, past_colon)?.1)?;
            position += 1;
        }
    }

    #[inline(never)]
    fn learn(
        &mut self,
        position: usize,
        json: &[u8],
        lead_start: usize,
        key_start: usize,
        meaning: impl Fn(Key) -> T,
    ) -> Option<(usize, T)> {
        let (key, past_colon) = scan::key(json, key_start)?;
        let lead = Lead::of(json, lead_start, past_colon - lead_start, meaning(key));
        match self.0.get_mut(position) {
            Some(old) => *old = lead,
            None if position < MAX_KEYS => self.0.push(lead),
            None => {}
        }
        Some((past_colon, lead.meaning))
    }
}
