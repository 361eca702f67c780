//! Standard output, folders and S3.

use std::fs::{self, File};
use std::process::Stdio;

use penstock_tests::data::{files, lines_of, ndjson};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::simulator::{Fault, Simulator, event};

use crate::{DRAIN, assert_each_once, filled, scripted};

#[test]
fn a_closed_pipe_deletes_nothing() {
    let simulator = filled(20, 5);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    simulator
        .workspace()
        .start_with(DRAIN, |command| command.stdout(Stdio::from(writer)))
        .wait()
        .exits(1)
        .says(&["closed the pipe"]);
    assert_eq!(simulator.left(), (20, 0));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_deletes_nothing() {
    let simulator = filled(20, 5);
    let full = File::options().write(true).open("/dev/full").unwrap();
    simulator
        .workspace()
        .start_with(DRAIN, |command| command.stdout(full))
        .wait()
        .exits(1)
        .says(&["No space left", "free some space"]);
    assert_eq!(simulator.left(), (20, 0));
}

#[test]
fn a_file_that_cannot_be_written_whole_is_removed_and_deletes_nothing() {
    let simulator = filled(20, 50);
    let workspace = simulator.workspace();
    let penstock = workspace.command(&format!("{DRAIN} --to out"));
    // A limit on file size fails a write halfway, as a full disk does.
    let mut limited = std::process::Command::new("/bin/sh");
    limited
        .args(["-c", r#"trap "" XFSZ; ulimit -f 1; exec "$@""#, "sh"])
        .arg(penstock.get_program())
        .args(penstock.get_args());
    limited
        .current_dir(workspace.path(""))
        .env_clear()
        .envs(penstock.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = limited.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_eq!(
        (fs::read_dir(workspace.path("out")).unwrap().count(), simulator.left()),
        (0, (20, 0))
    );
}

#[test]
fn files_are_cut_by_size_and_never_collide_between_replicas() {
    let workspace = Workspace::offline();
    let replicas = [0, 1, 2].map(|replica| {
        workspace.write(&replica.to_string(), ndjson(replica * 100..replica * 100 + 100));
        workspace.start(&format!("run --from {replica} --to out --batch-size 1000"))
    });
    replicas.into_iter().for_each(|running| drop(running.wait().exits(0)));
    assert_each_once(&workspace.lines("out"), 300);
    assert!(
        files(&workspace.path("out"))
            .iter()
            .all(|file| (700..=1000).contains(&file.metadata().unwrap().len()))
    );
}

#[test]
fn linger_gathers_many_messages_into_one_file() {
    let simulator = filled(30, 1);
    let workspace = simulator.workspace();
    let running = workspace.start("run --from sqs://events --to out --wait 1 --linger 4s");
    wait_until("all is deleted", || simulator.left() == (0, 0));
    running.stop(Signal::TERM).exits(0);
    assert_eq!((files(&workspace.path("out")).len(), workspace.lines("out").len()), (1, 30));
}

#[test]
fn no_route_leaves_the_folder() {
    let workspace = Workspace::offline();
    workspace.write("input", "escape");
    workspace
        .run(&format!(
            "run --from input --to deep/out {}",
            scripted(r#"{"records":{"":{"route":"../../x"}}}"#)
        ))
        .exits(0);
    assert_eq!(workspace.lines("deep/out/%2E./%2E./x"), ["escape"]);
}

#[test]
fn a_body_with_line_breaks_stays_one_line() {
    let simulator = Simulator::start(7);
    simulator.send("{\n  \"a\": 1.10\n}");
    assert_eq!(
        simulator.workspace().run(&format!("{DRAIN} --bodies")).exits(0).lines(),
        [r#"{"a": 1.10}"#]
    );
}

#[test]
fn an_upload_is_retried_under_the_same_key() {
    let simulator = filled(10, 10);
    let faults = [Fault::LoseReply, Fault::Error(503, "SlowDown"), Fault::LoseReply];
    simulator.set_faults(move |call, _| {
        faults.get(call.number).filter(|_| call.operation == "PutObject").cloned()
    });
    simulator.workspace().run(&format!("{DRAIN} --to s3://logs/out")).exits(0);
    let written = simulator.bucket("logs", |bucket| bucket.under("out/"));
    assert_each_once(
        &written.iter().flat_map(|(_, content)| lines_of(content)).collect::<Vec<_>>(),
        100,
    );
}

#[test]
fn past_the_delivery_deadline_a_queue_gets_its_messages_back_and_other_sources_fail() {
    let simulator = filled(5, 1);
    simulator.fail("PutObject", Fault::Error(500, "InternalError"));
    let (workspace, flags) =
        (simulator.workspace(), "--to s3://logs/out --delivery-deadline 300ms");
    workspace.run(&format!("{DRAIN} {flags}")).exits(3).says(&["--delivery-deadline"]);
    assert_eq!(simulator.left(), (5, 0));
    workspace.run(&format!("run --from s3://logs {flags}")).exits(1).says(&["--delivery-deadline"]);
}

#[test]
fn a_run_does_not_feed_on_notifications_of_its_own_output() {
    let simulator = filled(1, 3);
    let running = simulator
        .workspace()
        .start("run --from sqs://events --to s3://logs/out --wait 1 --linger 0");
    wait_until("it is delivered", || simulator.left() == (0, 0));
    let (key, versions) = simulator.bucket("logs", |bucket| bucket.objects.pop_last().unwrap());
    simulator.send(&event("logs", &key, &versions[0]));
    wait_until("it is skipped", || simulator.left() == (0, 0));
    running.stop(Signal::TERM).exits(0).says(&["own output"]).counts(&[("records_written", 3)]);
}
