//! Ties records to the message they came from. The worst outcome wins, and a receipt that is
//! merely dropped counts as the worst.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tokio::sync::oneshot;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// Durable at the sink, or dropped on purpose.
    Done,
    /// Something was rejected and has nowhere to go. All else is durable.
    Stays,
    /// Something may not have reached the sink.
    Undelivered,
}

#[must_use = "an unsettled receipt leaves its message on the queue"]
pub(crate) struct Receipt {
    ledger: Arc<Ledger>,
    outcome: Outcome,
}

struct Ledger {
    worst: AtomicU8,
    report: Option<oneshot::Sender<Outcome>>,
}

/// Learns the outcome once a receipt and all its forks are gone.
pub(crate) struct Settlement(oneshot::Receiver<Outcome>);

impl Receipt {
    pub fn open() -> (Self, Settlement) {
        let (report, reported) = oneshot::channel();
        let ledger = Arc::new(Ledger { worst: AtomicU8::new(0), report: Some(report) });
        (Self { ledger, outcome: Outcome::Undelivered }, Settlement(reported))
    }

    /// Another receipt that must be settled too.
    pub fn fork(&self) -> Self {
        Self { ledger: self.ledger.clone(), outcome: Outcome::Undelivered }
    }

    pub fn settle(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.ledger.worst.fetch_max(self.outcome as u8, Ordering::AcqRel);
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let worst = *self.worst.get_mut();
        let outcome =
            [Outcome::Done, Outcome::Stays].into_iter().find(|&outcome| outcome as u8 == worst);
        if let Some((report, outcome)) = self.report.take().zip(outcome) {
            let _ = report.send(outcome);
        }
    }
}

impl Settlement {
    pub async fn outcome(self) -> Outcome {
        self.0.await.unwrap_or(Outcome::Undelivered)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::Outcome::{Done, Stays, Undelivered};
    use super::*;

    #[test]
    fn the_worst_outcome_wins_and_a_drop_is_the_worst() {
        for (fork_outcome, expected) in
            [(Some(Done), Done), (Some(Stays), Stays), (None, Undelivered)]
        {
            let (receipt, settlement) = Receipt::open();
            let mut outcome = Box::pin(settlement.outcome());
            let fork = receipt.fork();
            receipt.settle(Done);
            assert_eq!((&mut outcome).now_or_never(), None);
            match fork_outcome {
                Some(outcome) => fork.settle(outcome),
                None => drop(fork),
            }
            assert_eq!(outcome.now_or_never(), Some(expected));
        }
    }
}
