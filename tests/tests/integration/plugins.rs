//! Real components: each hook, chains, limits and load errors.

use penstock_tests::data::{ids, ndjson, record, sorted};
use penstock_tests::process::Workspace;
use penstock_tests::simulator::{Fault, Simulator};

use crate::{DRAIN, REDACT, assert_each_once, filled, scripted};

#[test]
fn transforms_chain_in_order_and_inherit_routes() {
    let workspace = Workspace::offline();
    workspace.write("input", "keep\nlose\ndouble\nsend\n");
    let first = scripted(r#"{"records":{"lose":"drop","double":"twice","send":{"route":"away"}}}"#);
    let second = scripted(r#"{"records":{"double":{"append":"!"},"send":{"append":"?"}}}"#);
    let run = workspace.run(&format!("run --from input --to out {first} {second}")).exits(0);
    run.counts(&[("records_read", 4), ("records_dropped", 1), ("records_written", 4)]);
    assert_eq!(workspace.lines("out"), ["keep", "double!", "double!", "send?"]);
    assert_eq!(workspace.lines("out/away"), ["send?"]);
}

#[test]
fn edited_records_keep_their_places_and_routes_among_other_verdicts() {
    let workspace = Workspace::offline();
    let routing = scripted(r#"{"records":{"away":{"route":"away"}}}"#);
    let actions = r#"{"edit":{"prefix":"+"},"lose":"drop","double":"twice","refuse":"reject"}"#;
    let editing = scripted(&format!(r#"{{"records":{actions}}}"#));
    let describing = scripted(r#"{"records":{"last":"describe"}}"#);
    let plugins = format!("{routing} {editing} {describing}");

    workspace.write("mixed", "edit\nlose\nkeep\nedit away\ndouble\nrefuse\nedit last\n");
    let run = workspace.run(&format!("run --from mixed --to out {plugins}")).exits(3);
    run.counts(&[("records_dropped", 1), ("records_rejected", 1)]);
    let lines = workspace.lines("out");
    assert_eq!(lines[..4], ["+edit", "keep", "double", "double"]);
    assert!(lines[4].ends_with("mixed text 6 None None None"), "{lines:?}");
    assert_eq!(workspace.lines("out/away"), ["+edit away"]);

    workspace.write("kept", "keep\nedit away\nedit\n");
    workspace.run(&format!("run --from kept --to all {plugins}")).exits(0);
    assert_eq!(workspace.lines("all"), ["keep", "+edit", "+edit away"]);
    assert_eq!(workspace.lines("all/away"), ["+edit away"]);
}

#[test]
fn a_large_object_keeps_its_order_through_parallel_transforms() {
    let workspace = Workspace::offline();
    workspace.write("input", ndjson(0..50_000));
    workspace
        .run(&format!("run --from input --to out --batch-size 300KiB {REDACT} {}", scripted("{}")))
        .exits(0);
    assert!(ids(&workspace.lines("out")).into_iter().eq(0..50_000));
}

#[test]
fn a_transform_sees_where_a_record_came_from() {
    let simulator = Simulator::start(7);
    simulator.bucket("logs", |bucket| bucket.is_versioned = true);
    simulator.announce("a key", "first\nsecond\n");
    let plugins = scripted(r#"{"records":{"first":"drop"}}"#)
        + " "
        + &scripted(r#"{"records":{"":"describe"}}"#);
    let run = simulator.workspace().run(&format!("{DRAIN} {plugins}")).exits(0);
    assert_eq!(run.lines(), [r#"s3://logs/a key text 1 Some("version-1") None None"#]);
}

#[test]
fn a_dropped_record_settles_its_message_and_a_rejected_one_does_not() {
    let simulator = Simulator::start(7);
    simulator.announce("dropped", "lose");
    simulator.announce("rejected", format!("{}\n{{broken\n{}\n", record(0), record(1)));
    let run = simulator
        .workspace()
        .run(&format!("{DRAIN} {} {REDACT}", scripted(r#"{"records":{"lose":"drop"}}"#)))
        .exits(3);
    assert_each_once(&run.counts(&[("records_rejected", 1), ("messages_deleted", 1)]).lines(), 2);
    assert_eq!(simulator.left(), (1, 0));
}

#[test]
fn a_message_classifier_goes_first_and_the_standard_policy_takes_the_rest() {
    let simulator = Simulator::start(7);
    simulator.put("a", "from a");
    simulator.put("b", "from b");
    simulator.announce("c", "from c");
    for body in ["fetch a b", "record itself", "skip noise", "fetch "] {
        simulator.send(body);
    }
    let run = simulator
        .workspace()
        .run(&format!("{DRAIN} {}", scripted(r#"{"bucket":"logs"}"#)))
        .exits(3)
        .says(&["named no object"]);
    assert_eq!(sorted(run.lines()), ["from a", "from b", "from c", "record itself"]);
    assert_eq!(simulator.left(), (1, 0));
}

#[test]
fn a_message_classifier_that_traps_deletes_nothing() {
    let simulator = Simulator::start(7);
    simulator.send("panic now");
    simulator.send(r#"{"Event":"s3:TestEvent"}"#);
    simulator
        .workspace()
        .run(&format!("{DRAIN} {}", scripted(r#"{"bucket":"logs"}"#)))
        .exits(3)
        .says(&["trapped in `classify-message`"]);
    assert_eq!(simulator.left(), (2, 0));
}

#[test]
fn a_failure_classifier_changes_what_is_retried_and_what_is_fatal() {
    let outcome = |code: &'static str, status, class: &str| {
        let simulator = filled(1, 1);
        simulator.set_faults(move |call, _| {
            (call.operation == "GetObject" && call.number == 0)
                .then_some(Fault::Error(status, code))
        });
        let plugin = scripted(&format!(r#"{{"failures":{{"{code}":"{class}"}}}}"#));
        (simulator.workspace().run(&format!("{DRAIN} {plugin}")).status.unwrap(), simulator.left())
    };
    assert_eq!(outcome("NoSuchKey", 404, "retry"), (0, (0, 0)));
    assert_eq!(outcome("SlowDown", 503, "fatal"), (1, (1, 0)));
    assert_eq!(outcome("SlowDown", 503, "reject"), (3, (1, 0)));
    assert_eq!(outcome("SlowDown", 503, "makes it trap"), (0, (0, 0)));
}

#[test]
fn a_drain_policy_decides_within_the_users_settings() {
    let simulator = filled(200, 1);
    let run = simulator
        .workspace()
        .run(&format!("{DRAIN} --parallelism 2 {}", scripted(r#"{"drain":{"greedy":30}}"#)))
        .exits(0);
    assert_eq!(run.summary["stop_reason"], "enough");
    assert_eq!((run.lines().len(), simulator.left()), (40, (160, 0)));
    assert!(simulator.calls("ReceiveMessage").iter().all(|call| call.alike_in_flight <= 2));
}

#[test]
fn a_drain_policy_that_traps_gives_way_to_the_standard_one() {
    let simulator = filled(20, 1);
    let run = simulator
        .workspace()
        .run(&format!("{DRAIN} {}", scripted(r#"{"drain":"panic"}"#)))
        .exits(0);
    assert_each_once(&run.says(&["the standard policy decides"]).lines(), 20);
}

#[test]
fn the_standard_component_runs_the_job_like_the_linked_one() {
    let simulator = filled(30, 2);
    assert_each_once(
        &simulator
            .workspace()
            .run(&format!("{DRAIN} --plugin guests/standard.wasm"))
            .exits(0)
            .lines(),
        60,
    );
}

#[test]
fn a_trap_or_a_passed_limit_is_explained_and_settles_nothing() {
    for (action, explanation) in [
        ("panic", "trapped in `transform`: panicked at"),
        ("loop", "took more than 2s in `transform` (raise `--plugin-time`)"),
        ("sleep", "took more than 2s in `transform`"),
        ("hog", "its limit is 256.0 MiB (raise `--plugin-memory`)"),
        ("flood", "returned more than 1.0 MiB from `transform` (raise `--plugin-output`)"),
    ] {
        let simulator = filled(5, 2);
        simulator.announce("poisoned", "poison");
        let plugin = scripted(&format!(r#"{{"records":{{"poison":"{action}"}}}}"#));
        let run = simulator
            .workspace()
            .run(&format!("{DRAIN} {plugin} --plugin-time 2s --plugin-output 1MiB"))
            .exits(3);
        assert_each_once(
            &run.says(&["s3://logs/poisoned", "plugin `scripted`", explanation]).lines(),
            10,
        );
        assert_eq!(simulator.left(), (1, 0));
    }
}

#[test]
fn a_malformed_reply_is_a_trap() {
    let workspace = Workspace::offline();
    let mistakes = [
        ("no-verdicts", "0 verdicts for 1 records"),
        ("unknown-verdict", "the verdict 9"),
        ("no-reason", "reasons don't match"),
        ("wrong-count", "announced 4294967295 records"),
        ("offset-outside", "offsets of its emitted records"),
        ("offsets-fall", "offsets of its emitted records"),
        ("edit-outside", "edits don't match"),
        ("edit-backwards", "edits don't match"),
        ("edit-unplaced", "edits don't match"),
        ("pick-outside", "picked keys"),
        ("binary-route", "not UTF-8"),
    ];
    mistakes.iter().for_each(|(mistake, _)| workspace.write(&format!("in/{mistake}"), mistake));
    workspace.write("in/good", "good");
    let run = workspace.run("run --from in --plugin test-guests/malformed.wasm").exits(3);
    assert_eq!(run.lines(), ["fine"]);
    for (mistake, explanation) in mistakes {
        assert!(
            run.stderr.lines().any(|line| line.contains(mistake) && line.contains(explanation)),
            "{mistake}: {}",
            run.stderr
        );
    }
}

#[test]
fn a_plugin_that_cannot_work_is_refused_before_anything_is_read() {
    let workspace = Workspace::offline();
    workspace.write("text.wasm", "fn main() {}");
    workspace.write("core.wasm", b"\0asm\x01\0\0\0");
    workspace.write("empty.wasm", b"\0asm\x0d\0\x01\0");
    for (flags, explanation) in [
        ("--plugin missing.wasm", "can't be read"),
        ("--plugin text.wasm", "not a WebAssembly file"),
        ("--plugin core.wasm", "wasm32-wasip2"),
        ("--plugin empty.wasm", "has no hook"),
        ("--plugin guests/redact.wasm", "`fields` must name what to redact"),
        ("--plugin guests/redact.wasm --plugin-config {fields:[ip]}", "single quotes"),
        ("--plugin-config {} --plugin guests/redact.wasm", "must follow a `--plugin`"),
        ("--plugin test-guests/malformed.wasm --plugin-config [1]", "takes no `--plugin-config`"),
    ] {
        workspace.run(&format!("run --from sqs://events {flags}")).exits(2).says(&[explanation]);
    }
}
