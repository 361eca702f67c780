//! The steps of a message, wherever it came from: it is classified, lined up behind the others of its
//! FIFO group, and sent on.

use std::collections::HashMap;

use super::intake::Intake;
use super::job::Sent;
use super::messages::Classified;
use super::replay;
use crate::ledger::Group;
use crate::policy::{HookError, Message, MessageAction};

pub(super) type Action = Result<MessageAction, HookError>;

/// One action for each message. After a stop each is an error, since nothing more is sent.
pub(super) async fn classify(intake: &Intake, messages: &[&Message]) -> Vec<Action> {
    let context = intake.context();
    let classify = context.catch_panic(context.policy.classify_messages(messages));
    context.halt.unless_stopped(classify).await.flatten().unwrap_or_else(|| {
        let (plugin, what) = ("standard".into(), "gave no verdict".into());
        vec![Err(HookError { plugin, what, is_at_start: false }); messages.len()]
    })
}

/// Splits `items` into those that must be sent in order: one sequence for each FIFO group, and one
/// for each other message. `fifo_message` gives an item's message if it is from a FIFO queue.
pub(super) fn sequences<T>(
    items: impl Iterator<Item = T>,
    fifo_message: impl Fn(&T) -> Option<&Message>,
) -> Vec<Vec<T>> {
    let (mut sequences, mut groups) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let group = fifo_message(&item).map(|it| (it.queue.clone(), it.group.clone()));
        let next = sequences.len();
        match group.map(|group| *groups.entry(group).or_insert(next)) {
            Some(index) if index < next => sequences[index].push(item),
            _ => sequences.push(vec![item]),
        }
    }
    sequences
}

/// Returns once the message's records are on their way. `None` if a stop comes first.
pub(super) async fn send(
    intake: &Intake,
    message: &Message,
    group: Option<&Group>,
    action: Action,
) -> Option<Sent> {
    let send = async {
        match intake.reading.replay {
            Some(_) => replay::message(intake, message, group).await,
            None => Classified { intake, message, group }.execute(action).await,
        }
    };
    let context = intake.context();
    let sent = context.halt.unless_stopped(context.catch_panic(Box::pin(send))).await;
    sent.map(|sent| sent.unwrap_or_else(Sent::failed))
}
