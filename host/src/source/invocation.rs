//! The messages of one Lambda invocation. Lambda holds their leases and deletes them, so this only
//! finds out which are done.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures::future::join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::contract::{Ending, Source};
use super::handling::{self, Action};
use super::intake::Intake;
use crate::aws::Sqs;
use crate::error::Result;
use crate::ledger::{Done, Group};
use crate::policy::{Message, MessageAction};
use crate::sync::joined;

/// The stored bytes that are read at once. If all large objects of a batch were read side by side,
/// the function's timeout could find each one begun and none finished.
const BYTES_AT_ONCE: u64 = 32 << 20;
/// For an object whose notification gives no size.
const ASSUMED_BYTES: u64 = 1 << 20;

pub(crate) struct InvocationSource {
    messages: Vec<Message>,
    progress: Arc<Progress>,
    /// The most messages that are read at once.
    width: usize,
}

/// Shared with the caller, who needs it also if the run fails or is cut off.
pub(crate) struct Progress {
    has_started: AtomicBool,
    are_done: Vec<AtomicBool>,
}

impl Progress {
    /// False if the outputs were never opened.
    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// Whether the message at this position may be deleted.
    pub fn is_done(&self, position: usize) -> bool {
        self.are_done[position].load(Ordering::Relaxed)
    }
}

/// Messages that are sent in order, each with its position in the event.
type Sequence = Vec<(usize, Message, Action)>;

fn is_fifo(message: &Message) -> bool {
    message.queue.ends_with(".fifo")
}

impl InvocationSource {
    pub fn new(messages: Vec<Message>, width: usize) -> (Self, Arc<Progress>) {
        let are_done = messages.iter().map(|_| AtomicBool::new(false)).collect();
        let progress = Arc::new(Progress { has_started: AtomicBool::new(false), are_done });
        (Self { messages, progress: progress.clone(), width }, progress)
    }
}

#[async_trait]
impl Source for InvocationSource {
    fn keeps_order(&self) -> bool {
        self.messages.iter().any(is_fifo)
    }

    async fn run(self: Box<Self>, intake: Arc<Intake>) -> Result<Ending> {
        let Self { messages, progress, width } = *self;
        progress.has_started.store(true, Ordering::Relaxed);
        let count = messages.len();
        let (bytes, mut reads) = (Arc::new(Semaphore::new(BYTES_AT_ONCE as usize)), JoinSet::new());
        for sequence in sequences(&intake, messages).await {
            let weight =
                largest_input(&sequence).min(BYTES_AT_ONCE / 2).max(BYTES_AT_ONCE / width as u64);
            let (turn, intake) =
                (bytes.clone().acquire_many_owned(weight as u32).await, intake.clone());
            let read = async move {
                let _turn = turn;
                send_in_order(&intake, sequence).await
            };
            reads.spawn(read.in_current_span());
        }
        let mut sent = Vec::new();
        while let Some(read) = reads.join_next().await {
            sent.push(joined(read));
        }
        intake.consumer.flush();
        let note_answers = async |answers: Vec<(usize, Done)>| {
            for (position, done) in answers {
                // A message must not be deleted ahead of an earlier one of its group.
                if !done.await {
                    break;
                }
                progress.are_done[position].store(true, Ordering::Relaxed);
            }
        };
        join_all(sent.into_iter().map(note_answers)).await;
        Ok(Ending::finished((0..count).all(|position| progress.is_done(position))))
    }
}

async fn sequences(intake: &Intake, messages: Vec<Message>) -> Vec<Sequence> {
    let mut actions = Vec::new();
    // A plugin's limits are made for one receive's worth, and Lambda can gather 10,000.
    for chunk in messages.chunks(Sqs::MAX_BATCH_ENTRIES) {
        actions.extend(handling::classify(intake, &Vec::from_iter(chunk)).await);
    }
    let items = messages.into_iter().zip(actions).enumerate();
    let items = items.map(|(position, (message, action))| (position, message, action));
    handling::sequences(items, |(_, message, _)| is_fifo(message).then_some(message))
}

/// The stored bytes of the message that announces most.
fn largest_input(sequence: &Sequence) -> u64 {
    let bytes = |action: &Action| match action {
        Ok(MessageAction::Objects(objects)) => objects
            .iter()
            .map(|object| object.size.unwrap_or(ASSUMED_BYTES))
            .fold(0, u64::saturating_add),
        _ => 0,
    };
    sequence.iter().map(|(.., action)| bytes(action)).max().unwrap_or(0)
}

/// It ends at the first message that fails, or at a stop.
async fn send_in_order(intake: &Intake, sequence: Sequence) -> Vec<(usize, Done)> {
    let group = sequence.iter().any(|(_, message, _)| is_fifo(message)).then(Group::default);
    let mut answers = Vec::new();
    for (position, message, action) in sequence {
        let Some(sent) = handling::send(intake, &message, group.as_ref(), action).await else {
            break;
        };
        answers.push((position, sent.done));
        if sent.has_failed {
            break;
        }
    }
    answers
}
