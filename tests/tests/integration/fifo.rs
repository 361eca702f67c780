//! Order within a message group.

use std::time::Duration;

use penstock_tests::data::{ids, ndjson};
use penstock_tests::process::{Signal, wait_until};
use penstock_tests::simulator::{Fault, Simulator};

use crate::assert_each_once;

const DRAIN: &str = "run --from sqs://ordered.fifo --until-drained --wait 0";

/// Object `n` holds ids `10 n` and up, and belongs to group `n % groups`.
fn in_groups(objects: usize, groups: usize) -> Simulator {
    let simulator = Simulator::start(7);
    for object in 0..objects {
        let event = simulator.put(&object.to_string(), ndjson(object * 10..object * 10 + 10));
        simulator.queue("ordered.fifo", |queue| {
            queue.send(&event, Some(&format!("group-{}", object % groups)))
        });
    }
    simulator
}

#[test]
fn each_group_reaches_the_sink_in_order_without_waiting_for_the_linger() {
    let simulator = in_groups(120, 3);
    simulator.state().latency = Duration::from_millis(10);
    simulator.set_faults(|call, state| {
        (call.operation == "ReceiveMessage" && state.random.f64() < 0.1).then_some(Fault::LoseReply)
    });
    simulator.queue("ordered.fifo", |queue| queue.visibility = Duration::from_secs(3600));
    let workspace = simulator.workspace();
    let running = workspace.start("run --from sqs://ordered.fifo --wait 1 --to out --linger 1h");
    wait_until("all is deleted", || {
        simulator.queue("ordered.fifo", |queue| queue.counts()) == (0, 0)
    });
    running.stop(Signal::TERM).exits(0);
    let lines = workspace.lines("out");
    assert_each_once(&lines, 1200);
    for group in 0..3 {
        assert!(ids(&lines).iter().filter(|id| *id / 10 % 3 == group).is_sorted());
    }
}

#[test]
fn a_blocked_group_is_not_taken_for_an_empty_queue() {
    let simulator = in_groups(35, 1);
    simulator.fail("DeleteMessageBatch", Fault::Delay(Duration::from_millis(500)));
    assert!(ids(&simulator.workspace().run(DRAIN).exits(0).lines()).into_iter().eq(0..350));
}

#[test]
fn a_failed_message_releases_its_successors_unwritten() {
    let simulator = in_groups(8, 2);
    simulator.bucket("logs", |bucket| bucket.objects.remove("2"));
    let workspace = simulator.workspace();
    let run =
        workspace.run(DRAIN).exits(3).counts(&[("messages_failed", 1), ("messages_released", 2)]);
    let even_group: Vec<_> = ids(&run.lines()).into_iter().filter(|id| id / 10 % 2 == 0).collect();
    assert_eq!((even_group, run.lines().len()), ((0..10).collect(), 50));
    assert_eq!(simulator.queue("ordered.fifo", |queue| queue.counts()), (3, 0));

    simulator.put("2", ndjson(20..30));
    assert!(
        ids(&workspace.run(DRAIN).exits(0).lines())
            .into_iter()
            .eq((20..30).chain(40..50).chain(60..70))
    );
}
