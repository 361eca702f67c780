//! Listings, partitions and footers, kept within a size and for a time.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;

use crate::error::Result;
use crate::sync::lock;

pub(super) struct Cache {
    max_bytes: usize,
    expiry: Duration,
    state: Mutex<State>,
}

struct State {
    entries: LruCache<String, Entry>,
    bytes: usize,
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    loaded_at: Instant,
}

impl Cache {
    pub fn new(max_bytes: usize, expiry: Duration) -> Self {
        Self {
            max_bytes,
            expiry,
            state: Mutex::new(State { entries: LruCache::unbounded(), bytes: 0 }),
        }
    }

    pub fn clear(&self) {
        *lock(&self.state) = State { entries: LruCache::unbounded(), bytes: 0 };
    }

    /// `load` gives the value, and about how many bytes it holds.
    pub async fn get_or_load<T: Send + Sync + 'static>(
        &self,
        key: String,
        load: impl Future<Output = Result<(T, usize)>>,
    ) -> Result<Arc<T>> {
        let is_fresh = |entry: &&Entry| entry.loaded_at.elapsed() < self.expiry;
        let known =
            lock(&self.state).entries.get(&key).filter(is_fresh).map(|entry| entry.value.clone());
        if let Some(value) = known.and_then(|value| value.downcast().ok()) {
            return Ok(value);
        }
        let loaded_at = Instant::now();
        let (value, bytes) = load.await?;
        let (value, bytes) = (Arc::new(value), bytes + key.len() + 128);
        let mut state = lock(&self.state);
        let replaced = state.entries.put(key, Entry { value: value.clone(), bytes, loaded_at });
        state.bytes = state.bytes + bytes - replaced.map_or(0, |entry| entry.bytes);
        while state.bytes > self.max_bytes
            && let Some((_, oldest)) = state.entries.pop_lru()
        {
            state.bytes -= oldest.bytes;
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_entry_lasts_until_it_expires_or_is_pushed_out() {
        let get = async |cache: &Cache, key: &str, value: u8| {
            *cache.get_or_load(key.into(), async { Ok((value, 1000)) }).await.unwrap()
        };
        let cache = Cache::new(2500, Duration::MAX);
        for (key, value, expected) in
            [("a", 1, 1), ("b", 2, 2), ("a", 3, 1), ("c", 4, 4), ("a", 5, 1), ("b", 6, 6)]
        {
            assert_eq!(get(&cache, key, value).await, expected);
        }
        let fleeting = Cache::new(2500, Duration::ZERO);
        assert_eq!((get(&fleeting, "a", 1).await, get(&fleeting, "a", 2).await), (1, 2));
    }
}
