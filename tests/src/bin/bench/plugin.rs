//! The processor time that a plugin adds to a whole run.

use std::fs::File;

use penstock_tests::events::event;
use penstock_tests::kit::author;
use penstock_tests::process::Workspace;

use crate::clock::with_cpu;
use crate::report::Report;
use crate::workload::{REDACT, redacted};

/// The records that a file repeats.
const BLOCK: usize = 2_000;
const KEEP: &str = "--plugin test-guests/keep.wasm";
const PYTHON: &str = "
def transform(record):
    event = record.json()
    for parent, key in [('client', 'ip'), ('user', 'email')]:
        if key in event.get(parent, ()):
            event[parent][key] = '[REDACTED]'
    return event
";
const JAVASCRIPT: &str = "
export function transform(record) {
  const event = record.json();
  if (event.client?.ip) event.client.ip = '[REDACTED]';
  if (event.user?.email) event.user.email = '[REDACTED]';
  return event;
}
";

/// Measures a file of so many `blocks`, with and without the plugin. A run on one block is taken off
/// both, so that starting does not count.
fn measure(report: &mut Report, name: &str, workspace: &Workspace, plugin: &str, blocks: usize) {
    let block: String = (0..BLOCK).map(|id| event(id) + "\n").collect();
    workspace.write("one", &block);
    workspace.write("many", block.repeat(blocks + 1));
    let output = workspace.run(&format!("run --from one {plugin}")).exits(0).stdout;
    assert!(output == if plugin == KEEP { block.into() } else { redacted(block.as_bytes()) });
    let cpu = |input: &str, flags: &str, blocks: usize| {
        let (command, void) =
            (format!("run --from {input} {flags}"), File::create("/dev/null").unwrap());
        let run = || workspace.start_with(&command, |command| command.stdout(void)).wait();
        with_cpu(|| run().exits(0).counts(&[("records_written", (blocks * BLOCK) as u64)])).1
    };
    let each = |flags| {
        (cpu("many", flags, blocks + 1) - cpu("one", flags, 1)) * 1e6 / (blocks * BLOCK) as f64
    };
    let names = ["microseconds a record without it", "microseconds that it adds"];
    let [_, added] = report.measure(name, names, 7, || {
        let without = each("");
        [without, each(plugin) - without]
    });
    report.row(format!("{name} | {added:.*} µs", if added < 10.0 { 2 } else { 0 }));
}

pub fn run(report: &mut Report) {
    report.table("Plugin | CPU added for each record");
    measure(report, "Rust, keeping everything", &Workspace::offline(), KEEP, 500);
    measure(report, "Rust, redacting (`redact`)", &Workspace::offline(), REDACT, 500);
    for (name, language, file, source) in [
        ("Python, redacting", "python", "plugin.py", PYTHON),
        ("JavaScript, redacting", "js", "plugin.js", JAVASCRIPT),
    ] {
        let workspace = author(language).unwrap();
        workspace.run(&format!("plugin new mine --lang {language}")).exits(0);
        workspace.write(&format!("mine/{file}"), source);
        workspace.run("plugin build mine").exits(0);
        measure(report, name, &workspace, "--plugin mine/mine.wasm", 3);
    }
}
