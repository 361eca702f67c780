//! Writes most of a file with `O_DIRECT`, where the file system allows it. It is synced at once
//! anyway, and filling the page cache takes as much processor time as decompressing did.

use std::fs::File;
use std::io::{self, Write};

/// On some virtual disks, writes of 1 MiB are only half as fast.
const BLOCK_BYTES: usize = 4 << 20;
/// A smaller file gains too little.
const MIN_DIRECT_BYTES: usize = 1 << 20;
/// The alignment of a direct write's address and length. It suits every disk's sector size.
const ALIGNMENT: usize = 4 << 10;

pub(super) struct DirectWriter<'a> {
    file: &'a File,
    buffer: Vec<u8>,
    /// Where the block begins in the buffer.
    start: usize,
    may_be_direct: bool,
}

#[cfg(target_os = "linux")]
fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
    use rustix::fs::{OFlags, fcntl_setfl};
    Ok(fcntl_setfl(file, if is_direct { OFlags::DIRECT } else { OFlags::empty() })?)
}

#[cfg(not(target_os = "linux"))]
fn set_direct(_: &File, _: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

impl<'a> DirectWriter<'a> {
    /// `expected_bytes` may be wrong. It only sizes the buffer, and decides whether writes are direct.
    pub fn new(file: &'a File, expected_bytes: usize) -> Self {
        let may_be_direct = expected_bytes >= MIN_DIRECT_BYTES;
        let mut buffer = Vec::<u8>::with_capacity(expected_bytes.min(BLOCK_BYTES) + ALIGNMENT);
        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        buffer.resize(start, 0);
        Self { file, buffer, start, may_be_direct }
    }
}

impl Write for DirectWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.start + BLOCK_BYTES {
            self.flush()?;
        }
        let count = bytes.len().min(self.start + BLOCK_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        let (mut rest, mut file) = (&self.buffer[self.start..], self.file);
        let aligned = &rest[..rest.len() / ALIGNMENT * ALIGNMENT];
        let is_aligned_in_memory = rest.as_ptr().addr() % ALIGNMENT == 0;
        if self.may_be_direct && is_aligned_in_memory && set_direct(file, true).is_ok() {
            let written = file.write(aligned);
            set_direct(file, false)?;
            match written {
                Ok(count) => rest = &rest[count..],
                // Some file systems take the flag and refuse the write.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::InvalidInput | io::ErrorKind::Interrupted
                    ) => {}
                Err(error) => return Err(error),
            }
        }
        // After a write that was not direct, the file's offset is no longer aligned.
        self.may_be_direct &= rest.is_empty();
        file.write_all(rest)?;
        self.buffer.truncate(self.start);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_arrives_whole_whatever_was_expected() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut content = vec![0; 3 * BLOCK_BYTES];
        random.fill(&mut content);
        for length in [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES] {
            for expected in [0, MIN_DIRECT_BYTES, content.len()] {
                let file = tempfile::NamedTempFile::new().unwrap();
                let mut writer = DirectWriter::new(file.as_file(), expected);
                content[..length]
                    .chunks(300_001)
                    .for_each(|chunk| writer.write_all(chunk).unwrap());
                writer.flush().unwrap();
                assert!(
                    std::fs::read(file.path()).unwrap() == content[..length],
                    "{length} {expected}"
                );
            }
        }
    }
}
