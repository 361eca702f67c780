//! Codecs and the order of keys, and what is peculiar to S3, SQS and plain HTTP.

use std::collections::HashMap;
use std::time::Duration;

use penstock_tests::data::{files, ids, lines_of, ndjson, record};
use penstock_tests::http::HttpServer;
use penstock_tests::process::Workspace;
use penstock_tests::servers::{Server, python};
use penstock_tests::simulator::{Fault, Simulator};

use crate::select::select;
use crate::{DRAIN, assert_each_once, assert_none_lost, filled, routing, scripted};

const RECORDS: usize = 300;
const NO_DELAY: Duration = Duration::ZERO;

/// Every record arrives as it was, each key's in order where `is_ordered`, and only then is its
/// message deleted. `read` gives what the destination holds, in its own order.
pub fn deliver_keyed(
    workspace: Workspace,
    simulator: &Simulator,
    flags: &str,
    is_ordered: bool,
    read: impl FnOnce(&Workspace) -> Vec<String>,
) {
    simulator.announce("keyed", ndjson(0..RECORDS));
    let keyed = routing(r#"{"key":"{status}"}"#);
    workspace
        .run(&format!("{DRAIN} {keyed} --batch-size 8KiB {flags}"))
        .exits(0)
        .counts(&[("records_written", RECORDS as u64)]);
    assert_eq!(simulator.left(), (0, 0));
    let (lines, mut latest) = (read(&workspace), HashMap::new());
    assert_none_lost(&lines, RECORDS);
    for (line, id) in lines.iter().zip(ids(&lines)) {
        assert_eq!(*line, record(id));
        // A retry may repeat a record, but the first of each must come in order.
        let (key, keys) = ([0, 0, 0, 1, 2][id % 5], [0, 0, 0, 1, 2]);
        let next = latest
            .entry(key)
            .or_insert_with(|| keys.iter().position(|other| *other == key).unwrap());
        assert!(!is_ordered || id <= *next, "{id} overtook {next}");
        if id == *next {
            *next = (id + 1..).find(|later| keys[later % 5] == key).unwrap();
        }
    }
}

/// Makes some calls of these operations fail, at random.
pub fn flaky(simulator: &Simulator, operations: &'static [&str]) {
    simulator.set_faults(move |call, state| match state.random.u8(..8) {
        _ if !operations.contains(&&*call.operation) => None,
        0 => Some(Fault::LoseReply),
        1 => Some(Fault::Error(500, "InternalError")),
        2 => Some(Fault::FailEntries { chance: 0.5, code: "InternalError", sender_fault: false }),
        _ => None,
    });
}

#[test]
fn files_keep_each_key_in_order_in_each_codec() {
    for (to, codec) in
        [("out", "gzip"), ("out", "zstd"), ("s3://logs/out", "gzip"), ("s3://logs/out", "none")]
    {
        let simulator = Simulator::start(7);
        flaky(&simulator, &["PutObject"]);
        let read = |workspace: &Workspace| {
            workspace.run(&format!("run --from {to} --parallelism 1")).exits(0).lines()
        };
        deliver_keyed(
            simulator.workspace(),
            &simulator,
            &format!("--to {to} --compress {codec}"),
            true,
            read,
        );
    }
}

#[test]
fn queues_lose_nothing_and_fifo_ones_get_no_repeat() {
    for name in ["out", "out.fifo"] {
        let simulator = Simulator::start(7);
        simulator.queue(name, |_| ());
        flaky(&simulator, &["SendMessageBatch"]);
        let read = |_: &Workspace| {
            simulator
                .queue(name, |queue| queue.contents())
                .into_iter()
                .map(|(body, _)| body)
                .collect()
        };
        deliver_keyed(
            simulator.workspace(),
            &simulator,
            &format!("--to sqs://{name}"),
            name == "out.fifo",
            read,
        );
        assert!(name == "out" || simulator.queue(name, |queue| queue.counts()) == (RECORDS, 0));
    }
}

#[test]
fn equal_records_are_not_taken_for_repeats_and_unkeyed_ones_keep_their_group() {
    let simulator = Simulator::start(7);
    let event = simulator.put("key", "same\nsame\n");
    simulator.queue("in.fifo", |queue| queue.send(&event, Some("group-7")));
    simulator.queue("out.fifo", |_| ());
    let twice = scripted(r#"{"records":{"same":"twice"}}"#);
    simulator
        .workspace()
        .run(&format!(
            "run --from sqs://in.fifo --until-drained --wait 0 {twice} --to sqs://out.fifo"
        ))
        .exits(0);
    assert_eq!(
        simulator.queue("out.fifo", |queue| queue.contents()),
        vec![("same".into(), Some("group-7".into())); 4]
    );
}

#[test]
fn sends_stay_within_both_limits_and_what_sqs_can_not_take_is_dead_lettered() {
    let simulator = Simulator::start(7);
    let large = "x".repeat(400_000);
    simulator
        .announce("key", format!("{}nul\0\n{}\n", format!("{large}\n").repeat(5), large.repeat(3)));
    simulator.queue("out", |_| ());
    let run =
        simulator.workspace().run(&format!("{DRAIN} --to sqs://out --dead-letter dead")).exits(0);
    run.counts(&[("records_written", 5), ("dead_letters", 2)]);
}

#[test]
fn a_large_file_goes_up_in_parts_and_a_failed_upload_is_aborted() {
    let simulator = Simulator::start(7);
    let content = ndjson(0..1000).repeat(110);
    simulator.announce("large", content.clone());
    simulator.set_faults(|call, _| {
        (call.operation == "UploadPart" && call.number == 1)
            .then_some(Fault::Error(500, "InternalError"))
    });
    simulator
        .workspace()
        .run(&format!("{DRAIN} --format text --linger 1m --to s3://logs/out"))
        .exits(0);
    assert_eq!(
        (simulator.calls("AbortMultipartUpload").len(), simulator.calls("UploadPart").len()),
        (1, 2 + 3)
    );
    simulator.bucket("logs", |bucket| {
        assert!(bucket.uploads.is_empty() && bucket.under("out/")[0].1 == content)
    });
}

#[test]
fn ten_thousand_routes_stay_within_the_budget_and_few_open_files() {
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..10_000));
    let mut running = workspace.start(&format!(
        "run --from in --to out --memory 256MiB {}",
        routing(r#"{"route":"id={id}"}"#)
    ));
    running.limit_open_files(1024);
    let peak = running.peak_rss();
    assert!(peak < 256 << 20, "the peak was {} MiB", peak >> 20);
    running.wait().exits(0);
    assert_eq!(files(&workspace.path("out")).len(), 10_000);
}

fn accepted_and_decompressed(server: &HttpServer) -> Vec<String> {
    let accepted = server.requests().into_iter().filter(|request| request.status == 200);
    accepted.flat_map(|request| lines_of(&request.content())).collect()
}

#[test]
fn http_keeps_each_key_in_order_against_a_server_that_refuses_and_stalls() {
    let answers = [
        (503, NO_DELAY),
        (200, NO_DELAY),
        (429, NO_DELAY),
        (500, Duration::from_secs(60)),
        (200, NO_DELAY),
    ];
    let server = HttpServer::start("".into(), move |number, _| {
        answers.get(number).copied().unwrap_or((200, NO_DELAY))
    });
    let simulator = Simulator::start(7);
    let flags = format!(
        "--to {}/in --compress gzip --request-timeout 2s --http-header-env Authorization=TOKEN",
        server.url
    );
    deliver_keyed(
        simulator.workspace().with("TOKEN", "Bearer t"),
        &simulator,
        &flags,
        true,
        |_| accepted_and_decompressed(&server),
    );
    let requests = server.requests();
    assert!(requests.iter().all(|request| request.headers["authorization"] == "Bearer t"
        && request.headers["content-encoding"] == "gzip"));
    for (number, failed) in requests.iter().enumerate().filter(|(_, request)| request.status != 200)
    {
        let again = requests[number + 1..]
            .iter()
            .find(|later| later.headers["idempotency-key"] == failed.headers["idempotency-key"])
            .unwrap();
        assert!(
            again.body == failed.body
                && (failed.status != 429
                    || again.arrived - failed.arrived >= Duration::from_secs(1))
        );
    }
}

#[test]
fn a_413_splits_the_batch_down_to_the_record_at_fault() {
    let server = HttpServer::start("".into(), |_, body| {
        (if body.len() > 2000 { 413 } else { 200 }, NO_DELAY)
    });
    let simulator = Simulator::start(7);
    let large = format!(r#"{{"id":100,"text":"{}"}}"#, "x".repeat(3000));
    simulator
        .announce("key", [ndjson(0..50), format!("{large}\n").into(), ndjson(50..100)].concat());
    let workspace = simulator.workspace();
    workspace
        .run(&format!("{DRAIN} --to {} --dead-letter dead", server.url))
        .exits(0)
        .counts(&[("records_rejected", 1)]);
    assert_each_once(&server.accepted(), 100);
    assert_eq!(workspace.run("run --from dead --format dead-letter").exits(0).lines(), [large]);
}

#[test]
fn no_4xx_or_redirect_is_a_delivery_and_no_secret_is_logged() {
    for (status, exit) in [(400, 3), (401, 1), (404, 1), (413, 3), (422, 3), (302, 1)] {
        let (server, simulator) =
            (HttpServer::start("hush".into(), move |_, _| (status, NO_DELAY)), filled(1, 1));
        let workspace = simulator.workspace().with("TOKEN", "hush").with("PENSTOCK_LOG", "debug");
        let to = server.url.replace("://", "://user:hush@") + "/hush?key=hush";
        let run = workspace
            .run(&format!("{DRAIN} --to {to} --http-header-env X-Key=TOKEN"))
            .exits(exit)
            .says(&[&status.to_string()]);
        assert!(!run.stderr.contains("hush") && simulator.left() == (1, 0), "{}", run.stderr);
    }
}

#[test]
fn the_lake_and_a_queue_work_on_minio_and_moto() {
    let Some((moto, minio)) = Server::moto().zip(Server::minio()) else { return };
    let workspace = Workspace::new(&moto.endpoint).with("AWS_ENDPOINT_URL_S3", &minio.endpoint);
    let set_up = r#"
import boto3
boto3.client("s3").create_bucket(Bucket="lake")
boto3.client("sqs").create_queue(QueueName="out.fifo", Attributes={"FifoQueue": "true"})
glue = boto3.client("glue")
glue.create_database(DatabaseInput={"Name": "db"})
fields = lambda *pairs: [{"Name": name, "Type": kind} for name, kind in pairs]
columns = fields(("id", "int"), ("at", "timestamp"), ("tags", "map<string,array<int>>"))
storage = {"Columns": columns, "Location": "s3://lake/t", "SerdeInfo": {"SerializationLibrary": "ParquetHiveSerDe"}}
glue.create_table(DatabaseName="db", TableInput={"Name": "t", "StorageDescriptor": storage, "PartitionKeys": fields(("p", "string"))})"#;
    let Some(_) = python(&workspace, set_up) else { return };
    let good = [
        r#"{"id":1,"at":"2026-01-02T03:04:05","tags":{"a":[1]},"p":"a/b:c"}"#,
        r#"{"id":2,"at":null,"tags":null,"p":null}"#,
    ];
    workspace.write(
        "in",
        [good[0], r#"{"id":3,"tags":{"a":["x"]}}"#, r#"{"id":4,"extra":1}"#, good[1]].join("\n"),
    );
    for _ in 0..2 {
        workspace
            .run("run --from in --to glue://db/t --dead-letter dead")
            .exits(0)
            .counts(&[("records_written", 2)]);
    }
    assert!(
        ["`tags.value[]`", "`extra`"]
            .iter()
            .all(|field| workspace.lines("dead").concat().contains(field))
    );
    assert_eq!(
        select(&workspace, "SELECT * FROM db.t ORDER BY id", "").exits(0).lines(),
        [good[0], good[0], good[1], good[1]]
    );
    let read = r#"
import boto3, pyarrow.parquet as pq
s3 = boto3.client("s3")
key = s3.list_objects_v2(Bucket="lake", Prefix="t/p=a%2Fb%3Ac/")["Contents"][0]["Key"]
# From a file, since pyarrow can abort at exit while its threads hold a Python object.
s3.download_file("lake", key, "written.parquet")
print(pq.read_table("written.parquet").to_pylist())"#;
    assert_eq!(
        python(&workspace, read).unwrap().trim(),
        "[{'id': 1, 'at': datetime.datetime(2026, 1, 2, 3, 4, 5), 'tags': [('a', [1])]}]"
    );

    workspace.write("large", ndjson(0..1000).repeat(60));
    workspace.run("run --from large --format text --linger 1m --to s3://lake/large").exits(0);
    assert!(
        workspace.run("run --from s3://lake/large --format text").exits(0).stdout
            == ndjson(0..1000).repeat(60)
    );
    workspace.write("few", ndjson(0..15));
    workspace.run("run --from few --to sqs://out.fifo").exits(0);
    let back = workspace
        .run("run --from sqs://out.fifo --bodies --until-drained --wait 0 --parallelism 1");
    assert!(ids(&back.exits(0).lines()).into_iter().eq(0..15));
}
