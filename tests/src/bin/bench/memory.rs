//! Whether memory stays within bounds, and time in proportion, as objects grow.

use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use penstock_tests::data::ndjson;
use penstock_tests::hostile::{CASES, MAX_RSS_MIB};
use penstock_tests::simulator::Simulator;

use crate::clock::{timed, with_cpu};
use crate::report::Report;

const LARGE_BYTES: usize = 1 << 30;
/// Of ten times the input.
const MAX_SLOWDOWN: f64 = 12.0;
const STALL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Lines,
    Array,
    OneLine,
    Stalled,
}

pub fn run(report: &mut Report) {
    large_objects(report);
    hostile_input(report);
}

fn hostile_input(report: &mut Report) {
    report.table("Input that is larger than it looks | Peak RSS | At ten times | CPU | At ten times | Ratio | Refused after");
    let (mut most_rss, mut worst_ratio, mut latest_refusal) = (0, 0.0_f64, 0.0_f64);
    for case in CASES {
        let [(rss, cpu, refusal), (more_rss, more_cpu, later_refusal)] = [10, 100].map(|tenths| {
            let prepared = case.prepare(tenths);
            let ((rss, seconds), cpu) = with_cpu(|| timed(|| prepared.run()));
            most_rss = most_rss.max(rss.saturating_sub(prepared.plugin_mib()));
            // The kernel counts in hundredths of a second.
            (rss, cpu.max(0.01), if prepared.is_refused() { seconds } else { 0.0 })
        });
        let (ratio, refusal) = (more_cpu / cpu, refusal.max(later_refusal));
        (worst_ratio, latest_refusal) = (worst_ratio.max(ratio), latest_refusal.max(refusal));
        let refusal = if refusal > 0.0 { format!("{refusal:.2} s") } else { String::new() };
        let names =
            ["peak RSS in MiB", "the same at ten times", "CPU seconds", "the same at ten times"];
        report.note(case.name, names, [rss as f64, more_rss as f64, cpu, more_cpu]);
        report.row(format!(
            "{} | {rss} MiB | {more_rss} MiB | {cpu:.2} s | {more_cpu:.2} s | {ratio:.1} | {refusal}",
            case.name
        ));
    }
    report.at_most(
        "Peak RSS for such input, less a plugin's limit, in MiB",
        most_rss as f64,
        MAX_RSS_MIB as f64,
    );
    report.at_most("CPU for ten times such input, over once", worst_ratio, MAX_SLOWDOWN);
    report.at_most("Seconds to refuse input that passes a limit", latest_refusal, 1.0);
}

fn large_objects(report: &mut Report) {
    report.table(
        "One large object | Peak RSS at 102 MiB | At 1 GiB | Time at 102 MiB | At 1 GiB | Ratio",
    );
    let workloads = [
        ("NDJSON", Workload::Lines),
        ("One JSON array", Workload::Array),
        ("One line, refused", Workload::OneLine),
        ("NDJSON, timed after its pipe has stalled for 10 s", Workload::Stalled),
    ];
    let results = workloads.map(|(name, workload)| {
        let (mut small, mut large) = (0, 0);
        let [short, long] =
            report.measure(name, ["seconds at 102 MiB", "seconds at 1 GiB"], 3, || {
                let [(small_rss, short), (large_rss, long)] =
                    [LARGE_BYTES / 10, LARGE_BYTES].map(|bytes| measure(workload, bytes));
                (small, large) = (small.max(small_rss >> 20), large.max(large_rss >> 20));
                [short, long]
            });
        let ratio = long / short;
        report.row(format!(
            "{name} | {small} MiB | {large} MiB | {short:.2} s | {long:.2} s | {ratio:.1}"
        ));
        [large as f64, ratio]
    });
    let worst = |part: usize| results.iter().map(|result| result[part]).fold(0.0, f64::max);
    report.at_most("Peak RSS for 1 GiB, in MiB", worst(0), MAX_RSS_MIB as f64);
    report.at_most("Time for 1 GiB, over 102 MiB", worst(1), MAX_SLOWDOWN);
}

/// Peak RSS, and seconds.
fn measure(workload: Workload, bytes: usize) -> (u64, f64) {
    let block = ndjson(0..5000);
    let blocks = if workload == Workload::OneLine { 0 } else { bytes.div_ceil(block.len()) };
    let object = match workload {
        Workload::Lines | Workload::Stalled => block.repeat(blocks),
        Workload::OneLine => vec![b'x'; bytes],
        Workload::Array => {
            let elements = String::from_utf8_lossy(&block).replace('\n', ",").repeat(blocks);
            format!("[{}]", elements.trim_end_matches(',')).into_bytes()
        }
    };
    let simulator = Simulator::start(1);
    simulator.put("object", object);
    let workspace = simulator.workspace();
    let command = "run --from s3://logs/object --memory 64MiB";
    let mut running = workspace.start_with(command, |command| command.stdout(Stdio::piped()));
    let mut pipe = running.child.stdout.take().unwrap();
    let stall = if workload == Workload::Stalled { STALL } else { Duration::ZERO };
    let start = Instant::now() + stall;
    let reader = std::thread::spawn(move || {
        std::thread::sleep(stall);
        let mut read = vec![0; block.len()];
        for _ in 0..blocks {
            pipe.read_exact(&mut read).unwrap();
            assert!(read == block);
        }
        assert_eq!(pipe.read(&mut read).unwrap(), 0);
    });
    let rss = running.peak_rss();
    let seconds = start.elapsed().as_secs_f64();
    reader.join().unwrap();
    running.wait().exits(if workload == Workload::OneLine { 3 } else { 0 });
    (rss, seconds)
}
