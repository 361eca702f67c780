//! Everything on standard error: logs, the progress line and the closing summary.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::stats::{Counter, Stats};

/// Unlike `eprintln!`, this does not panic when nobody listens.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes above the progress line.
struct LogWriter(ProgressBar);

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| drop(io::stderr().write_all(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Only our own lines are logged at any level, since those of libraries may quote requests.
pub(super) fn start_logging() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let progress = ProgressBar::new_spinner().with_style(style);
    let level = std::env::var("PENSTOCK_LOG")
        .ok()
        .filter(|level| !level.is_empty())
        .and_then(|level| level.parse().ok());
    let writer = progress.clone();
    let lines = (tracing_subscriber::fmt::layer().with_target(false))
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_writer(move || LogWriter(writer.clone()));
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("penstock", level.unwrap_or(LevelFilter::INFO)))
        .init();
    progress
}

pub(super) async fn with_progress<F: Future>(
    progress: &ProgressBar,
    stats: &Stats,
    work: F,
) -> F::Output {
    let draw = async {
        while !progress.is_hidden() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            progress.set_message(format!(
                "{} objects, {} read, {} records written",
                HumanCount(stats.objects_read.get()),
                ByteSize(stats.bytes_read.get()),
                HumanCount(stats.records_written.get()),
            ));
            progress.tick();
        }
        std::future::pending().await
    };
    let output = tokio::select! {
        output = work => output,
        never = draw => never,
    };
    progress.finish_and_clear();
    output
}

#[derive(serde::Serialize)]
pub(super) struct Summary<'a> {
    #[serde(flatten)]
    pub stats: &'a Stats,
    pub stop_reason: &'a str,
    pub seconds: f64,
}

impl Summary<'_> {
    pub fn write_json(&self, mut output: impl Write) -> io::Result<()> {
        writeln!(output, "{}", serde_json::to_string(self)?)
    }
}

impl Display for Summary<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.stats;
        write!(formatter, "{} after {:.1} s", self.stop_reason, self.seconds)?;
        let messages = [
            (&stats.messages_received, "received"),
            (&stats.messages_deleted, "deleted"),
            (&stats.messages_skipped, "skipped"),
            (&stats.messages_failed, "failed and left on the queue"),
            (&stats.messages_released, "handed back"),
            (&stats.deletes_failed, "not deleted though committed"),
        ];
        let objects = [
            (&stats.objects_read, "read"),
            (&stats.objects_skipped, "skipped"),
            (&stats.objects_repeated, "repeated"),
            (&stats.objects_failed, "failed"),
        ];
        let records = [
            (&stats.records_read, "read"),
            (&stats.records_written, "written"),
            (&stats.records_dropped, "dropped"),
            (&stats.records_rejected, "rejected"),
        ];
        let letters = [(&stats.dead_letters, "dead-lettered")];
        let rows: [(&str, &[(&Counter, &str)]); 4] = [
            ("messages", &messages),
            ("objects", &objects),
            ("records", &records),
            ("rejects", &letters),
        ];
        for (name, counters) in rows {
            let counted = counters.iter().filter(|(counter, _)| counter.get() > 0);
            let parts: Vec<_> = counted
                .map(|(counter, what)| format!("{} {what}", HumanCount(counter.get())))
                .collect();
            if !parts.is_empty() {
                write!(formatter, "\n  {name:<9} {}", parts.join(", "))?;
            }
        }
        Ok(())
    }
}
