//! Finds where JSON values end, and what is wrong with the broken ones.

use penstock_json::keys::Keys;
use penstock_json::{blocks, scan as quick};
use serde::de::IgnoredAny;

/// Bounds the search for a newline, which would be quadratic for many values on one line.
const MAX_LINE_SEARCH: usize = 2 << 10;

pub(super) enum Scan {
    /// A valid value of this length.
    Value(usize),
    /// Valid so far.
    Incomplete,
    /// With the offset of the fault.
    Broken(usize, String),
}

/// The length of the valid object, in UTF-8 and within `max_depth`, that fills the first line.
pub(in crate::format) fn object_line(
    input: &[u8],
    keys: &mut Keys<()>,
    max_depth: usize,
) -> Option<usize> {
    input.first().filter(|&&byte| byte == b'{')?;
    let cursor = keys.plain_members(input, |(), _| true);
    let (length, depth_bound) = match cursor.end(input) {
        Some(length) => (length, 1),
        None if !keys.is_due_to_learn()
            && let Some(object) = blocks::check(input) =>
        {
            (object.is_ascii || is_utf8(&input[..object.length]))
                .then_some((object.length, blocks::MAX_DEPTH))?
        }
        None => {
            let near = &input[..input.len().min(MAX_LINE_SEARCH)];
            let line = &input[..memchr::memchr2(b'\n', b'\r', near)?];
            let end = keys.members(line, input, cursor, drop, |(), at| quick::value(line, at));
            (end.filter(|_| is_utf8(line))?, usize::MAX)
        }
    };
    let fills_line = matches!(input[length..], [b'\n', ..] | [b'\r', b'\n', ..]);
    let is_shallow = || depth_bound <= max_depth || !is_deeper_than(&input[..length], max_depth);
    (fills_line && is_shallow()).then_some(length)
}

/// Checks for ASCII first. The standard library checks the last bytes one by one, which is a fifth
/// of a short line's cost.
pub(super) fn is_utf8(line: &[u8]) -> bool {
    const HIGH_BITS: u128 = u128::MAX / 255 * 0x80;
    let is_ascii = line.last_chunk().is_some_and(|&last| {
        let words = line.as_chunks().0.iter().map(|&word| u128::from_ne_bytes(word));
        words.fold(u128::from_ne_bytes(last), |all, word| all | word) & HIGH_BITS == 0
    });
    is_ascii || str::from_utf8(line).is_ok()
}

pub(super) fn scan(input: &[u8]) -> Scan {
    if let Some(b'{' | b'[') = input.first()
        && let Some(length) =
            blocks::check(input).map(|it| it.length).or_else(|| quick::value(input, 0))
    {
        return Scan::Value(length);
    }
    let mut values = serde_json::Deserializer::from_slice(input).into_iter::<IgnoredAny>();
    let error = match values.next() {
        Some(Ok(_)) => return Scan::Value(values.byte_offset()),
        Some(Err(error)) if !error.is_eof() => error,
        _ => return Scan::Incomplete,
    };
    let line_start = (error.line().checked_sub(2))
        .and_then(|before| memchr::memchr_iter(b'\n', input).nth(before))
        .map_or(0, |newline| newline + 1);
    let offset = line_start + error.column();
    // A number that is cut short counts as invalid, and a final newline is reported past itself.
    if offset >= input.len() && input.last() != Some(&b'\n') {
        return Scan::Incomplete;
    }
    Scan::Broken(offset.min(input.len()), error.to_string())
}

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

pub(super) fn skip_space(input: &[u8]) -> &[u8] {
    &input[input.iter().take_while(|&&byte| is_space(byte)).count()..]
}

/// What follows `tokens`, if the input begins with them and white space.
pub(super) fn after<'a>(input: &'a [u8], tokens: &[&str]) -> Option<&'a [u8]> {
    tokens.iter().try_fold(input, |rest, token| skip_space(rest).strip_prefix(token.as_bytes()))
}

/// Follows strings and brackets without judging them.
#[derive(Default)]
pub(super) struct Nesting {
    pub depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Returns whether the byte lies outside strings.
    fn pass(&mut self, byte: u8) -> bool {
        if self.in_string {
            // A JSON string can't hold a newline. Ending it there limits the harm of a missing
            // quote.
            self.in_string = byte != b'\n' && (self.is_escaped || byte != b'"');
            self.is_escaped = self.in_string && !self.is_escaped && byte == b'\\';
            return byte == b'\n';
        }
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        !self.in_string
    }

    /// The offset of the comma or bracket that ends this element or member.
    pub fn find_inner_end(&mut self, input: &[u8]) -> Option<usize> {
        input.iter().position(|&byte| {
            let is_outside = self.depth == 0;
            self.pass(byte) && is_outside && matches!(byte, b',' | b']' | b'}')
        })
    }

    /// The offset past the end of this top-level value.
    pub fn find_outer_end(&mut self, input: &[u8], ends_with_line: bool) -> Option<usize> {
        let end = input.iter().position(|&byte| {
            self.pass(byte)
                && match byte {
                    b'\n' => ends_with_line || self.depth == 0,
                    b'}' | b']' => self.depth == 0,
                    _ => false,
                }
        });
        end.map(|end| end + 1)
    }
}

pub(super) fn is_deeper_than(value: &[u8], limit: usize) -> bool {
    let count = |bracket| memchr::memchr_iter(bracket, value).count();
    if value.len() <= 2 * limit || count(b'{') + count(b'[') <= limit {
        return false;
    }
    let mut nesting = Nesting::default();
    value.iter().any(|&byte| nesting.pass(byte) && nesting.depth > limit)
}

/// Appends a valid value as one line. One that is a line already keeps every byte.
pub(super) fn write_line(output: &mut Vec<u8>, value: &[u8]) {
    if memchr::memchr2(b'\n', b'\r', value).is_none() {
        return output.extend_from_slice(value);
    }
    let mut nesting = Nesting::default();
    output.extend(value.iter().filter(|&&byte| !(nesting.pass(byte) && is_space(byte))));
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bad_byte_is_found_at_any_place_in_a_line() {
        for length in 1..70 {
            assert!(super::is_utf8(&vec![b'a'; length]));
            assert!(super::is_utf8("é".repeat(length).as_bytes()));
            for place in 0..length {
                let mut line = vec![b'a'; length];
                line[place] = 0xe9;
                assert!(!super::is_utf8(&line), "{place} of {length}");
            }
        }
    }
}
