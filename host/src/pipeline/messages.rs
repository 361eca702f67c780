//! Consumes a queue's messages, and remembers enough of them not to deliver a record twice.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::actions::Errand;
use super::flow::Flow;
use super::progress::{Progress, Staying};
use super::repeats::{EventId, Repeats};
use super::replay::Replay;
use crate::policy::{HookError, Message, MessageAction};
use crate::record::{Outcome, Receipt};
use crate::source::queue::{Consumed, Consumer};
use crate::sync::lock;

pub(super) struct Messages {
    flow: Arc<Flow>,
    memory: Arc<Mutex<Memory>>,
}

struct Memory {
    staying: Staying,
    repeats: Repeats,
}

impl Messages {
    pub fn new(flow: Arc<Flow>) -> Self {
        let memory = Memory { staying: Staying::new(), repeats: Repeats::new() };
        Self { flow, memory: Arc::new(Mutex::new(memory)) }
    }

    /// How far each of a message's objects has come before.
    fn recall(&self, id: &str, events: &[Option<EventId>]) -> Vec<Progress> {
        let mut memory = lock(&self.memory);
        let mut earlier = memory.staying.recall(id);
        earlier.resize(events.len(), Progress::default());
        for (progress, event) in earlier.iter_mut().zip(events) {
            if !progress.is_complete && event.is_some_and(|event| memory.repeats.knows(event)) {
                self.flow.context().stats.objects_repeated.add(1);
                *progress = Progress::complete();
            }
        }
        earlier
    }
}

#[async_trait]
impl Consumer for Messages {
    async fn consume(
        &self,
        message: Message,
        action: Result<MessageAction, HookError>,
        is_fifo: bool,
    ) -> Consumed {
        let (receipt, settlement) = Receipt::open();
        let events: Vec<_> = match &action {
            Ok(MessageAction::Objects(objects)) => objects.iter().map(EventId::of).collect(),
            _ => Vec::new(),
        };
        let progress = if self.flow.config.reading.is_replay {
            vec![Replay { flow: &self.flow, receipt: &receipt }.message(&message).await]
        } else {
            let errand = Errand { flow: &self.flow, message: &message, is_fifo, receipt: &receipt };
            errand.carry_out(action, self.recall(&message.id, &events)).await
        };
        let has_failed = progress.iter().any(|object| !object.is_complete);
        receipt.settle(if has_failed { Outcome::Stays } else { Outcome::Done });

        let (memory, id) = (self.memory.clone(), message.id);
        let outcome = async move {
            let outcome = settlement.outcome().await;
            if outcome == Outcome::Undelivered {
                return outcome;
            }
            let mut memory = lock(&memory);
            for (object, event) in progress.iter().zip(events) {
                if let Some(event) = event.filter(|_| object.is_complete && !object.has_rejects) {
                    memory.repeats.remember(event);
                }
            }
            if has_failed {
                memory.staying.remember(id, progress);
            } else {
                memory.staying.forget(&id);
            }
            outcome
        };
        Consumed { has_failed, outcome: Box::pin(outcome) }
    }

    fn flush(&self) {
        self.flow.outlet.flush();
    }
}
