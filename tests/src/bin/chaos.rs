//! Runs seeded schedules of faults: `chaos COUNT FIRST_SEED [BINARY]`.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

/// Schedules mostly wait.
const AT_ONCE: usize = 8;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number = |position: usize, default| {
        args.get(position).map_or(Ok(default), |text| text.parse::<u64>())
    };
    let (Ok(count), Ok(first)) = (number(0, 48), number(1, 0)) else {
        eprintln!("usage: cargo xtask chaos [--release] [COUNT [FIRST_SEED]]");
        return ExitCode::from(2);
    };
    let (next, failures) = (AtomicU64::new(first), AtomicU64::new(0));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < first + count
        {
            let result = std::panic::catch_unwind(|| {
                penstock_tests::chaos::run(seed, args.get(2).map(Into::into))
            });
            if let Err(broken) = result.unwrap_or_else(|_| Err("the check panicked".into())) {
                println!("seed {seed}: {broken}; run it again with `cargo xtask chaos 1 {seed}`");
                failures.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let failures = failures.into_inner();
    println!("{count} schedules, {failures} failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
