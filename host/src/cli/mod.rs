//! The command line: flags, signals, progress and exit codes.

mod check;
mod config_flags;
mod enqueue;
mod help;
mod lambda;
#[cfg(feature = "iceberg")]
mod ledger;

mod plugin;
mod replay;
mod report;
mod run;
#[cfg(feature = "sql")]
mod select;
#[cfg(feature = "sql")]
mod select_output;
mod signals;
mod status;

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::{Error, Result};
use crate::stdio::Blocking;
use crate::sync::caught;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const INCOMPLETE: u8 = 3;
/// The SQL engine recurses as deeply as a query is nested. Unused stack takes no memory.
const STACK_BYTES: usize = 16 << 20;

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Gets records out of S3, runs them through sandboxed WebAssembly plugins, and delivers them.
#[derive(Parser)]
#[command(name = "penstock", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Deliver the records of queues, a prefix, a table or files
    Run(Box<run::RunArgs>),
    /// Run a pipeline as an AWS Lambda function, which takes events from SQS or S3
    Lambda(Box<lambda::LambdaArgs>),
    /// Send a pipeline's dead letters through its plugins again, except those that an earlier
    /// replay has delivered
    Replay(replay::ReplayArgs),
    /// Run SQL over a Glue or Iceberg table, a prefix or files
    #[cfg(feature = "sql")]
    Select(Box<select::SelectArgs>),
    /// Send a queue a notification for each object of a prefix or table, so that replicas can share
    /// a backfill
    Enqueue(Box<enqueue::EnqueueArgs>),
    /// Show or reset an Iceberg table's ledger, its list of the inputs that it has loaded
    #[cfg(feature = "iceberg")]
    #[command(subcommand)]
    Ledger(Box<ledger::Command>),
    /// Show each pipeline's state, rate, lag and last error, through the admin API
    Status(status::StatusArgs),
    /// Check a configuration file or folder and its plugins offline, and print the IAM policy that it needs
    Check(check::CheckArgs),
    /// Create, build, test and inspect plugins
    #[command(subcommand)]
    Plugin(Box<plugin::Command>),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the `penstock` command.
pub fn main() -> ExitCode {
    let mut command = Cli::command().mut_subcommand("lambda", help::for_lambda);
    if help::is_short(std::env::args_os()) {
        command =
            command.mut_subcommand("run", help::shorten).mut_subcommand("lambda", help::shorten);
    }
    let matches = command.get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let own_matches = matches.subcommand().map_or(&matches, |(_, own)| own);
    std::panic::set_hook(Box::new(|panic| {
        if !crate::format::is_guarding() {
            HAS_PANICKED.store(true, Ordering::Relaxed);
            report::panic(panic);
        }
    }));
    let status = block_on(async {
        match cli.command {
            Command::Run(args) => run::run(*args, own_matches).await,
            Command::Lambda(args) => lambda::run(*args, own_matches).await,
            Command::Replay(args) => replay::run(args).await,
            #[cfg(feature = "sql")]
            Command::Select(args) => select::run(*args, own_matches).await,
            Command::Enqueue(args) => enqueue::run(*args).await,
            #[cfg(feature = "iceberg")]
            Command::Ledger(command) => ledger::run(*command).await,
            Command::Status(args) => status::run(args).await,
            Command::Check(args) => check::run(args).await,
            Command::Plugin(command) => plugin::run(*command).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "penstock", &mut script);
                print(script).map(|()| 0)
            }
        }
    });
    let status = status.and_then(|status| match HAS_PANICKED.load(Ordering::Relaxed) {
        true if status == 0 => {
            Err(Error::Failed("penstock hit an internal error, which is logged above".into()))
        }
        _ => Ok(status),
    });
    ExitCode::from(status.unwrap_or_else(|error| {
        report::fail(&error);
        match error {
            Error::Config(_) => WRONG_USAGE,
            Error::Failed(_) | Error::Archived(_) => FAILED,
        }
    }))
}

/// Unlike `print!`, this does not panic on a closed pipe.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut output = Blocking(std::io::stdout().lock());
    let written = output.write_all(text.as_ref()).and_then(|()| output.flush());
    written.map_err(|error| Error::Failed(format!("standard output can't be written: {error}")))
}

fn block_on(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(|error| Error::Failed(format!("threads can't be started: {error}")))?;
    let status = runtime.block_on(caught(Box::pin(command)));
    // A blocked read of a pipe must not keep the process alive.
    runtime.shutdown_background();
    status.unwrap_or(Ok(FAILED))
}
