//! Finds the places of some fields in one pass.

use std::ops::Range;

use penstock_json::blocks;
use penstock_json::keys::{Cursor, Keys};
use penstock_json::scan::{self, Key};
use serde::Deserialize;

use super::fault;
use crate::{Record, Reject};

/// Bounds the stack. It matches the host's default limit on nesting.
const MAX_DEPTH: usize = 512;

/// A set of dotted paths from a record's root, such as `user.ip`.
///
/// A path passes through arrays, so `users.ip` is found in each element of `users`. Keys are
/// compared after unescaping, a repeated key is found each time, and a key with dots in it counts
/// as that many steps. Deserializes from a list of strings.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Paths {
    paths: Vec<String>,
    keys: Keys<Step>,
    /// Whether a key that begins with this byte may lead to one of the paths.
    initials: Box<[bool; 256]>,
    /// The offsets of such keys in the current record.
    candidates: Vec<usize>,
    found: Vec<Found>,
}

/// A value at one of the [`Paths`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The path's index in [`Paths::as_slice`].
    pub path: usize,
    /// The value's bytes in the record's body.
    pub range: Range<usize>,
}

impl From<Vec<String>> for Paths {
    fn from(paths: Vec<String>) -> Self {
        let mut initials = Box::new([false; 256]);
        // An escape can spell any letter, and an empty key begins with its closing quote.
        let firsts = paths.iter().filter_map(|path| path.bytes().next()).chain(*br#"\""#);
        firsts.for_each(|byte| initials[usize::from(byte)] = true);
        Self { paths, keys: Keys::default(), initials, candidates: Vec::new(), found: Vec::new() }
    }
}

impl Paths {
    /// The paths, in the order given.
    pub fn as_slice(&self) -> &[String] {
        &self.paths
    }

    /// Checks that the record is one JSON value, and returns each value at one of the paths, from left
    /// to right. Nothing is looked for inside a value that was found.
    #[inline(always)]
    pub fn find(&mut self, record: &Record<'_>) -> Result<&[Found], Reject> {
        let cursor = self.find_plain(record.padded);
        if cursor.end(record.body()) != Some(record.body().len()) {
            let json = record.text()?;
            if self.keys.is_due_to_learn() || self.find_in_blocks(json, record.padded).is_none() {
                self.find_by_tokens(json, record.padded)?;
            }
        }
        Ok(&self.found)
    }

    /// For flat records that repeat their keys. It stops when `found` is full and lets the slower ways
    /// grow it, since a function call in this loop would spill registers.
    #[inline(always)]
    fn find_plain(&mut self, padded: &[u8]) -> Cursor {
        self.found.clear();
        self.keys.plain_members(
            padded,
            #[inline(always)]
            |step, range| match step {
                Step::Found(path) if self.found.len() != self.found.capacity() => {
                    self.found.push(Found { path, range });
                    true
                }
                Step::Found(_) => false,
                _ => true,
            },
        )
    }

    /// For most other objects. Only the members that may lead to a path are read a second time.
    #[inline(never)]
    fn find_in_blocks(&mut self, json: &str, padded: &[u8]) -> Option<()> {
        let Self { paths, initials, candidates, found, .. } = self;
        let bytes = Some(json.as_bytes()).filter(|bytes| bytes.starts_with(b"{"))?;
        candidates.clear();
        let note = |at: usize| {
            if padded.get(at + 1).is_some_and(|&initial| initials[usize::from(initial)]) {
                candidates.push(at);
            }
        };
        blocks::check_with_keys(padded, note).filter(|object| object.length == bytes.len())?;
        found.clear();
        let mut search = Search { json, paths, found };
        for &at in candidates.iter() {
            let (key, past_colon) = scan::key(bytes, at)?;
            if let step @ (Step::Found(_) | Step::Toward(..)) = step(paths, b"", key, json) {
                search.take(step, scan::token(bytes, past_colon)?.1, 0)?;
            }
        }
        Some(())
    }

    /// For any value. It also learns the keys for `find_plain`.
    #[inline(never)]
    fn find_by_tokens(&mut self, json: &str, padded: &[u8]) -> Result<(), Reject> {
        self.found.clear();
        let (bytes, paths) = (json.as_bytes(), &self.paths);
        let mut search = Search { json, paths, found: &mut self.found };
        let root = |at| match bytes.get(at)? {
            b'{' => self.keys.members(
                bytes,
                padded,
                Cursor::default(),
                |key| step(paths, b"", key, json),
                |step, at| search.take(step, at, 0),
            ),
            _ => search.within(at, b"", 0),
        };
        scan::whole(bytes, root)
            .ok_or_else(|| fault(json, &format!("it is nested deeper than {MAX_DEPTH} levels")))
    }
}

struct Search<'a> {
    json: &'a str,
    paths: &'a [String],
    found: &'a mut Vec<Found>,
}

/// Where a key leads. The first number is the index of a path.
#[derive(Clone, Copy, Debug, Default)]
enum Step {
    Found(usize),
    /// The key is a step on the way. The second number is the length matched so far, including the
    /// dot.
    Toward(usize, usize),
    #[default]
    Aside,
}

impl Search<'_> {
    /// Passes over the value at `at`. `prefix` holds the steps taken so far, with a dot after each.
    fn within(&mut self, at: usize, prefix: &[u8], depth: usize) -> Option<usize> {
        let (json, bytes, paths) = (self.json, self.json.as_bytes(), self.paths);
        match bytes.get(at)? {
            _ if depth > MAX_DEPTH => None,
            b'[' => scan::elements(bytes, at, |at| self.within(at, prefix, depth + 1)),
            b'{' => scan::members(bytes, at, |key, at| {
                self.take(step(paths, prefix, key, json), at, depth)
            }),
            _ => scan::value(bytes, at),
        }
    }

    /// Passes over a member's value.
    #[inline(always)]
    fn take(&mut self, step: Step, at: usize, depth: usize) -> Option<usize> {
        if let Step::Toward(path, length) = step {
            return self.within(at, &self.paths[path].as_bytes()[..length], depth + 1);
        }
        let end = scan::value(self.json.as_bytes(), at)?;
        if let Step::Found(path) = step {
            self.found.push(Found { path, range: at..end });
        }
        Some(end)
    }
}

#[inline(always)]
fn step(paths: &[String], prefix: &[u8], key: Key, json: &str) -> Step {
    let Some(key) = &key.bytes(json) else { return Step::Aside };
    // A call of `memcmp` costs more than these few bytes.
    let is_same = |part: &[u8], other: &[u8]| part.iter().zip(other).all(|(a, b)| a == b);
    let (mut step, length) = (Step::Aside, prefix.len() + key.len());
    for (position, path) in paths.iter().map(String::as_bytes).enumerate() {
        let is_whole = path.len() == length;
        if (is_whole || path.get(length) == Some(&b'.'))
            && is_same(&path[prefix.len()..], key)
            && is_same(path, prefix)
        {
            if is_whole {
                return Step::Found(position);
            }
            step = Step::Toward(position, length + 1);
        }
    }
    step
}
