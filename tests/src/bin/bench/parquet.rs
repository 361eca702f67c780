//! gzip NDJSON to zstd Parquet, beside DuckDB and polars. All three infer the schema, and their
//! files must hold the same rows.

use penstock_tests::data::files;
use penstock_tests::events::event;
use penstock_tests::process::Workspace;
use penstock_tests::servers::tool;

use crate::clock::with_cpu;
use crate::peer;
use crate::report::Report;
use crate::workload::{cloudtrail_event, fill};

const MEMORY_MIB: u64 = 512;

/// Our CPU seconds, those over the faster peer's, and our peak of memory in MiB. `columns` are compared.
fn compare(
    report: &mut Report,
    name: &str,
    record: fn(usize) -> String,
    columns: &str,
) -> [f64; 3] {
    let (workspace, mut peak) = (Workspace::offline(), 0);
    fill(&workspace, record);
    let python = |args: &[&str]| {
        let mut command = workspace.program(tool("peers/bin/python").unwrap());
        let output = command.arg(peer("to_parquet.py")).args(args).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let [ours, duckdb, polars] = report.measure(
        name,
        ["penstock: CPU seconds", "DuckDB: CPU seconds", "polars: CPU seconds"],
        3,
        || {
            drop(std::fs::remove_dir_all(workspace.path("ours")));
            let flags = format!("--to-format parquet --compress zstd --memory {MEMORY_MIB}MiB");
            let (_, ours) = with_cpu(|| {
                let mut running = workspace.start(&format!("run --from in --to ours {flags}"));
                peak = peak.max(running.peak_rss());
                running.wait().exits(0)
            });
            let [duckdb, polars] =
                ["duckdb", "polars"].map(|peer| python(&[peer]).trim().parse().unwrap());
            [ours, duckdb, polars]
        },
    );
    let folders = ["ours", "duckdb", "polars"];
    let sums = folders.map(|folder| python(&["sum", folder, columns]));
    assert!(sums.iter().all(|sum| *sum == sums[0]), "{sums:?}");
    let sizes = folders.map(|folder| {
        files(&workspace.path(folder))
            .iter()
            .map(|file| file.metadata().unwrap().len())
            .sum::<u64>()
            >> 20
    });
    let (ratio, peak) = (ours / duckdb.min(polars), peak >> 20);
    report.row(format!(
        "{name} | {ours:.1} s, {} MiB | {duckdb:.1} s, {} MiB | {polars:.1} s, {} MiB | {peak} MiB",
        sizes[0], sizes[1], sizes[2]
    ));
    [ours, ratio, peak as f64]
}

pub fn run(report: &mut Report) {
    report.table("Records | penstock: CPU, output | DuckDB | polars | penstock's peak RSS");
    let columns = r#"id, level, service, message, trace_id, sampled, tags, client.ip, client.port,
        client.geo.city, client.geo.lon, "user".email, "user".roles, "user".team, http.path, http.status,
        http.millis, http.headers.user_agent, http.headers.etag, error.message, error.stack,
        [it.span_id || it.name || it.millis FOR it IN spans], [it.attributes.peer FOR it IN spans]"#;
    let [cpu, logs, logs_peak] = compare(report, "Service logs", event, columns);
    let columns = "eventName, errorCode, userIdentity.arn, resources[2].ARN, readOnly";
    let [_, trail, trail_peak] = compare(report, "Like CloudTrail's", cloudtrail_event, columns);
    report.at_most("CPU for service logs, over the faster peer's", logs, 1.0);
    report.at_most("CPU for CloudTrail, over the faster peer's", trail, 1.0);
    report.at_most("Peak RSS in MiB", logs_peak.max(trail_peak), MEMORY_MIB as f64);
    report.headline(format!(
        "gzip NDJSON to Parquet | {cpu:.1} CPU seconds a GiB | {logs:.2} of the CPU of the faster of DuckDB and polars"
    ));
}
