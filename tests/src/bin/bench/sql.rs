//! Queries on MinIO, beside other engines that must give the same answers.

use penstock_tests::process::Workspace;
use penstock_tests::servers::{Server, tool};
use penstock_tests::tpch::Tpch;

use crate::clock::{timed, with_cpu};
use crate::peer;
use crate::report::Report;

const QUERIES: [(&str, &str, &str); 5] = [
    ("Filtered sum", "events", "SELECT sum(bytes) AS n FROM s3object WHERE status = 500"),
    ("One partition", "events", "SELECT sum(bytes) AS n FROM s3object WHERE day = 3"),
    ("Point look-up", "events", "SELECT bytes AS n FROM s3object WHERE id = 5432100"),
    (
        "Group-by",
        "events",
        "SELECT sum(bytes) AS n FROM s3object GROUP BY path ORDER BY n DESC LIMIT 1",
    ),
    (
        "Filter on gzip JSON",
        "logs",
        "SELECT count(*) AS n FROM s3object WHERE status = 500 AND bytes > 60000",
    ),
];

pub fn run(report: &mut Report) {
    scans(report);
    tpch(report);
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64)
}

fn tpch(report: &mut Report) {
    let tpch = Tpch::start("1").unwrap();
    report.table("TPC-H query, CPU | penstock | DuckDB | chdb | Over the better");
    let ratios = tpch.queries.iter().zip(1..).map(|(sql, number)| {
        let mut chdb_can = true;
        let subject = format!("CPU seconds for TPC-H query {number}");
        let [ours, duckdb, chdb] =
            report.measure(&subject, ["penstock", "DuckDB", "chdb"], 3, || {
                let (output, ours) =
                    with_cpu(|| tpch.workspace.command("select").arg(sql).output().unwrap());
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                let chdb = chdb_can.then(|| tpch.check("chdb", sql, &output.stdout).ok()).flatten();
                chdb_can = chdb.is_some();
                [
                    ours,
                    tpch.check("duckdb", sql, &output.stdout).unwrap(),
                    chdb.unwrap_or(f64::INFINITY),
                ]
            });
        let (shown, ratio) = (
            if chdb_can { format!("{chdb:.2} s") } else { "fails".into() },
            ours / duckdb.min(chdb),
        );
        report.row(format!("{number} | {ours:.2} s | {duckdb:.2} s | {shown} | {ratio:.2}"));
        ratio
    });
    let mean = geometric_mean(&ratios.collect::<Vec<_>>());
    report.at_most("CPU for TPC-H, over the better of DuckDB and chdb", mean, 1.1);
}

fn scans(report: &mut Report) {
    let minio = Server::minio().unwrap();
    let workspace = Workspace::new(&minio.endpoint).with("AWS_DEFAULT_REGION", "us-east-1");
    let python = |args: &[&str]| {
        let output = workspace
            .program(tool("peers/bin/python").unwrap())
            .arg(peer("queries.py"))
            .args(args)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    python(&["fill"]);
    report.table("Short query, time | penstock | chdb | polars | Over the faster");
    let ratios = QUERIES.map(|(name, table, sql)| {
        let [ours, chdb, polars] =
            report.measure(&format!("Seconds: {name}"), ["penstock", "chdb", "polars"], 7, || {
                let mut select = workspace
                    .command(&format!("select '{sql}' --from s3://lake/{table}/ --output csv"));
                let (output, ours) = timed(|| select.output().unwrap());
                assert!(output.status.success());
                let [chdb, polars] = ["chdb", "polars"].map(|engine| {
                    let theirs = python(&[engine, sql, table]);
                    let (seconds, answer) = theirs.split_once(' ').unwrap();
                    assert_eq!(format!("n\n{answer}").as_bytes(), output.stdout, "{engine}: {sql}");
                    seconds.parse().unwrap()
                });
                [ours, chdb, polars]
            });
        let ratio = ours / chdb.min(polars);
        report.row(format!("{name} | {ours:.3} s | {chdb:.3} s | {polars:.3} s | {ratio:.2}"));
        ratio
    });
    let mean = geometric_mean(&ratios);
    report.at_most("Time for short queries, over the faster of chdb and polars", mean, 0.85);
    report.headline(format!(
        "Five short queries on Parquet and gzip JSON | | {mean:.2} of the time of the faster of chdb and polars"
    ));
}
