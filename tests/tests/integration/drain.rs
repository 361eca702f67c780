//! Receiving, leases and deletes.

use std::time::Duration;

use penstock_tests::data::{ndjson, record};
use penstock_tests::process::{Signal, wait_until};
use penstock_tests::simulator::{Fault, Simulator};

use crate::{DRAIN, REDACT, assert_each_once, filled};

fn with_bodies(count: usize) -> Simulator {
    let simulator = Simulator::start(7);
    (0..count).for_each(|id| simulator.send(&record(id)));
    simulator
}

fn most_in_flight(simulator: &Simulator, operation: &str) -> usize {
    simulator.calls(operation).iter().map(|call| call.alike_in_flight).max().unwrap()
}

#[test]
fn the_main_job_delivers_each_record_once_and_deletes_only_what_is_on_disk() {
    let simulator = filled(60, 50);
    let workspace = simulator.workspace();
    let (out, early) = (workspace.path("out"), workspace.path("deleted-early"));
    simulator.on_delete(move |body| {
        let event: serde_json::Value = serde_json::from_str(body).unwrap();
        let object: usize = event["Records"][0]["s3"]["object"]["key"]
            .as_str()
            .unwrap()
            .trim_end_matches(".gz")
            .parse()
            .unwrap();
        let last = format!("{{\"id\":{},", object * 50 + 49);
        if !penstock_tests::data::lines_in(&out).iter().any(|line| line.starts_with(&last)) {
            std::fs::write(&early, body).unwrap();
        }
    });
    let run = workspace
        .run(&format!("run --from sqs://events {REDACT} --to out/ --until-drained"))
        .exits(0);
    let run =
        run.counts(&[("messages_received", 60), ("messages_deleted", 60), ("objects_read", 60)]);
    let run = run.counts(&[
        ("records_read", 3000),
        ("records_written", 3000),
        ("records_dropped", 0),
        ("records_rejected", 0),
    ]);
    assert_eq!(run.summary["stop_reason"], "drained");
    assert_each_once(&workspace.lines("out"), 3000);
    assert!(workspace.lines("out").iter().all(|line| line.contains(r#""ip":"[REDACTED]""#)));
    assert!(!workspace.path("deleted-early").exists());
    assert_eq!(simulator.left(), (0, 0));
    assert_eq!(simulator.calls("GetObject").len(), 60);
}

#[test]
fn parallelism_bounds_receives_and_deletes_and_is_reached() {
    for parallelism in [1, 5] {
        let simulator = with_bodies(150);
        simulator.set_faults(|_, _| Some(Fault::Delay(Duration::from_millis(100))));
        let command = format!("{DRAIN} --bodies --to out --parallelism {parallelism}");
        simulator.workspace().run(&command).exits(0).counts(&[("messages_deleted", 150)]);
        assert_eq!(most_in_flight(&simulator, "ReceiveMessage"), parallelism);
        assert_eq!(most_in_flight(&simulator, "DeleteMessageBatch"), parallelism);
        assert_eq!(simulator.calls("DeleteMessageBatch").len(), 15);
    }
}

#[test]
fn one_slow_receive_holds_up_neither_the_other_slots_nor_the_fetches() {
    let simulator = filled(100, 1);
    simulator.set_faults(|call, _| {
        (call.operation == "ReceiveMessage" && call.number == 0)
            .then_some(Fault::Delay(Duration::from_secs(600)))
    });
    let _running = simulator.workspace().start(&format!("{DRAIN} --parallelism 2"));
    wait_until("all is deleted", || simulator.left() == (0, 0));
    let receives = simulator.calls("ReceiveMessage");
    assert!(receives[1..11].iter().all(|call| call.alike_in_flight == 2));
}

#[test]
fn max_messages_makes_no_needless_call() {
    let simulator = with_bodies(200);
    let run =
        simulator.workspace().run("run --from sqs://events --bodies --max-messages 25").exits(0);
    assert_eq!((run.lines().len(), &run.summary["stop_reason"]), (25, &"max-messages".into()));
    assert_eq!((simulator.calls("ReceiveMessage").len(), simulator.left()), (3, (175, 0)));
}

#[test]
fn an_empty_queue_takes_twenty_polls_of_a_second_to_confirm() {
    let simulator = Simulator::start(7);
    simulator.workspace().run("run --from sqs://events --until-drained").exits(0);
    assert_eq!(
        (simulator.calls("ReceiveMessage").len(), most_in_flight(&simulator, "ReceiveMessage")),
        (20, 16)
    );
}

#[test]
fn an_idle_queue_costs_one_poll_at_a_time_and_still_hears_a_message() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    let running = workspace.start("run --from sqs://events --bodies --wait 1");
    wait_until("it has polled", || simulator.calls("ReceiveMessage").len() >= 3);
    assert_eq!(most_in_flight(&simulator, "ReceiveMessage"), 1);
    simulator.send("hello");
    wait_until("it is deleted", || simulator.left() == (0, 0));
    assert_eq!(running.stop(Signal::TERM).exits(0).lines(), ["hello"]);
}

#[test]
fn a_queue_at_the_in_flight_cap_is_not_taken_for_empty() {
    // A long poll comes back empty there, and a short one gets OverLimit.
    for wait in [1, 0] {
        let simulator = with_bodies(70);
        simulator.queue("events", |queue| queue.in_flight_cap = 25);
        let workspace = simulator.workspace();
        workspace.run(&format!("run --from sqs://events --bodies --until-drained --to out --linger 1h --wait {wait}")).exits(0);
        assert_each_once(&workspace.lines("out"), 70);
        assert_eq!(simulator.left(), (0, 0));
    }
}

#[test]
fn our_own_cap_on_held_messages_flushes_instead_of_stalling() {
    let simulator = with_bodies(200);
    let workspace = simulator.workspace();
    workspace.run("run --from sqs://events --bodies --to out --linger 1h --max-held 35 --max-messages 200").exits(0);
    assert_each_once(&workspace.lines("out"), 200);
    assert_eq!(simulator.queue("events", |queue| queue.most_in_flight), 35);
}

#[test]
fn a_fetch_that_outlasts_the_lease_several_times_makes_no_duplicate() {
    let simulator = Simulator::start(7);
    simulator.queue("events", |queue| queue.visibility = Duration::from_secs(2));
    simulator.announce("slow", ndjson(0..100));
    simulator.fail("GetObject", Fault::SlowBody(Duration::from_secs(8)));
    let run = simulator.workspace().run("run --from sqs://events --until-drained").exits(0);
    assert_each_once(&run.lines(), 100);
    assert_eq!(simulator.queue("events", |queue| queue.receive_counts.clone()), [1]);
    assert_eq!(simulator.left(), (0, 0));
}

#[test]
fn a_message_whose_lease_was_lost_is_not_read_twice_and_is_still_deleted() {
    let simulator = filled(1, 10);
    simulator.set_faults(|call, state| {
        (call.operation == "GetObject").then(|| {
            state.queues.get_mut("events").unwrap().expire_all();
            Fault::Delay(Duration::from_secs(2))
        })
    });
    let run = simulator.workspace().run(DRAIN).exits(0).counts(&[("messages_received", 2)]);
    assert_each_once(&run.lines(), 10);
    assert_eq!(simulator.left(), (0, 0));
}

#[test]
fn the_smallest_pool_and_budget_hold_and_do_not_deadlock() {
    let simulator = filled(30, 2000);
    simulator.state().latency = Duration::from_millis(5);
    let workspace = simulator.workspace();
    workspace
        .run(&format!("{DRAIN} --to s3://logs/out --linger 1h --concurrency 4 --memory 4MiB"))
        .exits(0);
    let written = simulator.bucket("logs", |bucket| bucket.under("out/"));
    let lines: Vec<_> =
        written.iter().flat_map(|(_, content)| penstock_tests::data::lines_of(content)).collect();
    assert_each_once(&lines, 60_000);
    assert!(simulator.state().calls.iter().all(|call| call.all_in_flight <= 4));
}

#[test]
fn a_queue_is_found_by_its_url_too() {
    let simulator = with_bodies(3);
    let command = format!(
        "run --from {}/123456789012/events --bodies --until-drained --wait 0",
        simulator.endpoint
    );
    assert_each_once(&simulator.workspace().run(&command).exits(0).lines(), 3);
    assert!(simulator.calls("GetQueueUrl").is_empty());
}

const LINGERING: &str = "run --from sqs://events --bodies --to out --linger 1h";

#[test]
fn a_backlog_at_the_start_does_not_wait_for_the_linger_but_a_live_feed_does() {
    let simulator = with_bodies(150);
    let workspace = simulator.workspace();
    let running = workspace.start(&format!("{LINGERING} --wait 2"));
    wait_until("the backlog is deleted", || simulator.left() == (0, 0));
    // Until then, more messages would count as part of the backlog.
    std::thread::sleep(Duration::from_secs(3));
    for burst in 1..3 {
        (0..150).for_each(|id| simulator.send(&record(150 * burst + id)));
        wait_until("the burst is received", || simulator.left().0 == 0);
        std::thread::sleep(Duration::from_millis(1500));
        assert_eq!(simulator.left(), (0, 150 * burst));
    }
    running.stop(Signal::TERM).exits(0);
    assert_each_once(&workspace.lines("out"), 450);
}

/// Later receives hang, so no empty reply can cause a flush.
fn answer_receives(simulator: &Simulator, count: usize) {
    let mut receives = 0;
    simulator.set_faults(move |call, _| {
        let is_receive = call.operation == "ReceiveMessage";
        receives += usize::from(is_receive);
        (is_receive && receives > count).then_some(Fault::Delay(Duration::from_secs(3600)))
    });
}

#[test]
fn the_end_of_a_later_backlog_does_not_wait_for_the_linger() {
    let simulator = with_bodies(0);
    answer_receives(&simulator, 300);
    let workspace = simulator.workspace();
    let _running = workspace.start(LINGERING);
    wait_until("it polls", || !simulator.calls("ReceiveMessage").is_empty());
    simulator.queue("events", |queue| (0..4000).for_each(|id| queue.send(&record(id), None)));
    wait_until("all that came are deleted", || simulator.left() == (1000, 0));
    assert_eq!(workspace.lines("out").len(), 3000);
}

#[test]
fn a_drain_delivers_its_last_records_before_a_long_poll_comes_back_empty() {
    let simulator = with_bodies(5);
    answer_receives(&simulator, 1);
    let workspace = simulator.workspace();
    let _running = workspace.start(&format!("{LINGERING} --until-drained --parallelism 1"));
    wait_until("all are deleted", || simulator.left() == (0, 0));
    assert_each_once(&workspace.lines("out"), 5);
}
