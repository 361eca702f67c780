//! Notifications and objects of many kinds, through the binary. The host's own tests have the
//! table of formats.

use penstock_tests::data::{gzip, ids, ndjson, sorted};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::python;
use penstock_tests::simulator::{Simulator, event, in_sns_envelope};
use serde_json::json;

use crate::{DRAIN, assert_each_once, scripted};

fn bridged(key: &str) -> String {
    let detail = json!({"bucket": {"name": "logs"}, "object": {"key": key}});
    json!({"source": "aws.s3", "detail-type": "Object Created", "detail": detail}).to_string()
}

#[test]
fn one_queue_mixes_shapes_formats_and_regions() {
    let simulator = Simulator::start(7);
    simulator.announce("a b+c%=é.csv", "id;name\n007;Zoë\n");
    simulator.put("trail+1.gz", gzip(r#"{"Records":[{"n":1},{"n":2}]}"#));
    simulator.send(&in_sns_envelope(r#"{"s3Bucket":"logs","s3ObjectKey":["trail+1.gz"]}"#));
    simulator.send(&in_sns_envelope("CloudTrail validation message."));
    simulator.put("fdr/1", zstd::encode_all(&br#"{"n":3}{"n":4}"#[..], 1).unwrap());
    simulator.put("fdr/2", "[INFO] five");
    simulator.send(r#"{"bucket":"logs","files":[{"path":"fdr/1"},{"path":"fdr/2"}]}"#);
    simulator.announce("folder/", "");
    let far = simulator.bucket("far", |bucket| {
        bucket.region = Some("ap-south-1");
        bucket.put("key", "far away")
    });
    simulator.send(&event("far", "key", &far));
    let run = simulator.workspace().run(DRAIN).exits(0);
    let run = run.counts(&[("messages_deleted", 6), ("messages_skipped", 2)]);
    let expected =
        r#"[INFO] five|far away|{"id":"007","name":"Zoë"}|{"n":1}|{"n":2}|{"n":3}|{"n":4}"#;
    assert_eq!(sorted(run.lines()).join("|"), expected);
}

#[test]
fn an_eventbridge_key_is_tried_as_it_stands_and_then_decoded() {
    let simulator = Simulator::start(7);
    for key in ["a+b", "a b", "c d"] {
        simulator.put(key, key);
    }
    ["a+b", "c+d"].into_iter().for_each(|key| simulator.send(&bridged(key)));
    assert_eq!(sorted(simulator.workspace().run(DRAIN).exits(0).lines()), ["a+b", "c d"]);
}

#[test]
fn a_repeated_event_is_deleted_unread_but_a_new_upload_is_not() {
    let simulator = Simulator::start(7);
    let running = simulator.workspace().start("run --from sqs://events --wait 1");
    let (first, second) = (simulator.put("key", "same"), simulator.put("key", "same"));
    for message in [&first, &first, &second, &bridged("key"), &bridged("key")] {
        simulator.send(message);
        wait_until("it is deleted", || simulator.left() == (0, 0));
    }
    let run = running.stop(Signal::TERM).exits(0).counts(&[("objects_repeated", 1)]);
    assert_eq!(run.lines(), ["same"; 4]);
}

#[test]
fn patterns_choose_keys_and_their_formats() {
    let simulator = Simulator::start(7);
    for key in ["in/a.json", "in/raw/b.json", "in/c.tmp", "other/d.json"] {
        simulator.announce(key, format!(r#"{{"items":["{key}"]}}"#));
    }
    let flags = "--include in/* --exclude *.tmp --format json:items --format-rule */raw/*=text";
    let expected = [r#""in/a.json""#, r#"{"items":["in/raw/b.json"]}"#];
    for command in [DRAIN, "run --from s3://logs"] {
        let run = simulator.workspace().run(&format!("{command} {flags}")).exits(0);
        assert_eq!(sorted(run.counts(&[("objects_skipped", 2)]).lines()), expected);
    }
    assert_eq!(simulator.left(), (0, 0));
}

#[test]
fn what_can_not_be_read_fails_only_its_own_message_and_names_the_cure() {
    let simulator = Simulator::start(7);
    simulator.queue("events", |queue| queue.has_redrive = false);
    simulator.announce("good", ndjson(0..3));
    simulator.announce("bad-line", [ndjson(3..4), b"{oops\n".to_vec(), ndjson(4..5)].concat());
    simulator.announce("a.zip", &b"PK\x03\x04\x14\0"[..]);
    simulator.announce("numbers.csv", "1,2\n3,4\n");
    let run = simulator.workspace().run(DRAIN).exits(3).says(&[
        "s3://logs/bad-line: 1 rejected, first record 2",
        "s3://logs/a.zip: it is a zip archive",
        "--csv-header",
        "no redrive policy and there is no `--dead-letter`",
    ]);
    assert_each_once(&run.lines(), 5);
    assert_eq!(simulator.left(), (3, 0));
}

#[test]
fn a_plugin_is_told_the_format() {
    let workspace = Workspace::offline();
    workspace.write("a.csv", "name\nAl\n");
    let describe = scripted(r#"{"records":{"Al":"describe"}}"#);
    let lines = workspace.run(&format!("run --from a.csv {describe}")).exits(0).lines();
    assert!(lines[0].contains("a.csv csv 0"), "{lines:?}");
}

#[test]
fn pyarrows_nested_types_become_json() {
    let workspace = Workspace::offline();
    let script = r#"
import datetime as dt, decimal, pyarrow as pa, pyarrow.parquet as pq
table = pa.table({
    "id": pa.array([2**63 + 1, None], pa.uint64()),
    "price": [decimal.Decimal("1.10"), None],
    "day": [dt.date(2026, 1, 2), None],
    "time": pa.array([dt.datetime(9999, 12, 31, 1, 2, 3), None], pa.timestamp("us")),
    "kind": pa.array(["a", None]).dictionary_encode(),
    "items": [[{"n": 1, "tags": ["x", None]}], []],
    "map": pa.array([[("k", [1.5])], None], pa.map_(pa.string(), pa.list_(pa.float64()))),
})
for codec in ["none", "snappy", "gzip", "zstd", "brotli", "lz4"]:
    pq.write_table(table, codec, compression=codec, row_group_size=1)
pq.write_table(table, "spark", use_deprecated_int96_timestamps=True, store_schema=False)
"#;
    let Some(_) = python(&workspace, script) else { return };
    let expected = [
        r#"{"id":9223372036854775809,"price":1.10,"day":"2026-01-02","time":"9999-12-31T01:02:03","kind":"a","items":[{"n":1,"tags":["x",null]}],"map":{"k":[1.5]}}"#,
        r#"{"id":null,"price":null,"day":null,"time":null,"kind":null,"items":[],"map":null}"#,
    ];
    for name in ["none", "snappy", "gzip", "zstd", "brotli", "lz4", "spark"] {
        assert_eq!(
            workspace.run(&format!("run --from {name}")).exits(0).lines(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn large_parquet_is_read_a_row_group_at_a_time_and_also_from_a_stream() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    let script = r#"
import pyarrow as pa, pyarrow.parquet as pq
table = pa.table({"id": range(4000), "text": [f"{n:01000}" for n in range(4000)]})
pq.write_table(table, "large", compression="none", row_group_size=1000)
"#;
    let Some(_) = python(&workspace, script) else { return };
    let file = std::fs::read(workspace.path("large")).unwrap();
    simulator.announce("plain", file.clone());
    assert!(ids(&workspace.run(DRAIN).exits(0).lines()).into_iter().eq(0..4000));
    let gets = simulator.calls("GetObject");
    assert_eq!(gets.len(), 1 + 1 + 4, "the start, the footer and each row group");
    assert!(gets[1..].iter().all(|get| get.headers.contains_key("if-match")));

    simulator.announce("packed", gzip(&file));
    assert!(ids(&workspace.run(DRAIN).exits(0).lines()).into_iter().eq(0..4000));
    workspace.write("cut", &file[..file.len() - 1]);
    workspace.run("run --from cut").exits(3).says(&["truncated"]);
}
