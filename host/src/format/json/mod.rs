//! JSON values, however they are laid out. A record's numbers, escapes and key order stay as they
//! are, and a bad one is rejected alone.

mod cloudwatch;
pub(super) mod members;
pub(super) mod scan;
mod shape;

use cloudwatch::Events;
use penstock_json::keys::Keys;
use scan::{
    Nesting, Scan, after, is_deeper_than, is_space, is_utf8, object_line, scan, skip_space,
    write_line,
};
use shape::{CLOUDTRAIL, Shape};

use super::framer::{Decoded, Framer, Waste};
use super::options::Limits;
use super::sniff::Head;
use super::{DecodeError, DecodeOptions, Format};

/// How far to look ahead through white space or a key before deciding without the rest.
const LOOKAHEAD_BYTES: usize = 4 << 10;
/// A value that lacks the array is kept up to this size, so that it can be rejected alone.
const MAX_UNMATCHED_BYTES: usize = 16 << 10;

pub(super) struct Json {
    shape: Shape,
    keys: Keys<()>,
    max_bytes: usize,
    max_depth: usize,
    earlier_limits: Option<Limits>,
    /// `level` counts the open objects on the path to the array. `outer_arrays` counts the open
    /// arrays at each level.
    level: usize,
    outer_arrays: Vec<usize>,
    /// An empty array along the path does not mean that the path is wrong.
    is_outer_array_empty: bool,
    in_array: bool,
    has_found_array: bool,
    /// Whether an earlier value has shown that the path is right.
    is_path_right: bool,
    /// The value so far, until its array is found.
    unmatched: Vec<u8>,
    /// Set within a value that is passed over.
    skipping: Option<Nesting>,
    /// Set within a batch of log events. The batch stays at the start of the input until its last
    /// event is a record.
    events: Option<Events>,
    /// Bytes scanned for values that were broken, and for those that were too large.
    broken: Waste,
    oversized: Waste,
}

/// How many bytes a move took, or `None` if it needs more.
type Move = Option<usize>;

/// Whether a top-level value may be followed by this. `None` if that is not clear yet.
fn may_follow(rest: &[u8]) -> Option<bool> {
    let near = &rest[..rest.len().min(LOOKAHEAD_BYTES)];
    match near.iter().find(|&&byte| byte == b'\n' || !is_space(byte) && byte != b',') {
        Some(byte) => Some(matches!(byte, b'\n' | b'{' | b'[' | 0x1e | 0xef)),
        None => (near.len() == LOOKAHEAD_BYTES).then_some(true),
    }
}

fn corrupt(what: &str) -> DecodeError {
    DecodeError(format!("its JSON {what}; upload it again"))
}

impl Json {
    pub fn new(head: Head<'_>, format: &Format, options: &DecodeOptions) -> Self {
        let shape = Shape::of(head, format);
        Self {
            outer_arrays: vec![0; shape.path.len() + 1],
            shape,
            keys: Keys::default(),
            max_bytes: options.max_record_bytes,
            max_depth: options.max_depth,
            earlier_limits: options.earlier_limits,
            level: 0,
            is_outer_array_empty: false,
            in_array: false,
            has_found_array: false,
            is_path_right: false,
            unmatched: Vec::new(),
            skipping: None,
            events: None,
            broken: Waste::default(),
            oversized: Waste::default(),
        }
    }

    fn is_at_top(&self) -> bool {
        !self.is_on_path() && !self.in_array
    }

    fn is_on_path(&self) -> bool {
        self.level > 0 || self.outer_arrays[0] > 0
    }

    /// Takes the plain lines that most input consists of, as `next_move` would but quicker.
    fn plain_lines(&mut self, input: &[u8], output: &mut Decoded) -> usize {
        let Shape { path, is_guessed, has_lines, has_log_batches, .. } = &self.shape;
        if !self.is_at_top()
            || self.skipping.is_some()
            || !has_lines
            || *has_log_batches
            || !path.is_empty() && !is_guessed
        {
            return 0;
        }
        let mut rest = input;
        while !output.is_full()
            && let Some(length) =
                object_line(&rest[..rest.len().min(self.max_bytes)], &mut self.keys, self.max_depth)
            && let line = &rest[..length]
            && (line[1] == b'"' && line[2] != b'R' || after(line, &CLOUDTRAIL).is_none())
        {
            output.push(line);
            rest = &rest[length + 1 + usize::from(rest[length] == b'\r')..];
        }
        input.len() - rest.len()
    }

    fn next_move(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
    ) -> Result<Move, DecodeError> {
        if let Some(events) = &mut self.events {
            while !output.is_full() && events.push_next(input, self.max_bytes, output) {}
            return Ok(Some(
                self.events.take_if(|it| it.left_bytes == 0).map_or(0, |it| it.length),
            ));
        }
        let is_at_top = self.is_at_top();
        if let Some(nesting) = &mut self.skipping {
            let end = if is_at_top {
                nesting.find_outer_end(input, self.shape.has_lines)
            } else {
                nesting.find_inner_end(input)
            };
            self.skipping.take_if(|_| end.is_some());
            return Ok(Some(end.unwrap_or(input.len())));
        }
        match input {
            // The record separator is that of JSON text sequences.
            [b' ' | b'\t' | b'\r' | b'\n' | b',' | 0x1e, ..] => Ok(Some(1)),
            // Files that were joined keep their byte order marks.
            [0xef, 0xbb, 0xbf, ..] => Ok(Some(3)),
            [0xef] | [0xef, 0xbb] if !is_last => Ok(None),
            _ if self.in_array => self.element(input, output),
            _ if is_at_top => self.top(input, is_last, output),
            _ if self.outer_arrays[self.level] > 0 => self.outer_element(input),
            _ => self.member(input),
        }
    }

    fn top(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
    ) -> Result<Move, DecodeError> {
        let near = &input[..input.len().min(LOOKAHEAD_BYTES)];
        match input[0] {
            b'[' if self.shape.opens_arrays => self.in_array = true,
            b'{' if self.shape.is_guessed && after(near, &CLOUDTRAIL).is_none() => {
                let is_clear = is_last
                    || near.len() == LOOKAHEAD_BYTES
                    || near.iter().filter(|&&byte| !is_space(byte)).nth(12).is_some();
                return Ok(is_clear.then(|| self.value(input, is_last, output)).flatten());
            }
            b'{' if !self.shape.path.is_empty() => (self.level, self.has_found_array) = (1, false),
            b'[' if !self.shape.path.is_empty() && !self.shape.is_guessed => {
                (self.outer_arrays[0], self.is_outer_array_empty, self.has_found_array) =
                    (1, true, false)
            }
            _ if !self.shape.path.is_empty() && !self.shape.is_guessed => {
                return Err(self.no_array());
            }
            _ => return Ok(self.value(input, is_last, output)),
        }
        Ok(Some(1))
    }

    fn no_array(&self) -> DecodeError {
        let path = self.shape.path.join(".");
        DecodeError(match self.is_path_right {
            true => format!(
                "a later value has no array at `{path}`; use `--format ndjson`, and open the arrays with `--jq`"
            ),
            false => format!("it has no array at `{path}`; correct the path of `--format`"),
        })
    }

    /// Keeps the `bytes` of a value until its array is found. If the value ends without the array,
    /// rejects the value or fails the object.
    fn take_unmatched(&mut self, bytes: &[u8], output: &mut Decoded) -> Result<(), DecodeError> {
        if self.has_found_array {
            self.is_path_right = true;
            self.unmatched.clear();
            return Ok(());
        }
        self.unmatched.extend(bytes.iter().take(MAX_UNMATCHED_BYTES + 1 - self.unmatched.len()));
        if !self.is_on_path() {
            if !self.is_path_right || self.unmatched.len() > MAX_UNMATCHED_BYTES {
                return Err(self.no_array());
            }
            let reason = format!("it has no array at `{}`", self.shape.path.join("."));
            output.reject(reason, &std::mem::take(&mut self.unmatched));
        }
        Ok(())
    }

    /// Within an array along the path. The path continues in each of the array's objects.
    fn outer_element(&mut self, input: &[u8]) -> Result<Move, DecodeError> {
        let was_empty = std::mem::replace(&mut self.is_outer_array_empty, input[0] == b'[');
        match input[0] {
            b'{' => self.level += 1,
            b'[' => self.outer_arrays[self.level] += 1,
            b']' => {
                self.outer_arrays[self.level] -= 1;
                self.has_found_array |= was_empty;
            }
            b'n' => self.skipping = Some(Nesting::default()),
            _ => return Err(self.no_array()),
        }
        Ok(Some(1))
    }

    /// Within an object along the path to the array.
    fn member(&mut self, input: &[u8]) -> Result<Move, DecodeError> {
        if input[0] == b'}' {
            self.level -= 1;
            return Ok(Some(1));
        }
        let near = &input[..input.len().min(LOOKAHEAD_BYTES)];
        let (key, value) = match scan(near) {
            Scan::Value(length) => (
                serde_json::from_slice::<String>(&near[..length]).ok(),
                after(&near[length..], &[":"]).map(skip_space),
            ),
            _ => (None, None),
        };
        let Some((key, value)) = key.zip(value.filter(|value| !value.is_empty())) else {
            return if near.len() < LOOKAHEAD_BYTES {
                Ok(None)
            } else {
                Err(corrupt("has a broken key"))
            };
        };
        let taken = near.len() - value.len();
        let (is_wanted, is_innermost) =
            (key == self.shape.path[self.level - 1], self.level == self.shape.path.len());
        match value[0] {
            b'[' if is_wanted && is_innermost => {
                (self.in_array, self.has_found_array) = (true, true)
            }
            b'{' if is_wanted && !is_innermost => self.level += 1,
            b'[' if is_wanted => {
                (self.outer_arrays[self.level], self.is_outer_array_empty) = (1, true)
            }
            _ if self.shape.is_guessed => {
                return Err(DecodeError(
                    "it has other members beside `Records`; choose `--format json:Records` to \
                     leave them out, or `--format ndjson` to keep each value whole"
                        .into(),
                ));
            }
            // Fail rather than skip this value: arrays found elsewhere would make the path seem
            // right, and hide the loss.
            first if is_wanted && first != b'n' => return Err(self.no_array()),
            first => {
                self.has_found_array |= is_wanted && is_innermost && first == b'n';
                self.skipping = Some(Nesting::default());
                return Ok(Some(taken));
            }
        }
        Ok(Some(taken + 1))
    }

    fn element(&mut self, input: &[u8], output: &mut Decoded) -> Result<Move, DecodeError> {
        match input[0] {
            b']' => {
                self.in_array = false;
                return Ok(Some(1));
            }
            b'}' => return Err(corrupt("has a `}` that closes nothing")),
            _ => {}
        }
        let window = self.window(input);
        let reason = match scan(window) {
            Scan::Value(length) => match skip_space(&window[length..]).first() {
                Some(b',' | b']' | b'{') => return Ok(Some(self.emit(&window[..length], output))),
                Some(_) => Some("something follows its value".into()),
                None => None,
            },
            Scan::Incomplete => None,
            Scan::Broken(_, reason) => Some(reason),
        };
        let end = reason.as_ref().and_then(|_| Nesting::default().find_inner_end(window));
        Ok(match reason.zip(end) {
            Some((reason, end)) => {
                self.reject(&reason, &window[..end], output);
                Some(end)
            }
            None => self.skip_if_oversized(window, output),
        })
    }

    /// A top-level value that is a record.
    fn value(&mut self, input: &[u8], is_last: bool, output: &mut Decoded) -> Move {
        let window = self.window(input);
        let is_last = is_last && window.len() < self.max_bytes + LOOKAHEAD_BYTES;
        // After too much wasted scanning, look at one line only: each line may begin a value that
        // never ends.
        let line_end = Some(window)
            .filter(|_| self.shape.has_lines && self.is_wasteful())
            .and_then(|window| memchr::memchr(b'\n', window));
        let (window, is_last) = line_end.map_or((window, is_last), |end| (&window[..=end], true));
        let (fault, reason) = match scan(window) {
            Scan::Value(length) => match may_follow(&window[length..]) {
                Some(false) => (length, "something follows its value".into()),
                None if !is_last => return self.skip_if_oversized(window, output),
                _ => return Some(self.emit(&window[..length], output)),
            },
            Scan::Incomplete if is_last => (window.len(), "it ends too soon".into()),
            Scan::Incomplete => return self.skip_if_oversized(window, output),
            Scan::Broken(fault, reason) => (fault, reason),
        };
        // A truncated line causes an error only in a later line, so search for its end from its
        // start. After too much rescanning, search from the error instead, which keeps the time
        // linear.
        let from = if self.broken.exceeds(1 << 20) { fault.saturating_sub(1) } else { 0 };
        let Some(end) = self.find_restart(window, from).or(is_last.then_some(window.len())) else {
            if self.is_wasteful() && self.is_full(window) {
                // No value starts anywhere in it.
                output.reject_oversized(self.max_bytes);
                return Some(self.max_bytes);
            }
            return self.skip_if_oversized(window, output);
        };
        self.broken.wasted += fault.saturating_sub(end);
        let reason = if fault > end { "it ends too soon" } else { &reason };
        self.reject(reason, window[..end].trim_ascii_end(), output);
        Some(end)
    }

    /// Where the next value is likely to start after a broken one.
    fn find_restart(&self, input: &[u8], from: usize) -> Option<usize> {
        let is_restart = |&at: &usize| match input[at..] {
            [b'\n', ..] if self.shape.has_lines => true,
            [b'\n', b'{' | b'[', ..] | [b'}', b'{', b'"', ..] => true,
            _ => false,
        };
        let mut candidates = memchr::memchr2_iter(b'\n', b'}', &input[from..]).map(|at| at + from);
        candidates.find(is_restart).map(|at| at + 1)
    }

    /// As much as a record and what follows it can need.
    fn window<'a>(&self, input: &'a [u8]) -> &'a [u8] {
        &input[..input.len().min(self.max_bytes + LOOKAHEAD_BYTES)]
    }

    fn is_full(&self, window: &[u8]) -> bool {
        window.len() == self.max_bytes + LOOKAHEAD_BYTES
    }

    fn is_wasteful(&self) -> bool {
        self.oversized.exceeds(2 * (self.max_bytes + LOOKAHEAD_BYTES))
    }

    fn skip_if_oversized(&mut self, window: &[u8], output: &mut Decoded) -> Move {
        self.is_full(window).then(|| {
            output.reject_oversized(self.max_bytes);
            self.oversized.wasted += window.len();
            self.skipping = Some(Nesting::default());
            0
        })
    }

    fn reject(&self, reason: &str, original: &[u8], output: &mut Decoded) {
        // The parser counts from the record's start, so its "line 1" is not the file's.
        let reason = reason.replace(" at line 1 column ", " at column ");
        let reason = format!("it is not JSON: {reason} (`--format text` takes any line)");
        output.reject(reason, original);
    }

    /// Returns how many bytes it took.
    fn emit(&mut self, value: &[u8], output: &mut Decoded) -> usize {
        if value.len() > self.max_bytes {
            output.reject_oversized(self.max_bytes);
        } else if !is_utf8(value) {
            output.reject("it is not UTF-8 (set `--encoding`)".into(), value);
        } else if is_deeper_than(value, self.max_depth) {
            let reason =
                format!("it is nested deeper than {} levels (raise `--max-depth`)", self.max_depth);
            output.reject(reason, value);
        } else if let Some(events) = self.shape.has_log_batches.then(|| Events::of(value)).flatten()
        {
            let was_rejected = |limits: Limits| {
                value.len() > limits.record_bytes || is_deeper_than(value, limits.depth)
            };
            if self.earlier_limits.is_some_and(was_rejected) {
                events.push_as_one(value, self.max_bytes, output);
            } else if events.left_bytes > 0 {
                self.events = Some(events);
                return 0;
            }
        } else {
            output.push_with(|line| write_line(line, value));
        }
        value.len()
    }
}

impl Framer for Json {
    fn name(&self) -> &'static str {
        "json"
    }

    fn frame(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
    ) -> Result<usize, DecodeError> {
        let mut start = 0;
        while start < input.len() && !output.is_full() {
            let was_on_path = self.is_on_path();
            let taken = match self.plain_lines(&input[start..], output) {
                0 => self.next_move(&input[start..], is_last, output)?,
                taken => Some(taken),
            };
            let Some(taken) = taken else { break };
            if was_on_path || self.is_on_path() {
                self.take_unmatched(&input[start..start + taken], output)?;
            }
            start += taken;
            self.broken.taken += taken;
            self.oversized.taken += taken;
            if self.events.is_some() {
                return Ok(start);
            }
        }
        if is_last && !output.is_full() && !self.is_at_top() {
            return Err(corrupt("is truncated"));
        }
        Ok(start)
    }

    fn promised_bytes(&self) -> u64 {
        self.events.as_ref().map_or(0, |events| events.left_bytes)
    }
}
