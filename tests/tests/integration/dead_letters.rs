//! Rejects are stored with their reason, and can be replayed.

use std::os::unix::fs::PermissionsExt;

use penstock_tests::data::{files, gzip, ids, ndjson, record, sorted};
use penstock_tests::process::Workspace;
use penstock_tests::simulator::{Fault, Simulator};
use serde_json::Value;

use crate::{DRAIN, REDACT, assert_each_once, filled, scripted};

const REPLAY: &str = "run --from dead --format dead-letter";

/// The dead letters in a folder, sorted by their source.
pub fn letters(workspace: &Workspace, folder: &str) -> Vec<Value> {
    let lines = workspace.lines(folder);
    let mut letters: Vec<Value> =
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    letters.sort_by_key(|letter| letter["origin"]["source"].to_string());
    letters
}

fn rejecting_one() -> String {
    scripted(r#"{"records":{"\"id\":3,":"reject"}}"#)
}

#[test]
fn a_rejected_record_is_stored_as_it_was_before_any_plugin_and_replays_through_all() {
    let simulator = filled(1, 5);
    simulator.queue("events", |queue| queue.has_redrive = false);
    let workspace = simulator.workspace();
    let run = workspace.run(&format!("{DRAIN} {REDACT} {} --dead-letter dead", rejecting_one()));
    let run = run.exits(0).counts(&[("dead_letters", 1), ("records_written", 4)]);
    assert!(!run.stderr.contains("redrive"));
    assert_eq!(simulator.left(), (0, 0));
    let letter = &letters(&workspace, "dead")[0];
    assert_eq!((&letter["version"], &letter["text"]), (&1.into(), &record(3).into()));
    assert_eq!([&letter["stage"], &letter["reason"]], ["transform:scripted", "the script says so"]);
    assert_eq!(
        (&letter["origin"]["source"], &letter["origin"]["index"]),
        (&"s3://logs/0.gz".into(), &3.into())
    );
    let mode = files(&workspace.path("dead"))[0].metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    workspace.run(&format!("{REPLAY} {}", rejecting_one())).exits(3);
    workspace.run(&format!("{REPLAY} {} --dead-letter again", rejecting_one())).exits(0);
    assert_eq!(letters(&workspace, "again")[0]["origin"], letter["origin"]);
    let lines = workspace.run(&format!("{REPLAY} {REDACT}")).exits(0).lines();
    assert!(ids(&lines) == [3] && lines[0].contains("[REDACTED]"));
}

#[test]
fn objects_and_messages_that_fail_for_good_are_stored_and_replay_once_they_are_mended() {
    let simulator = filled(2, 2);
    simulator.bucket("logs", |bucket| bucket.objects.remove("1.gz"));
    simulator.announce("cut", [gzip(ndjson(4..6)), gzip(ndjson(6..8))[..12].to_vec()].concat());
    simulator.announce("doubtful.csv", "pending,5\n7,6\n");
    simulator.put("extra", ndjson(8..9));
    simulator.send("fetch extra");
    let workspace = simulator.workspace();
    let first = workspace.run(&format!("{DRAIN} --dead-letter dead")).exits(0).lines();
    assert_eq!((sorted(ids(&first)), simulator.left()), (vec![0, 1, 4, 5], (0, 0)));
    let summary = |letter: &Value| {
        format!("{} {} {}", letter["kind"], letter["stage"], letter["origin"]["index"])
            .replace('"', "")
    };
    let summaries: Vec<_> = letters(&workspace, "dead").iter().map(summary).collect();
    assert_eq!(
        summaries,
        ["object fetch 0", "object decode 2", "object decode 0", "message classify 0"]
    );

    // What came out of the truncated object is not sent again, while it is the same object.
    assert!(workspace.run(REPLAY).exits(3).stdout.is_empty());
    simulator.put("1.gz", ndjson(2..4));
    simulator.put("cut", ndjson(4..8));
    let classifier = scripted(r#"{"bucket":"logs"}"#);
    let mut lines =
        workspace.run(&format!("{REPLAY} {classifier} --csv-header no")).exits(0).lines();
    lines.retain(|line| {
        ![r#"{"_1":"pending","_2":"5"}"#, r#"{"_1":"7","_2":"6"}"#].contains(&&**line)
    });
    assert_eq!(sorted(ids(&lines)), [2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_denial_or_a_temporary_failure_is_never_dead_lettered() {
    for fault in [Fault::Error(403, "AccessDenied"), Fault::Error(400, "KMS.DisabledException")] {
        let simulator = filled(1, 1);
        simulator.fail("GetObject", fault);
        let run = simulator.workspace().run(&format!("{DRAIN} --dead-letter dead"));
        run.exits(3).counts(&[("dead_letters", 0)]);
        assert_eq!(simulator.left(), (1, 0));
    }
    let simulator = filled(1, 1);
    simulator.fail("GetObject", Fault::Error(403, "InvalidObjectState"));
    simulator.workspace().run(&format!("{DRAIN} --dead-letter dead")).exits(0).says(&["archived"]);
}

#[test]
fn a_message_is_deleted_only_once_its_letter_is_durable() {
    let simulator = Simulator::start(7);
    simulator.send("no notification");
    simulator.fail("PutObject", Fault::Error(403, "AccessDenied"));
    simulator.workspace().run(&format!("{DRAIN} --dead-letter s3://logs/dead/")).exits(1);
    assert_eq!(simulator.left(), (1, 0));
    simulator.heal();
    simulator.workspace().run(&format!("{DRAIN} --dead-letter s3://logs/dead/")).exits(0);
    let replay =
        simulator.workspace().run("run --from s3://logs/dead/ --format dead-letter --bodies");
    assert_eq!(replay.exits(0).lines(), ["no notification"]);
}

#[test]
fn origins_alone_are_enough_to_replay_and_what_has_none_stays() {
    let simulator = filled(1, 5);
    simulator.send("no notification");
    let workspace = simulator.workspace();
    let flags = "--dead-letter dead --dead-letter-origins-only";
    workspace.run(&format!("{DRAIN} {} {flags}", rejecting_one())).exits(3);
    assert_eq!(simulator.left(), (1, 0));
    assert!(!workspace.lines("dead").concat().contains("203.0.113"));
    assert_eq!(workspace.run(REPLAY).exits(0).lines(), [record(3)]);
}

#[test]
fn records_past_a_limit_replay_once_it_is_raised() {
    let workspace = Workspace::offline();
    let large = format!(r#"{{"id":1,"text":"{}"}}"#, "x".repeat(2000));
    workspace.write("in", format!("{}\n{large}\n{{\"id\":2,\"a\":[[[1]]]}}\n", record(0)));
    let run = workspace.run("run --from in --max-record-size 1KB --max-depth 3 --dead-letter dead");
    let mut lines = run.exits(0).says(&["--max-record-size"]).lines();
    workspace.run(&format!("{REPLAY} --max-depth 3")).exits(3).says(&["--max-depth"]);
    lines.extend(workspace.run(REPLAY).exits(0).lines());
    assert_each_once(&lines, 3);
}

#[test]
fn letters_of_version_1_replay_and_newer_ones_are_left_alone() {
    let workspace = Workspace::offline();
    workspace.write("dead/old", include_str!("../stored/dead-letters-v1.ndjson"));
    let run = workspace.run(&format!("{REPLAY} --bodies")).exits(0);
    assert_eq!(run.stdout, b"{\"id\":1}\ncaf\xe9\n{\"mended\":true}\nhello\n");
    workspace.write("dead/old", "{\"version\":2}\nsomething else\n");
    workspace.run(REPLAY).exits(3).says(&["2 rejected", "newer penstock"]);
}

#[test]
fn a_letter_in_a_bucket_can_not_name_a_local_file() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    workspace.write("private", "not for the bucket's writers");
    let origin = format!(r#"{{"source":"file://{}"}}"#, workspace.path("private").display());
    simulator.put(
        "dead",
        format!(r#"{{"version":1,"kind":"object","stage":"fetch","reason":"","origin":{origin}}}"#),
    );
    assert!(
        workspace.run("run --from s3://logs/dead --format dead-letter").exits(3).stdout.is_empty()
    );
}

#[test]
fn letters_never_lie_within_the_destination() {
    let workspace = Workspace::offline();
    for flags in [
        "--to out --dead-letter ./out/dead",
        "--to s3://b/a --dead-letter s3://b/a/dead",
        "--dead-letter -",
    ] {
        workspace.run(&format!("run --from - {flags}")).exits(2).says(&["lies within"]);
    }
}
