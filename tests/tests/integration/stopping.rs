//! Signals.

use std::time::Duration;

use penstock_tests::process::{Signal, wait_until};
use penstock_tests::simulator::Fault;

use crate::{assert_each_once, filled};

const NEVER: Fault = Fault::Delay(Duration::from_secs(3600));

#[test]
fn a_signal_commits_what_is_finished_and_hands_the_rest_back() {
    for signal in [Signal::TERM, Signal::INT] {
        let simulator = filled(8, 10);
        simulator.set_faults(|call, _| {
            ["logs/6.gz", "logs/7.gz"].contains(&&*call.resource).then_some(NEVER)
        });
        let workspace = simulator.workspace();
        let running = workspace.start("run --from sqs://events --to out --linger 1h --wait 1");
        wait_until("the quick ones are read", || simulator.calls("ReceiveMessage").len() >= 5);
        assert_eq!(simulator.left(), (0, 8));
        let run = running
            .stop(signal)
            .exits(0)
            .counts(&[("messages_deleted", 6), ("messages_released", 2)]);
        assert_eq!(run.summary["stop_reason"], "stopped");
        assert_each_once(&workspace.lines("out"), 60);
        assert_eq!(simulator.left(), (2, 0));
        assert!(
            simulator.queue("events", |queue| queue.receive_counts.iter().all(|&count| count == 1))
        );
    }
}

#[test]
fn a_receive_in_flight_is_awaited_and_its_messages_are_handed_back() {
    let simulator = filled(0, 0);
    let running = simulator.workspace().start("run --from sqs://events --bodies");
    wait_until("it polls", || !simulator.calls("ReceiveMessage").is_empty());
    running.signal(Signal::TERM);
    wait_until("it is stopping", || running.stderr().contains("stopping"));
    simulator.send("late");
    running.wait().exits(0).counts(&[("messages_received", 1), ("messages_released", 1)]);
    assert_eq!(simulator.left(), (1, 0));
}

#[test]
fn a_second_signal_exits_at_once() {
    let simulator = filled(1, 1);
    simulator.fail("PutObject", NEVER);
    let running =
        simulator.workspace().start("run --from sqs://events --to s3://logs/out --linger 0");
    wait_until("it writes", || !simulator.calls("PutObject").is_empty());
    running.signal(Signal::TERM);
    wait_until("it is stopping", || running.stderr().contains("stopping"));
    running.stop(Signal::INT).exits(1);
    assert_eq!((simulator.calls("PutObject").len(), simulator.left()), (1, (0, 1)));
}
