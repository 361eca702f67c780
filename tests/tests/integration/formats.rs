//! Notifications and objects of many kinds, through the binary. The host's own tests have the
//! table of formats.

use penstock_tests::data::{gzip, ids, ndjson, sorted};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::python;
use penstock_tests::simulator::{Simulator, event, in_sns_envelope};
use serde_json::json;

use crate::{DRAIN, assert_each_once, scripted};

fn eventbridge_event(key: &str) -> String {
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
    ["a+b", "c+d"].into_iter().for_each(|key| simulator.send(&eventbridge_event(key)));
    assert_eq!(sorted(simulator.workspace().run(DRAIN).exits(0).lines()), ["a+b", "c d"]);
}

#[test]
fn a_repeated_event_is_deleted_unread_but_a_new_upload_is_not() {
    let simulator = Simulator::start(7);
    let running = simulator.workspace().start("run --from sqs://events --wait 1");
    let (first, second) = (simulator.put("key", "same"), simulator.put("key", "same"));
    for message in [&first, &first, &second, &eventbridge_event("key"), &eventbridge_event("key")] {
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
fn what_can_not_be_read_fails_only_its_own_message_and_names_the_fix() {
    let simulator = Simulator::start(7);
    simulator.queue("events", |queue| queue.has_redrive = false);
    simulator.announce("good", ndjson(0..3));
    simulator.announce("bad-line", [ndjson(3..4), b"{oops\n".to_vec(), ndjson(4..5)].concat());
    simulator.announce("a.zip", &b"PK\x03\x04\x14\0"[..]);
    simulator.announce("numbers.csv", "one,2\n3,4\n");
    let run = simulator.workspace().run(DRAIN).exits(3).says(&[
        "s3://logs/bad-line: 1 rejected, first record 2",
        "s3://logs/a.zip: its zip data is truncated",
        "--csv-header",
        "no redrive policy and there is no `--dead-letter`",
    ]);
    assert_each_once(&run.lines(), 5);
    assert_eq!(simulator.left(), (3, 0));
}

#[test]
fn a_request_to_confirm_a_subscription_stays_and_is_named() {
    let simulator = Simulator::start(7);
    simulator.queue("events", |queue| queue.has_redrive = false);
    simulator.send(r#"{"Type":"SubscriptionConfirmation","Token":"hush","SubscribeURL":"http://127.0.0.1:1/hush"}"#);
    let run = simulator
        .workspace()
        .run(DRAIN)
        .exits(3)
        .says(&["request to confirm this queue's subscription"]);
    assert!(!run.stderr.contains("hush"));
    assert_eq!(simulator.left(), (1, 0));
}

#[test]
fn archives_and_blocks_that_others_wrote_are_read() {
    let workspace = Workspace::offline();
    let script = r#"
import io, os, zipfile, pyarrow as pa
os.mkdir("in")
lines = lambda start: "".join(f'{{"id":{n}}}\n' for n in range(start, start + 20000)).encode()
class Pipe(io.RawIOBase):
    def __init__(self, name): self.write = open(name, "wb", buffering=0).write
for number, (target, method) in enumerate([(str, 0), (str, 8), (Pipe, 0), (Pipe, 8)]):
    with zipfile.ZipFile(target(f"in/{number}.zip"), "w", method) as archive:
        archive.mkdir("folder")
        archive.writestr("folder/a.json", lines(number * 40000))
        with archive.open("b.json", "w", force_zip64=True) as file:
            file.write(lines(number * 40000 + 20000))
open("in/bare.snappy", "wb").write(pa.compress(lines(160000), "snappy", asbytes=True))
"#;
    let Some(_) = python(&workspace, script) else { return };
    assert_each_once(&workspace.run("run --from in").exits(0).lines(), 180_000);
    assert!(
        workspace.run("select --from in 'select count(*) as n from s3object'").exits(0).lines()
            == [r#"{"n":180000}"#]
    );
}

#[test]
fn lines_that_are_left_out_are_counted() {
    let workspace = Workspace::offline();
    workspace.write("a.csv", "Staff\nas of today\n\nid,name\n1,Al\nid,name\n2,Bo\n");
    let run = workspace
        .run("run --from a.csv")
        .exits(0)
        .says(&["2 title lines, 1 repeated headers, 1 blank lines"]);
    run.counts(&[("records_written", 2), ("title_lines_skipped", 2), ("header_lines_skipped", 1)]);
}

#[test]
fn an_entry_that_was_too_large_is_replayed_as_it_was_cut() {
    let workspace = Workspace::offline();
    let trace = "\tat shop.Cart\n".repeat(100);
    workspace.write("a.log", format!("2026-01 a\n\tat b\n2026-02 long\n{trace}2026-03 c\n"));
    let run = workspace.run(
        r"run --from a.log --multiline-start ^\d{4}- --max-record-size 1KB --dead-letter dead",
    );
    assert_eq!(run.exits(0).lines(), [r#""2026-01 a\n\u0009at b""#, "2026-03 c"]);
    let replayed = workspace.run("run --from dead --format dead-letter").exits(0).lines();
    assert_eq!(
        serde_json::from_str::<String>(&replayed.concat()).unwrap(),
        format!("2026-02 long\n{}", trace.trim_end())
    );
    workspace
        .run("run --from a.log --multiline-start (")
        .exits(2)
        .says(&["--multiline-start", "unclosed group"]);
}

#[test]
fn rows_that_needed_an_escape_are_replayed_with_it_and_no_others() {
    let workspace = Workspace::offline();
    let late = "1,\"say \\\"hi\\\", ok\nmore\"\n2,y\n3,\"\\\"z\\\"\"\n4,y\n";
    workspace.write("a.csv", format!("id,note\n{}{late}", "0,plain\n".repeat(101)));
    workspace
        .run("run --from a.csv --dead-letter dead")
        .exits(0)
        .counts(&[("records_written", 103)]);
    let replay = workspace.run(r"run --from dead --format dead-letter --csv-escape \").exits(0);
    assert_eq!(
        replay.lines(),
        [r#"{"id":"1","note":"say \"hi\", ok\nmore"}"#, r#"{"id":"3","note":"\"z\""}"#]
    );
}

#[test]
fn a_flow_log_is_read_by_its_own_header_in_every_batch_and_in_a_replay() {
    let workspace = Workspace::offline();
    let header = "version account-id interface-id dstaddr srcaddr srcport dstport protocol packets bytes start end action log-status\n";
    let line = |port| {
        format!(
            "2 111122223333 eni-1 10.0.0.9 10.0.0.1 {port} 443 6 20 4249 1767323045 1767323105 ACCEPT OK\n"
        )
    };
    workspace.write("flow.log.gz", gzip(header.to_owned() + &line(1).repeat(10_000) + &line(2)));
    let run = workspace.run(r#"run --from flow.log.gz --dead-letter dead --plugin aws-logs --jq 'if .srcport == 2 then error("no") else .srcaddr end'"#);
    assert_eq!(run.exits(0).lines(), ["10.0.0.1"; 10_000]);
    let replay =
        workspace.run("run --from dead --format dead-letter --plugin aws-logs --jq .srcaddr");
    assert_eq!(replay.exits(0).lines(), ["10.0.0.1"]);
}

#[test]
fn select_keeps_columns_that_differ_only_in_case() {
    let workspace = Workspace::offline();
    workspace.write("csv/a.csv", "Id,Team,team\n1,web,\n2,,data\n");
    workspace.write(
        "json/a.json",
        "{\"Id\":1,\"Team\":\"web\",\"team\":\"\"}\n{\"id\":2,\"team\":\"data\",\"Team\":\"\"}\n",
    );
    let script = r#"
import os, pyarrow as pa, pyarrow.parquet as pq
os.mkdir("parquet")
pq.write_table(pa.table({"Id": [1, 2], "Team": ["web", ""], "team": ["", "data"]}), "parquet/a.parquet")
"#;
    let Some(_) = python(&workspace, script) else { return };
    for folder in ["csv", "json", "parquet"] {
        let select = |columns| {
            workspace
                .run(&format!(
                    "select --from {folder} 'select {columns} from s3object order by ID'"
                ))
                .exits(0)
                .lines()
        };
        assert_eq!(
            select("*"),
            [r#"{"Id":1,"Team":"web","team":""}"#, r#"{"Id":2,"Team":"","team":"data"}"#]
        );
        assert_eq!(select("team"), [r#"{"team":""}"#, r#"{"team":"data"}"#]);
        assert_eq!(select(r#""Team""#), [r#"{"Team":"web"}"#, r#"{"Team":""}"#]);
    }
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
