//! The members of an object in their order, with their values left as text.

use penstock_json::scan;
use std::borrow::Cow;

/// `None` if it is not one object.
pub(crate) fn each_member<'a>(object: &'a str, mut take: impl FnMut(&str, &'a str)) -> Option<()> {
    let bytes = object.as_bytes();
    let member = |key: scan::Key, start| {
        let end = scan::value(bytes, start)?;
        take(&key.text(object)?, object.get(start..end)?);
        Some(end)
    };
    scan::whole(bytes, |at| scan::members(bytes, at, member))
}

/// `None` if it is not one array.
pub(crate) fn each_element<'a>(array: &'a str, mut take: impl FnMut(&'a str)) -> Option<()> {
    let bytes = array.as_bytes();
    let element = |start| {
        let end = scan::value(bytes, start)?;
        take(array.get(start..end)?);
        Some(end)
    };
    scan::whole(bytes, |at| scan::elements(bytes, at, element))
}

/// A valid value as text: a string's content, and anything else as it is spelled.
#[inline]
pub(crate) fn unquoted(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix('"') {
        Some(rest) if !rest.contains('\\') => rest.strip_suffix('"').map(Cow::Borrowed),
        Some(_) => serde_json::from_str::<String>(value).ok().map(Cow::Owned),
        None => Some(value.into()),
    }
}
