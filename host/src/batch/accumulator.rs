//! Decides which batch is sent when.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::PartitionKey;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub batch_bytes: usize,
    pub linger: Duration,
    /// For one partition. 1 keeps its order.
    pub max_in_flight: usize,
}

/// Items that are written together.
pub(crate) struct Closed<T> {
    pub key: PartitionKey,
    pub items: Vec<T>,
    pub closed_at: Instant,
}

struct Open<T> {
    items: Vec<T>,
    bytes: usize,
    due: Instant,
}

struct Partition<T> {
    full: VecDeque<Closed<T>>,
    open: Option<Open<T>>,
    in_flight: usize,
    /// Its entry in the agenda.
    scheduled: Option<Instant>,
}

pub(crate) struct Accumulator<T> {
    rules: Rules,
    /// Only those with a batch waiting or in flight.
    partitions: HashMap<PartitionKey, Partition<T>>,
    /// The partitions that may send, by when.
    agenda: BTreeSet<(Instant, PartitionKey)>,
}

impl<T> Accumulator<T> {
    pub fn new(rules: Rules) -> Self {
        Self { rules, partitions: HashMap::new(), agenda: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn append(&mut self, now: Instant, key: PartitionKey, item: T, bytes: usize) {
        let empty =
            || Partition { full: VecDeque::new(), open: None, in_flight: 0, scheduled: None };
        let partition = self.partitions.entry(key.clone()).or_insert_with(empty);
        let limit = self.rules.batch_bytes;
        let close = |open: Open<T>| Closed { key: key.clone(), items: open.items, closed_at: now };
        partition.full.extend(partition.open.take_if(|open| open.bytes + bytes > limit).map(close));
        let open = partition.open.get_or_insert_with(|| Open {
            items: Vec::new(),
            bytes: 0,
            due: now + self.rules.linger,
        });
        open.items.push(item);
        open.bytes += bytes;
        partition.full.extend(partition.open.take_if(|open| open.bytes >= limit).map(close));
        self.reschedule(&key);
    }

    /// Makes every open batch due now.
    pub fn flush(&mut self, now: Instant) {
        let is_lingering =
            |partition: &Partition<T>| partition.open.as_ref().is_some_and(|open| open.due > now);
        let lingering: Vec<_> = self
            .partitions
            .iter()
            .filter(|(_, partition)| is_lingering(partition))
            .map(|(key, _)| key.clone())
            .collect();
        for key in lingering {
            if let Some(open) =
                self.partitions.get_mut(&key).and_then(|partition| partition.open.as_mut())
            {
                open.due = now;
            }
            self.reschedule(&key);
        }
    }

    /// When [`take`](Self::take) next has something, if nothing else happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.agenda.first().map(|(due, _)| *due)
    }

    /// The next batch to send. While `is_urgent`, none lingers.
    pub fn take(&mut self, now: Instant, is_urgent: bool) -> Option<Closed<T>> {
        let key = self.agenda.first().filter(|(due, _)| is_urgent || *due <= now)?.1.clone();
        let partition = self.partitions.get_mut(&key)?;
        let batch = match partition.full.pop_front() {
            Some(batch) => batch,
            None => {
                Closed { key: key.clone(), items: partition.open.take()?.items, closed_at: now }
            }
        };
        partition.in_flight += 1;
        self.reschedule(&key);
        Some(batch)
    }

    /// A batch has been written.
    pub fn complete(&mut self, key: &PartitionKey) {
        if let Some(partition) = self.partitions.get_mut(key) {
            partition.in_flight -= 1;
        }
        self.reschedule(key);
    }

    /// A batch has been given up. Returns the partition's waiting items, which must not overtake it.
    pub fn fail(&mut self, key: &PartitionKey) -> Vec<T> {
        let later = self.partitions.get_mut(key).map(|partition| {
            let full = partition.full.drain(..).flat_map(|batch| batch.items);
            full.chain(partition.open.take().into_iter().flat_map(|open| open.items)).collect()
        });
        self.complete(key);
        later.unwrap_or_default()
    }

    fn reschedule(&mut self, key: &PartitionKey) {
        let Some(partition) = self.partitions.get_mut(key) else { return };
        let waiting = (partition.full.front().map(|batch| batch.closed_at))
            .or(partition.open.as_ref().map(|open| open.due));
        let due = waiting.filter(|_| partition.in_flight < self.rules.max_in_flight);
        if due != partition.scheduled {
            if let Some(old) = std::mem::replace(&mut partition.scheduled, due) {
                self.agenda.remove(&(old, key.clone()));
            }
            self.agenda.extend(due.map(|due| (due, key.clone())));
        }
        if waiting.is_none() && partition.in_flight == 0 {
            self.partitions.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_goes_when_full_or_due_and_never_beside_another_of_its_partition() {
        let (start, linger) = (Instant::now(), Duration::from_secs(5));
        let mut batches = Accumulator::new(Rules { batch_bytes: 10, linger, max_in_flight: 1 });
        let key = PartitionKey::default();
        batches.append(start, key.clone(), "a", 6);
        assert!(batches.take(start, false).is_none());
        assert_eq!(batches.next_deadline(), Some(start + linger));
        batches.append(start, key.clone(), "b", 6);
        assert_eq!(batches.take(start, false).unwrap().items, ["a"]);
        assert!(batches.take(start + linger, true).is_none());
        batches.complete(&key);
        assert_eq!(batches.take(start + linger, false).unwrap().items, ["b"]);
        batches.append(start + linger, key.clone(), "c", 1);
        assert_eq!(batches.fail(&key), ["c"]);
        assert!(batches.is_empty() && batches.next_deadline().is_none());
    }
}
