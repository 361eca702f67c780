//! An answer's rows as CSV, or as a table to look at.

use std::borrow::Cow;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use unicode_width::UnicodeWidthStr;

use super::report::Report;
use crate::error::{Error, Result};
use crate::format::{Decoded, each_member, unquoted};
use crate::runtime::Tenant;
use crate::source::{Ending, Feed};

/// Rows are gathered for this long or up to this many, so that their columns line up.
const GATHER_TIME: Duration = Duration::from_millis(200);
const ROWS_AT_ONCE: usize = 1000;

/// `None` for a null. Nested values stay JSON.
fn cells(row: &[u8]) -> Vec<Option<Cow<'_, str>>> {
    let mut cells = Vec::new();
    each_member(str::from_utf8(row).unwrap_or_default(), |_, value| {
        cells.push(unquoted(value).filter(|_| value != "null"))
    });
    cells
}

/// A null is nothing, and an empty string is `""`.
fn csv_line<'a>(cells: impl Iterator<Item = Option<&'a str>>) -> String {
    let cells = cells.map(|cell| match cell {
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        _ => cell.unwrap_or_default().into(),
    });
    cells.collect::<Vec<_>>().join(",")
}

pub(super) fn csv_header(names: &[String]) -> Vec<u8> {
    (csv_line(names.iter().map(|name| Some(name.as_str()))) + "\n").into()
}

pub(super) fn as_csv(feed: Feed) -> Feed {
    let lines = feed.map_ok(|(rows, origin)| {
        let mut lines = Decoded::new(0, 0);
        for (row, &index) in rows.batch.records.iter().zip(&rows.batch.indexes) {
            lines.next_index = index;
            lines.push(csv_line(cells(row).iter().map(Option::as_deref)).as_bytes());
        }
        (lines.rejects, lines.next_index, lines.reservation) =
            (rows.rejects, rows.next_index, rows.reservation);
        (lines, origin)
    });
    lines.boxed()
}

/// Escapes control characters, which the terminal would act on.
fn escaped(text: &str) -> String {
    text.chars()
        .map(|character| {
            if character.is_control() {
                character.escape_default().to_string()
            } else {
                character.into()
            }
        })
        .collect()
}

pub(super) async fn print_table(
    names: &[String],
    mut feed: Feed,
    tenant: &Tenant,
    report: &Report,
) -> Result<Ending> {
    let mut rows = vec![names.iter().map(|name| escaped(name)).collect::<Vec<_>>()];
    let (mut widths, mut has_header, mut has_ended) = (vec![0; names.len()], false, false);
    while !has_ended {
        let Some(next) = tenant
            .store
            .context
            .halt
            .unless_stopped(tokio::time::timeout(GATHER_TIME, feed.try_next()))
            .await
        else {
            return Ok(Ending::stopped(false));
        };
        match next.ok().transpose()? {
            Some(Some((more, _))) => {
                more.rejects
                    .first()
                    .map_or(Ok(()), |reject| Err(Error::Failed(reject.reason.clone())))?;
                tenant.stats().records_written.add(more.batch.len());
                let texts = |row| {
                    cells(row)
                        .iter()
                        .map(|cell| escaped(cell.as_deref().unwrap_or("NULL")))
                        .collect()
                };
                rows.extend(more.batch.records.iter().map(texts));
                if rows.len() < ROWS_AT_ONCE {
                    continue;
                }
            }
            Some(None) => has_ended = true,
            None if rows.len() <= usize::from(!has_header) => continue,
            None => {}
        }
        for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            widths[column] = widths[column].max(cell.width());
        }
        let mut text = String::new();
        for row in rows.drain(..) {
            let padded = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width())));
            text += padded.collect::<Vec<_>>().join(" | ").trim_end();
            text.push('\n');
            if !std::mem::replace(&mut has_header, true) {
                text += &(widths
                    .iter()
                    .map(|width| "-".repeat(*width))
                    .collect::<Vec<_>>()
                    .join("-+-")
                    + "\n");
            }
        }
        report.above_progress(|| super::print(text))?;
    }
    Ok(Ending::finished(true))
}
