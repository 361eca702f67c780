//! Many records have the same keys as the previous record, so each key is first compared with the
//! previous record's key at the same position.

use std::ops::Range;

use super::lanes::{Lanes, WIDTH};
use super::plain;
use super::scan::{self, Key};

/// Bounds the memory that one wide record leaves behind.
const MAX_KEYS: usize = 256;
const LEAD_BYTES: usize = 2 * WIDTH;
const UNRECOGNIZABLE: u32 = u32::MAX;

/// The keys that were last seen, each with the `T` that the caller computed for it.
#[derive(Clone, Debug, Default)]
pub struct Keys<T> {
    leads: Vec<Lead<T>>,
    misses: u8,
}

/// The text before a value, from the brace or comma on.
#[derive(Clone, Copy, Debug)]
struct Lead<T> {
    text: [Lanes; 2],
    /// A bit for each byte that must be the same.
    mask: u32,
    length: u8,
    meaning: T,
}

impl<T> Lead<T> {
    /// Only short ASCII with no control characters is ever recognized. `None` if `json` ends too soon.
    #[inline(always)]
    fn of(json: &[u8], length: usize, meaning: T) -> Option<Self> {
        let second = if length > WIDTH { Lanes::at(json, WIDTH)? } else { Lanes::default() };
        let text = [Lanes::at(json, 0)?, second];
        let unprintable = text[0].unprintable() | text[1].unprintable() << WIDTH;
        let is_usable = length < LEAD_BYTES && unprintable.trailing_zeros() as usize >= length;
        let mask = if is_usable { (1 << length) - 1 } else { UNRECOGNIZABLE };
        Some(Self { text, mask, length: length as u8, meaning })
    }

    #[inline(always)]
    fn begins(&self, json: &[u8]) -> bool {
        let same = |half: usize| {
            Lanes::at(json, half * WIDTH).map_or(0, |lanes| lanes.same_as(self.text[half]))
        };
        let covers = |same: u32| same & self.mask == self.mask;
        covers(same(0)) || self.mask != UNRECOGNIZABLE && covers(same(0) | same(1) << WIDTH)
    }

    /// The `%` changes nothing, but lets the compiler drop a bounds check.
    #[inline(always)]
    fn length(&self) -> usize {
        usize::from(self.length) % LEAD_BYTES
    }
}

/// How far an object has been read. By default, not at all.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    members: usize,
    at: usize,
}

impl Cursor {
    /// The offset past the object, if only its closing brace is left.
    #[inline(always)]
    pub fn end(self, json: &[u8]) -> Option<usize> {
        (self.members > 0 && json.get(self.at) == Some(&b'}')).then_some(self.at + 1)
    }
}

/// An unrolled loop, since the sandbox checks its deadline and spills registers in every iteration.
#[inline(always)]
fn repeat_in_fours(mut step: impl FnMut() -> Option<()>) {
    while step().is_some() && step().is_some() && step().is_some() && step().is_some() {}
}

impl<T: Copy> Keys<T> {
    /// Skips an object's first members, for as long as the keys are the expected ones, the values
    /// are plain, and `member` returns true. Everything skipped is ASCII with no control
    /// characters. It looks ahead, and so reaches the object's end only if more follows in
    /// `padded`.
    #[inline(always)]
    pub fn plain_members(
        &self,
        padded: &[u8],
        mut member: impl FnMut(T, Range<usize>) -> bool,
    ) -> Cursor {
        let (mut rest, mut leads) = (padded, &self.leads[..]);
        repeat_in_fours(
            #[inline(always)]
            || {
                let (lead, later) = leads.split_first()?;
                let window = rest.first_chunk::<{ LEAD_BYTES + plain::WINDOW }>()?;
                let value = lead.begins(window).then_some(&rest[lead.length()..])?;
                let length = plain::length(value.first_chunk()?)?;
                let start = padded.len() - value.len();
                member(lead.meaning, start..start + length).then_some(())?;
                (rest, leads) = (&value[length..], later);
                Some(())
            },
        );
        Cursor { members: self.leads.len() - leads.len(), at: padded.len() - rest.len() }
    }

    /// Counts a record that `plain_members` could not finish. Now and then it returns true: that
    /// record should go to [`members`](Self::members), which is slow but learns its keys.
    #[inline(always)]
    pub fn is_due_to_learn(&mut self) -> bool {
        self.misses = self.misses.wrapping_add(1);
        // Not at once, since many objects have too few records for learning to pay.
        self.misses % 64 == 4
    }

    /// As [`scan::members`], for the rest of the object that `json` begins with. `padded` is `json`,
    /// perhaps with a line ending and anything after it. `meaning` must depend on the key's text alone.
    #[inline(always)]
    pub fn members(
        &mut self,
        json: &[u8],
        padded: &[u8],
        mut cursor: Cursor,
        meaning: impl Fn(Key) -> T,
        mut member: impl FnMut(T, usize) -> Option<usize>,
    ) -> Option<usize> {
        loop {
            let Cursor { members, at } = cursor;
            let (past_lead, meaning) = match self.leads.get(members) {
                Some(lead) if lead.begins(padded.get(at..)?) => (at + lead.length(), lead.meaning),
                _ => match (members, scan::token(json, at)?) {
                    (1.., (b'}', at)) => return Some(at + 1),
                    (0, (b'{', opener)) | (1.., (b',', opener)) => {
                        match scan::token(json, opener + 1)? {
                            (b'}', at) if members == 0 => return Some(at + 1),
                            (_, key) => self.learn(cursor, json, padded, key, &meaning)?,
                        }
                    }
                    _ => return None,
                },
            };
            let at = member(meaning, scan::token(json, past_lead)?.1)?;
            cursor = Cursor { members: members + 1, at };
        }
    }

    /// Returns where the value starts.
    #[inline(never)]
    fn learn(
        &mut self,
        Cursor { members, at }: Cursor,
        json: &[u8],
        padded: &[u8],
        key_start: usize,
        meaning: impl Fn(Key) -> T,
    ) -> Option<(usize, T)> {
        let (key, past_colon) = scan::key(json, key_start)?;
        let (start, meaning) = (scan::token(json, past_colon)?.1, meaning(key));
        if let Some(lead) = Lead::of(padded.get(at..)?, start - at, meaning) {
            if let Some(old) = self.leads.get_mut(members) {
                *old = lead;
            } else if members == self.leads.len() && members < MAX_KEYS {
                self.leads.push(lead);
            }
        }
        Some((start, meaning))
    }
}
