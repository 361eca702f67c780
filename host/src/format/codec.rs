//! Streaming decompressors, recognised by their magic bytes.

use flate2::{Decompress, FlushDecompress, Status};

/// Enough to tell every codec from text.
pub(super) const MAGIC_BYTES: usize = 10;

pub(super) trait Codec: Send {
    fn name(&self) -> &'static str;

    /// Appends to `output`, within its spare capacity where the format allows, and returns how
    /// much input it took. Taking and giving nothing means that it needs more input.
    fn run(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<usize, String>;

    /// Whether the stream may end here.
    fn is_complete(&self) -> bool;

    fn held_bytes(&self) -> usize;
}

pub(super) fn detect(head: &[u8]) -> Option<Box<dyn Codec>> {
    match head {
        [0x1f, 0x8b, ..] => Some(Box::new(Gzip(None))),
        _ => None,
    }
}

/// Holds the member that is being read.
struct Gzip(Option<Decompress>);

impl Codec for Gzip {
    fn name(&self) -> &'static str {
        "gzip"
    }

    fn run(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<usize, String> {
        let member = match (&mut self.0, input.first()) {
            (Some(member), _) => member,
            (None, None) => return Ok(0),
            // Tape and block devices pad with zeros, and gzip itself ignores them.
            (None, Some(0)) => return Ok(input.iter().take_while(|&&byte| byte == 0).count()),
            (None, Some(_)) => self.0.insert(Decompress::new_gzip(15)),
        };
        let before = member.total_in();
        let status = member
            .decompress_vec(input, output, FlushDecompress::None)
            .map_err(|error| error.to_string())?;
        let taken = (member.total_in() - before) as usize;
        if status == Status::StreamEnd {
            self.0 = None;
        }
        Ok(taken)
    }

    fn is_complete(&self) -> bool {
        self.0.is_none()
    }

    fn held_bytes(&self) -> usize {
        48 << 10
    }
}
