//! Fetching objects, and the sources that are not queues.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use penstock_tests::data::{gzip, ids, lines_of, ndjson, sorted};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::simulator::{Fault, Simulator, event, in_sns_envelope};

use crate::{DRAIN, assert_each_once, filled, scripted};

#[test]
fn direct_wrapped_and_test_events_share_a_queue() {
    let simulator = Simulator::start(7);
    let test_event = r#"{"Service":"Amazon S3","Event":"s3:TestEvent","Bucket":"logs"}"#;
    simulator.announce("plain.log", "one\r\n\ntwo");
    simulator.send(&in_sns_envelope(
        &simulator.put("packed", [gzip("three\nfo"), gzip("ur\n")].concat()),
    ));
    simulator.send(test_event);
    simulator.send(&in_sns_envelope(test_event));
    let run = simulator
        .workspace()
        .run(DRAIN)
        .exits(0)
        .counts(&[("messages_deleted", 4), ("messages_skipped", 2)]);
    assert_eq!(sorted(run.lines()), ["four", "one", "three", "two"]);
}

#[test]
fn the_version_that_the_event_names_is_fetched() {
    let simulator = Simulator::start(7);
    simulator.bucket("logs", |bucket| bucket.is_versioned = true);
    simulator.announce("key", "old");
    simulator.put("key", "new");
    assert_eq!(simulator.workspace().run(DRAIN).exits(0).lines(), ["old"]);
}

#[test]
fn a_broken_body_resumes_by_range_pinned_to_its_etag() {
    let simulator = filled(1, 2000);
    simulator.fail("GetObject", Fault::CutBody(5_000));
    assert!(ids(&simulator.workspace().run(DRAIN).exits(0).lines()).into_iter().eq(0..2000));
    let gets = simulator.calls("GetObject");
    assert!(gets.len() > 10);
    for (number, get) in gets.iter().enumerate().skip(1) {
        assert_eq!(get.headers["range"], format!("bytes={}-", number * 5_000));
        assert_eq!(get.headers["if-match"], format!("\"{:032x}\"", 1));
    }
}

#[test]
fn an_object_overwritten_midway_is_read_anew_and_never_spliced() {
    let simulator = Simulator::start(7);
    simulator.announce("key", "old-old-old-old\n");
    simulator.set_faults(|call, state| match (call.operation.as_str(), call.number) {
        ("GetObject", 0) => Some(Fault::CutBody(8)),
        ("GetObject", 1) => {
            state.buckets.get_mut("logs").unwrap().put("key", "new-new-new-new\n");
            None
        }
        _ => None,
    });
    assert_eq!(
        simulator.workspace().run(DRAIN).exits(0).says(&["overwritten"]).lines(),
        ["new-new-new-new"]
    );
}

#[test]
fn a_body_that_is_blocked_downstream_gives_up_its_slot_and_resumes() {
    let simulator = Simulator::start(7);
    simulator.announce("large", ndjson(0..60_000));
    let workspace = simulator.workspace();
    let mut running = workspace
        .start_with(&format!("{DRAIN} --memory 4MiB"), |command| command.stdout(Stdio::piped()));
    wait_until("it fetches", || !simulator.calls("GetObject").is_empty());
    std::thread::sleep(Duration::from_secs(4));
    let mut output = Vec::new();
    running.child.stdout.take().unwrap().read_to_end(&mut output).unwrap();
    running.wait().exits(0);
    assert!(ids(&lines_of(&output)).into_iter().eq(0..60_000));
    assert!(simulator.calls("GetObject")[1].headers.contains_key("range"));
}

#[test]
fn a_message_that_fails_stays_and_is_tried_once_while_the_others_go_on() {
    let simulator = filled(20, 1);
    simulator.queue("events", |queue| queue.visibility = Duration::from_secs(2));
    simulator.bucket("logs", |bucket| bucket.objects.remove("19.gz"));
    simulator.send("no notification");
    let run = simulator.workspace().run("run --from sqs://events --until-drained").exits(3);
    let run = run
        .says(&["s3://logs/19.gz", "NoSuchKey", "--bodies"])
        .counts(&[("messages_received", 21), ("messages_failed", 2)]);
    assert_each_once(&run.lines(), 19);
    assert_eq!(simulator.left(), (2, 0));
}

#[test]
fn a_message_that_stays_comes_back_later_and_later_without_repeating_its_good_records() {
    let simulator = filled(1, 10);
    let rejecting = scripted(r#"{"records":{":9,":"reject"}}"#);
    let running =
        simulator.workspace().start(&format!("run --from sqs://events --wait 1 {rejecting}"));
    wait_until("it has come three times", || simulator.calls("GetObject").len() == 3);
    let run = running.stop(Signal::TERM).exits(0).says(&["record 10", "the script says so"]);
    assert_each_once(&run.lines(), 9);
    let gets = simulator.calls("GetObject");
    assert!(gets[1].arrived - gets[0].arrived >= Duration::from_secs(2));
    assert!(gets[2].arrived - gets[1].arrived >= Duration::from_secs(4));
}

#[test]
fn allow_buckets_bounds_what_a_message_can_have_fetched() {
    let simulator = filled(1, 1);
    simulator.send(&event(
        "secrets",
        "key",
        &simulator.bucket("secrets", |bucket| bucket.put("key", "secret")),
    ));
    let run = simulator
        .workspace()
        .run(&format!("{DRAIN} --allow-buckets lo*,other"))
        .exits(3)
        .says(&["s3://secrets/key", "--allow-buckets"]);
    assert_eq!(
        (run.lines().len(), simulator.calls("GetObject").len(), simulator.left()),
        (1, 1, (1, 0))
    );
}

#[test]
fn owner_payer_and_customer_key_go_with_every_object_call() {
    let simulator = filled(1, 1);
    let key = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
    let workspace = simulator.workspace().with("KEY", key).with("PENSTOCK_LOG", "trace");
    let flags = "--expected-bucket-owner 123456789012 --requester-pays --sse-c-key-env KEY";
    assert!(
        !workspace
            .run(&format!("run --from s3://logs --to s3://logs/out {flags}"))
            .exits(0)
            .stderr
            .contains(key)
    );
    for operation in ["ListObjectsV2", "GetObject", "PutObject"] {
        let headers = &simulator.calls(operation)[0].headers;
        assert_eq!(headers["x-amz-expected-bucket-owner"], "123456789012");
        assert_eq!(headers["x-amz-request-payer"], "requester");
        assert_eq!(
            headers
                .get("x-amz-server-side-encryption-customer-key")
                .is_some_and(|sent| sent == key),
            operation != "ListObjectsV2"
        );
    }
}

#[test]
fn a_prefix_is_an_object_a_folder_or_the_start_of_keys() {
    let simulator = Simulator::start(7);
    for key in [
        "mo=1/a b+é",
        "mo=1/deep/c",
        "mo=1/_SUCCESS",
        "mo=1/_temporary/d",
        "mo=1/.e.part",
        "mo=1-old",
        "mo=10/f",
        "one",
        "one.bak",
    ] {
        simulator.put(key, key);
    }
    let read = |prefix: &str| {
        sorted(
            simulator.workspace().run(&format!("run --from s3://logs/{prefix}")).exits(0).lines(),
        )
    };
    assert_eq!(read("mo=1"), ["mo=1/a b+é", "mo=1/deep/c"]);
    assert_eq!(read("mo=1/"), read("mo=1"));
    assert_eq!(read("one"), ["one"]);
    assert_eq!(read("on"), ["one", "one.bak"]);
    assert_eq!(read("mo=1/_SUCCESS"), ["mo=1/_SUCCESS"]);
}

#[test]
fn a_listing_is_followed_across_pages() {
    let simulator = filled(1100, 1);
    assert_each_once(&simulator.workspace().run("run --from s3://logs").exits(0).lines(), 1100);
}

#[test]
fn local_files_need_no_aws_settings_and_the_output_is_never_input() {
    let workspace = Workspace::offline();
    workspace.write("in/a.gz", gzip(ndjson(0..5)));
    workspace.write("in/deep/b", ndjson(5..9));
    workspace.write("in/.hidden", "no record");
    assert!(
        ids(&workspace.run("run --from in --parallelism 1").exits(0).lines()).into_iter().eq(0..9)
    );
    workspace.run("run --from in --to in/out").exits(0);
    workspace.run("run --from in --to in/out").exits(0).counts(&[("records_written", 9)]);
    workspace.run("run --from in --to ./in/").exits(2).says(&["same folder"]);
    workspace.run("run --from nowhere").exits(1).says(&["nowhere"]);
}

#[test]
fn standard_input_is_delivered_as_it_comes() {
    let workspace = Workspace::offline();
    let mut running = workspace.start_with("run --from -", |command| command.stdin(Stdio::piped()));
    let mut input = running.child.stdin.take().unwrap();
    input.write_all(&ndjson(0..1)).unwrap();
    wait_until("the first is out", || !running.stdout().is_empty());
    input.write_all(&ndjson(1..5000)).unwrap();
    drop(input);
    assert!(ids(&running.wait().exits(0).lines()).into_iter().eq(0..5000));
}

#[test]
fn a_large_object_comes_by_parallel_ranges_in_order_through_faults() {
    let simulator = Simulator::start(7);
    let content: Vec<u8> =
        (0..40_000).flat_map(|line| format!("{line:01000}\n").into_bytes()).collect();
    simulator.announce("large", content.clone());
    simulator.set_faults(|call, _| {
        (call.operation == "GetObject" && call.number % 4 == 0).then_some(Fault::CutBody(1_500_000))
    });
    assert!(
        simulator.workspace().run(&format!("{DRAIN} --memory 128MiB")).exits(0).stdout == content
    );
    let gets = simulator.calls("GetObject");
    assert!(gets.len() > 15 && gets[1..].iter().all(|get| get.headers.contains_key("if-match")));
}
