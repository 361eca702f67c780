//! Writes records one a line.

use std::io::{self, Write};

use super::Delivery;

impl Delivery {
    pub(super) fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.records.data().len()).sum()
    }

    pub(super) fn write_lines(&self, output: &mut impl Write) -> io::Result<()> {
        for records in self.batches.iter().map(|batch| &batch.records) {
            if memchr::memchr_iter(b'\n', records.data()).count() == records.len() {
                output.write_all(records.data())?;
            } else {
                records.iter().try_for_each(|record| output.write_all(&as_line(record)))?;
            }
        }
        output.flush()
    }
}

/// JSON loses its line breaks, and anything else that has some becomes a JSON string.
fn as_line(record: &[u8]) -> Vec<u8> {
    let mut line = Vec::with_capacity(record.len() + 1);
    if !record.contains(&b'\n') {
        line.extend_from_slice(record);
    } else if serde_json::from_slice::<serde::de::IgnoredAny>(record).is_ok() {
        record
            .split(|&byte| byte == b'\n')
            .for_each(|part| line.extend_from_slice(part.trim_ascii()));
    } else {
        line.push(b'"');
        for &byte in record {
            match byte {
                b'\n' => line.extend_from_slice(b"\\n"),
                b'"' | b'\\' => line.extend_from_slice(&[b'\\', byte]),
                ..0x20 => line.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
                _ => line.push(byte),
            }
        }
        line.push(b'"');
    }
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_with_line_breaks_stays_one_line() {
        assert_eq!(super::as_line(b"{\r\n  \"a b\": 1.0\n}\n"), b"{\"a b\": 1.0}\n");
        assert_eq!(super::as_line(b"say \"hi\"\r\nbye"), b"\"say \\\"hi\\\"\\u000d\\nbye\"\n");
    }
}
