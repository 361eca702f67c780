//! The benchmarks. Each checks its output, measures its peers in the same run, and says whether
//! its targets hold.

mod accumulator;
mod buffers;
mod bulk;
mod chart;
mod drain;
mod iceberg;
mod jq;
mod ledger;
mod memory;
mod parquet;
mod plugin;
mod small;
mod soak;
mod sql;
mod tenants;

use std::path::PathBuf;
use std::process::ExitCode;

/// A figure beside its target.
struct Outcome {
    label: &'static str,
    measured: f64,
    target: f64,
    is_floor: bool,
}

impl Outcome {
    fn at_least(label: &'static str, measured: f64, target: f64) -> Self {
        Self { label, measured, target, is_floor: true }
    }

    fn at_most(label: &'static str, measured: f64, target: f64) -> Self {
        Self { label, measured, target, is_floor: false }
    }

    /// 1 at the target, and more where it is beaten.
    fn score(&self) -> f64 {
        if self.is_floor { self.measured / self.target } else { self.target / self.measured }
    }
}

type Benchmark = fn() -> Vec<Outcome>;

const BENCHMARKS: [(&str, Benchmark); 16] = [
    ("drain", drain::run),
    ("small", small::run),
    ("inflate", bulk::inflate),
    ("redact", bulk::redact),
    ("jq", jq::run),
    ("parquet", parquet::run),
    ("iceberg", iceberg::run),
    ("ranges", bulk::ranges),
    ("sql", sql::run),
    ("start", small::start),
    ("memory", memory::run),
    ("accumulator", accumulator::run),
    ("buffers", buffers::run),
    ("tenants", tenants::run),
    ("plugin", plugin::run),
    ("soak", soak::run),
];

fn peer(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "peers", file].iter().collect()
}

/// The processor time, in seconds, of the programs that `work` runs to their end.
fn with_cpu<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let ticks = || {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        stat.rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let (before, output) = (ticks(), work());
    (output, (ticks() - before) / 100.0)
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = std::time::Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median of each figure. The contestants take turns, so that a slow spell of the machine meets all.
fn in_turns<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|figure| median(rounds.iter().map(|round| round[figure]).collect()))
}

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark `{unknown}`; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    let is_wanted = |name: &str| {
        if wanted.is_empty() { name != "soak" } else { wanted.iter().any(|wanted| wanted == name) }
    };
    let mut outcomes = Vec::new();
    for (name, run) in BENCHMARKS.into_iter().filter(|(name, _)| is_wanted(name)) {
        println!("## {name}\n");
        for outcome in run() {
            let (bound, verdict) = (
                if outcome.is_floor { "least" } else { "most" },
                if outcome.score() >= 1.0 { "holds" } else { "MISSED" },
            );
            println!(
                "\n{}: {:.2}, for at {bound} {}: {verdict}",
                outcome.label, outcome.measured, outcome.target
            );
            outcomes.push(outcome);
        }
        println!();
    }
    chart::update(&outcomes);
    if outcomes.iter().all(|outcome| outcome.score() >= 1.0) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
