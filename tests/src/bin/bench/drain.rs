//! How close receiving and deleting come to what the latency allows.

use std::time::Duration;

use penstock_tests::data::{ids, record, sorted};
use penstock_tests::simulator::Simulator;

use crate::Outcome;
use crate::small::seconds_on;

const LATENCY: Duration = Duration::from_millis(20);
/// Each run has messages for this long at its limit.
const SECONDS: f64 = 20.0;
const TARGET: f64 = 0.90;
const WAVES: &str = r#"--plugin test-guests/scripted.wasm --plugin-config '{"drain":"waves"}'"#;

pub fn run() -> Vec<Outcome> {
    println!(
        "Message bodies to standard output at {LATENCY:?} mean latency, from the first receive to the last delete.\n"
    );
    println!("| Dispatch | Messages a second | Limit | Share of the limit |\n|---|---|---|---|");
    let share = measure("Parallelism 16", 16, "");
    measure("Parallelism 16, in waves", 16, WAVES);
    measure("Parallelism 1", 1, "");
    vec![Outcome::at_least("drain: share of the latency's limit", share, TARGET)]
}

fn measure(name: &str, parallelism: usize, flags: &str) -> f64 {
    let limit = parallelism as f64 * 10.0 / LATENCY.as_secs_f64();
    let count = (limit * SECONDS) as usize;
    let simulator = Simulator::start(1);
    simulator.state().latency = LATENCY;
    (0..count).for_each(|id| simulator.send(&record(id)));

    let command = format!(
        "run --from sqs://events --bodies --until-drained --parallelism {parallelism} {flags}"
    );
    let lines = simulator.workspace().run(&command).exits(0).lines();
    assert!(sorted(ids(&lines)).into_iter().eq(0..count));
    let rate = count as f64 / seconds_on(&simulator);
    println!("| {name} | {rate:.0} | {limit:.0} | {:.2} |", rate / limit);
    rate / limit
}
