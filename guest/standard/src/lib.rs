//! penstock's default policy. It is an ordinary plugin that is also linked into the host.
//! Every decision is a pure function of its arguments.

mod drain;
mod failure;
mod notification;

use penstock_guest::{
    ClassifyFailure, ClassifyMessage, Drain, DrainDecision, DrainEvent, DrainSnapshot, Failure,
    FailureClass, Message, MessageAction, Queue,
};

/// The standard policy. It has an opinion on everything, and takes no configuration.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
pub struct Standard;

impl ClassifyFailure for Standard {
    fn classify_failure(&mut self, failure: &Failure) -> Option<FailureClass> {
        Some(failure::classify(failure))
    }
}

impl ClassifyMessage for Standard {
    fn classify_message(&mut self, message: &Message) -> MessageAction {
        notification::classify(&message.body)
    }
}

impl Drain for Standard {
    fn drain(
        &mut self,
        event: DrainEvent,
        queue: &Queue,
        state: &[u8],
        snapshot: &DrainSnapshot,
    ) -> Option<DrainDecision> {
        Some(drain::decide(event, queue, state, snapshot))
    }
}

penstock_guest::export!(Standard: ClassifyFailure, ClassifyMessage, Drain);
