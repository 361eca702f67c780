//! Corners in which a record could be lost, repeated, reordered or held up for good.

use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use penstock_tests::data::{ids, lines_of, ndjson, record};
use penstock_tests::http::HttpServer;
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::free_port;
use penstock_tests::simulator::{Fault, Simulator};
use serde_json::Value;

use crate::{DRAIN, NEVER, assert_each_once, filled, scripted};

#[test]
fn a_refusal_under_a_full_budget_becomes_a_letter() {
    // The stall lets the readers fill the budget.
    let server = HttpServer::start("".into(), |_, body| {
        match String::from_utf8_lossy(body).contains("\"id\":100,") {
            true => (413, Duration::from_millis(300)),
            false => (200, Duration::ZERO),
        }
    });
    let workspace = Workspace::offline();
    let padded = |id| format!("{{\"id\":{id},\"text\":\"{}\"}}\n", "x".repeat(5000));
    (0..8).for_each(|file| {
        workspace.write(
            &format!("in/{file}"),
            (file * 2000..file * 2000 + 2000).map(padded).collect::<String>(),
        )
    });
    let flags = "--http-concurrency 1 --batch-size 64KiB --memory 32MiB --dead-letter dead";
    workspace
        .run(&format!("run --from in --to {} {flags}", server.url))
        .exits(0)
        .counts(&[("dead_letters", 1)]);
    assert_eq!(server.accepted().len(), 15_999);
}

#[test]
fn an_object_is_known_by_what_it_is_and_not_by_its_position_in_a_message() {
    let simulator = Simulator::start(7);
    simulator.put("a", ndjson(0..1));
    simulator
        .bucket("other", |bucket| [bucket.put("a", ndjson(1..2)), bucket.put("b", ndjson(2..3))]);
    simulator.send("fetch a b");
    let workspace = simulator.workspace();
    let config = |bucket: &str| {
        format!(
            "[pipelines.a]\nfrom = 'sqs://events'\nwait = 1\nplugins = [{{ path = 'test-guests/scripted.wasm', config.bucket = '{bucket}' }}]"
        )
    };
    workspace.write("config", config("logs"));
    let running = workspace.start("run --config config");
    wait_until("the second has failed", || running.stderr().contains("NoSuchKey"));
    workspace.write("config", config("other"));
    running.signal(Signal::HUP);
    wait_until("it is deleted", || simulator.left() == (0, 0));
    assert_each_once(&running.stop(Signal::TERM).exits(0).lines(), 3);
}

#[test]
fn nothing_of_a_fifo_group_is_written_after_an_earlier_record_has_failed() {
    for flags in
        ["--linger 10ms", "--linger 10ms --batch-size 1", "--batch-size 1 --delivery-deadline 0"]
    {
        let (simulator, has_refused) = (Simulator::start(7), AtomicBool::new(false));
        simulator.state().latency = Duration::from_millis(30);
        let refusal = if flags.contains("deadline") { 503 } else { 400 };
        let server = HttpServer::answering(move |body| {
            if body.contains("\"id\":1,") && !has_refused.swap(true, Ordering::Relaxed) {
                refusal
            } else {
                200
            }
        });
        for id in 0..6 {
            let event = simulator.put(&id.to_string(), ndjson(id..id + 1));
            simulator.queue("in.fifo", |queue| queue.send(&event, Some("group")));
        }
        let running = simulator
            .workspace()
            .start(&format!("run --from sqs://in.fifo --wait 1 --to {} {flags}", server.url));
        wait_until("all is deleted", || {
            simulator.queue("in.fifo", |queue| queue.counts()) == (0, 0)
        });
        running.stop(Signal::TERM).exits(0);
        assert_eq!(ids(&server.accepted()), [0, 1, 2, 3, 4, 5], "{flags}");
    }
}

#[test]
fn a_rejected_record_holds_back_the_rest_of_its_fifo_object() {
    let simulator = Simulator::start(7);
    let event = simulator.put("key", ndjson(0..5));
    simulator.queue("in.fifo", |queue| queue.send(&event, Some("group")));
    let rejecting = scripted(r#"{"records":{"\"id\":2,":"reject"}}"#);
    let run = simulator
        .workspace()
        .run(&format!("run --from sqs://in.fifo --until-drained --wait 0 {rejecting}"));
    assert_eq!(ids(&run.exits(3).lines()), [0, 1]);
}

#[test]
fn time_behind_healthy_writes_does_not_count_against_the_deadline() {
    let server = HttpServer::start("".into(), |number, _| {
        (if number == 8 { 503 } else { 200 }, Duration::from_millis(500))
    });
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..12));
    workspace
        .run(&format!(
            "run --from in --to {} --http-concurrency 1 --batch-size 1 --delivery-deadline 2s",
            server.url
        ))
        .exits(0);
    assert_each_once(&server.accepted(), 12);
}

#[test]
fn a_sink_that_is_down_from_the_start_is_tried_until_the_deadline() {
    let simulator = Simulator::start(7);
    simulator.fail("GetQueueUrl", Fault::Error(500, "InternalError"));
    let workspace = simulator.workspace();
    workspace.write("in", ndjson(0..1));
    let places = [format!("http://127.0.0.1:{}", free_port()), "sqs://events".into()];
    let mut runs = places
        .map(|to| workspace.start(&format!("run --from in --to {to} --delivery-deadline 10m")));
    wait_until("they say so", || runs.iter().all(|run| run.stderr().contains("trying on")));
    // Past the eight tries that other calls get.
    wait_until("the ninth try", || simulator.calls("GetQueueUrl").len() > 8);
    assert!(runs.iter_mut().all(|run| !run.has_ended()));
    simulator.heal();
    let [_, to_queue] = runs;
    to_queue.wait().exits(0);
}

#[test]
fn a_batch_that_is_refused_for_its_content_is_halved_down_to_the_record() {
    for status in [400, 422] {
        let (server, simulator) = (
            HttpServer::answering(
                move |body| if body.contains("\"id\":0,") { status } else { 200 },
            ),
            filled(1, 50),
        );
        let workspace = simulator.workspace();
        workspace
            .run(&format!("{DRAIN} --to {} --dead-letter dead", server.url))
            .exits(0)
            .counts(&[("dead_letters", 1)]);
        assert!(ids(&server.accepted()).into_iter().eq(1..50) && simulator.left() == (0, 0));
    }
}

#[test]
fn a_destination_that_refuses_everything_gets_nothing_dead_lettered() {
    for (objects, status) in [(3, 3), (80, 1)] {
        let (server, simulator) = (HttpServer::answering(|_| 400), filled(objects, 2));
        let run =
            simulator.workspace().run(&format!("{DRAIN} --to {} --dead-letter dead", server.url));
        run.exits(status).counts(&[("dead_letters", 0)]).says(&["400"]);
        assert_eq!(simulator.left(), (objects, 0));
    }
}

#[test]
fn a_refusal_stays_in_doubt_at_each_redelivery_until_some_record_is_taken() {
    let (server, simulator) =
        (HttpServer::answering(|body| if body.contains("good") { 200 } else { 400 }), filled(1, 2));
    let running = simulator.workspace().start(&format!(
        "run --from sqs://events --wait 1 --linger 0 --to {} --dead-letter dead",
        server.url
    ));
    wait_until("it has come three times", || {
        simulator.calls("GetObject").len() > 2 || simulator.left() == (0, 0)
    });
    assert_ne!(simulator.left(), (0, 0));
    simulator.announce("key", "good\n");
    wait_until("all is deleted", || simulator.left() == (0, 0));
    running.stop(Signal::TERM).exits(0).counts(&[("dead_letters", 2)]);
}

#[test]
fn a_plugin_that_rejects_everything_stops_the_pipeline() {
    let (simulator, rejecting) = (filled(300, 2), scripted(r#"{"records":{"id":"reject"}}"#));
    simulator
        .workspace()
        .run(&format!("{DRAIN} {rejecting} --dead-letter dead"))
        .exits(1)
        .says(&["the set-up is the likely cause"]);
    assert!(simulator.left().0 > 250);
}

#[test]
fn missing_objects_are_no_sign_of_a_wrong_set_up() {
    let simulator = filled(500, 1);
    simulator.bucket("logs", |bucket| {
        (0..300).for_each(|object| drop(bucket.objects.remove(&format!("{object}.gz"))))
    });
    let run = simulator.workspace().run(&format!("{DRAIN} --parallelism 1 --dead-letter dead"));
    run.exits(0).counts(&[("dead_letters", 300), ("records_written", 200)]);
}

#[test]
fn a_finite_run_that_is_cut_short_exits_3() {
    for (command, operation) in [
        ("run --from s3://logs --concurrency 8", "GetObject"),
        ("enqueue --from s3://logs --to sqs://events", "ListObjectsV2"),
    ] {
        let simulator = Simulator::start(7);
        (0..1200).for_each(|id| drop(simulator.put(&id.to_string(), ndjson(id..id + 1))));
        simulator.set_faults(move |call, _| {
            (call.operation == operation && call.number > 0).then_some(NEVER)
        });
        let running = simulator.workspace().start(command);
        wait_until("it is under way", || simulator.calls(operation).len() > 1);
        running.stop(Signal::TERM).exits(3);
    }
}

#[test]
fn good_records_among_very_many_bad_ones_are_sent_once() {
    let simulator = Simulator::start(7);
    let pair = |id| format!("{{\"id\":{id}}}\n{{bad\n");
    simulator.announce("key", (0..100_000).map(pair).collect::<String>());
    let running = simulator.workspace().start("run --from sqs://events --wait 1");
    wait_until("it has come three times", || simulator.calls("GetObject").len() > 2);
    assert_each_once(&running.stop(Signal::TERM).exits(0).lines(), 100_000);
}

#[test]
fn a_letter_counts_only_once_it_is_stored() {
    let simulator = Simulator::start(7);
    simulator.send("no notification");
    simulator.fail("PutObject", Fault::Error(403, "AccessDenied"));
    simulator
        .workspace()
        .run(&format!("{DRAIN} --dead-letter s3://logs/dead/"))
        .exits(1)
        .counts(&[("dead_letters", 0)]);
}

#[test]
fn a_letter_that_is_too_large_keeps_its_origin_and_loses_its_content() {
    let server = HttpServer::answering(|body| if body.len() > 2000 { 413 } else { 200 });
    for letters in ["sqs://dead", &server.url] {
        let simulator = Simulator::start(7);
        simulator.queue("dead", |_| ());
        simulator.announce("key", format!("{}\n{{\"bad\":{}\n", record(0), "x".repeat(2 << 20)));
        simulator
            .workspace()
            .run(&format!("{DRAIN} --dead-letter {letters}"))
            .exits(0)
            .counts(&[("dead_letters", 1)]);
        let stored = simulator.queue("dead", |queue| queue.contents().pop()).map(|(body, _)| body);
        let letter: Value =
            serde_json::from_str(&stored.unwrap_or_else(|| server.accepted().remove(0))).unwrap();
        assert!(letter["text"].is_null() && letter["origin"]["index"] == 1);
    }
}

#[test]
fn a_record_that_can_not_be_read_again_is_stored_as_it_came_when_its_sink_refuses_it() {
    let (server, simulator) = (
        HttpServer::answering(|body| if body.contains("bad") { 413 } else { 200 }),
        Simulator::start(7),
    );
    ["good record", "bad record"].iter().for_each(|body| simulator.send(body));
    let (workspace, changing) =
        (simulator.workspace(), scripted(r#"{"records":{"record":{"append":"!"}}}"#));
    workspace
        .run(&format!("{DRAIN} --bodies {changing} --to {} --dead-letter dead", server.url))
        .exits(0);
    assert_eq!(
        workspace.run("run --from dead --format dead-letter").exits(0).lines(),
        ["bad record"]
    );
}

#[test]
fn two_pipelines_that_share_a_pipe_write_whole_lines() {
    let workspace = Workspace::offline();
    workspace.write("a", ndjson(0..40_000));
    workspace.write("b", ndjson(40_000..80_000));
    workspace.write("config", "[pipelines.a]\nfrom = 'a'\n[pipelines.b]\nfrom = 'b'");
    let (mut running, mut output) = (
        workspace.start_with("run --config config", |command| command.stdout(Stdio::piped())),
        Vec::new(),
    );
    // Until both wait for room in the pipe.
    std::thread::sleep(Duration::from_secs(2));
    running.child.stdout.take().unwrap().read_to_end(&mut output).unwrap();
    running.wait().exits(0);
    assert_each_once(&lines_of(&output), 80_000);
}

#[test]
fn a_failed_write_leaves_no_partial_line_and_an_old_one_is_not_joined_to_a_record() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    let append =
        || std::fs::File::options().append(true).create(true).open(workspace.path("file")).unwrap();
    let running = workspace
        .start_with("run --from sqs://events --wait 1", |command| command.stdout(append()));
    wait_until("it polls", || !simulator.calls("ReceiveMessage").is_empty());
    running.limit_file_size(5000);
    simulator.announce("key", ndjson(0..100));
    running.wait().exits(1);
    assert!(std::fs::read(workspace.path("file")).unwrap().is_empty());

    workspace.write("file", "{\"left by a cra");
    workspace.start_with(DRAIN, |command| command.stdout(append())).wait().exits(0);
    assert_each_once(&lines_of(&std::fs::read(workspace.path("file")).unwrap())[1..], 100);
}

#[test]
fn each_log_line_names_its_pipeline() {
    let simulator = Simulator::start(7);
    simulator.send("no notification");
    simulator.announce("key", "{\"a\":1}\n{bad\n");
    simulator.fail(
        "DeleteMessageBatch",
        Fault::FailEntries { chance: 1.0, code: "ReceiptHandleIsInvalid", sender_fault: true },
    );
    simulator.announce("good", ndjson(0..1));
    let workspace = simulator.workspace();
    workspace.write(
        "config",
        "[host]\nlog_format = 'json'\n[pipelines.acme]\nfrom = 'sqs://events'\nwait = 0",
    );
    let stderr = workspace.run("run --config config --until-drained").exits(3).stderr;
    let lines = stderr.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let warnings: Vec<_> = lines.filter(|line| line["level"] == "WARN").collect();
    assert!(
        warnings.len() >= 3 && warnings.iter().all(|line| line["span"]["pipeline"] == "acme"),
        "{stderr}"
    );
}
