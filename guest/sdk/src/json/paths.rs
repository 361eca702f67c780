//! Finds the places of some fields in one pass.

use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::Reject;

/// Bounds the stack. It matches the host's default limit on nesting.
const MAX_DEPTH: usize = 512;

/// A set of dotted paths from a record's root, such as `user.ip`.
///
/// A path passes through arrays, so `users.ip` is found in each element of `users`. Keys are
/// compared after unescaping, a repeated key is found each time, and a key with dots in it counts
/// as that many steps. Deserializes from a list of strings.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Paths(Vec<String>);

impl From<Vec<String>> for Paths {
    fn from(paths: Vec<String>) -> Self {
        Self(paths)
    }
}

impl Paths {
    /// The paths, in the order given.
    pub fn as_slice(&self) -> &[String] {
        &self.0
    }

    /// Checks that `json` is one JSON value, and calls `found` with the path's position and the
    /// byte range of each value at one of the paths, from left to right. Nothing is looked for
    /// inside a value that was found.
    pub fn find(
        &self,
        json: &str,
        mut found: impl FnMut(usize, Range<usize>),
    ) -> Result<(), Reject> {
        let mut found = |path, value: &str| {
            let start = value.as_ptr() as usize - json.as_ptr() as usize;
            found(path, start..start + value.len());
        };
        let search = Search { paths: &self.0, prefix: b"", depth: 0, found: &mut found };
        search.within(json).map_err(|error| Reject::new(format_args!("not valid JSON: {error}")))
    }
}

struct Search<'a> {
    paths: &'a [String],
    /// The steps taken so far, with a dot after each.
    prefix: &'a [u8],
    depth: usize,
    found: &'a mut dyn FnMut(usize, &str),
}

impl Search<'_> {
    fn within(self, json: &str) -> serde_json::Result<()> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format_args!("nested deeper than {MAX_DEPTH}")));
        }
        let mut parser = serde_json::Deserializer::from_str(json);
        match json.trim_ascii_start().as_bytes().first() {
            Some(b'{' | b'[') => parser.deserialize_any(self)?,
            _ => drop(IgnoredAny::deserialize(&mut parser)?),
        }
        parser.end()
    }

    fn descend<E: de::Error>(&mut self, prefix: &[u8], value: &RawValue) -> Result<(), E> {
        let inner = Search { paths: self.paths, prefix, depth: self.depth + 1, found: self.found };
        inner.within(value.get()).map_err(E::custom)
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element()? {
            self.descend(self.prefix, element)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some(step) =
            fields.next_key_seed(Key { paths: self.paths, prefix: self.prefix })?
        {
            match step {
                Step::Found(path) => (self.found)(path, fields.next_value::<&RawValue>()?.get()),
                Step::Toward(prefix) => self.descend(prefix, fields.next_value()?)?,
                Step::Aside => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

enum Step<'a> {
    Found(usize),
    Toward(&'a [u8]),
    Aside,
}

struct Key<'a> {
    paths: &'a [String],
    prefix: &'a [u8],
}

impl<'de, 'a> DeserializeSeed<'de> for Key<'a> {
    type Value = Step<'a>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<Step<'a>, D::Error> {
        // As bytes, since a key may hold half of a surrogate pair.
        key.deserialize_bytes(self)
    }
}

impl<'a> Visitor<'_> for Key<'a> {
    type Value = Step<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_bytes<E>(self, key: &[u8]) -> Result<Step<'a>, E> {
        let mut step = Step::Aside;
        for (position, path) in self.paths.iter().map(String::as_bytes).enumerate() {
            match path.strip_prefix(self.prefix).and_then(|rest| rest.strip_prefix(key)) {
                Some([]) => return Ok(Step::Found(position)),
                Some([b'.', rest @ ..]) => step = Step::Toward(&path[..path.len() - rest.len()]),
                _ => {}
            }
        }
        Ok(step)
    }
}
