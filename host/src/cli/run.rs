//! The `run` command.

use std::fs::File;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Instant;

use clap::ArgMatches;
use indicatif::{ProgressBar, ProgressDrawTarget};
use tokio::signal::unix::{SignalKind, signal};

use super::run_args::RunArgs;
use super::{FAILED, INCOMPLETE, report};
use crate::error::{Error, Result};
use crate::sink::Destination;
use crate::stats::Stats;
use crate::sync::Halt;

/// Returns the exit status.
pub(super) async fn run(args: RunArgs, matches: &ArgMatches, progress: &ProgressBar) -> Result<u8> {
    let config = args.config(matches)?;
    let host = args.host.start()?;
    let unwritable =
        |error| Error::Config(format!("the file of `--summary` can't be written: {error}"));
    let summary_file = args.summary.as_ref().map(File::create).transpose().map_err(unwritable)?;
    let (stats, halt) = (Arc::<Stats>::default(), Arc::<Halt>::default());
    halt_on_signal(halt.clone())?;

    if config.to == Destination::Stdout && std::io::stdout().is_terminal() {
        // The line would tear the records.
        progress.set_draw_target(ProgressDrawTarget::hidden());
    }
    let started_at = Instant::now();
    let result =
        report::with_progress(progress, &stats, host.run(config, stats.clone(), halt)).await;
    let summary = report::Summary {
        stats: &stats,
        stop_reason: result.as_ref().map_or("failed", |ending| &ending.reason),
        seconds: started_at.elapsed().as_secs_f64(),
    };
    if !matches!(result, Err(Error::Config(_))) {
        report::say(&summary);
    }
    let written = summary_file.map_or(Ok(()), |file| summary.write_json(file));
    let status = if result?.is_complete { 0 } else { INCOMPLETE };
    written.map(|()| status).map_err(|error| Error::Failed(unwritable(error).to_string()))
}

/// The first signal stops intake. The second exits at once, which loses nothing either.
fn halt_on_signal(halt: Arc<Halt>) -> Result<()> {
    let listen = |kind| {
        signal(kind).map_err(|error| Error::Failed(format!("signals can't be received: {error}")))
    };
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        next().await;
        halt.stop();
        tracing::info!(
            "stopping: committing what is finished and handing the rest back; signal again to exit at once"
        );
        next().await;
        std::process::exit(FAILED.into());
    });
    Ok(())
}
