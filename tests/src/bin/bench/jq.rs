//! `--jq` beside `zcat | jq -c`, on the same files with the same programs.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use penstock_tests::data::usual_gzip;
use penstock_tests::process::Workspace;

use crate::clock::with_cpu;
use crate::report::Report;
use crate::start;
use crate::workload::{self, checksum, cloudtrail_event};

const OBJECTS: usize = 128;

/// The checksum of what it prints, and its CPU seconds.
fn measure(command: &mut Command) -> (u64, f64) {
    with_cpu(|| {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::with_capacity(1 << 20, child.stdout.take().unwrap()).split(b'\n');
        let sum = lines.fold(0_u64, |sum, line| sum.wrapping_add(checksum(&line.unwrap())));
        assert!(child.wait().unwrap().success() && sum != 0);
        sum
    })
}

/// Our CPU over theirs.
fn compare(report: &mut Report, name: &str, object: &[u8], program: &str) -> f64 {
    let (workspace, packed) = (Workspace::offline(), usual_gzip(object));
    (0..OBJECTS).for_each(|number| workspace.write(&format!("in/{number}.gz"), &packed));
    let (our_sum, ours) = measure(workspace.command("run --from in --jq").arg(program));
    let (their_sum, theirs) = measure(workspace.program("bash").args([
        "-c",
        r#"set -o pipefail; zcat in/* | jq -c "$0""#,
        program,
    ]));
    assert_eq!(our_sum, their_sum);
    report.note(name, ["penstock: CPU seconds", "zcat and jq: CPU seconds"], [ours, theirs]);
    report.row(format!("{name} | {ours:.1} | {theirs:.1}"));
    ours / theirs
}

pub fn run(report: &mut Report) {
    let [millis, _] = start::measure(report, "Starting", None, "--jq '.env = 1'");
    report.table("Program | penstock, CPU seconds | `zcat` and `jq`");
    let set = compare(
        report,
        "Set one field in the service logs",
        &workload::object(),
        r#".env = "prod""#,
    );
    let rename = r#"select(.readOnly == false and .userIdentity.type == "AssumedRole") | .actor = .userIdentity.arn | del(.userIdentity.arn)"#;
    let events = workload::lines(&mut (0..), cloudtrail_event);
    let filter =
        compare(report, "Filter records like CloudTrail's, and rename a field", &events, rename);
    report.at_most("CPU to set a field, over jq's", set, 0.5);
    report.at_most("CPU to filter and rename, over jq's", filter, 0.5);
    report.at_most("Milliseconds to the first record", millis, 200.0);
}
