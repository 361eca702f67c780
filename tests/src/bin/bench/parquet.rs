//! gzip NDJSON to zstd Parquet, beside DuckDB and polars. All three infer the schema, and their
//! files must hold the same rows.

use std::io::Write;

use penstock_tests::data::{files, record};
use penstock_tests::process::Workspace;
use penstock_tests::servers::tool;

use crate::jq::event;
use crate::{Outcome, in_turns, peer, with_cpu};

const OBJECTS: usize = 64;
const OBJECT_BYTES: usize = 16 << 20;
const MEMORY_MIB: u64 = 512;

/// Each object has records of its own, since repeats would flatter a dictionary.
pub fn fill(workspace: &Workspace, line: fn(u64) -> String) {
    let mut ids = 0..;
    for number in 0..OBJECTS {
        let mut lines = Vec::new();
        while lines.len() < OBJECT_BYTES {
            lines.extend(ids.next().map(line).unwrap().bytes());
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&lines).unwrap();
        workspace.write(&format!("in/{number:02}.ndjson.gz"), encoder.finish().unwrap());
    }
}

/// Our CPU over that of the faster peer, and our peak of memory in MiB. `columns` are compared.
fn compare(name: &str, line: fn(u64) -> String, columns: &str) -> (f64, f64) {
    let (workspace, mut peak) = (Workspace::offline(), 0);
    fill(&workspace, line);
    let python = |args: &[&str]| {
        let mut command = workspace.program(tool("peers/bin/python").unwrap());
        let output = command.arg(peer("to_parquet.py")).args(args).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let [ours, duckdb, polars] = in_turns(3, || {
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
    });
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
    println!(
        "| {name} | {ours:.1} s, {} MiB | {duckdb:.1} s, {} MiB | {polars:.1} s, {} MiB | {ratio:.2} | {peak} MiB |",
        sizes[0], sizes[1], sizes[2]
    );
    (ratio, peak as f64)
}

pub fn run() -> Vec<Outcome> {
    println!("| Records | penstock: CPU, output | DuckDB | polars | Over the faster | Peak RSS |");
    println!("|---|---|---|---|---|---|");
    let flat =
        compare("Flat", |id| record(id as usize) + "\n", "id, ip, path, status, bytes, trace");
    let nested = compare(
        "Nested",
        event,
        "eventName, errorCode, userIdentity.arn, resources[2].ARN, readOnly",
    );
    vec![
        Outcome::at_most("parquet: CPU for flat records, over the faster peer's", flat.0, 1.0),
        Outcome::at_most("parquet: CPU for nested records, over the faster peer's", nested.0, 1.0),
        Outcome::at_most("parquet: peak RSS in MiB", flat.1.max(nested.1), MEMORY_MIB as f64),
    ]
}
