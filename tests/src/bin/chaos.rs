//! Runs seeded schedules of faults: `chaos [--replicas] COUNT FIRST_SEED`.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use penstock_tests::chaos::{replicas, schedule};

fn main() -> ExitCode {
    let mut args: Vec<String> = std::env::args().skip(1).collect();
    let has_replicas = args.extract_if(.., |arg| arg == "--replicas").count() > 0;
    // Schedules mostly wait, so several run at once.
    let (flag, count, at_once) = if has_replicas { (" --replicas", 200, 4) } else { ("", 52, 8) };
    let number = |position: usize, default| {
        args.get(position).map_or(Ok(default), |text| text.parse::<u64>())
    };
    let (Ok(count), Ok(first)) = (number(0, count), number(1, 0)) else {
        eprintln!("usage: cargo xtask chaos [--release] [--replicas] [COUNT [FIRST_SEED]]");
        return ExitCode::from(2);
    };
    let (next, failures) = (AtomicU64::new(first), AtomicU64::new(0));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < first + count
        {
            let result = std::panic::catch_unwind(|| match has_replicas {
                true => replicas::run(seed),
                false => schedule::run(seed),
            });
            if let Err(broken) = result.unwrap_or_else(|_| Err("the check panicked".into())) {
                println!(
                    "seed {seed}: {broken}; run it again with `cargo xtask chaos{flag} 1 {seed}`"
                );
                failures.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    let failures = failures.into_inner();
    println!("{count} schedules, {failures} failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
