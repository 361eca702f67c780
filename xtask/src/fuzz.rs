//! Coverage-guided fuzzing with libFuzzer, on the stable compiler. It needs a C++ compiler.

use std::ffi::OsString;
use std::fs::{self, File};
use std::process::Command;

use crate::{Result, cargo, run, target, wrapper};

const TARGETS: [&str; 7] =
    ["json", "framers", "sniffer", "parquet", "notifications", "replies", "checkpoints"];
const COVERAGE: [&str; 6] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Copt-level=1",
];
/// Limits on one input's time and size and on the process's memory.
const LIBFUZZER_FLAGS: [&str; 4] =
    ["-timeout=10", "-rss_limit_mb=1024", "-max_len=8192", "-print_final_stats=1"];

/// The compiler's command, with the coverage counters that guide libFuzzer.
pub fn rustc(compiler: OsString, words: Vec<OsString>) -> Command {
    let is_instrumented =
        std::env::var("CARGO_CRATE_NAME").is_ok_and(|name| name != "penstock_tests");
    let mut command = Command::new(compiler);
    command
        .args(words)
        .args(COVERAGE.into_iter().chain(["--cfg=fuzzing"]).filter(|_| is_instrumented));
    command
}

/// `args` are the seconds for each target, and the targets. Both can be left out.
pub fn all(args: &[&str]) -> Result {
    let seconds = args.first().and_then(|seconds| seconds.parse::<u32>().ok());
    let names = &args[usize::from(seconds.is_some())..];
    if let Some(unknown) = names.iter().find(|name| !TARGETS.contains(name)) {
        return Err(
            format!("there is no target `{unknown}`; choose from {}", TARGETS.join(", ")).into()
        );
    }
    let mut build =
        cargo(&["build", "--workspace", "--bin", "fuzz", "--features", "penstock-tests/fuzz"]);
    wrapper::build("fuzz", &mut build)?;

    let mut failed = Vec::new();
    for name in TARGETS.into_iter().filter(|name| names.is_empty() || names.contains(name)) {
        let folder = target().join("fuzz").join(name);
        let (corpus, log) = (folder.join("corpus"), folder.join("log"));
        fs::create_dir_all(&corpus)?;
        let mut command = Command::new(target().join("debug/fuzz"));
        command.env("FUZZ_TARGET", name).env("FUZZ_CORPUS", &corpus).stderr(File::create(&log)?);
        command
            .arg(&corpus)
            .args(LIBFUZZER_FLAGS)
            .arg(format!("-max_total_time={}", seconds.unwrap_or(600)));
        let passed = run(command.arg(format!("-artifact_prefix={}/", folder.display()))).is_ok();
        let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let last = text.lines().rfind(|line| line.contains(" cov: ")).unwrap_or_default();
        println!("{name}: {} {last}", if passed { "no fault found" } else { "FAILED" });
        failed.extend((!passed).then(|| log.display().to_string()));
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(format!("see {}, which name the inputs", failed.join(" and ")).into())
    }
}
