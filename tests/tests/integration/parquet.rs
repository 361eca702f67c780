//! Parquet files in a folder, in S3 and in a Glue table whose schema changes.

use penstock_tests::data::{files, ndjson};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::{Server, python};
use penstock_tests::simulator::glue::table;
use penstock_tests::simulator::{Fault, Simulator};
use serde_json::json;

use crate::select::select;
use crate::{DRAIN, routing};

const PARQUET: &str = "--to out --to-format parquet";

#[test]
fn pyarrow_duckdb_and_an_older_polars_read_every_type_and_the_partitions() {
    let workspace = Workspace::offline();
    let schema = "id int, price decimal(6,2), ratio double, small float, ok boolean, at timestamp, day date
        tags array<string>, sizes map<string,bigint>, user struct<name:string,scores:array<double>>, raw binary, kind string";
    workspace.write("schema", schema);
    let full = r#"{"id":1,"price":"12.5","ratio":0.5,"small":-0.25,"ok":true,"at":"2026-01-02T05:04:05.5+02:00","day":"2026-01-02","tags":["a",null],"sizes":{"b":2},"user":{"name":"é","scores":[1.5]},"raw":"AAE=","kind":"x"}"#;
    workspace.write("in", [full, r#"{"id":2,"kind":"y"}"#].join("\n"));
    let read = r#"
import duckdb, polars, pyarrow.parquet as pq
assert polars.__version__.startswith("1.42")
by_arrow = pq.read_table("out").sort_by("id").to_pylist(maps_as_pydicts="strict")
by_duckdb = duckdb.sql("FROM 'out/*/*.parquet' ORDER BY id")
by_duckdb = [dict(zip(by_duckdb.columns, row)) for row in by_duckdb.fetchall()]
by_polars = polars.read_parquet("out").sort("id").to_dicts()
for row in by_polars:
    row["sizes"] = row["sizes"] and {entry["key"]: entry["value"] for entry in row["sizes"]}
assert by_arrow == by_duckdb == by_polars, (by_arrow, by_duckdb, by_polars)
assert polars.scan_parquet("out").filter(polars.col("small") < 0).collect().height == 1
print([str(value) for value in by_arrow[0].values()], [value for value in by_arrow[1].values() if value])"#;
    for codec in ["snappy", "zstd", "gzip", "none"] {
        drop(std::fs::remove_dir_all(workspace.path("out")));
        let route = routing(r#"{"route":"part={kind}"}"#);
        workspace
            .run(&format!("run --from in {PARQUET} --schema schema --compress {codec} {route}"))
            .exits(0);
        let Some(rows) = python(&workspace, read) else { return };
        assert_eq!(
            rows.trim(),
            r#"['1', '12.50', '0.5', '-0.25', 'True', '2026-01-02 03:04:05.500000', '2026-01-02', "['a', None]", "{'b': 2}", "{'name': 'é', 'scores': [1.5]}", "b'\\x00\\x01'", 'x', 'x'] [2, 'y', 'y']"#
        );
    }
}

#[test]
fn a_new_field_widens_later_files_and_a_misfit_is_a_reject() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    let flags = "--to s3://logs/out --to-format parquet --linger 0 --dead-letter dead";
    let running = workspace.start(&format!("run --from sqs://events --wait 1 {flags}"));
    let objects = [
        "{\"id\":1,\"n\":1}\n{\"id\":2,\"n\":2.5}",
        "{\"id\":3,\"tag\":{\"a\":[1]}}\n{\"id\":\"4\"}\n{\"id\":4.5}",
    ];
    for (key, object) in ["a", "b"].into_iter().zip(objects) {
        simulator.announce(key, object);
        wait_until("it is delivered", || simulator.left() == (0, 0));
    }
    (running.stop(Signal::TERM).exits(0).counts(&[("records_written", 3), ("dead_letters", 2)]))
        .says(&["id bigint, n double", "tag struct<a:array<bigint>>", "`id` does not hold"]);
    assert_eq!(
        workspace.run("run --from s3://logs/out --parallelism 1").exits(0).lines(),
        [r#"{"id":1,"n":1.0}"#, r#"{"id":2,"n":2.5}"#, r#"{"id":3,"n":null,"tag":{"a":[1]}}"#]
    );
}

#[test]
fn a_declared_schema_rejects_drops_or_adds_the_fields_that_it_lacks() {
    for (flag, exit, rows) in [
        ("", 3, &[r#"{"id":1}"#][..]),
        ("--drop-unknown-fields", 0, &[r#"{"id":1}"#, r#"{"id":2}"#]),
        ("--evolve-schema", 0, &[r#"{"id":1,"new":null}"#, r#"{"id":2,"new":true}"#]),
    ] {
        let workspace = Workspace::offline();
        workspace.write("schema", "id int");
        workspace.write("in", "{\"ID\":\"1\"}\n{\"id\":2,\"new\":true}");
        let command = format!("run --from in {PARQUET} --schema schema {flag}");
        assert_eq!(
            workspace.run(&format!("{command} --dry-run")).exits(exit).lines().len(),
            rows.len()
        );
        assert!(!workspace.path("out").exists());
        let run = workspace.run(&command).exits(exit);
        let dropped = if flag.contains("drop") { json!({"new": 1}) } else { json!({}) };
        assert_eq!(run.summary["dropped_fields"], dropped);
        assert_eq!(workspace.run("run --from out").exits(0).lines(), rows);
    }
}

#[test]
fn a_query_writes_its_own_types() {
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..5));
    let sql =
        "SELECT CAST(max(time) AS timestamp) AS at, avg(2) AS mean, count(*) AS n FROM s3object";
    select(&workspace, sql, &format!("--from in {PARQUET}")).exits(0);
    let read = "import pyarrow.parquet as pq; print(*pq.read_table('out').schema.types)";
    assert!(
        python(&workspace, read).is_none_or(|types| types.trim() == "timestamp[us] double int64")
    );
}

#[test]
fn records_with_a_key_each_of_a_wide_schema_stay_within_the_budget() {
    let workspace = Workspace::offline();
    workspace.write(
        "in",
        (0..30_000).map(|id| format!("{{\"k{}\":{id}}}\n", id % 1000)).collect::<String>(),
    );
    let mut running = workspace.start(&format!("run --from in {PARQUET} --memory 64MiB"));
    let peak = running.peak_rss();
    running.wait().exits(0).counts(&[("records_written", 30_000)]);
    // As arrays they would take 240 MB.
    assert!(
        peak < 200 << 20 && files(&workspace.path("out")).len() == 1,
        "the peak was {} MiB",
        peak >> 20
    );
}

fn with_table(columns: &str) -> Simulator {
    let simulator = Simulator::start(7);
    set_columns(&simulator, columns);
    simulator
}

fn set_columns(simulator: &Simulator, columns: &str) {
    simulator.add_table(table("t", columns, "", "ParquetHiveSerDe", json!({})), Vec::new());
}

fn rows(workspace: &Workspace) -> Vec<String> {
    select(workspace, "SELECT * FROM t ORDER BY id", "").exits(0).lines()
}

#[test]
fn a_column_that_is_added_in_glue_gets_the_very_next_record() {
    for flag in ["", "--drop-unknown-fields"] {
        let simulator = with_table("id int");
        let workspace = simulator.workspace();
        let running = workspace.start(&format!(
            "run --from sqs://events --wait 1 --to glue://default/t --linger 0 {flag}"
        ));
        for (key, object) in [("a", r#"{"id":1}"#), ("b", r#"{"id":2,"new":"x"}"#)] {
            simulator.announce(key, object);
            wait_until("it is delivered", || simulator.left() == (0, 0));
            set_columns(&simulator, "new string, id int");
        }
        running.stop(Signal::TERM).exits(0).counts(&[("fields_dropped", 0)]);
        assert_eq!(rows(&workspace), [r#"{"new":null,"id":1}"#, r#"{"new":"x","id":2}"#]);
    }
}

#[test]
fn a_catalog_that_fails_is_not_asked_for_each_batch() {
    let simulator = with_table("id int");
    (0..30).for_each(|id| {
        drop(simulator.put(&format!("in/{id}"), format!(r#"{{"id":{id},"new{id}":1}}"#)))
    });
    simulator.set_faults(|call, _| {
        (call.operation == "GetTable" && call.number > 0)
            .then_some(Fault::Error(500, "InternalServiceException"))
    });
    let run = simulator.workspace().run(
        "run --from s3://logs/in/ --to glue://default/t --drop-unknown-fields --parallelism 1",
    );
    run.exits(0).counts(&[("records_written", 30), ("fields_dropped", 30)]);
    assert_eq!(simulator.calls("GetTable").len(), 2);
}

#[test]
fn a_column_that_another_writer_adds_first_keeps_its_type() {
    let simulator = with_table("id int");
    simulator.announce("a", "{\"id\":1,\"code\":7,\"Mine\":{\"a\":1}}\n{\"id\":2,\"flag\":3}");
    simulator.set_faults(|call, state| {
        if (&*call.operation, call.number) == ("UpdateTable", 0) {
            state.put_table(table(
                "t",
                "id int, code string, flag boolean",
                "",
                "ParquetHiveSerDe",
                json!({}),
            ));
        }
        ((&*call.operation, call.number) == ("UpdateTable", 1)).then_some(Fault::LoseReply)
    });
    let (workspace, command) =
        (simulator.workspace(), format!("{DRAIN} --to glue://default/t --evolve-schema"));
    workspace.run(&format!("{command} --dry-run")).exits(0);
    assert!(simulator.calls("UpdateTable").is_empty());
    let run = workspace.run(&format!("{command} --dead-letter dead")).exits(0);
    run.counts(&[("records_written", 1), ("dead_letters", 1)]).says(&["`flag`"]);
    assert_eq!(rows(&workspace), [r#"{"id":1,"code":"7","flag":null,"mine":{"a":1}}"#]);
}

#[test]
fn moto_gets_the_new_columns_in_the_table_and_its_partition_and_loses_nothing_else() {
    let Some(moto) = Server::moto() else { return };
    let workspace = Workspace::new(&moto.endpoint);
    let set_up = r#"
import boto3
boto3.client("s3").create_bucket(Bucket="lake")
glue = boto3.client("glue")
glue.create_database(DatabaseInput={"Name": "db"})
columns = [{"Name": "id", "Type": "varchar(9)", "Comment": "kept"}, {"Name": "user", "Type": "struct<a:int>"}]
storage = {"Columns": columns, "Location": "s3://lake/t", "SerdeInfo": {"SerializationLibrary": "ParquetHiveSerDe"}}
table = {"Name": "t", "Description": "kept", "Parameters": {"a": "kept"}, "StorageDescriptor": storage}
glue.create_table(DatabaseName="db", TableInput=table | {"PartitionKeys": [{"Name": "p", "Type": "int"}]})"#;
    let Some(_) = python(&workspace, set_up) else { return };
    let route = routing(r#"{"route":"{p}"}"#);
    for record in [r#"{"id":1,"p":1}"#, r#"{"id":2,"p":1,"user":{"b":0.5},"New":[]}"#] {
        workspace.write("in", record);
        (workspace
            .run(&format!("run --from in --to glue://db/t --evolve-schema {route}"))
            .exits(0))
        .says(&["sets a route, which the output `glue://db/t` ignores"]);
    }
    let read = r#"
import boto3
glue = boto3.client("glue")
table = glue.get_table(DatabaseName="db", Name="t")["Table"]
columns = table["StorageDescriptor"]["Columns"]
assert columns == glue.get_partition(DatabaseName="db", TableName="t", PartitionValues=["1"])["Partition"]["StorageDescriptor"]["Columns"]
print(*(column["Name"] + " " + column["Type"] for column in columns), columns[0]["Comment"], table["Description"], table["Parameters"]["a"])"#;
    assert_eq!(
        python(&workspace, read).unwrap().trim(),
        "id varchar(9) user struct<a:int,b:double> new array<string> kept kept kept"
    );
    assert_eq!(
        select(&workspace, "SELECT p, new FROM db.t WHERE id > 1", "").exits(0).lines(),
        [r#"{"p":1,"new":[]}"#]
    );
}

#[test]
fn a_bucketed_table_is_not_written_to_and_digits_are_no_time() {
    let simulator = with_table("id int, at timestamp, day date");
    simulator
        .announce("a", "{\"id\":1,\"at\":\"20260102\"}\n{\"id\":2,\"day\":\"2026\"}\n{\"id\":3}");
    let mut bucketed = table("b", "id int", "", "ParquetHiveSerDe", json!({}));
    bucketed["StorageDescriptor"]["BucketColumns"] = json!(["id"]);
    simulator.add_table(bucketed, Vec::new());
    let workspace = simulator.workspace();
    workspace.run(&format!("{DRAIN} --to glue://default/b")).exits(1).says(&["bucketed"]);
    workspace
        .run(&format!("{DRAIN} --to glue://default/t --dead-letter dead"))
        .exits(0)
        .counts(&[("dead_letters", 2)]);
    assert_eq!(rows(&workspace), [r#"{"id":3,"at":null,"day":null}"#]);
}

#[test]
fn mistakes_that_would_mislead_a_reader_are_named() {
    let simulator = Simulator::start(7);
    simulator.add_table(table("web", "id bigint", "", "ParquetHiveSerDe", json!({})), Vec::new());
    let workspace = simulator.workspace();
    workspace.write("in", "{\"id\":1}\n");
    let into_the_table = "run --from in --to glue://default/web --dead-letter s3://logs/web/dead/";
    workspace.run(into_the_table).exits(2).says(&["lies within the table"]);
    workspace.run("run --from in --to out.parquet").exits(0).says(&["`--to-format parquet`"]);
    let routed = r#"run --from in --to out --to-format parquet --jq 'route("id=7")'"#;
    workspace.run(routed).exits(0).says(&["`id` names both a partition and a column"]);
}
