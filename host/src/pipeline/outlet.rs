//! Where transformed records go: the good ones to the sink, and the others to the dead letters.

use std::sync::Arc;

use super::dead_letters::DeadLetters;
use super::letter::{Kind, Letter, Place};
use super::progress::Progress;
use crate::error::printable;
use crate::format::Format;
use crate::plugin::Transformed;
use crate::record::{Origin, Receipt};
use crate::sink::{Provenance, Sender};
use crate::stats::Stats;

pub(super) struct Outlet {
    pub sender: Sender,
    pub dead_letters: Option<Arc<DeadLetters>>,
    pub stats: Arc<Stats>,
}

/// One try at one object or message body.
pub(super) struct Pass<'a> {
    pub receipt: &'a Receipt,
    /// For records that no plugin gives a key.
    pub default_key: Option<&'a [u8]>,
    read_as: Option<&'a Format>,
    pub progress: Progress,
    rejected: usize,
    first_reject: Option<String>,
}

impl<'a> Pass<'a> {
    pub fn new(
        receipt: &'a Receipt,
        default_key: Option<&'a [u8]>,
        read_as: Option<&'a Format>,
    ) -> Self {
        let progress = Progress::default();
        Self { receipt, default_key, read_as, progress, rejected: 0, first_reject: None }
    }

    pub fn place(&self, origin: &Origin, index: u64) -> Place {
        Place::new(origin, self.read_as.map(Format::to_string), index)
    }

    /// `has_ended` if no record is left to read.
    pub fn conclude(mut self, source: &str, has_ended: bool) -> Progress {
        if let Some(first) = &self.first_reject {
            tracing::warn!("{}: {} rejected, first {first}", printable(source), self.rejected);
        }
        self.progress.has_rejects |= self.rejected > 0;
        self.progress.is_complete = has_ended && !self.progress.has_gaps();
        self.progress
    }
}

impl Outlet {
    fn senders(&self) -> impl Iterator<Item = &Sender> {
        [&self.sender].into_iter().chain(self.dead_letters.as_ref().map(|letters| &letters.sender))
    }

    pub fn has_lost_records(&self) -> bool {
        self.senders().any(Sender::has_lost_records)
    }

    pub fn flush(&self) {
        self.senders().for_each(Sender::flush);
    }

    pub async fn close(&self) {
        // In turn, since what the sink refuses becomes a letter.
        for sender in self.senders() {
            sender.close().await;
        }
    }

    /// Sends what became of the records below `read_to`.
    pub async fn send(
        &self,
        transformed: Transformed,
        origin: &Origin,
        read_to: u64,
        pass: &mut Pass<'_>,
    ) {
        let Transformed { batch, rejects, dropped, .. } = transformed;
        self.stats.records_dropped.add(dropped);
        self.stats.records_rejected.add(rejects.len());
        let provenance =
            Provenance { origin: origin.clone(), read_as: pass.read_as.map(Format::to_string) };
        self.sender.send(batch, &Arc::new(provenance), pass.receipt).await;
        pass.rejected += rejects.len();
        if let Some(first) = rejects.first().filter(|_| pass.first_reject.is_none()) {
            let text = format!("record {} ({}): {}", first.index + 1, first.stage, first.reason);
            pass.first_reject = Some(printable(&text));
        }
        let unsent = match &self.dead_letters {
            Some(dead_letters) if !rejects.is_empty() => {
                let letters = rejects.into_iter().map(|reject| {
                    let place = pass.place(origin, reject.index);
                    (
                        Letter::new(Kind::Record, &reject.stage, &reject.reason, place),
                        reject.original,
                    )
                });
                dead_letters.send(letters.collect(), pass.receipt).await
            }
            _ => rejects.iter().map(|reject| reject.index).collect(),
        };
        pass.progress.advance(read_to, unsent.into_iter());
    }

    /// Returns whether the letter is on its way.
    pub async fn dead_letter(
        &self,
        letter: Letter,
        content: Option<Vec<u8>>,
        receipt: &Receipt,
    ) -> bool {
        match &self.dead_letters {
            Some(dead_letters) => {
                dead_letters.send(vec![(letter, content)], receipt).await.is_empty()
            }
            None => false,
        }
    }
}
