//! Several outputs from one read, and dry runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use penstock_tests::data::{files, ids, ndjson, record, sorted};
use penstock_tests::http::{HttpServer, get};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::free_port;

use crate::{DRAIN, assert_each_once, filled};

pub const QUEUE: &str = "[pipelines.web]\nfrom = 'sqs://events'\nwait = 0\n";

pub fn output(keys: &str) -> String {
    format!("[[pipelines.web.outputs]]\n{keys}\n")
}

/// A server, and the status with which it answers.
fn switchable(status: u16) -> (HttpServer, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    (HttpServer::answering(move |_| current.load(Ordering::Relaxed)), status)
}

#[test]
fn every_record_goes_to_each_output_from_one_read_and_flags_apply_where_they_fit() {
    let simulator = filled(4, 5);
    simulator.queue("copy", |_| ());
    let workspace = simulator.workspace();
    let run = workspace
        .run(&format!("{DRAIN} --to out --to sqs://copy --compress gzip"))
        .exits(0)
        .counts(&[("records_written", 40)]);
    assert_eq!(run.summary["outputs"]["sqs://copy"]["records_written"], 20);
    assert_eq!(
        (simulator.calls("GetObject").len(), simulator.queue("copy", |queue| queue.counts())),
        (4, (20, 0))
    );
    assert!(files(&workspace.path("out"))[0].extension().unwrap() == "gz");
    assert_each_once(&workspace.run("run --from out").exits(0).lines(), 20);
}

#[test]
fn each_output_has_its_own_routes_and_plugins_and_the_unwanted_are_counted() {
    let simulator = filled(2, 5);
    let workspace = simulator.workspace();
    let routed = "plugins = [{ path = 'guests/route.wasm', config.route = 's{status}' }]\n";
    let redacted = output(
        "to = 'errors'\nroutes = ['s4*', 's5*']\nplugins = [{ path = 'guests/redact.wasm', config.fields = ['ip'] }]",
    );
    workspace.write(
        "config",
        [QUEUE, routed, &redacted, &output("to = 'fatal'\nname = 'pager'\nroutes = 's500'")]
            .concat(),
    );
    let run = workspace
        .run("run --config config --until-drained")
        .exits(0)
        .counts(&[("records_unrouted", 6)]);
    assert_eq!(
        (run.stderr.matches("`s200` matches no output").count(), simulator.left()),
        (1, (0, 0))
    );
    assert_eq!(run.summary["pipelines"]["web"]["outputs"]["pager"]["records_written"], 2);
    assert_eq!(sorted(ids(&workspace.lines("errors"))), [3, 4, 8, 9]);
    assert!(workspace.lines("errors").iter().all(|line| line.contains("[REDACTED]")));
    assert_eq!(sorted(workspace.lines("fatal")), [record(4), record(9)]);
}

#[test]
fn a_reject_names_the_output_that_has_refused_it() {
    let workspace = Workspace::offline();
    workspace.write("in", [ndjson(0..2), "[1]\n".into()].concat());
    let outputs = [output("to = 'lines'"), output("to = 'columns'\nto_format = 'parquet'")];
    workspace.write("config", format!("[pipelines.web]\nfrom = 'in'\n{}", outputs.concat()));
    let run = workspace.run("run --config config").exits(3);
    run.says(&["record 3 (sink, at the output `columns`)"]);
}

#[test]
fn an_output_that_is_down_makes_no_other_repeat_a_record() {
    for refusal in [503, 403] {
        let (simulator, (server, status), port) = (filled(10, 3), switchable(refusal), free_port());
        let workspace = simulator.workspace();
        let flags = format!(
            "--to out --to {} --linger 10ms --delivery-deadline 200ms --metrics 127.0.0.1:{port}",
            server.url
        );
        let running = workspace.start(&format!("run --from sqs://events --wait 1 {flags}"));
        wait_until("each has come back", || simulator.calls("GetObject").len() >= 20);
        assert_each_once(&workspace.lines("out"), 30);
        assert!(simulator.calls("DeleteMessageBatch").is_empty());
        assert!(get(port, "/metrics").unwrap().1.contains(
            "penstock_output_records_written_total{pipeline=\"default\",output=\"out\"} 30\n"
        ));
        status.store(200, Ordering::Relaxed);
        wait_until("all is deleted", || simulator.left() == (0, 0));
        running.stop(Signal::TERM).exits(0);
        [workspace.lines("out"), server.accepted()]
            .iter()
            .for_each(|lines| assert_each_once(lines, 30));
    }
}

#[test]
fn a_reload_that_mends_one_output_makes_no_other_repeat_a_record() {
    let (simulator, (server, _)) = (filled(5, 3), switchable(403));
    let workspace = simulator.workspace();
    workspace.write("config", format!("{QUEUE}linger = 0\nto = ['out', '{}']", server.url));
    let running = workspace.start("run --config config");
    wait_until("one has all", || workspace.lines("out").len() == 15);
    workspace.write("config", format!("{QUEUE}linger = 0\nto = ['mended', 'out']"));
    running.signal(Signal::HUP);
    wait_until("all is deleted", || simulator.left() == (0, 0));
    running.stop(Signal::TERM).exits(0);
    ["out", "mended"].iter().for_each(|folder| assert_each_once(&workspace.lines(folder), 15));
}

#[test]
fn a_failed_output_ends_a_finite_run_once_the_others_are_done_and_a_checkpoint_knows_which() {
    let ((server, status), workspace) = (switchable(403), Workspace::offline());
    (0..20).for_each(|file| workspace.write(&format!("in/{file}"), ndjson(file..file + 1)));
    workspace
        .run(&format!("run --from in --to out --to {} --linger 0 --checkpoint done", server.url))
        .exits(1)
        .says(&["403"]);
    assert_each_once(&workspace.lines("out"), 20);
    status.store(200, Ordering::Relaxed);
    workspace
        .run(&format!("run --from in --to {} --to out --checkpoint done", server.url))
        .exits(0);
    [workspace.lines("out"), server.accepted()]
        .iter()
        .for_each(|lines| assert_each_once(lines, 20));
}

#[test]
fn wrong_outputs_are_named_with_their_line() {
    let workspace = Workspace::offline();
    for (keys, complaint) in [
        ("name = 'a'", "line 4: an output needs a `to`"),
        ("to = 'a'\nroute = 'x'", "line 6: unknown key `route`; the nearest is `routes`"),
        ("to = 'a'\ndead_letter = 'x'", "line 6: `dead_letter` is a key of the pipeline"),
        ("to = 'a'\nkafka_tls = true", "line 6: `kafka_tls` has no effect on a"),
        ("to = 'a'\nroutes = []", "line 6: `routes` is empty"),
        ("to = 'a'\nroutes = 'x'", "no record can have a route"),
        ("to = ['a', 'b']", "line 5: `to` takes one value"),
        ("to = 'a'\n[[pipelines.web.outputs]]\nto = './a/'", "two outputs go to"),
        (
            "to = 'a'\nname = 'x'\n[[pipelines.web.outputs]]\nto = 'b'\nname = 'x'",
            "two outputs are named `x`",
        ),
    ] {
        workspace.write("config", QUEUE.to_owned() + &output(keys));
        workspace.run("check config").exits(2).says(&[complaint]);
    }
}

#[test]
fn a_dry_run_prints_what_each_output_would_get_and_changes_nothing() {
    let simulator = filled(2, 1);
    let workspace = simulator.workspace();
    let run = workspace.run("run --from sqs://events --wait 0 --to out --to s3://logs/out --dead-letter dead --dry-run").exits(0);
    let expected = ["out", "s3://logs/out"]
        .into_iter()
        .flat_map(|to| [0, 1].map(|id| format!("{to}: {}", record(id))));
    assert_eq!((sorted(run.lines()), simulator.left()), (expected.collect(), (2, 0)));
    let run = workspace
        .run("run --from s3://logs --to out --checkpoint done --follow --dry-run")
        .exits(0)
        .says(&["dry run"]);
    assert_each_once(&run.lines(), 2);
    assert!(["out", "dead", "done"].iter().all(|folder| !workspace.path(folder).exists()));
    assert!(
        ["PutObject", "DeleteMessageBatch"]
            .iter()
            .all(|operation| simulator.calls(operation).is_empty())
    );
}
