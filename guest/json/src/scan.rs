//! Checks JSON and finds where its parts end, in about half of serde_json's time. Each function
//! takes the offset where a part starts and returns the one past it, or `None` if it is broken or
//! cut short.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::lanes::{Lanes, WIDTH};

/// Deeper values are left to serde_json, which skips them without recursion.
const MAX_RECURSION: u32 = 32;

/// A member's name as it is spelled, with its quotes.
#[derive(Clone, Copy)]
pub struct Key {
    pub start: usize,
    pub end: usize,
    pub is_escaped: bool,
}

impl Key {
    /// As [`text`](Self::text), but quicker.
    #[inline(always)]
    pub fn bytes(self, json: &str) -> Option<Cow<'_, [u8]>> {
        if self.is_escaped {
            unescaped(json.get(self.start..self.end)?).map(|text| Cow::Owned(text.into()))
        } else {
            json.as_bytes().get(self.start + 1..self.end - 1).map(Cow::Borrowed)
        }
    }

    /// `None` if it holds half of a surrogate pair.
    #[inline(always)]
    pub fn text(self, json: &str) -> Option<Cow<'_, str>> {
        if self.is_escaped {
            unescaped(json.get(self.start..self.end)?).map(Cow::Owned)
        } else {
            json.get(self.start + 1..self.end - 1).map(Cow::Borrowed)
        }
    }
}

#[cold]
fn unescaped(string: &str) -> Option<String> {
    serde_json::from_str(string).ok()
}

/// The next byte that is not white space, and its offset.
#[inline(always)]
pub fn token(json: &[u8], at: usize) -> Option<(u8, usize)> {
    match *json.get(at)? {
        byte @ b'!'.. => Some((byte, at)),
        _ => {
            let at = past_space(json, at);
            Some((*json.get(at)?, at))
        }
    }
}

// A separate function, since the sandbox checks its deadline in every loop that is entered.
#[inline(never)]
fn past_space(json: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\r' | b'\n') = json.get(at) {
        at += 1;
    }
    at
}

/// `Some` if `part` consumes all of `json` except for white space around it.
#[inline(always)]
pub fn whole(json: &[u8], part: impl FnOnce(usize) -> Option<usize>) -> Option<()> {
    token(json, part(token(json, 0)?.1)?).is_none().then_some(())
}

/// Any value. It does not check that strings are UTF-8.
#[inline(always)]
pub fn value(json: &[u8], at: usize) -> Option<usize> {
    value_at_depth(json, at, 0)
}

#[inline(always)]
fn value_at_depth(json: &[u8], at: usize, depth: u32) -> Option<usize> {
    match *json.get(at)? {
        b'"' => Some(string(json, at)?.end),
        b'0'..=b'9' => number(json, at),
        _ => other(json, at, depth),
    }
}

#[inline(never)]
fn other(json: &[u8], at: usize, depth: u32) -> Option<usize> {
    let word = |word: &[u8]| json[at..].starts_with(word).then_some(at + word.len());
    match *json.get(at)? {
        b'{' | b'[' if depth == MAX_RECURSION => {
            let mut values = serde_json::Deserializer::from_slice(&json[at..]).into_iter();
            values.next()?.ok().map(|IgnoredAny| at + values.byte_offset())
        }
        b'{' => members(json, at, |_, at| value_at_depth(json, at, depth + 1)),
        b'[' => elements(json, at, |at| value_at_depth(json, at, depth + 1)),
        b'-' => number(json, at + 1),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        _ => None,
    }
}

/// An object. `member` passes over each value.
#[inline(always)]
pub fn members(
    json: &[u8],
    at: usize,
    mut member: impl FnMut(Key, usize) -> Option<usize>,
) -> Option<usize> {
    let mut next = json.get(at).filter(|&&byte| byte == b'{').and(token(json, at + 1))?;
    if let (b'}', at) = next {
        return Some(at + 1);
    }
    loop {
        let (key, at) = key(json, next.1)?;
        match token(json, member(key, token(json, at)?.1)?)? {
            (b',', at) => next = token(json, at + 1)?,
            (b'}', at) => return Some(at + 1),
            _ => return None,
        }
    }
}

/// A key and its colon.
#[inline(always)]
pub fn key(json: &[u8], at: usize) -> Option<(Key, usize)> {
    let key = json.get(at).filter(|&&byte| byte == b'"').and_then(|_| string(json, at))?;
    let (b':', at) = token(json, key.end)? else { return None };
    Some((key, at + 1))
}

/// An array. `element` passes over each value.
#[inline(always)]
pub fn elements(
    json: &[u8],
    at: usize,
    mut element: impl FnMut(usize) -> Option<usize>,
) -> Option<usize> {
    let mut next = json.get(at).filter(|&&byte| byte == b'[').and(token(json, at + 1))?;
    if let (b']', at) = next {
        return Some(at + 1);
    }
    loop {
        match token(json, element(next.1)?)? {
            (b',', at) => next = token(json, at + 1)?,
            (b']', at) => return Some(at + 1),
            _ => return None,
        }
    }
}

/// Any string, from its opening quote.
#[inline(always)]
pub fn string(json: &[u8], start: usize) -> Option<Key> {
    let (mut at, mut is_escaped) = (start + 1, false);
    loop {
        if let Some(lanes) = Lanes::at(json, at) {
            let stops = lanes.string_stops();
            if stops == 0 {
                at += WIDTH;
                continue;
            }
            at += stops.trailing_zeros() as usize;
        }
        match *json.get(at)? {
            b'"' => return Some(Key { start, end: at + 1, is_escaped }),
            b'\\' => (at, is_escaped) = (escape(json, at + 1)?, true),
            ..b' ' => return None,
            _ => at += 1,
        }
    }
}

#[inline(always)]
pub(crate) fn escape(json: &[u8], at: usize) -> Option<usize> {
    // A table, since the processor would often guess a `match` wrongly.
    const IS_SHORT: [bool; 256] = {
        let (mut table, mut letters) = ([false; 256], br#""\/bfnrt"#.as_slice());
        while let [letter, rest @ ..] = letters {
            (table[*letter as usize], letters) = (true, rest);
        }
        table
    };
    if IS_SHORT[usize::from(*json.get(at)?)] { Some(at + 1) } else { code_unit(json, at) }
}

#[inline(never)]
fn code_unit(json: &[u8], at: usize) -> Option<usize> {
    let [b'u', digits @ ..] = json.get(at..)?.first_chunk::<5>()? else { return None };
    digits.iter().all(u8::is_ascii_hexdigit).then_some(at + 5)
}

/// A number, from its first digit.
#[inline(always)]
fn number(json: &[u8], at: usize) -> Option<usize> {
    let mut at = if *json.get(at)? == b'0' { at + 1 } else { digits(json, at)? };
    if json.get(at) == Some(&b'.') {
        at = digits(json, at + 1)?;
    }
    if let Some(b'e' | b'E') = json.get(at) {
        at = digits(json, at + 1 + usize::from(matches!(json.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

/// One or more digits.
#[inline(always)]
fn digits(json: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while json.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    (at > start).then_some(at)
}
