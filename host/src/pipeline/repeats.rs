//! Knows the events whose objects were lately committed, since S3 may send one twice.

use std::num::NonZero;

use lru::LruCache;
use sha2::{Digest, Sha256};

use crate::policy::Object;

const WINDOW: NonZero<usize> = NonZero::new(100_000).unwrap();

/// A hash that no sender can make collide.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct EventId([u8; 16]);

impl EventId {
    /// `None` if a second upload of the same bytes would look the same.
    pub fn of(object: &Object) -> Option<Self> {
        object.version.as_ref().or(object.sequencer.as_ref())?;
        let content = object.version.as_ref().or(object.etag.as_ref())?;
        // S3 and EventBridge spell one sequencer in different ways.
        let sequencer = object.sequencer.as_deref().unwrap_or_default();
        let sequencer = sequencer.trim_start_matches('0').to_ascii_lowercase();
        let mut hash = Sha256::new();
        for part in [&object.bucket, &object.key, content, &sequencer] {
            hash.update(part.len().to_le_bytes());
            hash.update(part);
        }
        hash.finalize().first_chunk().copied().map(Self)
    }
}

pub(super) struct Repeats(LruCache<EventId, ()>);

impl Repeats {
    pub fn new() -> Self {
        Self(LruCache::sparse(WINDOW))
    }

    pub fn knows(&self, event: EventId) -> bool {
        self.0.contains(&event)
    }

    pub fn remember(&mut self, event: EventId) {
        self.0.put(event, ());
    }
}
