//! A small tenant's latency, alone and beside bad neighbours.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_tests::data::{gzip, ids, ndjson, sorted};
use penstock_tests::process::{Signal, wait_until};
use penstock_tests::simulator::Simulator;

use crate::Outcome;

const MESSAGES: usize = 600;
const SLOTS: usize = 64;
const REDACT: &str = r#"plugins = [{ path = "guests/redact.wasm", config = { fields = ["ip"] } }]"#;

/// The 99th percentile, from a message's sending to its delete, in milliseconds.
fn measure(has_neighbours: bool) -> f64 {
    let simulator = Simulator::start(1);
    simulator.state().latency = Duration::from_millis(20);
    let mut config = format!(
        "host.concurrency = {SLOTS}\n[pipelines.small]\nfrom = \"sqs://events\"\nto = \"s3://logs/small\"\nlinger = 0\nwait = 2\n{REDACT}\n"
    );
    if has_neighbours {
        let flood = simulator.put("flood", gzip(ndjson(0..2000))).replace("sequencer", "none");
        simulator.queue("flood", |queue| (0..100_000).for_each(|_| queue.send(&flood, None)));
        simulator.queue("loop", |queue| (0..100).for_each(|_| queue.send("spin", None)));
        config += &format!(
            "[pipelines.flood]\nfrom = \"sqs://flood\"\nto = \"flood\"\n{REDACT}\n[pipelines.loop]\nfrom = \"sqs://loop\"\nbodies = true\n"
        );
        config += r#"plugins = [{ path = "test-guests/scripted.wasm", config = { records = { spin = "loop" } } }]"#;
    }
    let (workspace, deleted) = (simulator.workspace(), Arc::new(Mutex::new(HashMap::new())));
    let log = deleted.clone();
    simulator
        .on_delete(move |body| _ = log.lock().unwrap().insert(body.to_owned(), Instant::now()));
    workspace.write("config", config);
    let running = workspace.start("run --config config");
    std::thread::sleep(Duration::from_secs(2));
    let send = |id: usize| {
        std::thread::sleep(Duration::from_millis(25));
        let event = simulator.put(&id.to_string(), ndjson(id..id + 1));
        simulator.send(&event);
        (event, Instant::now())
    };
    let sent: Vec<_> = (0..MESSAGES).map(send).collect();
    wait_until("the small tenant is done", || simulator.left() == (0, 0));
    running.stop(Signal::KILL);

    let files = simulator.bucket("logs", |bucket| bucket.under("small/"));
    let lines: Vec<_> =
        files.iter().flat_map(|(_, file)| penstock_tests::data::lines_of(file)).collect();
    assert!(sorted(ids(&lines)).into_iter().eq(0..MESSAGES));
    let busiest = simulator.state().calls.iter().map(|call| call.all_in_flight).max().unwrap();
    let flooded = simulator.calls("GetObject").len() - MESSAGES;
    assert!(busiest <= SLOTS && has_neighbours == (flooded > 0));
    let latencies =
        sorted(sent.iter().map(|(event, at)| deleted.lock().unwrap()[event] - *at).collect());
    let [median, tail] =
        [50, 99].map(|percent| latencies[MESSAGES * percent / 100].as_secs_f64() * 1e3);
    let name = if has_neighbours { "Beside a flood and a loop" } else { "Alone" };
    println!("| {name} | {median:.0} ms | {tail:.0} ms | {busiest} of {SLOTS} | {flooded} |");
    tail
}

pub fn run() -> Vec<Outcome> {
    println!(
        "| Small tenant | Median | p99 | Most calls in flight | The flood's objects |\n|---|---|---|---|---|"
    );
    let [alone, beside] = [false, true].map(measure);
    vec![Outcome::at_most("tenants: p99 beside bad neighbours, over alone", beside / alone, 2.0)]
}
