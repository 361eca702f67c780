//! A pipeline's counters. Their names are the keys of `--summary`, so none may change.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Returns the new total.
    pub fn add(&self, amount: usize) -> u64 {
        self.0.fetch_add(amount as u64, Ordering::Relaxed) + amount as u64
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl serde::Serialize for Counter {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.get())
    }
}

#[derive(Debug, Default, serde::Serialize)]
pub(crate) struct Stats {
    pub messages_received: Counter,
    pub messages_deleted: Counter,
    /// Deleted unread on purpose, such as test events.
    pub messages_skipped: Counter,
    /// Left on the queue because something in them was not delivered.
    pub messages_failed: Counter,
    /// Handed back unfinished.
    pub messages_released: Counter,
    /// Committed, but the service would not delete them.
    pub deletes_failed: Counter,
    pub objects_read: Counter,
    pub objects_skipped: Counter,
    /// Announced again after their commit, and not read.
    pub objects_repeated: Counter,
    pub objects_failed: Counter,
    pub bytes_read: Counter,
    pub bytes_written: Counter,
    pub records_read: Counter,
    pub records_written: Counter,
    pub records_dropped: Counter,
    pub records_rejected: Counter,
    /// Of records, objects and messages.
    pub dead_letters: Counter,
    /// Calls that failed and were tried again.
    pub retries: Counter,
}
