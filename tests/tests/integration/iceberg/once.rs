//! Each record's rows are in the table once, whatever happens.

use std::time::Duration;

use penstock_tests::data::{ndjson, record};
use penstock_tests::lake::{CATALOGS, Catalog};
use penstock_tests::process::{Signal, wait_until};
use penstock_tests::simulator::Fault;

use super::Lake;
use crate::{NEVER, scripted};

const FOLLOW: &str = "run --from sqs://events --wait 1";

#[test]
fn repeats_and_backfills_add_nothing_and_an_overwritten_object_is_new() {
    for catalog in CATALOGS {
        let lake = Lake::new(catalog);
        let messages = [lake.announce(0..50), lake.announce(50..100)];
        lake.simulator.send(&messages[0]);
        lake.drain("--partition-by day(time)").exits(0).says(&["is made"]);
        lake.has_each_once(100);

        messages.iter().for_each(|message| lake.simulator.send(message));
        lake.drain("").exits(0).counts(&[("records_read", 0), ("messages_deleted", 2)]);
        lake.simulator.put("in/new", ndjson(100..110));
        lake.start("run --from s3://logs/in/").wait().exits(0).counts(&[("records_read", 10)]);
        lake.simulator.announce("in/0", ndjson(110..120));
        lake.drain("").exits(0);
        lake.has_each_once(120);
    }
}

#[test]
fn a_kill_within_a_large_object_repeats_nothing() {
    let lake = Lake::new(Catalog::Glue);
    lake.simulator.announce("in/large", ndjson(0..30_000));
    lake.simulator.set_faults(|call, _| match &*call.operation {
        "GetObject" if call.resource == "logs/in/large" => {
            Some(Fault::SlowBody(Duration::from_secs(10)))
        }
        "UpdateTable" if call.number > 0 => Some(NEVER),
        _ => None,
    });
    let running = lake.start(&format!("{FOLLOW} --linger 0"));
    wait_until("a part is committed", || !lake.ids().is_empty());
    running.stop(Signal::KILL);
    let stored = lake.ids().len();
    assert!(stored < 30_000);
    lake.simulator.heal();
    let shown = lake.ledger("show --object s3://logs/in/large").exits(0).lines();
    assert!(shown[0].contains(&format!("its records 1 to {stored},")), "{shown:?}");
    lake.simulator.queue("events", |queue| queue.expire_all());
    lake.drain("--batch-size 300KiB").exits(0);
    lake.has_each_once(30_000);
}

#[test]
fn a_commit_whose_reply_is_lost_or_that_lands_late_counts_once() {
    let late = |millis| Fault::LandLate(Duration::from_millis(millis));
    for catalog in [Catalog::Glue, Catalog::Rest] {
        for fault in [Fault::LoseReply, late(0), late(400), Fault::Error(500, "InternalError")] {
            let lake = Lake::new(catalog);
            lake.announce(0..20);
            lake.simulator.set_faults(move |call, _| {
                let is_change = matches!(&*call.operation, "UpdateTable" | "CreateTable");
                (is_change && call.number == 0).then(|| fault.clone())
            });
            let counts = [("records_written", 20), ("records_already_stored", 0)];
            lake.drain("").exits(0).counts(&counts);
            std::thread::sleep(Duration::from_millis(400));
            lake.has_each_once(20);
        }
    }
}

#[test]
fn of_two_replicas_that_hold_one_object_the_second_commits_only_its_other_rows() {
    for catalog in [Catalog::Glue, Catalog::Rest] {
        let lake = Lake::new(catalog);
        let shared = lake.announce(0..40);
        lake.announce(40..60);
        lake.simulator.set_faults(|call, _| {
            let is_first = call.operation == "UpdateTable" && call.number == 0;
            is_first.then_some(Fault::Delay(Duration::from_secs(1)))
        });
        let slow = lake.start(&format!("{FOLLOW} --partition-by status --linger 2s"));
        // Pauses it after it has written its files, but before its commit has completed.
        wait_until("it writes files", || lake.simulator.calls("PutObject").len() > 1);
        slow.signal(Signal::STOP);
        lake.simulator.queue("other", |queue| queue.send(&shared, None));
        lake.start("run --from sqs://other --until-drained --wait 0").wait().exits(0);
        slow.signal(Signal::CONT);
        wait_until("all is deleted", || lake.simulator.left() == (0, 0));
        slow.stop(Signal::TERM).exits(0);
        lake.has_each_once(60);
    }
}

#[test]
fn replicas_that_race_to_make_the_table_share_one_with_all_their_columns() {
    for catalog in CATALOGS {
        let lake = Lake::new(catalog);
        lake.simulator.fail("CreateTable", Fault::Delay(Duration::from_secs(1)));
        let replicas = Vec::from_iter((0..4).map(|id| {
            lake.workspace.write(&id.to_string(), format!("{{\"id\":{id},\"c{id}\":{id}}}\n"));
            lake.start(&format!("run --from {id} --evolve-schema"))
        }));
        replicas.into_iter().for_each(|replica| drop(replica.wait().exits(0)));
        lake.has_each_once(4);
        lake.answers(
            "true",
            "select sum(c0), sum(c1), sum(c2), sum(c3) from t",
            &["0 | 1 | 2 | 3"],
        );
    }
}

#[test]
fn dead_letters_replay_once_however_often_they_are_sent() {
    let lake = Lake::new(Catalog::Glue);
    let message = lake.announce(0..10);
    let flags = scripted(r#"{"records":{"\"id\":4,":"panic"}}"#) + " --dead-letter dead";
    for _ in 0..2 {
        lake.drain(&flags).exits(0).counts(&[("dead_letters", 1)]);
        lake.simulator.send(&message);
    }
    assert_eq!(lake.ids().len(), 9);
    let pipeline =
        format!("from = 'sqs://events'\nto = '{}'\ndead_letter = 'dead'", lake.table.url);
    lake.workspace.write("config", format!("[pipelines.default]\n{pipeline}"));
    lake.workspace.run("replay --config config --pipeline default").exits(0);
    lake.has_each_once(10);
    lake.start("run --from dead --format dead-letter").wait().exits(0);
    lake.drain("").exits(0).counts(&[("records_read", 0)]);
    lake.has_each_once(10);
}

#[test]
fn the_rows_of_one_record_stay_together_and_a_dropped_record_stays_dropped() {
    let lake = Lake::new(Catalog::Rest);
    let message = lake.announce(0..4);
    lake.drain("--jq 'select(.id < 2) | {id: (.id * 3 + range(3))}'").exits(0);
    lake.simulator.send(&message);
    lake.drain("--jq '{id: 100}'").exits(0).counts(&[("records_read", 0)]);
    lake.has_each_once(6);
}

#[test]
fn message_bodies_and_local_files_are_not_loaded_twice() {
    let lake = Lake::new(Catalog::Folder);
    (0..5).for_each(|id| lake.simulator.send(&record(id)));
    lake.simulator.fail("DeleteMessageBatch", NEVER);
    let running = lake.start(&format!("{FOLLOW} --bodies --linger 0"));
    wait_until("they are committed", || lake.ids().len() == 5);
    running.stop(Signal::KILL);
    lake.simulator.heal();
    lake.simulator.queue("events", |queue| queue.expire_all());
    lake.drain("--bodies").exits(0).counts(&[("messages_deleted", 5)]);
    lake.workspace.write("in/a", ndjson(5..8));
    for from in ["in", "in/a", "./in/../in"] {
        lake.start(&format!("run --from {from}")).wait().exits(0);
    }
    lake.has_each_once(8);
}

#[test]
fn an_object_that_another_output_lacks_is_not_loaded_twice() {
    let lake = Lake::new(Catalog::Glue);
    let message = lake.announce(0..10);
    lake.drain("").exits(0);
    lake.simulator.send(&message);
    lake.drain("--to out").exits(0);
    assert_eq!(lake.workspace.lines("out").len(), 10);
    lake.has_each_once(10);
}

#[test]
fn the_tables_own_files_are_no_input_and_others_among_them_are() {
    let lake = Lake::new(Catalog::Glue);
    lake.announce(0..10);
    lake.drain("").exits(0);
    let files = lake.simulator.bucket("logs", |bucket| bucket.objects.clone());
    for (key, versions) in files {
        lake.simulator.send(&penstock_tests::simulator::event("logs", &key, &versions[0]));
    }
    lake.simulator.announce("lake/web/data/raw.json", record(10));
    lake.drain("").exits(0).counts(&[("records_read", 1)]);
    assert_eq!((lake.ids().len(), lake.simulator.left()), (11, (0, 0)));
}

#[test]
fn a_replay_may_correct_the_names_of_columns() {
    let lake = Lake::new(Catalog::Folder);
    lake.simulator.announce("in/a.csv", "0,a\n1,b,c\n2,d\n");
    lake.workspace.write("schema", "id bigint, x string, y string");
    lake.drain("--csv-columns id,x --schema schema --dead-letter dead").exits(0);
    assert_eq!(lake.ids(), [0, 2]);
    lake.start("run --from dead --format dead-letter --csv-columns id,x,y").wait().exits(0);
    lake.has_each_once(3);
}

#[test]
fn a_fifo_group_gets_as_far_as_its_first_failure() {
    let lake = Lake::new(Catalog::Folder);
    let message =
        lake.simulator.put("in/a", "{\"id\":0}\n{\"id\":\"x\"}\n{\"id\":2}\n{\"id\":3}\n");
    lake.simulator.queue("events.fifo", |queue| queue.send(&message, Some("a")));
    lake.workspace.write("schema", "id bigint");
    let flags = "--until-drained --wait 0 --schema schema --jq 'select(.id != 3)'";
    lake.start(&format!("run --from sqs://events.fifo {flags}")).wait().exits(3);
    assert_eq!(lake.ids(), [0]);
}
