//! The benchmarks. Each checks its output, measures its peers in the same run, and says whether
//! its targets hold. A run of all of them rewrites the figures in the manual.

mod accumulator;
mod buffers;
mod bulk;
mod clock;
mod drain;
mod iceberg;
mod jq;
mod ledger;
mod memory;
mod parquet;
mod plugin;
mod ranges;
mod report;
mod small;
mod soak;
mod sql;
mod start;
mod tenants;
mod workload;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use penstock_tests::figures;
use penstock_tests::process::in_target;
use report::Report;
use serde_json::{Value, json};

type Benchmark = fn(&mut Report);

const BENCHMARKS: [(&str, Benchmark); 15] = [
    ("small", small::run),
    ("bulk", bulk::run),
    ("jq", jq::run),
    ("parquet", parquet::run),
    ("iceberg", iceberg::run),
    ("ranges", ranges::run),
    ("sql", sql::run),
    ("plugin", plugin::run),
    ("drain", drain::run),
    ("start", start::run),
    ("memory", memory::run),
    ("accumulator", accumulator::run),
    ("buffers", buffers::run),
    ("tenants", tenants::run),
    ("soak", soak::run),
];

fn peer(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "peers", file].iter().collect()
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// The benchmarks, with when and where they ran.
fn results(benchmarks: &[Value]) -> Value {
    let field = |file: &str, name: &str| {
        let fields = std::fs::read_to_string(file).unwrap();
        let mut fields = fields.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("unknown", |it| it.1.trim()).to_owned()
    };
    let [name, family, model] =
        ["model name", "cpu family", "model"].map(|it| field("/proc/cpuinfo", it));
    let memory: u64 = field("/proc/meminfo", "MemTotal").trim_end_matches(" kB").parse().unwrap();
    let date = Command::new("date").args(["-u", "+%F"]).output().unwrap().stdout;
    json!({
        "date": String::from_utf8_lossy(&date).trim(),
        "processor": format!("{name} (family {family}, model {model})"),
        "cores": cores(), "memory_gib": memory >> 20, "benchmarks": benchmarks,
    })
}

fn store(path: &Path, results: &Value) {
    std::fs::write(path, format!("{results:#}\n")).unwrap();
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
    let (mut benchmarks, latest) = (Vec::new(), in_target("bench-results.json"));
    for (name, run) in BENCHMARKS.into_iter().filter(|(name, _)| is_wanted(name)) {
        println!("## {name}\n");
        let mut report = Report::default();
        run(&mut report);
        println!("{}", figures::tables(benchmarks.push_mut(report.into_json(name))));
        store(&latest, &results(&benchmarks));
    }
    println!("Each round's figures are in {}.", latest.display());
    if wanted.is_empty() {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        // As they are read back, since a float may not survive that to its last digit.
        let stored = serde_json::from_slice(&std::fs::read(&latest).unwrap()).unwrap();
        std::fs::copy(latest, checkout.join(figures::RESULTS)).unwrap();
        for (path, content) in figures::pages(checkout, &stored) {
            std::fs::write(path, content).unwrap();
        }
    }
    let mut targets = benchmarks.iter().flat_map(|it| it["targets"].as_array().unwrap());
    ExitCode::from(u8::from(targets.any(|target| figures::score(target) < 1.0)))
}
