//! Queries on MinIO, beside chdb and polars. All three must give the same answer.

use penstock_tests::process::Workspace;
use penstock_tests::servers::{Server, tool};

use crate::{Outcome, in_turns, peer, timed};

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

pub fn run() -> Vec<Outcome> {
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
    println!("| Query | penstock | chdb | polars | Over the faster |\n|---|---|---|---|---|");
    let ratios = QUERIES.map(|(name, table, sql)| {
        let [ours, chdb, polars] = in_turns(7, || {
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
        println!(
            "| {name} | {ours:.3} s | {chdb:.3} s | {polars:.3} s | {:.2} |",
            ours / chdb.min(polars)
        );
        ours / chdb.min(polars)
    });
    vec![Outcome::at_most(
        "sql: time, over the faster of chdb and polars",
        ratios.iter().product::<f64>().powf(0.2),
        1.0,
    )]
}
