//! Runs one hook of a component on sample input, and shows what it did and what it used.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use futures::TryStreamExt;

use super::{Hook, test_policy};
use crate::cli::report::{Report, say};
use crate::cli::{FAILED, INCOMPLETE, print};
use crate::config::{DecodeSettings, HostSettings, KeySettings, LimitSettings, PluginEntry};
use crate::error::{Error, Result, printable};
use crate::format::{Decoder, text_of};
use crate::objects::{Listing, Location, ObjectRef, ObjectStore, Reader, list_folder, list_prefix};
use crate::plugin::{Chain, Plugin};
use crate::policy::HookError;
use crate::record::{self, Batch, Origin};
use crate::runtime::Host;
use crate::sink::as_line;
use crate::source::{Address, Reading};

#[derive(Args)]
pub(in crate::cli) struct TestArgs {
    /// The component, or the name of a stock plugin
    file: String,
    /// For a transform: a file, a folder, `s3://…` or `-`. For a classifier: a file with a message
    /// body or a failure on each line. A drain policy needs none
    input: Option<Address>,
    /// The hook to try [default: the first of these that it has]
    #[arg(long)]
    hook: Option<Hook>,
    /// Its configuration
    #[arg(long, value_name = "JSON", alias = "config")]
    plugin_config: Option<String>,
    /// Show a diff and fail if the output differs from this file
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Pass each batch through a transform this many times more, and show the time for a record
    #[arg(long, value_name = "N", default_value_t = 0)]
    repeat: u32,
    #[command(flatten)]
    limits: LimitSettings,
    #[command(flatten)]
    decode: DecodeSettings,
    #[command(flatten)]
    queue: test_policy::QueueArgs,
}

/// Prints, and remembers what it printed if that is to be compared.
pub(super) struct Output(Option<Vec<u8>>);

impl Output {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.iter_mut().for_each(|kept| kept.extend_from_slice(bytes));
        print(bytes)
    }
}

pub(super) async fn run(args: TestArgs) -> Result<u8> {
    let read = |path: &PathBuf| {
        std::fs::read(path)
            .map_err(|error| Error::Config(format!("{} can't be read: {error}", path.display())))
    };
    let (expected, host) = (args.expect.as_ref().map(read).transpose()?, HostSettings::default());
    Report::start(&host, None)?;
    let entry = PluginEntry {
        source: args.file.clone(),
        config: args.plugin_config.clone(),
        ..PluginEntry::default()
    };
    let (host, config) = (Host::start(&host)?, args.limits.config(&entry)?);
    let store = host.plain_store();
    let plugin = host.load_plugin(&store, &config, "test").await?;
    let mut hooks = Hook::value_variants()
        .iter()
        .zip(plugin.hooks())
        .filter(|(_, has)| *has)
        .map(|(hook, _)| *hook);
    let hook = hooks.find(|&hook| {
        args.hook.map_or(args.input.is_some() || hook == Hook::Drain, |wanted| wanted == hook)
    });
    let hook = hook.or(plugin.hooks()[Hook::Drain as usize]
        .then_some(Hook::Drain)
        .filter(|_| args.hook.is_none()));
    let wrong = |what: &str| Error::Config(what.into());
    let mut output = Output(expected.as_ref().map(|_| Vec::new()));
    let is_clean = match (hook, &args.input) {
        (Some(Hook::Drain), _) => test_policy::drain(&plugin, &args.queue, &mut output).await?,
        (None, _) if args.hook.is_some() => {
            return Err(config.refusal("does not have that hook; see `penstock plugin inspect`"));
        }
        (None, _) | (_, None) => {
            return Err(wrong("this hook needs sample input; give a file after the component"));
        }
        (Some(Hook::Transform), Some(input)) => {
            let reading = KeySettings::default().reading(&args.decode, &[])?;
            transform(&plugin, &store, input, &reading, args.repeat, &mut output).await?
        }
        (Some(Hook::Classify), Some(Address::Path(path))) => {
            test_policy::messages(&plugin, &text_of(&read(path)?), &mut output).await?
        }
        (Some(Hook::ClassifyFailure), Some(Address::Path(path))) => {
            test_policy::failures(&plugin, &text_of(&read(path)?), &mut output).await?
        }
        _ => return Err(wrong("a classifier's samples come from a file")),
    };
    let (used, limits, size) = (plugin.usage(), config.limits, |bytes| ByteSize(bytes as u64));
    say(format_args!("time    {:.1?} in the longest call, of {:?}", used.time, limits.time));
    say(format_args!("memory  {}, of {}", size(used.memory_bytes), size(limits.memory_bytes)));
    if hook == Some(Hook::Transform) {
        say(format_args!(
            "output  {} in the largest reply, of {}",
            size(used.output_bytes),
            size(limits.output_bytes)
        ));
    }
    Ok(match expected.zip(output.0) {
        Some((expected, output)) if differs(&expected, &output) => FAILED,
        None if !is_clean => INCOMPLETE,
        _ => 0,
    })
}

/// Shows how. Line endings and a byte order mark don't count.
fn differs(expected: &[u8], output: &[u8]) -> bool {
    let lines = |bytes| {
        text_of(bytes)
            .trim_start_matches('\u{feff}')
            .lines()
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    };
    let (expected, output) = (lines(expected), lines(output));
    if expected != output {
        say(similar::TextDiff::from_lines(&expected, &output)
            .unified_diff()
            .header("expected", "output"));
    }
    expected != output
}

/// An output record's route and key, with its index.
fn labels(batch: &Batch, position: usize) -> Option<(u64, String)> {
    let shown = [("route", &batch.routes), ("key", &batch.keys)].into_iter().filter_map(
        |(name, labels)| {
            Some(format!("{name} `{}`", String::from_utf8_lossy(labels.get(position)?)))
        },
    );
    let shown = shown.collect::<Vec<_>>().join(", ");
    (!shown.is_empty()).then(|| (batch.indexes[position], shown))
}

#[derive(Default)]
struct Tally {
    read: usize,
    written: usize,
    dropped: usize,
    rejected: usize,
    repeated_records: u64,
    repeated_time: Duration,
}

/// Times whole round trips, from the host's batch to the records that go on.
async fn repeat(
    chain: &Chain,
    origin: &Origin,
    mut batch: Batch,
    repeats: u32,
) -> Result<Duration, HookError> {
    let start = Instant::now();
    for _ in 0..repeats {
        batch = chain.transform(origin, batch).await?.into_original();
    }
    Ok(start.elapsed())
}

/// Returns whether nothing was rejected.
async fn transform(
    plugin: &Arc<Plugin>,
    store: &ObjectStore,
    input: &Address,
    reading: &Reading,
    repeats: u32,
    output: &mut Output,
) -> Result<bool> {
    let objects: Vec<ObjectRef> = match input {
        Address::Path(path) => list_folder(store, path, Listing::default()).await?,
        Address::Prefix(path) => list_prefix(store, path, Listing::default()).await?.try_collect().await?,
        Address::Stdin => vec![Location::Stdin.into()],
        _ => return Err(Error::Config("a test reads a file, a folder, `s3://…` or `-`; save some records with `penstock run` first".into())),
    };
    let (chain, mut tally) = (Chain::default(), Tally::default());
    chain.set_plugins(std::slice::from_ref(plugin));
    for object in objects {
        let source = printable(&object.location.to_string());
        let failed = |error: &dyn std::fmt::Display| Error::Failed(format!("{source}: {error}"));
        let decoder =
            Decoder::new(reading.decode.clone(), reading.format.clone(), &object.location.name());
        let mut reader =
            Reader::open(store, &object, decoder).await.map_err(|error| failed(&error))?;
        while let Some(decoded) = reader.next().await.map_err(|error| failed(&error))? {
            let (given, mut origin) =
                (decoded.batch.indexes.clone(), record::origin(object.location.to_string()));
            reader.describe(&mut origin);
            tally.read += given.len() + decoded.rejects.len();
            let result = chain.transform(&origin, decoded.batch.clone()).await;
            let result = result.map_err(|error| failed(&error))?;
            let time = repeat(&chain, &origin, decoded.batch, repeats).await;
            tally.repeated_time += time.map_err(|error| failed(&error))?;
            tally.repeated_records += given.len() as u64 * u64::from(repeats);
            output.write(&result.batch.records.iter().map(as_line).collect::<Vec<_>>().concat())?;
            let rejects: Vec<_> = decoded.rejects.iter().chain(&result.rejects).collect();
            let has_fate: HashSet<_> = result
                .batch
                .indexes
                .iter()
                .chain(rejects.iter().map(|reject| &reject.index))
                .collect();
            let dropped = given
                .iter()
                .filter(|index| !has_fate.contains(index))
                .map(|&index| (index, "dropped by the plugin".to_owned()));
            let rejected = rejects.iter().map(|reject| {
                (reject.index, format!("rejected ({}): {}", reject.stage, reject.reason))
            });
            let labelled =
                (0..result.batch.len()).filter_map(|position| labels(&result.batch, position));
            let mut notes: Vec<_> = dropped.chain(rejected).chain(labelled).collect();
            notes.sort();
            notes.iter().for_each(|(index, note)| {
                say(format_args!("{source}, record {}: {}", index + 1, printable(note)))
            });
            (tally.written, tally.dropped, tally.rejected) = (
                tally.written + result.batch.len(),
                tally.dropped + result.dropped,
                tally.rejected + rejects.len(),
            );
        }
    }
    let Tally { read, written, dropped, rejected, repeated_records, repeated_time } = tally;
    say(format_args!(
        "records {read} read, {written} written, {dropped} dropped, {rejected} rejected"
    ));
    if repeated_records > 0 {
        let nanos = repeated_time.as_nanos() as f64 / repeated_records as f64;
        say(format_args!("speed   {nanos:.1} ns a record"));
    }
    Ok(rejected == 0)
}
