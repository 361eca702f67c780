//! What a plugin adds to a run's processor time, for each record.

use std::fs::File;

use penstock_guest::bindings::configure::exports::penstock::plugin::configure::Guest as _;
use penstock_guest::bindings::penstock::plugin::types::{
    Batch, Labels, Limits, Origin, OriginRun, Packed, Setup,
};
use penstock_guest::bindings::transform::exports::penstock::plugin::transform::Guest as _;
use penstock_guest::export::Exported;
use penstock_redact::Redact;
use penstock_tests::data::record;
use penstock_tests::kit::author;
use penstock_tests::process::Workspace;

use crate::{Outcome, in_turns, timed, with_cpu};

const RECORD_BYTES: usize = 200;
/// About what the host passes in one call.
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

/// Nanoseconds for each record and each of `copies` in a chain. A run on one block is taken off too.
fn added(workspace: &Workspace, plugin: &str, copies: usize, blocks: usize) -> f64 {
    workspace.write("many", block().repeat(blocks + 1));
    workspace.write("one", block());
    let cpu = |input: &str, copies: usize, blocks: usize| {
        let command =
            format!("run --from {input} --format text {}", format!("{plugin} ").repeat(copies));
        let run = || {
            workspace
                .start_with(&command, |command| command.stdout(File::create("/dev/null").unwrap()))
                .wait()
        };
        with_cpu(|| run().exits(0).counts(&[("records_written", (blocks * BATCH) as u64)])).1
    };
    cpu("one", copies, 1);
    let difference =
        cpu("many", copies, blocks + 1) - cpu("one", copies, 1) - cpu("many", 0, blocks + 1)
            + cpu("one", 0, 1);
    difference * 1e9 / (copies * blocks * BATCH) as f64
}

/// The same code and the same batch loop.
fn native(blocks: usize) -> f64 {
    let limits = Limits { time_ms: 0, memory_bytes: 0, output_bytes: 0 };
    Exported::<Redact>::configure(Setup {
        config: CONFIG.into(),
        pipeline: String::new(),
        limits,
        attributes: Vec::new(),
    })
    .unwrap();
    drop(std::panic::take_hook());
    let none =
        || Labels { values: Packed { data: Vec::new(), ends: Vec::new() }, picks: Vec::new() };
    let (source, format, partition_values, attributes) = Default::default();
    let origin = Origin {
        source,
        format,
        partition_values,
        attributes,
        version: None,
        etag: None,
        event_time: None,
        message_id: None,
        message_group: None,
    };
    let batch = Batch {
        records: Packed {
            data: block().into(),
            ends: (1..=BATCH).map(|count| (count * (RECORD_BYTES + 1)) as u32).collect(),
        },
        indexes: (0..BATCH as u64).collect(),
        origins: vec![OriginRun { origin, count: BATCH as u32 }],
        routes: none(),
        keys: none(),
        attributes: Vec::new(),
    };
    let transform =
        |_| assert_eq!(Exported::<Redact>::transform(batch.clone()).emitted.ends.len(), BATCH);
    timed(|| (0..blocks).for_each(transform)).1 * 1e9 / (blocks * BATCH) as f64
}

fn interpreted(language: &str, file: &str, source: &str) -> f64 {
    let workspace = author(language).unwrap();
    workspace.run(&format!("plugin new mine --lang {language}")).exits(0);
    workspace.write(&format!("mine/{file}"), source);
    workspace.run("plugin build mine").exits(0);
    in_turns(5, || [added(&workspace, "--plugin mine/mine.wasm", 1, 10)])[0]
}

pub fn run() -> Vec<Outcome> {
    let workspace = Workspace::offline();
    let [keep] = in_turns(5, || [added(&workspace, "--plugin test-guests/keep.wasm", 8, 2000)]);
    let redact = format!("--plugin guests/redact.wasm --plugin-config '{CONFIG}'");
    let [redact, native, slowdown] = in_turns(7, || {
        let (sandboxed, native) = (added(&workspace, &redact, 1, 1500), native(1500));
        [sandboxed, native, sandboxed / native]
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
    println!("| Plugin | Nanoseconds for a record of {RECORD_BYTES} bytes |\n|---|---|");
    for (name, cost) in [
        ("Keep everything", keep),
        ("`redact`, native", native),
        ("`redact`", redact),
        ("The same in Python", python),
        ("The same in JavaScript", js),
    ] {
        println!("| {name} | {cost:.0} |");
    }
    vec![
        Outcome::at_most("plugin: keeping a record, in ns", keep, 15.0),
        Outcome::at_most("plugin: redact in the sandbox, over native", slowdown, 1.5),
    ]
}
