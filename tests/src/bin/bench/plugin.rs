//! What a plugin costs for each record: in a round trip, and in a whole run's processor time.

use std::fs::File;
use std::hint::black_box;

use penstock_guest::testing::{batch_of, configure, pass};
use penstock_redact::Redact;
use penstock_tests::data::record;
use penstock_tests::kit::author;
use penstock_tests::process::Workspace;

use crate::{Outcome, in_turns, timed, with_cpu};

const RECORD_BYTES: usize = 200;
/// A little more than the host passes in one call.
const BATCH: usize = 1250;
const CONFIG: &str = r#"{"fields":["ip"]}"#;

fn block() -> String {
    let padded = |record: String| {
        record.replace(
            "curl/",
            &format!("{:x<width$}", "curl/", width = RECORD_BYTES - record.len() + 5),
        )
    };
    (0..BATCH).map(|id| padded(record(id)) + "\n").collect()
}

/// In nanoseconds for each record, as the binary measures it on one batch.
fn round_trip(workspace: &Workspace, plugin: &str, repeats: usize) -> f64 {
    workspace.write("one", block());
    let run = workspace
        .run(&format!("plugin test {plugin} one --format text --repeat {repeats}"))
        .exits(0);
    assert_eq!(run.lines().len(), BATCH);
    let speed = run.stderr.lines().find_map(|line| line.strip_prefix("speed")).unwrap();
    speed.split_whitespace().next().unwrap().parse().unwrap()
}

/// The same code on the same batch, up to the same records. It is lent the batch, and copies nothing in.
fn native(repeats: usize) -> f64 {
    // Once glibc has freed a large block, it stops giving each batch's pages back to the system.
    drop(black_box(Vec::<u8>::with_capacity(16 << 20)));
    let mut plugin: Redact = configure(CONFIG).unwrap();
    let batch = batch_of(&Vec::from_iter(block().lines()));
    let transform = |_| assert_eq!(black_box(pass(&mut plugin, &batch)).1.ends.len(), BATCH);
    timed(|| (0..repeats).for_each(transform)).1 * 1e9 / (repeats * BATCH) as f64
}

/// In nanoseconds for each record. A run on one block is taken off too.
fn added_to_a_run(workspace: &Workspace, plugin: &str, rounds: usize, blocks: usize) -> f64 {
    workspace.write("many", block().repeat(blocks + 1));
    workspace.write("one", block());
    let cpu = |input: &str, flags: &str, blocks: usize| {
        let command = format!("run --from {input} --format text {flags}");
        let run = || {
            workspace
                .start_with(&command, |command| command.stdout(File::create("/dev/null").unwrap()))
                .wait()
        };
        with_cpu(|| run().exits(0).counts(&[("records_written", (blocks * BATCH) as u64)])).1
    };
    let of_blocks = |flags: &str| cpu("many", flags, blocks + 1) - cpu("one", flags, 1);
    let [added] = in_turns(rounds, || [of_blocks(&format!("--plugin {plugin}")) - of_blocks("")]);
    added * 1e9 / (blocks * BATCH) as f64
}

fn interpreted(language: &str, file: &str, source: &str) -> [f64; 2] {
    let (workspace, plugin) = (author(language).unwrap(), "mine/mine.wasm");
    workspace.run(&format!("plugin new mine --lang {language}")).exits(0);
    workspace.write(&format!("mine/{file}"), source);
    workspace.run("plugin build mine").exits(0);
    let [trip] = in_turns(5, || [round_trip(&workspace, plugin, 5)]);
    [trip, added_to_a_run(&workspace, plugin, 5, 10)]
}

pub fn run() -> Vec<Outcome> {
    let workspace = Workspace::offline();
    let keeper = "test-guests/keep.wasm";
    let redactor = format!("guests/redact.wasm --plugin-config '{CONFIG}'");
    let [keep, redact, native, slowdown] = in_turns(31, || {
        let (sandboxed, native) = (round_trip(&workspace, &redactor, 1000), native(1000));
        [round_trip(&workspace, keeper, 10_000), sandboxed, native, sandboxed / native]
    });
    let python = interpreted(
        "python",
        "plugin.py",
        "def transform(record):\n    return {**record.json(), 'ip': '[REDACTED]'}\n",
    );
    let js = interpreted(
        "js",
        "plugin.js",
        "export const transform = (record) => ({ ...record.json(), ip: '[REDACTED]' });\n",
    );
    println!("In nanoseconds for a record of {RECORD_BYTES} bytes.\n");
    println!("| Plugin | Round trip | Added to a run |\n|---|---|---|");
    for (name, [trip, added]) in [
        ("Keep everything", [keep, added_to_a_run(&workspace, keeper, 15, 2000)]),
        ("`redact`", [redact, added_to_a_run(&workspace, &redactor, 15, 2000)]),
        ("The same in Python", python),
        ("The same in JavaScript", js),
    ] {
        println!("| {name} | {trip:.0} | {added:.0} |");
    }
    println!("| `redact`, built natively | {native:.0} | |");
    vec![
        Outcome::at_most("plugin: a kept record's round trip, in ns", keep, 15.0),
        Outcome::at_most("plugin: redact's round trip, over native", slowdown, 1.5),
    ]
}
