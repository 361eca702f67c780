//! Sorts, joins and aggregates that are larger than their memory, and how little a scan reads for them.

use penstock_tests::data::ids;
use penstock_tests::process::Workspace;
use penstock_tests::servers::{Server, python};
use penstock_tests::simulator::Simulator;
use penstock_tests::simulator::glue::{partition, table};
use penstock_tests::tpch::Tpch;
use serde_json::json;

use crate::select::select;

/// Prints each query of `QUERIES` with DuckDB's answer.
const ORACLE: &str = r#"
import duckdb, json
duckdb.sql("""COPY (SELECT i id, (hash(i) % 1000000)::bigint ts, md5(i::text) || md5((-i)::text) trace,
    CASE WHEN i % 7 > 0 THEN i // 2 END pair, CASE WHEN i % 10 > 0 THEN 0 ELSE i END skewed,
    DATE '2026-01-01' + (i % 30)::int AS day FROM range(ROWS) t(i)) TO 't.parquet' (ROW_GROUP_SIZE 50000)""")
for sql in QUERIES:
    rows = duckdb.sql(sql.replace("s3object", "'t.parquet'")).fetchall()
    print(json.dumps([sql, [",".join("" if cell is None else str(cell) for cell in row) for row in rows]]))
"#;

fn agree_with_duckdb(rows: usize, memories: &[&str], queries: &[&str]) {
    let workspace = Workspace::offline();
    let script =
        ORACLE.replace("ROWS", &rows.to_string()).replace("QUERIES", &json!(queries).to_string());
    for line in python(&workspace, &script).iter().flat_map(|answers| answers.lines()) {
        let (sql, expected): (String, Vec<String>) = serde_json::from_str(line).unwrap();
        for memory in memories {
            let run = select(&workspace, &sql, &format!("--from t.parquet --output csv {memory}"));
            assert!(
                run.status == Some(0) && run.lines()[1..] == expected,
                "{sql} {memory}: {}",
                run.stderr
            );
        }
    }
}

#[test]
fn a_sort_of_parquet_finishes_at_any_memory() {
    agree_with_duckdb(
        400_000,
        &["", "--memory 64MiB"],
        &["SELECT * FROM s3object ORDER BY ts, id"],
    );
}

/// Text of few values is stored in a dictionary, here also within a struct.
#[test]
fn a_sort_of_dictionaries_finishes() {
    let workspace = Workspace::offline();
    let script = r#"
import duckdb
duckdb.sql("""COPY (SELECT *, {'a': a, 'b': b, 'c': c} AS nested FROM (SELECT i id, md5(i::text) trace,
    'the first long word ' || i % 2 a, 'the second long word ' || i % 3 b, 'the third long word ' || i % 4 c
    FROM range(300000) t(i))) TO 't.parquet' (ROW_GROUP_SIZE 50000)""")
print([id for id, in duckdb.sql("SELECT id FROM 't.parquet' ORDER BY trace").fetchall()])"#;
    let Some(expected) = python(&workspace, script) else { return };
    let expected: Vec<usize> = serde_json::from_str(&expected).unwrap();
    for columns in ["a, b, c", "nested"] {
        let sql = format!("SELECT id, {columns} FROM s3object ORDER BY trace");
        let run = select(&workspace, &sql, "--from t.parquet --memory 64MiB").exits(0);
        assert!(ids(&run.lines()) == expected, "{sql}");
    }
}

#[test]
fn aggregates_windows_and_long_limits_spill() {
    agree_with_duckdb(
        150_000,
        &["--memory 16MiB"],
        &[
            "SELECT count(*), sum(n), max(t) FROM (SELECT trace t, sum(ts) n FROM s3object GROUP BY trace)",
            "SELECT count(DISTINCT trace), count(DISTINCT pair), sum(ts) FROM s3object",
            "SELECT id, trace FROM s3object ORDER BY trace LIMIT 100000",
            "SELECT sum(n * ts) FROM (SELECT ts, row_number() OVER (PARTITION BY id % 3 ORDER BY trace) n FROM s3object)",
        ],
    );
}

/// With this much memory a query has two partitions, whose sorts must be merged.
#[test]
fn a_long_limit_in_a_subquery_keeps_its_order() {
    agree_with_duckdb(
        400_000,
        &["--memory 33MiB"],
        &[
            "SELECT sum(id), max(t) FROM (SELECT id, repeat(trace, 2) t FROM s3object ORDER BY t LIMIT 300000)",
        ],
    );
}

#[test]
fn guards_bounds_and_repeated_names_leave_a_query_valid() {
    agree_with_duckdb(
        100,
        &[""],
        &[
            "SELECT count(*) FROM s3object GROUP BY ROLLUP (skewed <> 0 AND 90 / skewed >= 3) ORDER BY 1",
            "SELECT count(*) FROM (SELECT c > 0 AND 100 / c > 15 FROM (SELECT count(*) c FROM s3object GROUP BY skewed) UNION SELECT true)",
            "SELECT a.id, c.* FROM s3object a JOIN s3object b ON a.id = b.pair JOIN (SELECT id k FROM s3object) c ON k = a.id ORDER BY id",
            "SELECT count(*) FROM s3object WHERE id IN (SELECT pair FROM s3object) AND DATE '2026-02-01' - day < 20",
            "SELECT count(*) FROM (SELECT day FROM s3object WHERE id IN (SELECT pair FROM s3object) LIMIT 99) WHERE DATE '2026-02-01' - day < 20",
        ],
    );
}

#[test]
fn every_kind_of_join_spills_with_null_and_skewed_keys() {
    let join = |kind| {
        format!(
            "SELECT count(*), count(a.id), sum(b.ts), max(a.trace), min(b.trace) FROM s3object a {kind}"
        )
    };
    let joins = [
        "JOIN s3object b ON a.trace = b.trace",
        "LEFT JOIN s3object b ON a.id = b.pair AND a.ts < b.ts",
        "RIGHT JOIN s3object b ON a.skewed = b.id",
        "FULL JOIN s3object b ON a.pair = b.id + 70000",
    ]
    .map(join);
    let others = [
        "SELECT count(*), max(trace) FROM s3object WHERE trace IN (SELECT trace FROM s3object WHERE ts % 9 > 0)",
        "SELECT count(*), max(trace) FROM s3object a WHERE NOT EXISTS (SELECT 1 FROM s3object b WHERE b.pair = a.id AND b.trace > a.trace)",
        "SELECT count(*), max(trace) FROM s3object WHERE id NOT IN (SELECT pair FROM s3object)",
        "SELECT count(*), max(trace) FROM s3object WHERE pair NOT IN (SELECT ts FROM s3object)",
        "SELECT count(*) FROM (SELECT pair, trace FROM s3object EXCEPT SELECT pair, trace FROM s3object WHERE id % 2 = 0)",
    ];
    agree_with_duckdb(
        100_000,
        &["--memory 8MiB"],
        &[&joins.each_ref().map(String::as_str)[..], &others].concat(),
    );
}

#[test]
fn tpch_gives_duckdbs_answers_in_little_memory() {
    let Some(tpch) = Tpch::start("0.02") else { return };
    for sql in &tpch.queries {
        let run = select(&tpch.workspace, sql, "--memory 16MiB").exits(0);
        tpch.check("duckdb", sql, &run.stdout).unwrap_or_else(|error| panic!("{sql}{error}"));
    }
}

#[test]
fn join_keys_and_the_bound_of_a_limit_reduce_the_reads() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    let script = r#"
import boto3, io, pyarrow as pa, pyarrow.parquet as pq
file = io.BytesIO()
pq.write_table(pa.table({"id": range(400_000)}), file, row_group_size=10_000, compression="none")
boto3.client("s3").put_object(Bucket="logs", Key="big/a", Body=file.getvalue())"#;
    let Some(_) = python(&workspace, script) else { return };
    let days = (0..40).map(|day| {
        simulator.put(&format!("days/{day}/a"), format!("{{\"id\":{day}}}"));
        partition(&[&day.to_string()], &format!("s3://logs/days/{day}"))
    });
    simulator.add_table(table("days", "id int", "day int", "JsonSerDe", json!({})), days.collect());
    simulator.add_table(table("big", "id bigint", "", "ParquetHiveSerDe", json!({})), Vec::new());
    simulator.add_table(table("few", "n int", "", "JsonSerDe", json!({})), Vec::new());
    simulator.put("few/a", "{\"n\":17}");
    for (sql, expected, most_reads) in [
        ("SELECT id FROM big JOIN few ON id = n", 17, 4),
        ("SELECT id FROM few JOIN big ON id = n", 17, 4),
        ("SELECT id FROM days JOIN few ON day = n", 17, 2),
        ("SELECT id FROM big ORDER BY id LIMIT 1", 0, 20),
        ("SELECT id FROM big ORDER BY id DESC LIMIT 1", 399_999, 20),
    ] {
        let before = simulator.calls("GetObject").len();
        assert_eq!(ids(&select(&workspace, sql, "").exits(0).lines()), [expected]);
        let reads = simulator.calls("GetObject").len() - before;
        assert!(reads <= most_reads, "{sql} takes {reads} reads");
    }
}

#[test]
fn glue_filters_a_large_table_unless_it_refuses_to() {
    let simulator = Simulator::start(7);
    let values = |n: usize| [format!("2026-01-{:02}", n % 20 + 1), (n / 20).to_string()];
    let part = |[day, shard]: [String; 2]| {
        partition(&[&day, &shard], &format!("s3://logs/t/{day}/{shard}"))
    };
    let t = table("t", "id int", "day string, shard int", "JsonSerDe", json!({}));
    simulator.add_table(t.clone(), (0..100_000).map(values).map(part).collect());
    simulator.put("t/2026-01-07/9/a", "{\"id\":1}");
    let count = |condition: &str| {
        let (before, sql) =
            (simulator.calls("GetPartitions").len(), format!("SELECT id FROM t WHERE {condition}"));
        assert_eq!(ids(&select(&simulator.workspace(), &sql, "").exits(0).lines()), [1], "{sql}");
        simulator.calls("GetPartitions").len() - before
    };
    for condition in [
        "day = '2026-01-07' AND shard = 9",
        "day BETWEEN '2026-01-06' AND '2026-01-07' AND shard < 10 AND id > 0",
        "shard IN (9, 11, 13, 15) AND (day >= '2026-01-20' OR day = '2026-01-07')",
        "shard = 9 AND (day = 'x'' OR 1 = 1' OR id = 1)",
    ] {
        assert_eq!(count(condition), 2, "{condition}");
    }
    let odd = ["2026-01-07".into(), "__HIVE_DEFAULT_PARTITION__".into()];
    simulator.add_table(t, (0..3000).map(values).chain([odd]).map(part).collect());
    assert!(count("shard = 9") > 2);

    // moto parses expressions too, and must keep the same partition.
    let Some(moto) = Server::moto() else { return };
    let script = r#"
import boto3
glue, keys = boto3.client("glue"), [{"Name": "day", "Type": "string"}, {"Name": "shard", "Type": "int"}]
glue.create_database(DatabaseInput={"Name": "d"})
glue.create_table(DatabaseName="d", TableInput={"Name": "t", "PartitionKeys": keys})
for shard in "9", "10":
    glue.create_partition(DatabaseName="d", TableName="t", PartitionInput={"Values": ["2026-01-07", shard]})
for text in TEXTS:
    print(*(it["Values"][1] for it in glue.get_partitions(DatabaseName="d", TableName="t", Expression=text)["Partitions"]))"#;
    let script = script.replace("TEXTS", &json!(simulator.state().expressions).to_string());
    assert_eq!(python(&Workspace::new(&moto.endpoint), &script).unwrap(), "9\n".repeat(4));
}
