//! Sends what was rejected to the dead-letter destination, if a replay could bring it back.

use std::sync::Arc;

use super::letter::Letter;
use crate::objects::Location;
use crate::record::{Batch, Receipt};
use crate::sink::{Destination, Sender};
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
            if content.is_some() || Location::parse(&letter.origin.source).is_some() {
                batch.push(&letter.to_line(&self.pipeline, content.as_deref()), index, None, None);
            } else {
                unsent.push(index);
            }
        }
        self.stats.dead_letters.add(batch.len());
        self.sender.send(batch, receipt).await;
        unsent
    }
}
