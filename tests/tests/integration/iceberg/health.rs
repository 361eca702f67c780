//! What other engines find in a table that penstock has written.

use penstock_tests::data::{ndjson, record};
use penstock_tests::lake::Catalog;
use penstock_tests::process::{Signal, wait_until};
use serde_json::json;

use super::Lake;
use crate::select::select;

const SCHEMA: &str = "id bigint, small int, ok boolean, ratio double, half float, price decimal(9,2), name string, \
    blob binary, day date, ts timestamp, tags array<string>, counts map<string,int>, who struct<city:string,age:int>";

/// The last row has only an id.
fn rows() -> String {
    let long = "é".repeat(40);
    let rows = [
        json!({"id": 0, "small": -11, "ok": true, "ratio": -0.5, "half": 1.5, "price": -10.65, "name": "a/b c=%", "blob": "AP8=",
            "day": "1969-12-31", "ts": "1969-12-31T23:59:59.999999Z", "tags": ["x"], "counts": {"a": 1}, "who": {"city": "Oslo", "age": 3}}),
        json!({"id": 1, "small": 34, "ok": false, "ratio": "NaN", "half": 2.5, "price": 14.2, "name": long, "blob": "AAEC",
            "day": "2026-01-02", "ts": "2026-01-02T03:04:05+01:00", "tags": [], "counts": {}, "who": {"city": "Rome"}}),
        json!({"id": 2}),
    ];
    rows.map(|row| format!("{row}\n")).concat()
}

#[test]
fn each_type_is_read_back_and_each_transform_and_bound_prunes_rightly() {
    for partitions in [
        "ok",
        "name,small,day,ts,price,who.city",
        "year(ts),month(day)",
        "month(ts),year(day)",
        "day(ts),day(day)",
        "hour(ts),bucket(7,day)",
        "bucket(5,id),bucket(5,name),bucket(5,price),bucket(5,ts),bucket(5,small)",
        "truncate(10,small),truncate(3,name),truncate(50,price),truncate(2,id)",
    ] {
        let lake = Lake::new(Catalog::Folder);
        lake.workspace.write("schema", SCHEMA);
        lake.load(&rows(), &format!("--schema schema --partition-by {partitions}")).exits(0);
        let first = "0 | -11 | true | -0.5 | 1.5 | -10.65 | a/b c=% | \\x00\\xFF | 1969-12-31 | 1969-12-31 23:59:59.999999 | [x] | {a=1} | {'city': Oslo, 'age': 3}";
        lake.answers("id = 0", "from t", &[first]);
        for (filter, id) in [
            ("small = -11 and name = 'a/b c=%' and ratio < 0", "0"),
            ("ts = '1969-12-31T23:59:59.999999' and day = '1969-12-31'", "0"),
            (&format!("name = '{}' and small = 34 and price = 14.20", "é".repeat(40)), "1"),
            ("ts = '2026-01-02T02:04:05' and day = '2026-01-02' and half > 2 and id = 1", "1"),
            ("name is null and ts is null and small is null", "2"),
        ] {
            let answers = lake.table.query(&lake.simulator, filter, "select id from t");
            // DuckDB looks for a time before 1970 in the wrong month and day.
            for rows in answers.iter().flatten().take(if filter.contains("1969") { 1 } else { 2 }) {
                assert_eq!(rows, &[id], "{partitions}: {filter}");
            }
            let sql = format!("SELECT id FROM s3object WHERE {filter}");
            let own = select(&lake.workspace, &sql, &format!("--from {}", lake.table.url));
            assert_eq!(
                own.exits(0).lines(),
                [format!("{{\"id\":{id}}}")],
                "{partitions}: {filter}"
            );
        }
    }
}

#[test]
fn each_column_has_counts_and_bounds() {
    let lake = Lake::new(Catalog::Glue);
    lake.announce(5..25);
    lake.drain("").exits(0);
    let (schema, files) =
        (lake.metadata().current_schema().clone(), lake.table.files(&lake.simulator.state()));
    let id = schema.field_id_by_name("id").unwrap();
    let bounds = [files[0].lower_bounds(), files[0].upper_bounds()];
    assert_eq!(bounds.map(|bounds| bounds[&id].to_string()), ["5", "24"]);
    for field in schema.as_struct().fields() {
        assert!(bounds.iter().all(|bounds| bounds.contains_key(&field.id)), "{}", field.name);
        assert_eq!(
            (files[0].value_counts()[&field.id], files[0].null_value_counts()[&field.id]),
            (20, 0)
        );
    }
}

#[test]
fn many_batches_make_one_commit_with_files_near_the_target_size() {
    let lake = Lake::new(Catalog::Rest);
    (0..40).for_each(|number| drop(lake.announce(number * 500..(number + 1) * 500)));
    lake.start("run --from s3://logs/in/ --batch-size 64KiB --file-size 200KiB").wait().exits(0);
    let files = lake.table.files(&lake.simulator.state());
    let sizes = Vec::from_iter(files.iter().map(|file| file.file_size_in_bytes() >> 10));
    let odd = sizes.iter().filter(|size| !(120..=260).contains(*size)).count();
    assert!(sizes.len() > 2 && odd <= 1, "{sizes:?}");
    assert_eq!(lake.metadata().snapshots().len(), 1);
    lake.has_each_once(20_000);
}

#[test]
fn manifests_are_merged_and_only_our_own_snapshots_expire_unless_asked() {
    let lake = Lake::new(Catalog::Glue);
    lake.load(&record(0), "").exits(0);
    let foreign = lake.metadata().current_snapshot_id().unwrap();
    lake.edit(|json| {
        json["snapshots"][0]["summary"] = json!({"operation": "append"});
        json["properties"]["history.expire.max-snapshot-age-ms"] = "1".into();
    });
    let running = lake.start("run --from sqs://events --linger 0");
    for id in 1..36 {
        lake.announce(id..id + 1);
        wait_until("it is delivered", || lake.simulator.left() == (0, 0));
    }
    running.stop(Signal::TERM).exits(0);
    lake.has_each_once(36);
    assert!(lake.table.manifests(&lake.simulator.state()).len() < 16);
    assert!(
        lake.metadata().snapshots().len() < 5 && lake.metadata().snapshot_by_id(foreign).is_some()
    );
    lake.load(&record(36), "--expire-snapshots 1s").exits(0);
    assert!(lake.metadata().snapshot_by_id(foreign).is_none());
    lake.has_each_once(37);
}

#[test]
fn a_new_field_is_rejected_dropped_or_made_a_column() {
    for catalog in [Catalog::Glue, Catalog::Rest] {
        let lake = Lake::new(catalog);
        lake.load(r#"{"id":0,"who":{"age":1}}"#, "").exits(0);
        let wide = |id| {
            json!({"id": id, "who": {"age": 2, "city": "Oslo"}, "list": [{"n": 5}]}).to_string()
        };
        lake.load(&wide(1), "").exits(3).says(&["--evolve-schema"]);
        lake.load(&wide(1), "--drop-unknown-fields").exits(0);
        lake.load(&wide(2), "--evolve-schema").exits(0).says(&["new or wider columns"]);
        let rows = ["0 | null | null", "1 | null | null", "2 | Oslo | 5"];
        lake.answers("true", "select id, who.city, list[1].n from t order by id", &rows);
    }
}

#[test]
fn a_partition_that_can_not_be_made_is_refused_before_the_table_is_made() {
    let lake = Lake::new(Catalog::Folder);
    lake.workspace.write("schema", "id bigint, ratio double");
    let lines = String::from_utf8(ndjson(0..1)).unwrap();
    for (partitions, words) in [
        ("day(ts)", "no such column"),
        ("day(id)", "`id`"),
        ("bucket(4,ratio)", "`ratio`"),
        ("bucket(0,id)", "bucket("),
        ("week(id)", "day("),
    ] {
        lake.load(&lines, &format!("--schema schema --partition-by {partitions}"))
            .exits(2)
            .says(&[words]);
    }
    lake.workspace.write("config", format!("[pipelines.p]\nfrom = '-'\nto = '{}'\ncreate_table = true\nschema = 'schema'\npartition_by = ['bucket(4, id)', 'ts']", lake.table.url));
    lake.workspace.run("check config").exits(2).says(&["no such column"]);
    for partitions in ["day(tss)", "status,nope", "bucket(4,ip.inner)"] {
        lake.load(&lines, &format!("--partition-by {partitions}"))
            .exits(1)
            .says(&["none of the first records"]);
    }
    assert!(!lake.workspace.path("lake").exists());
}

#[test]
fn settings_that_a_table_does_not_follow_are_named() {
    let lake = Lake::new(Catalog::Folder);
    lake.load(r#"{"id":0,"who":{"at":"2026-01-02T03:04:05Z"}}"#, "--partition-by day(who.at)")
        .exits(0);
    lake.workspace.write("schema", "id string");
    lake.load(r#"{"id":1}"#, "--schema schema --partition-by id")
        .exits(0)
        .says(&["`id string`", "its own partitions"]);
    lake.workspace.run("run --from schema --to lake/web").exits(0).says(&["--to iceberg://"]);
    let packed = penstock_tests::data::gzip("{\"id\":2}\n");
    lake.simulator.announce("in/cut", packed[..packed.len() - 4].to_vec());
    lake.drain("").exits(3).says(&["again from a new upload"]);
}

#[test]
fn no_partition_value_holds_up_a_commit() {
    let lake = Lake::new(Catalog::Folder);
    lake.workspace.write("schema", "id bigint, day date, ts timestamp");
    lake.load(r#"{"id":0}"#, "--schema schema --partition-by day,ts").exits(0);
    lake.edit(|json| json["schemas"][0]["fields"][2]["type"] = "timestamptz".into());
    let lines =
        "{\"id\":1,\"ts\":\"1969-12-31T23:59:59.5Z\"}\n{\"id\":2,\"day\":\"+300000-01-01\"}\n";
    lake.load(lines, "--dead-letter dead").exits(0).counts(&[("dead_letters", 1)]);
    assert_eq!(lake.ids(), [0, 1]);
    lake.edit(|json| json["schemas"][0]["fields"][2]["type"] = "uuid".into());
    lake.load(lines, "").exits(1).says(&["is a UUID"]);
}

#[test]
fn partitions_that_are_too_fine_for_the_memory_are_an_error() {
    let lake = Lake::new(Catalog::Folder);
    let lines = String::from_iter((0..100_000).map(|id| format!("{{\"id\":{id}}}\n")));
    let run = lake.load(&lines, "--partition-by id --memory 128MiB --delivery-deadline 1s");
    run.exits(1).says(&["coarser partitions"]);
}
