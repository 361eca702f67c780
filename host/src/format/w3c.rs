//! W3C extended logs, such as CloudFront's and IIS's, whose `#Fields` lines name the columns.

use super::csv::Columns;
use super::framer::{Decoded, Framer, text_of};
use super::lines::LineCutter;
use super::sniff::Head;
use super::{DecodeError, DecodeOptions};

pub(super) struct W3c {
    lines: LineCutter,
    columns: Option<Columns>,
    max_bytes: usize,
}

fn field_names(line: &[u8]) -> Option<&[u8]> {
    let (directive, names) = line.split_at_checked("#Fields:".len())?;
    directive.eq_ignore_ascii_case(b"#Fields:").then_some(names)
}

/// Tabs separate cells where there are any. Otherwise spaces do, except within quotes.
fn cells(line: &[u8]) -> Vec<&[u8]> {
    if line.contains(&b'\t') {
        return line.split(|&byte| byte == b'\t').collect();
    }
    let mut is_quoted = false;
    let cells = line.split(|&byte| {
        is_quoted ^= byte == b'"';
        byte == b' ' && !is_quoted
    });
    let unquoted = cells.filter(|cell| !cell.is_empty()).map(|cell| match cell {
        [b'"', inner @ .., b'"'] => inner,
        _ => cell,
    });
    unquoted.collect()
}

impl W3c {
    pub fn new(options: &DecodeOptions) -> Self {
        let max_bytes = options.max_record_bytes;
        Self { lines: LineCutter::new(max_bytes), columns: None, max_bytes }
    }

    pub fn recognises(head: Head<'_>) -> bool {
        let lines = head.bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let mut directives = lines.take_while(|line| line.is_empty() || line.starts_with(b"#"));
        directives.any(|line| field_names(line).is_some())
    }
}

impl Framer for W3c {
    fn name(&self) -> &'static str {
        "w3c"
    }

    fn frame(
        &mut self,
        input: &[u8],
        is_last: bool,
        output: &mut Decoded,
    ) -> Result<usize, DecodeError> {
        Ok(self.lines.cut(input, is_last, output, |line, output| {
            if let Some(names) = field_names(line) {
                self.columns = Some(Columns::new(text_of(names).split_whitespace()));
            } else if !line.starts_with(b"#") && !line.trim_ascii().is_empty() {
                match &self.columns {
                    Some(columns) => {
                        columns.push(cells(line).into_iter(), line, self.max_bytes, output)
                    }
                    None => output.reject("no `#Fields` line precedes the row".into(), line),
                }
            }
        }))
    }
}
