//! Both engines against an independent oracle, and S3 Select's ways of failing.

use penstock_tests::data::{ids, ndjson, sorted};
use penstock_tests::process::Workspace;
use penstock_tests::servers::{Server, python};
use penstock_tests::simulator::glue::table;
use penstock_tests::simulator::{Fault, Simulator};
use serde_json::json;

use crate::assert_each_once;
use crate::select::select;

/// Stores the same rows in each format, and prints queries with DuckDB's answers.
const ORACLE: &str = r#"
import boto3, duckdb, gzip, io, json, random, pyarrow as pa, pyarrow.parquet as pq
random.seed(5)
s3, glue = boto3.client("s3"), boto3.client("glue")
s3.create_bucket(Bucket="lake")
glue.create_database(DatabaseInput={"Name": "db"})
maybe = lambda values: random.choice([*values, None])
parts = [(2023, "eu"), (2023, "us"), (2024, "eu"), (2024, None), (None, "us")]
rows = [dict(id=n, status=maybe([200, 404, 500, 2023]), tag=maybe(["eu", "get", "put"]), yr=parts[n // 20][0], region=parts[n // 20][1]) for n in range(100)]
names = ["id", "status", "tag"]
def parquet(rows, group=None):
    file = io.BytesIO()
    schema = pa.schema([("id", pa.int64()), ("status", pa.int32()), ("tag", pa.string())])
    pq.write_table(pa.Table.from_pylist(rows, schema), file, use_dictionary=False, row_group_size=group)
    return file.getvalue()
lines = lambda line: lambda rows: "".join(line(row) + "\n" for row in rows).encode()
formats = {
    "pq": ("ParquetHiveSerDe", {}, parquet),
    "groups": ("ParquetHiveSerDe", {}, lambda rows: parquet(rows, 5)),
    "js": ("JsonSerDe", {}, lambda rows: gzip.compress(lines(lambda row: json.dumps({k: row[k] for k in names if row[k] is not None or row["id"] % 2}))(rows))),
    "lazy": ("LazySimpleSerDe", {"field.delim": "|"}, lines(lambda row: "|".join("\\N" if row[k] is None else str(row[k]) for k in names))),
    "csv": ("OpenCSVSerde", {}, lines(lambda row: f'{row["id"]},"{row["status"] or ""}"' + (f',"{row["tag"]}"' if row["tag"] else ""))),
}
for name, (serde, parameters, encode) in formats.items():
    columns = [{"Name": n, "Type": t} for n, t in zip(names, ["bigint", "int", "string"])]
    storage = lambda path: {"Columns": columns, "Location": f"s3://lake/{path}", "SerdeInfo": {"SerializationLibrary": serde, "Parameters": parameters}}
    keys = [{"Name": "yr", "Type": "int"}, {"Name": "region", "Type": "string"}]
    glue.create_table(DatabaseName="db", TableInput={"Name": name, "StorageDescriptor": storage(name), "PartitionKeys": keys})
    for n, values in enumerate(parts):
        s3.put_object(Bucket="lake", Key=f"{name}/{n}/data", Body=encode(rows[n * 20 : n * 20 + 20]))
        values = ["__HIVE_DEFAULT_PARTITION__" if value is None else str(value) for value in values]
        glue.create_partition(DatabaseName="db", TableName=name, PartitionInput={"Values": values, "StorageDescriptor": storage(f"{name}/{n}")})
def predicate(depth):
    pick = random.choice
    if depth and random.random() < 0.8:
        return pick([f"NOT ({predicate(depth - 1)})", *[f"({predicate(depth - 1)} {op} {predicate(depth - 1)})" for op in ["AND", "OR"]]])
    op = pick(["=", "<>", "<", ">="])
    return pick([f"status {op} {pick([200, 404, 500])}", f"id {op} {random.randrange(100)}", f"yr {op} {pick([2023, 2024])}",
        f"tag {op} 'get'", f"region {op} 'eu'", f"status {op} yr", "tag = region", "status IN (404, 500)", "yr NOT IN (2023, NULL)",
        f"{pick(['status', 'tag', 'yr', 'region'])} IS {pick(['', 'NOT'])} NULL"])
duckdb.register("t", pa.Table.from_pylist(rows))
for _ in range(4):
    sql = " UNION ALL ".join(f"SELECT {n} q, id, status, tag, yr FROM s3object WHERE {predicate(3)}" for n in range(10))
    answer = duckdb.sql(sql.replace("s3object", "t")).fetchall()
    print(json.dumps([sql, [",".join("" if cell is None else str(cell) for cell in row) for row in answer]]))
"#;

#[test]
fn both_engines_agree_with_duckdb_on_minio_with_motos_glue() {
    let Some((moto, minio)) = Server::moto().zip(Server::minio()) else { return };
    let workspace = Workspace::new(&moto.endpoint)
        .with("AWS_ENDPOINT_URL_S3", &minio.endpoint)
        .with("PENSTOCK_LOG", "debug");
    let Some(queries) = python(&workspace, ORACLE) else { return };
    for query in queries.lines() {
        let (sql, expected): (String, Vec<String>) = serde_json::from_str(query).unwrap();
        for (table, engine) in ["pq", "groups", "js", "lazy", "csv"]
            .into_iter()
            .flat_map(|table| [(table, "local"), (table, "s3-select")])
        {
            let run = select(
                &workspace,
                &sql,
                &format!("--table db.{table} --engine {engine} --output csv"),
            )
            .exits(0);
            assert_eq!(
                sorted(run.lines()[1..].to_vec()),
                sorted(expected.clone()),
                "{table} {engine} {sql}"
            );
            // MinIO's Select fails on a second row group.
            assert!(
                table == "groups" || !run.stderr.contains("SelectObjectContent failed"),
                "{table} was not read by Select: {}",
                run.stderr
            );
        }
    }
    let raw =
        select(&workspace, "SELECT count(*) FROM S3Object s", "--raw --table db.lazy --output csv");
    assert_eq!(raw.exits(0).lines(), ["20"; 5]);
    let given = r#"--raw --from s3://lake/js/0 --input-serialization '{"JSON":{"Type":"LINES"},"CompressionType":"GZIP"}'"#;
    assert_eq!(
        select(&workspace, "SELECT s.id FROM S3Object s LIMIT 1", given).exits(0).lines(),
        [r#"{"id":0}"#]
    );
}

fn one_object() -> Simulator {
    let simulator = Simulator::start(7);
    simulator.add_table(table("t", "id int", "", "JsonSerDe", json!({})), Vec::new());
    simulator.put("t/a", ndjson(0..200));
    simulator
}

#[test]
fn a_stream_that_stops_is_retried_or_read_locally_and_no_row_repeats() {
    let retried = [
        Fault::StopEvents(9, None),
        Fault::StopEvents(9, Some("InternalError")),
        Fault::CutBody(9000),
    ];
    let beyond_select = [(Fault::StopEvents(9, Some("OverMaxRecordSize")), 1)];
    for (fault, selects) in retried.map(|fault| (fault, 2)).into_iter().chain(beyond_select) {
        let simulator = one_object();
        simulator.set_faults(move |call, _| {
            (call.operation == "SelectObjectContent" && call.number == 0).then(|| fault.clone())
        });
        let run = select(
            &simulator.workspace(),
            "SELECT id FROM t WHERE id % 2 = 0",
            "--engine s3-select",
        )
        .exits(0);
        assert!(ids(&run.lines()).into_iter().eq((0..200).step_by(2)));
        assert_eq!(simulator.calls("SelectObjectContent").len(), selects);
    }
}

#[test]
fn a_retry_loses_no_row_to_the_bound_of_a_limit() {
    let simulator = one_object();
    let records = (100_000..200_000).chain(1..4).map(|id| format!("{{\"id\":{id}}}\n"));
    simulator.put("t/a", records.collect::<String>());
    simulator.set_faults(|call, _| {
        (call.operation == "SelectObjectContent" && call.number == 0)
            .then_some(Fault::StopEvents(1600, None))
    });
    let run = select(
        &simulator.workspace(),
        "SELECT id FROM t ORDER BY id LIMIT 3",
        "--engine s3-select",
    );
    assert_eq!(ids(&run.exits(0).lines()), [1, 2, 3]);
    assert_eq!(simulator.calls("SelectObjectContent").len(), 2);
}

#[test]
fn an_object_is_split_into_scan_ranges() {
    let simulator = one_object();
    assert_each_once(
        &select(&simulator.workspace(), "SELECT id FROM t", "--engine s3-select --scan-range 5KB")
            .exits(0)
            .lines(),
        200,
    );
    assert!(simulator.calls("SelectObjectContent").len() > 5);
}

#[test]
fn an_account_without_select_is_told_of_the_local_engine_and_raw_has_no_fallback() {
    let simulator = one_object();
    simulator.fail("SelectObjectContent", Fault::Error(405, "MethodNotAllowed"));
    select(&simulator.workspace(), "SELECT id FROM t", "--engine s3-select")
        .exits(1)
        .says(&["--engine local"]);
    simulator.fail("SelectObjectContent", Fault::StopEvents(3, Some("CastFailed")));
    select(&simulator.workspace(), "SELECT * FROM S3Object", "--raw --table t")
        .exits(1)
        .says(&["s3://logs/t/a", "CastFailed"]);
}
