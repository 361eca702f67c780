//! Backfills that resume, and sources that are followed.

use penstock_tests::data::{files, ids, ndjson, record};
use penstock_tests::http::HttpServer;
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::Server;
use penstock_tests::simulator::glue::table;
use penstock_tests::simulator::{Fault, Simulator};

use crate::{NEVER, assert_each_once, block_on, scripted};

fn with_objects(count: usize) -> Simulator {
    let simulator = Simulator::start(7);
    (0..count).for_each(|id| drop(simulator.put(&format!("in/{id:03}"), ndjson(id..id + 1))));
    simulator.add_table(table("in", "id int", "", "JsonSerDe", serde_json::json!({})), Vec::new());
    simulator
}

fn fetches(simulator: &Simulator) -> usize {
    simulator.calls("GetObject").iter().filter(|call| call.resource.starts_with("logs/in/")).count()
}

#[test]
fn a_backfill_resumes_after_a_kill_without_fetching_what_is_done() {
    for (from, place) in [
        ("s3://logs/in", "done"),
        ("s3://logs/in", "s3://logs/done"),
        ("glue://default/in", "done"),
    ] {
        let simulator = with_objects(40);
        simulator.set_faults(|call, _| call.resource.starts_with("logs/in/03").then_some(NEVER));
        let (workspace, command) = (
            simulator.workspace(),
            format!("run --from {from} --to out --linger 0 --checkpoint {place}"),
        );
        let running = workspace.start(&command);
        wait_until("it is saved", || {
            workspace.run(&format!("{command} --dry-run --exclude in/03*")).summary["objects_repeated"]
                == 30
        });
        running.stop(Signal::KILL);
        simulator.heal();
        for expected in [10, 0] {
            let before = fetches(&simulator);
            workspace.run(&command).exits(0);
            assert_eq!(fetches(&simulator) - before, expected, "{command}");
            assert_each_once(&workspace.lines("out"), 40);
        }
    }
}

#[test]
fn only_what_is_lacking_or_has_changed_is_sent_again() {
    let workspace = Workspace::offline();
    workspace.write("in/a", ndjson(0..5));
    workspace.write("in/b", ndjson(5..6));
    let (command, rejecting) =
        ("run --from in --checkpoint done", scripted(r#"{"records":{"\"id\":2,":"reject"}}"#));
    assert_eq!(workspace.run(&format!("{command} {rejecting}")).exits(3).lines().len(), 5);
    assert_eq!(ids(&workspace.run(command).exits(0).lines()), [2]);
    workspace.write("in/b", ndjson(6..8));
    assert_eq!(ids(&workspace.run(command).exits(0).lines()), [6, 7]);
}

#[test]
fn a_checkpoint_knows_that_the_destination_works_when_only_refused_records_are_left() {
    let (server, workspace) = (
        HttpServer::answering(|body| if body.contains("\"id\":1,") { 400 } else { 200 }),
        Workspace::offline(),
    );
    workspace.write("in", ndjson(0..3));
    let command = format!("run --from in --to {} --checkpoint done", server.url);
    workspace.run(&command).exits(3);
    workspace
        .run(&format!("{command} --dead-letter dead"))
        .exits(0)
        .counts(&[("dead_letters", 1), ("records_written", 0)]);
}

#[test]
fn two_outputs_to_one_place_keep_their_own_progress_when_they_change_places() {
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..1));
    let output = |name: &str, action: &str| {
        format!(
            "[[pipelines.a.outputs]]\nto = 'out'\nname = '{name}'\nplugins = [{{ path = 'test-guests/scripted.wasm', config.records.id = {action} }}]\n"
        )
    };
    let (head, first) =
        ("[pipelines.a]\nfrom = 'in'\ncheckpoint = 'done'\n", output("first", "{ append = '1' }"));
    workspace.write("config", [head, &first, &output("second", "'reject'")].concat());
    workspace.run("run --config config").exits(3);
    workspace.write("config", [head, &output("second", "{ append = '2' }"), &first].concat());
    workspace.run("run --config config").exits(0);
    assert_eq!(workspace.lines("out"), [1, 2].map(|suffix| format!("{}{suffix}", record(0))));
}

#[test]
fn a_stop_leaves_a_failing_write_to_the_next_run() {
    let (server, workspace) = (HttpServer::answering(|_| 503), Workspace::offline());
    workspace.write("in", ndjson(0..3));
    let running = workspace.start(&format!(
        "run --from in --to {} --checkpoint done --delivery-deadline 1h",
        server.url
    ));
    wait_until("it writes", || !server.requests().is_empty());
    running.stop(Signal::TERM).exits(3);
}

#[test]
fn a_followed_prefix_delivers_new_keys_wherever_they_sort_through_many_merges() {
    let simulator = with_objects(1);
    simulator.set_faults(|call, _| match (&*call.operation, call.number % 5) {
        ("PutObject", 2) => Some(Fault::LoseReply),
        ("ListObjectsV2", 4) if call.number > 5 => Some(Fault::Error(403, "AccessDenied")),
        _ => None,
    });
    let (workspace, command) = (
        simulator.workspace(),
        "run --from s3://logs --to out --linger 0 --checkpoint s3://logs/done",
    );
    let running = workspace.start(&format!("{command} --follow --follow-interval 100ms"));
    let is_merged = || !simulator.calls("DeleteObject").is_empty();
    let mut count = 1;
    while !is_merged() {
        simulator.put(&format!("in/-{}", 1000 - count), ndjson(count..count + 1));
        count += 1;
        wait_until("it is written", || workspace.lines("out").len() == count);
    }
    running.stop(Signal::TERM).exits(0);
    simulator.heal();
    workspace.run(command).exits(0).counts(&[("records_written", 0)]);
    assert_each_once(&workspace.lines("out"), count);
    assert!(
        fetches(&simulator) == count
            && simulator.bucket("logs", |bucket| bucket.under("done/").len()) < 10
    );
}

#[test]
fn a_second_process_is_refused_and_one_that_loses_ownership_stops() {
    for place in ["done", "s3://logs/done"] {
        let simulator = with_objects(1);
        let (workspace, command) =
            (simulator.workspace(), format!("run --from s3://logs/in --checkpoint {place}"));
        let first = workspace.start(&format!("{command} --follow"));
        wait_until("it runs", || !first.stdout().is_empty());
        assert!(
            workspace.run(&command).exits(1).says(&["owned by another process"]).stdout.is_empty()
        );
        if place != "done" {
            first.signal(Signal::STOP);
            workspace.run(&command).exits(0);
            first.stop(Signal::CONT).exits(1).says(&["owned by another process"]);
        }
    }
}

#[test]
fn a_checkpoint_that_is_damaged_or_made_for_something_else_is_an_error_and_never_empty() {
    type Damage = fn(&std::path::Path, &std::path::Path) -> std::io::Result<()>;
    let damages: [(Damage, &str); 6] = [
        (|head, _| std::fs::write(head, ""), "damaged"),
        (|head, _| std::fs::remove_file(head), "checkpoint.json is missing"),
        (|head, _| std::fs::write(head, r#"{"version":2}"#), "newer penstock"),
        (|_, segment| std::fs::remove_file(segment), "is missing"),
        (|_, segment| std::fs::write(segment, ""), "has changed"),
        (|_, segment| std::fs::write(segment, [0; 17]), "has changed"),
    ];
    for (damage, complaint) in damages {
        let workspace = Workspace::offline();
        ["in/a", "other/a"].iter().for_each(|path| workspace.write(path, ndjson(0..1)));
        workspace.run("run --from in --checkpoint done").exits(0);
        workspace.run("run --from other --checkpoint done").exits(2).says(&["made for the source"]);
        workspace
            .run("run --from in --to out --checkpoint done")
            .exits(2)
            .says(&["other destinations"]);
        let stored = files(&workspace.path("done"));
        damage(&stored[0], &stored[1]).unwrap();
        assert!(
            workspace
                .run("run --from in --checkpoint done")
                .exits(1)
                .says(&[complaint])
                .stdout
                .is_empty()
        );
    }
}

#[test]
fn what_can_not_have_a_checkpoint_says_why() {
    let simulator = with_objects(1);
    simulator.bucket("logs", |bucket| bucket.ignores_conditions = true);
    for (flags, status, hint) in [
        ("--from sqs://events --checkpoint done", 2, "remove `--checkpoint`"),
        ("--from - --checkpoint done", 2, "can't be read again"),
        ("--from in --checkpoint sqs://done", 2, "give a folder"),
        ("--from in --to out --checkpoint out/done", 2, "a folder of its own"),
        ("--from sqs://events --follow", 2, "a prefix or a folder"),
        ("--from in --follow-interval 1s", 2, "needs `--follow`"),
        ("--from s3://logs/in --checkpoint s3://logs/done", 1, "ignores conditional writes"),
    ] {
        simulator.workspace().run(&format!("run {flags}")).exits(status).says(&[hint]);
    }
}

/// In the stored checkpoint the first object is done, and the second lacks only its second record.
#[test]
fn a_checkpoint_of_version_1_opens() {
    let simulator = Simulator::start(7);
    (0..3).for_each(|object| {
        drop(simulator.put(&format!("in/{object}"), ndjson(object * 3..object * 3 + 3)))
    });
    let workspace = simulator.workspace();
    for file in files(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/checkpoint-v1").as_ref()) {
        workspace.write(
            &format!("done/{}", file.file_name().unwrap().display()),
            std::fs::read(file).unwrap(),
        );
    }
    let run = workspace.run("run --from s3://logs/in --checkpoint done --parallelism 1").exits(0);
    assert_eq!((ids(&run.lines()), fetches(&simulator)), (vec![4, 6, 7, 8], 2));
}

#[test]
fn a_checkpoint_works_on_minio_and_moto() {
    for server in [Server::minio(), Server::moto()].into_iter().flatten() {
        block_on(async {
            let s3 = server.s3().await;
            s3.create_bucket().bucket("logs").send().await.unwrap();
            s3.put_object()
                .bucket("logs")
                .key("in/a b")
                .body(ndjson(0..3).into())
                .send()
                .await
                .unwrap();
        });
        let (workspace, command) = (
            Workspace::new(&server.endpoint),
            "run --from s3://logs/in --checkpoint s3://logs/done",
        );
        assert_each_once(&workspace.run(command).exits(0).lines(), 3);
        workspace.run(command).exits(0).counts(&[("objects_repeated", 1), ("bytes_read", 0)]);
    }
}
