//! The benchmarks. Each checks its output, measures its peers in the same run, and says whether
//! its target holds.

mod drain;
mod memory;

use std::process::ExitCode;

/// Returns whether the target holds.
type Benchmark = fn() -> bool;

const BENCHMARKS: [(&str, Benchmark); 2] = [("drain", drain::run), ("memory", memory::run)];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark `{unknown}`; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    let mut all_hold = true;
    for (name, run) in BENCHMARKS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("## {name}\n");
        let holds = run();
        println!("\nThe target {}.\n", if holds { "holds" } else { "is MISSED" });
        all_hold &= holds;
    }
    if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
