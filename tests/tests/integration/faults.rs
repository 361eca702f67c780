//! Failing services and killed processes.

use std::time::Duration;

use penstock_tests::data::files;
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::free_port;
use penstock_tests::simulator::{Fault, Simulator};

use crate::{DRAIN, REDACT, assert_each_once, assert_none_lost, filled};

fn make_flaky(simulator: &Simulator) {
    simulator.set_faults(|call, state| {
        let throttled = Fault::Error(403, "RequestThrottled");
        let entries =
            Fault::FailEntries { chance: 0.3, code: "InternalError", sender_fault: false };
        let faults = match call.operation.as_str() {
            "ReceiveMessage" => [
                throttled,
                Fault::Error(400, "KMS.ThrottlingException"),
                Fault::Error(500, "InternalFailure"),
            ],
            "GetObject" => [
                Fault::Error(503, "SlowDown"),
                Fault::Error(502, "Unheard"),
                Fault::CutBody(state.random.usize(..1500)),
            ],
            "DeleteMessageBatch" => [throttled, entries, Fault::LoseReply],
            _ => [throttled, Fault::Error(503, "ServiceUnavailable"), Fault::LoseReply],
        };
        faults.into_iter().nth(state.random.usize(..12))
    });
}

#[test]
fn throttling_errors_cut_bodies_and_failed_deletes_cost_nothing() {
    let simulator = filled(150, 40);
    make_flaky(&simulator);
    let run = simulator.workspace().run(&format!("{DRAIN} {REDACT}")).exits(0);
    assert_each_once(&run.lines(), 6000);
    assert_eq!(simulator.left(), (0, 0));
    assert!(run.summary["retries"].as_u64().unwrap() > 30);
}

#[test]
fn repeated_kills_under_faults_lose_no_record_and_tear_no_file() {
    let simulator = filled(500, 40);
    simulator.state().latency = Duration::from_millis(10);
    make_flaky(&simulator);
    let workspace = simulator.workspace();
    let command = format!("{DRAIN} {REDACT} --to out --linger 20ms --parallelism 2 --max-held 30");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        let (running, before) = (workspace.start(&command), files(&workspace.path("out")).len());
        wait_until("it has written", || files(&workspace.path("out")).len() > before);
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        assert_eq!(running.stop(Signal::KILL).status, None);
        simulator.queue("events", |queue| queue.expire_all());
    }
    assert_ne!(simulator.left(), (0, 0));
    simulator.heal();
    while simulator.left() != (0, 0) {
        // A receive of the killed process may still have been under way.
        simulator.queue("events", |queue| queue.expire_all());
        workspace.run(&command).exits(0);
    }
    assert_none_lost(&workspace.lines("out"), 20_000);
}

#[test]
fn a_delete_that_is_our_fault_is_reported_and_not_retried() {
    let simulator = filled(10, 1);
    simulator.fail(
        "DeleteMessageBatch",
        Fault::FailEntries { chance: 1.0, code: "ReceiptHandleIsInvalid", sender_fault: true },
    );
    let run = simulator.workspace().run(&format!("{DRAIN} --to out")).exits(0);
    let run = run.counts(&[("deletes_failed", 10), ("messages_deleted", 0), ("retries", 0)]);
    assert!(!run.says(&["ReceiptHandleIsInvalid", "message-3"]).stderr.contains("handle:"));
}

#[test]
fn a_fatal_code_stops_at_its_first_occurrence() {
    let simulator = filled(1, 1);
    simulator.fail("ReceiveMessage", Fault::Error(400, "KMS.DisabledException"));
    simulator.workspace().run(&format!("{DRAIN} --parallelism 1")).exits(1).says(&[
        "sqs://events",
        "KMS.DisabledException",
        "KMS key",
    ]);
    assert_eq!(simulator.calls("ReceiveMessage").len(), 1);
}

#[test]
fn a_missing_queue_is_named() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    workspace.run("run --from sqs://evnets --to out").exits(1).says(&[
        "sqs://evnets",
        "NonExistentQueue",
        "check the queue's name",
    ]);
    assert!(!workspace.path("out").exists());
}

#[test]
fn a_denial_names_the_resource_the_code_and_the_iam_action() {
    for (operation, resource, action) in [
        ("GetQueueUrl", "sqs://events", "sqs:GetQueueUrl"),
        ("GetQueueAttributes", "sqs://events", "sqs:GetQueueAttributes"),
        ("ReceiveMessage", "sqs://events", "sqs:ReceiveMessage"),
        ("DeleteMessageBatch", "sqs://events", "sqs:DeleteMessage"),
        ("PutObject", "s3://logs/out/", "s3:PutObject"),
        ("GetObject", "s3://logs/", "s3:GetObject"),
    ] {
        let simulator = filled(60, 1);
        simulator.fail(operation, Fault::Error(403, "AccessDenied"));
        let run = simulator.workspace().run(&format!("{DRAIN} --to s3://logs/out")).exits(1);
        let error = run.stderr.lines().last().unwrap();
        assert!(
            [resource, "AccessDenied", action].iter().all(|part| error.contains(part)),
            "{error}"
        );
        let (visible, in_flight) = simulator.left();
        assert_eq!(
            (visible + in_flight, in_flight > 0),
            (60, operation == "DeleteMessageBatch"),
            "{operation}"
        );
    }
}

#[test]
fn an_unreachable_endpoint_is_an_error_whichever_service_it_is() {
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    let simulator = filled(3, 1);
    let all = Workspace::new(&nowhere);
    let s3_only = simulator.workspace().with("AWS_ENDPOINT_URL_S3", &nowhere);
    s3_only.write("input", "a record");
    let runs = [
        (all.start(DRAIN), "sqs://events"),
        (s3_only.start(DRAIN), "s3://logs/"),
        (
            s3_only.start("run --from input --to s3://logs/out --delivery-deadline 1s"),
            "s3://logs/out/",
        ),
    ];
    for (running, resource) in runs {
        running.wait().exits(1).says(&[resource, "Connection refused", "AWS_ENDPOINT_URL"]);
    }
    assert_eq!(simulator.left(), (3, 0));
}

#[test]
fn a_queue_whose_receives_all_fail_is_not_taken_for_drained() {
    let simulator = filled(1, 1);
    simulator.fail("ReceiveMessage", Fault::Error(500, "InternalFailure"));
    simulator.workspace().run(DRAIN).exits(1).says(&["ReceiveMessage", "InternalFailure"]);
}

#[test]
fn a_failure_is_logged_while_the_stop_waits_for_a_long_poll() {
    let simulator = filled(1, 1);
    let mut running =
        simulator.workspace().start("run --from sqs://events --to s3://mistyped/ --linger 1s");
    wait_until("the cause is logged", || running.stderr().contains("NoSuchBucket"));
    assert!(running.stderr().contains("is stopping") && !running.has_ended());
}

#[test]
fn a_newcomers_slips_get_a_cure() {
    let simulator = filled(1, 1);
    let workspace = simulator.workspace();
    workspace.write("in.ndjson", "{}\n{\"a\":x}\n");
    workspace.write("config", "[pipelines.p]\nfrom = 'in.ndjson'");
    for (command, status, words) in [
        (
            "run --from s3://logs/Web/",
            0,
            "s3://logs/Web/ holds nothing to read; check its spelling",
        ),
        ("run --from s3://logs/*.gz", 0, "a prefix is no pattern"),
        ("run --from - --to glue://db.table", 2, "give a table as `glue://db/table`"),
        ("run --from in.ndjson", 3, "at column 6"),
        ("check --config config", 0, "config is valid"),
        ("status --config config", 2, "under `[host]`"),
    ] {
        workspace.run(command).exits(status).says(&[words]);
    }
}

#[test]
fn missing_credentials_or_region_say_what_to_set() {
    let simulator = filled(1, 1);
    let workspace = Workspace::offline().with("AWS_ENDPOINT_URL", &simulator.endpoint);
    workspace.run(DRAIN).exits(2).says(&["AWS_REGION"]);
    workspace.with("AWS_REGION", "us-east-1").run(DRAIN).exits(1).says(&["AWS_PROFILE"]);
}
