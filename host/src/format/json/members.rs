//! The members of an object in their order, with their values left as text.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.0(&key, value.get());
        }
        Ok(())
    }
}

/// `None` if it is not one object.
pub(crate) fn each_member<'a>(object: &'a str, take: impl FnMut(&str, &'a str)) -> Option<()> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(Members(take)).and_then(|()| parser.end()).ok()
}

/// A valid value as text: a string's content, and anything else as it is spelled.
pub(crate) fn unquoted(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix('"') {
        Some(rest) if !rest.contains('\\') => rest.strip_suffix('"').map(Cow::Borrowed),
        Some(_) => serde_json::from_str::<String>(value).ok().map(Cow::Owned),
        None => Some(value.into()),
    }
}
