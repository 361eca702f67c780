//! How close receiving and deleting come to what the latency allows.

use std::fs::File;
use std::time::Duration;

use penstock_tests::data::{ids, record, sorted};
use penstock_tests::simulator::Simulator;

use crate::clock::draining;
use crate::report::Report;

const LATENCY: Duration = Duration::from_millis(20);
/// Each run has messages for this long at its limit.
const SECONDS: f64 = 20.0;
const WAVES: &str = r#"--plugin test-guests/scripted.wasm --plugin-config '{"drain":"waves"}'"#;

pub fn run(report: &mut Report) {
    report.table("Receives | Messages a second | Limit | Share of the limit");
    let share = measure(report, "16 at once", 16, "");
    measure(report, "16 at once, in waves (a drain plugin)", 16, WAVES);
    measure(report, "One at a time", 1, "");
    report.at_least("Share of the limit, with 16 at once", share, 0.9);
}

fn measure(report: &mut Report, name: &str, parallelism: usize, flags: &str) -> f64 {
    let limit = parallelism as f64 * 10.0 / LATENCY.as_secs_f64();
    let count = (limit * SECONDS) as usize;
    let simulator = Simulator::start(1);
    simulator.state().latency = LATENCY;
    (0..count).for_each(|id| simulator.send(&record(id)));

    let workspace = simulator.workspace();
    workspace.write("out/all", "");
    let output = File::create(workspace.path("out/all")).unwrap();
    let command = format!("run --from sqs://events --bodies --parallelism {parallelism} {flags}");
    let start = || workspace.start_with(&command, |command| command.stdout(output));
    let rate = count as f64 / draining(&simulator, start);
    assert!(sorted(ids(&workspace.lines("out"))).into_iter().eq(0..count));
    report.note(name, ["messages a second"], [rate]);
    report.row(format!("{name} | {rate:.0} | {limit:.0} | {:.2}", rate / limit));
    rate / limit
}
