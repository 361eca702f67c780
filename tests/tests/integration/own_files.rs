//! What a pipeline must never take for input, or for a destination.

use penstock_tests::data::{lines_of, ndjson, record};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::simulator::{Simulator, event};

use crate::{DRAIN, assert_each_once};

#[test]
fn a_prefix_of_queues_leaves_its_own_dead_letters_alone() {
    let simulator = Simulator::start(7);
    simulator.queue("acme-dead", |queue| queue.send("an old letter", None));
    simulator.queue("acme-1", |queue| queue.send("no notification", None));
    let run = simulator
        .workspace()
        .run("run --from sqs://acme-* --dead-letter sqs://acme-dead --until-drained");
    run.exits(0).counts(&[("messages_received", 1)]);
    assert_eq!(simulator.queue("acme-dead", |queue| queue.counts()), (2, 0));
}

#[test]
fn a_redirected_output_within_the_source_is_not_read() {
    let workspace = Workspace::offline();
    workspace.write("d/in", ndjson(0..3));
    workspace.write("d/out.ndjson", ndjson(3..4));
    let append =
        || std::fs::File::options().append(true).open(workspace.path("d/out.ndjson")).unwrap();
    let run = |from: &str| {
        let running = workspace.start_with(&format!("run --from {from}"), |command| {
            command
                .stdout(append())
                .stdin(std::fs::File::open(workspace.path("d/out.ndjson")).unwrap())
        });
        running.limit_file_size(1 << 20);
        running.wait()
    };
    run("d").exits(0).says(&["own output"]);
    ["d/out.ndjson", "-"]
        .into_iter()
        .for_each(|from| drop(run(from).exits(2).says(&["own output"])));
    assert_each_once(&lines_of(&std::fs::read(workspace.path("d/out.ndjson")).unwrap()), 4);
}

#[test]
fn the_files_of_an_earlier_run_are_not_input() {
    let simulator = Simulator::start(7);
    simulator.put("in", ndjson(0..3));
    let workspace = simulator.workspace();
    for _ in 0..2 {
        workspace
            .run("run --from s3://logs --to s3://logs/out")
            .exits(0)
            .counts(&[("records_written", 3)]);
    }
    let (key, versions) =
        simulator.bucket("logs", |bucket| bucket.objects.clone().pop_last().unwrap());
    simulator.send(&event("logs", &key, &versions[0]));
    workspace
        .run(&format!("{DRAIN} --to s3://logs/out"))
        .exits(0)
        .counts(&[("records_written", 0)])
        .says(&["own output"]);
}

#[test]
fn a_source_that_is_also_a_destination_is_refused_and_so_is_a_mistyped_url() {
    let workspace = Workspace::offline();
    for (flags, hint) in [
        ("--from sqs://a --dead-letter sqs://a", "same queue"),
        ("--from s3://logs/a/ --to s3://logs/a", "same folder"),
        ("--from s3://logs/a --dead-letter s3://logs/a/", "same folder"),
        ("--from glue://db/t --to glue://db/t", "same folder or table"),
        ("--from - --to s3:/lake/x", "`s3://`"),
        ("--from - --to https//host/x", "`https://`"),
        ("--from - --dead-letter sqs:dead", "`sqs://`"),
        ("--from - --to 127.0.0.1:9/v1", "its scheme"),
        ("--from S3:lake", "`s3://`"),
        ("--from in --checkpoint s3:/lake/x", "`s3://`"),
    ] {
        workspace.run(&format!("run {flags}")).exits(2).says(&[hint]);
    }
    assert!(!workspace.path("s3:").exists());
    let simulator = Simulator::start(7);
    let by_url =
        format!("run --from {} --to sqs://events --until-drained", simulator.queue_url("events"));
    simulator.workspace().run(&by_url).exits(2).says(&["same queue"]);
}

#[test]
fn two_pipelines_on_one_queue_are_refused() {
    let workspace = Workspace::offline();
    for (second, status) in [
        ("'sqs://events'\ninclude = '*.gz'", 2),
        ("'sqs://eve*'", 2),
        ("'sqs://events'\nregion = 'eu-west-1'", 0),
    ] {
        workspace.write(
            "config",
            format!("[pipelines.a]\nfrom = 'sqs://events'\n[pipelines.b]\nfrom = {second}"),
        );
        workspace.run("check config").exits(status).says(if status == 2 {
            &["line 3", "`outputs`"]
        } else {
            &[]
        });
    }
}

#[test]
fn a_table_whose_files_hold_removed_rows_is_refused_by_name() {
    for (log, name) in [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ] {
        let simulator = Simulator::start(7);
        let workspace = simulator.workspace();
        // More than a page of them sort ahead of the log.
        let data = (0..1100).map(|file| format!("t/2026/{file}"));
        data.chain([format!("t/{log}")]).for_each(|key| drop(simulator.put(&key, record(0))));
        ["t/data".into(), format!("t/{log}")]
            .iter()
            .for_each(|path| workspace.write(path, record(0)));
        for from in ["t", "s3://logs/t"] {
            assert!(
                workspace
                    .run(&format!("run --from {from}"))
                    .exits(1)
                    .says(&[name])
                    .stdout
                    .is_empty()
            );
        }
        workspace.run("enqueue --from s3://logs/t --to sqs://events").exits(1).says(&[name]);
    }
}

#[test]
fn a_followed_folder_does_not_feed_on_its_outputs() {
    let workspace = Workspace::offline();
    workspace.write("d/in", ndjson(0..3));
    let running = workspace.start(
        "run --from d --to d/out --checkpoint d/done --follow --follow-interval 100ms --linger 0",
    );
    wait_until("it is written", || workspace.lines("d/out").len() == 3);
    workspace.write("d/more", ndjson(3..4));
    wait_until("the later one is written", || workspace.lines("d/out").len() >= 4);
    running.stop(Signal::TERM).exits(0);
    assert_each_once(&workspace.lines("d/out"), 4);
}
