//! Fits the help of the options that `run` and `lambda` share to each command, and to a screen.

use clap::Command;

/// What `-h` shows of each option, in one line. `--help` shows every option in full.
const COMMON: &[(&str, &str)] = &[
    ("from", "sqs://NAME, s3://bucket/prefix, glue://db/table or a path"),
    ("to", "A folder, s3://…, glue://… and more [default: standard output]"),
    ("config", "Take the settings from a TOML file"),
    ("jq", "Filter or change each record with a jq program"),
    ("plugin", "Pass each record through a stock plugin, or your own"),
    ("dead_letter", "Store rejected records there, to replay them later"),
    ("checkpoint", "Remember what is done, so that a backfill can resume"),
    ("create_table", "Make the Iceberg table if it is missing"),
    ("until_drained", "Stop once the queue is empty"),
    ("dry_run", "Print the records, and write and delete nothing"),
];
/// Options that a Lambda function refuses, or that have no effect on it.
const NOT_FOR_LAMBDA: &[&str] = &[
    "dry_run",
    "checkpoint",
    "follow",
    "follow_interval",
    "snapshot",
    "until_drained",
    "max_messages",
    "receive_size",
    "wait",
    "visibility",
    "max_held",
    "discovery_interval",
    "long_polls",
    "weight",
    "metrics",
    "admin",
    "admin_token_file",
    "admin_token_env",
];

pub(super) fn for_lambda(command: Command) -> Command {
    command.mut_args(|option| match option.get_id().as_str() {
        "from" => option.help("The queue that invokes the function [default: lambda://]"),
        "to" => option.help("Where to deliver records, as for `penstock run`. It has no default"),
        "parallelism" => option.help("With 1, the messages of a batch are read one after another"),
        "memory" => option.help("The memory for records [default: a quarter of the function's]"),
        "plugin_memory_total" => {
            option.help("The memory for all plugins [default: a quarter of the function's]")
        }
        id if NOT_FOR_LAMBDA.contains(&id) => option.hide(true),
        _ => option,
    })
}

/// Whether the words of a command line ask for the short help.
pub(super) fn is_short(words: impl IntoIterator<Item = std::ffi::OsString>) -> bool {
    words.into_iter().find(|word| word == "-h" || word == "--help").is_some_and(|word| word == "-h")
}

pub(super) fn shorten(command: Command) -> Command {
    let name = command.get_name().to_owned();
    let line_of = |id: &str| {
        let is_offered = name != "lambda" || id != "from";
        COMMON.iter().position(|(common, _)| *common == id).filter(|_| is_offered)
    };
    let shortened = command.mut_args(|option| match line_of(option.get_id().as_str()) {
        Some(line) if name == "lambda" && option.get_id() == "to" => option
            .help("s3://…, glue://…, opensearch://…, kafka://… and more")
            .help_heading(None)
            .display_order(line),
        Some(line) => option.help(COMMON[line].1).help_heading(None).display_order(line),
        None => option.hide(true),
    });
    shortened.after_help(format!("`penstock {name} --help` lists every option."))
}
