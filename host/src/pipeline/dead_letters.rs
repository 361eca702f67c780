//! Sends what was rejected to the dead-letter destination, if a replay could bring it back.

use std::sync::Arc;

use async_trait::async_trait;

use super::letter::{Kind, Letter, Place};
use crate::objects::Location;
use crate::record::{self, Batch, Receipt};
use crate::sink::{Destination, Provenance, Refusals, Sender};
use crate::stats::Stats;

#[derive(Clone, Debug)]
pub(crate) struct DeadLetterConfig {
    pub to: Destination,
    /// Leaves out records and bodies, which no plugin has redacted.
    pub origins_only: bool,
}

pub(super) struct DeadLetters {
    pub sender: Sender,
    pub origins_only: bool,
    pub pipeline: String,
    pub stats: Arc<Stats>,
}

impl DeadLetters {
    /// Returns the indexes of those that were not sent, since their content would be lost.
    pub async fn send(
        &self,
        letters: Vec<(Letter, Option<Vec<u8>>)>,
        receipt: &Receipt,
    ) -> Vec<u64> {
        let (mut batch, mut unsent) = (Batch::default(), Vec::new());
        for (letter, content) in letters {
            let (index, content) = (letter.origin.index, content.filter(|_| !self.origins_only));
            if content.is_some()
                || letter.origin.read_as.is_some()
                    && Location::parse(&letter.origin.source).is_some()
            {
                batch.push(
                    &letter.into_line(&self.pipeline, content.as_deref()),
                    index,
                    None,
                    None,
                );
            } else {
                unsent.push(index);
            }
        }
        self.stats.dead_letters.add(batch.len());
        // An origin of their own, so that no two letters pass for repeats.
        let origin = record::origin(format!("dead-letter:{}", uuid::Uuid::new_v4()));
        if self.sender.sink().profile().screens {
            self.sender.sink().screen(&mut batch, &self.pipeline);
        }
        self.sender.send(batch, &Arc::new(Provenance { origin, read_as: None }), receipt).await;
        unsent
    }
}

/// The original is gone by then, so the letter points to its origin.
#[async_trait]
impl Refusals for DeadLetters {
    async fn take(
        &self,
        provenance: &Provenance,
        index: u64,
        reason: &str,
        receipt: &Receipt,
    ) -> bool {
        let place = Place::new(&provenance.origin, provenance.read_as.clone(), index);
        self.send(vec![(Letter::new(Kind::Record, "sink", reason, place), None)], receipt)
            .await
            .is_empty()
    }
}
