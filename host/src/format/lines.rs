//! Text, a record a line.

use super::DecodeError;
use super::framer::{Decoded, Framer};

/// Cuts lines, and passes over one that is too long without holding it.
pub(super) struct LineCutter {
    max_bytes: usize,
    is_skipping: bool,
}

impl LineCutter {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, is_skipping: false }
    }

    /// Calls `take` with each line that is not empty, without its ending.
    pub fn cut(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
        mut take: impl FnMut(&[u8], &mut Decoded),
    ) -> usize {
        let mut start = 0;
        while start < input.len() && !output.is_full() {
            let rest = &input[start..];
            let newline = memchr::memchr(b'\n', rest);
            let line = &rest[..newline.unwrap_or(rest.len())];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if self.is_skipping || line.len() > self.max_bytes {
                if !self.is_skipping {
                    output.reject_oversized(self.max_bytes);
                }
                self.is_skipping = newline.is_none();
            } else if newline.is_none() && !is_last {
                break;
            } else if !line.is_empty() {
                take(line, output);
            }
            start += newline.map_or(rest.len(), |newline| newline + 1);
        }
        start
    }
}

pub(super) struct Lines(pub LineCutter);

impl Framer for Lines {
    fn name(&self) -> &'static str {
        "text"
    }

    fn frame(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
    ) -> Result<usize, DecodeError> {
        Ok(self.0.cut(input, is_last, output, |line, output| output.push(line)))
    }
}
