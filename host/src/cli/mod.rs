//! The command line: flags, signals, progress and exit codes. It is no part of the library's API.

mod reading_args;
mod report;
mod run;
mod run_args;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::{Error, Result};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const INCOMPLETE: u8 = 3;

/// Gets records out of S3, runs them through sandboxed WebAssembly plugins, and delivers them.
#[derive(Parser)]
#[command(name = "penstock", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Deliver the records of a queue, a prefix or files
    Run(run_args::RunArgs),
}

/// Runs the `penstock` command.
pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let own_matches = matches.subcommand().map_or(&matches, |(_, own)| own);
    let progress = report::start_logging();
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !crate::format::is_guarding() {
            report_panic(panic);
        }
    }));
    let status = block_on(async {
        match cli.command {
            Command::Run(args) => run::run(args, own_matches, &progress).await,
        }
    });
    ExitCode::from(status.unwrap_or_else(|error| {
        report::say(format_args!("error: {error}"));
        match error {
            Error::Config(_) => WRONG_USAGE,
            Error::Failed(_) => FAILED,
        }
    }))
}

fn block_on(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Error::Failed(format!("threads can't be started: {error}")))?;
    let status = runtime.block_on(command);
    // A blocked read of a pipe must not keep the process alive.
    runtime.shutdown_background();
    status
}
