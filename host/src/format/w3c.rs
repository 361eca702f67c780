//! W3C extended logs, such as CloudFront's and IIS's, whose `#Fields` lines name the columns.

use super::csv::Columns;
use super::framer::{Decoded, Framer, text_of};
use super::lines::LineCutter;
use super::sniff::{HEAD_BYTES, Head};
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
fn cells(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let (has_tabs, mut is_quoted) = (line.contains(&b'\t'), false);
    let cells = line.split(move |&byte| {
        is_quoted ^= byte == b'"';
        if has_tabs { byte == b'\t' } else { byte == b' ' && !is_quoted }
    });
    cells.filter(move |cell| has_tabs || !cell.is_empty()).map(move |cell| match cell {
        [b'"', inner @ .., b'"'] if !has_tabs => inner,
        _ => cell,
    })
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
                self.columns = (names.len() <= HEAD_BYTES)
                    .then(|| Columns::new(text_of(names).split_whitespace()));
            } else if !line.starts_with(b"#") && !line.trim_ascii().is_empty() {
                match &self.columns {
                    Some(columns) => {
                        let cells = cells(line);
                        columns.push((cells.clone().count(), cells), line, self.max_bytes, output)
                    }
                    None => output.reject(
                        "no `#Fields` line of at most 64 KiB precedes the row".into(),
                        line,
                    ),
                }
            }
        }))
    }
}
