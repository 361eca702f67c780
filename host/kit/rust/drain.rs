use penstock_guest::{
    Drain, DrainDecision, DrainEvent, DrainSnapshot, DrainStep, Queue, ReceivePlan,
};

#[derive(serde::Deserialize)]
struct Plugin;

/// Keeps four receives in flight, and leaves the ending and failures to the standard policy.
fn step(empties: u32, failures: u32) -> Option<DrainStep> {
    (empties + failures == 0)
        .then_some(DrainStep::Receive(ReceivePlan { in_flight: 4, wait_seconds: 1 }))
}

impl Drain for Plugin {
    fn drain(
        &mut self,
        _: DrainEvent,
        _: &Queue,
        _: &[u8],
        now: &DrainSnapshot,
    ) -> Option<DrainDecision> {
        step(now.empties, now.failures).map(Into::into)
    }
}

penstock_guest::export!(Plugin: Drain);

#[test]
fn it_has_an_opinion_only_while_messages_come() {
    assert!(step(0, 0).is_some() && step(1, 0).is_none());
}
