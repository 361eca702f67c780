//! Ten minutes of steady work with faults and reloads. Nothing may grow.

use std::time::{Duration, Instant};

use penstock_tests::data::{gzip, ndjson};
use penstock_tests::http::get;
use penstock_tests::process::{Signal, wait_until};
use penstock_tests::servers::free_port;
use penstock_tests::simulator::{Fault, Simulator};

use crate::report::{Report, median};

const MINUTES: u64 = 10;

pub fn run(report: &mut Report) {
    let (simulator, port) = (Simulator::start(1), free_port());
    simulator.state().latency = Duration::from_millis(5);
    simulator.set_faults(|_, state| {
        [Fault::LoseReply, Fault::Error(500, "InternalError")]
            .get(state.random.usize(..200))
            .cloned()
    });
    // Without a sequencer it is read each time, and fills no window of repeats.
    let event = simulator.put("key", gzip(ndjson(0..20))).replace("sequencer", "none");
    let plugin = r#"--plugin guests/redact.wasm --plugin-config '{"fields":["ip"]}'"#;
    let running = simulator.workspace().start(&format!(
        "run --from sqs://events --to out --wait 1 --linger 1s --metrics 127.0.0.1:{port} {plugin}"
    ));
    wait_until("it runs", || get(port, "/ready").is_some_and(|(status, _)| status == 200));
    let sample = || {
        let metrics = get(port, "/metrics").unwrap().1;
        let tasks = metrics
            .lines()
            .find_map(|line| line.strip_prefix("penstock_tasks "))
            .unwrap()
            .parse()
            .unwrap();
        let files = std::fs::read_dir(format!("/proc/{}/fd", running.child.id())).unwrap().count();
        [running.status("VmRSS:") as f64 / 1024.0, tasks, files as f64]
    };
    report.table("Minute | RSS in MiB | Tasks | Open files");
    let minute = |number| {
        let (start, mut samples) = (Instant::now(), Vec::new());
        running.signal(Signal::HUP);
        while start.elapsed() < Duration::from_secs(60) {
            (0..10).for_each(|_| simulator.send(&event));
            std::thread::sleep(Duration::from_millis(100));
            samples.push(sample());
        }
        simulator.state().calls.clear();
        let medians =
            [0, 1, 2].map(|part| median(samples.iter().map(|sample| sample[part]).collect()));
        report.note(&format!("Minute {number}"), ["RSS in MiB", "tasks", "open files"], medians);
        report.row(format!("{number} | {:.1} | {} | {}", medians[0], medians[1], medians[2]));
        medians
    };
    let minutes: Vec<_> = (1..=MINUTES).map(minute).collect();
    wait_until("the queue is empty", || simulator.left() == (0, 0));
    let (run, sent) = (
        running.stop(Signal::TERM).exits(0),
        simulator.queue("events", |queue| queue.receive_counts.len()),
    );
    assert!(run.summary["records_written"].as_u64().unwrap() >= 20 * sent as u64);
    let (early, late) = minutes[1..].split_at(minutes.len() / 2 - 1);
    let level = |minutes: &[[f64; 3]], part: usize| {
        median(minutes.iter().map(|minute| minute[part]).collect())
    };
    let growth = [0, 1, 2]
        .map(|part| level(late, part) / level(early, part))
        .into_iter()
        .fold(0.0, f64::max);
    report.at_most("The worst growth of memory, tasks and files", growth, 1.15);
}
