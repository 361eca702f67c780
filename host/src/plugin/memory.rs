//! The memory of all instances of all pipelines. When it runs short, idle instances are dropped
//! first. Then a pipeline within its share takes memory from pipelines above their share, whose
//! calls restart later. A holder of memory waits only for revoked instances to be dropped, and those
//! wait for nothing, so nothing can deadlock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::sync::lock;

/// The default total is this much for each core.
const BYTES_PER_CORE: usize = 256 << 20;
/// The host's overhead for an instance, however small the instance is.
const LEAST_BYTES: usize = 256 << 10;

/// `T` is an instance, which holds its own lease.
pub(super) struct Memory<T> {
    /// Whether the user has chosen the total.
    is_fixed: bool,
    /// How many linear memories the address space has room for.
    max_memories: usize,
    state: Mutex<State<T>>,
    /// Notified when memory is freed or an instance becomes idle.
    pub changed: Notify,
}

struct State<T> {
    total: usize,
    /// The bytes of instances that are in a call. `idle_bytes` counts the rest.
    used: usize,
    idle_bytes: usize,
    next_id: u64,
    /// Oldest first. A revoked lease has no entry.
    leases: BTreeMap<u64, Entry<T>>,
    /// The bytes of revoked leases whose instances are not dropped yet.
    leaving: HashMap<u64, usize>,
    /// The longest idle first.
    idle: BTreeSet<(Instant, u64)>,
    /// The bytes of each pipeline that is in a call.
    held: HashMap<Owner, usize>,
    /// The total weight of the pipelines in `held`.
    weights: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Owner {
    pub id: usize,
    pub weight: usize,
}

struct Entry<T> {
    owner: Owner,
    bytes: usize,
    parked: Option<(Instant, T)>,
    revoked: CancellationToken,
}

/// One instance's memory, given back on drop.
pub(super) struct Lease<T> {
    memory: Arc<Memory<T>>,
    pub id: u64,
    owner: Owner,
    /// The minimum charge, which bounds the number of instances.
    least_bytes: usize,
    /// Once this is cancelled the instance must be dropped, and its call may be made again.
    pub revoked: CancellationToken,
}

impl<T> State<T> {
    fn charge(&mut self, owner: Owner, from: usize, to: usize) {
        self.used = self.used - from + to;
        let before = self.held.remove(&owner).unwrap_or(0);
        self.weights -= if before > 0 { owner.weight } else { 0 };
        if before - from + to > 0 {
            self.held.insert(owner, before - from + to);
            self.weights += owner.weight;
        }
    }

    /// Returns the lease's instance if it is idle. Drop the instance outside the lock.
    fn revoke(&mut self, id: u64) -> Option<T> {
        let entry = self.leases.remove(&id)?;
        entry.revoked.cancel();
        self.leaving.insert(id, entry.bytes);
        let Some((since, instance)) = entry.parked else {
            self.charge(entry.owner, entry.bytes, 0);
            return None;
        };
        self.idle_bytes -= entry.bytes;
        self.idle.remove(&(since, id));
        Some(instance)
    }

    /// Whether memory that is promised to someone is still taken by a revoked instance.
    fn is_overdrawn(&self) -> bool {
        self.used + self.idle_bytes + self.leaving.values().sum::<usize>() > self.total
    }

    /// Revokes leases until `owner` can have `more` bytes. Returns false if `owner` must wait, as
    /// when it would exceed its share.
    fn make_room(&mut self, owner: Owner, more: usize, dropped: &mut Vec<T>) -> bool {
        while self.used + more > self.total {
            let held = self.held.get(&owner).copied();
            let weights = self.weights + held.map_or(owner.weight, |_| 0);
            if held.unwrap_or(0) + more > self.total / weights * owner.weight {
                return false;
            }
            let others = self.held.iter().filter(|(other, _)| **other != owner);
            let greediest = others.max_by_key(|(other, bytes)| **bytes / other.weight);
            let greediest = greediest.map(|(other, _)| *other);
            let youngest = self
                .leases
                .iter()
                .rfind(|(_, entry)| Some(entry.owner) == greediest && entry.parked.is_none());
            let Some((&id, _)) = youngest else { return false };
            self.revoke(id);
        }
        // Drop idle instances last, so that a request that must wait anyway doesn't evict them.
        while self.used + self.idle_bytes + more > self.total
            && let Some(&(_, id)) = self.idle.first()
        {
            dropped.extend(self.revoke(id));
        }
        true
    }
}

impl<T> Memory<T> {
    pub fn new(total: Option<usize>, max_memories: usize) -> Arc<Self> {
        let state = State {
            total: total.unwrap_or(BYTES_PER_CORE * crate::pool::cores().max(2)),
            used: 0,
            idle_bytes: 0,
            next_id: 0,
            leases: BTreeMap::new(),
            leaving: HashMap::new(),
            idle: BTreeSet::new(),
            held: HashMap::new(),
            weights: 0,
        };
        let (is_fixed, state) = (total.is_some(), Mutex::new(state));
        Arc::new(Self { is_fixed, max_memories, state, changed: Notify::new() })
    }

    /// The memory that an instance with this limit can really get. If the user has not set the
    /// total, the total grows to fit the limit.
    pub fn admit(&self, limit: usize) -> usize {
        let mut state = lock(&self.state);
        state.total = state.total.max(if self.is_fixed { 0 } else { limit });
        limit.min(state.total)
    }

    /// For a new instance that has this many linear memories. `None` if it must wait.
    pub fn lease(
        self: &Arc<Self>,
        owner: Owner,
        bytes: usize,
        memories: usize,
    ) -> Option<Lease<T>> {
        let mut dropped = Vec::new();
        let mut state = lock(&self.state);
        let least_bytes =
            (state.total / self.max_memories * memories).max(LEAST_BYTES).min(state.total);
        let bytes = bytes.max(least_bytes);
        state.make_room(owner, bytes, &mut dropped).then(|| {
            let (id, revoked) = (state.next_id, CancellationToken::new());
            state.next_id += 1;
            state.leases.insert(id, Entry { owner, bytes, parked: None, revoked: revoked.clone() });
            state.charge(owner, 0, bytes);
            Lease { memory: self.clone(), id, owner, least_bytes, revoked }
        })
    }

    /// Keeps an idle instance for its next call, and lowers its charge to `bytes`.
    pub fn park(&self, id: u64, bytes: usize, instance: T) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let Some(entry) = state.leases.get_mut(&id) else { return drop(state) };
        let (owner, from) = (entry.owner, entry.bytes);
        (entry.bytes, entry.parked) = (bytes, Some((now, instance)));
        state.charge(owner, from, 0);
        state.idle_bytes += bytes;
        state.idle.insert((now, id));
        self.changed.notify_waiters();
    }

    /// `None` if the instance has been dropped meanwhile.
    pub fn unpark(&self, id: u64) -> Option<T> {
        let mut state = lock(&self.state);
        let entry = state.leases.get_mut(&id)?;
        let ((since, instance), owner, bytes) = (entry.parked.take()?, entry.owner, entry.bytes);
        state.idle_bytes -= bytes;
        state.charge(owner, 0, bytes);
        state.idle.remove(&(since, id));
        Some(instance)
    }

    pub fn drop_idle(&self, age: Duration) {
        // A few at a time, since this runs on the thread that advances the guests' epoch.
        const MOST: usize = 256;
        let mut dropped = Vec::new();
        let mut state = lock(&self.state);
        while let Some(&(_, id)) = state.idle.first().filter(|(since, _)| since.elapsed() >= age)
            && dropped.len() < MOST
        {
            dropped.extend(state.revoke(id));
        }
    }
}

impl<T> Lease<T> {
    /// What an instance of this size is charged.
    pub fn charge_for(&self, bytes: usize) -> usize {
        bytes.max(self.least_bytes)
    }

    /// If there is no room, the lease is revoked.
    pub fn grow_to(&self, bytes: usize) -> bool {
        let mut dropped = Vec::new();
        let mut state = lock(&self.memory.state);
        let Some(from) = state.leases.get(&self.id).map(|entry| entry.bytes) else { return false };
        if bytes <= from {
            return true;
        } else if !state.make_room(self.owner, bytes - from, &mut dropped) {
            state.revoke(self.id);
            return false;
        }
        state.leases.entry(self.id).and_modify(|entry| entry.bytes = bytes);
        state.charge(self.owner, from, bytes);
        drop((state, dropped));
        // A guest can't wait here, so its call restarts, and waits in `vacated`.
        let mut state = lock(&self.memory.state);
        if state.is_overdrawn() {
            state.revoke(self.id);
        }
        !self.revoked.is_cancelled()
    }

    /// Returns once the instances that were revoked to make room for this lease are gone.
    pub async fn until_room_is_made(&self) {
        let earlier = Vec::from_iter(lock(&self.memory.state).leaving.keys().copied());
        loop {
            let changed = self.memory.changed.notified();
            let is_taken = {
                let state = lock(&self.memory.state);
                earlier.iter().any(|id| state.leaving.contains_key(id)) && state.is_overdrawn()
            };
            if !is_taken {
                return;
            }
            changed.await;
        }
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        {
            let mut state = lock(&self.memory.state);
            state.leaving.remove(&self.id);
            if let Some(entry) = state.leases.remove(&self.id) {
                state.charge(entry.owner, entry.bytes, 0);
            }
        }
        self.memory.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    struct Instance(Lease<Self>);

    fn lease(memory: &Arc<Memory<Instance>>, id: usize, mib: usize) -> Option<Lease<Instance>> {
        memory.lease(Owner { id, weight: 1 }, mib * MIB, 1)
    }

    #[test]
    fn a_pipeline_within_its_share_takes_memory_back_and_one_above_it_waits() {
        let memory = Memory::new(Some(90 * MIB), 1000);
        let greedy = [60, 30].map(|mib| lease(&memory, 1, mib).unwrap());
        assert!(lease(&memory, 1, 1).is_none() && lease(&memory, 2, 46).is_none());
        let modest = lease(&memory, 2, 10).unwrap();
        assert_eq!(greedy.each_ref().map(|lease| lease.revoked.is_cancelled()), [false, true]);
        let [kept, revoked] = greedy;
        assert!(modest.until_room_is_made().now_or_never().is_none());
        drop(revoked);
        assert!(modest.until_room_is_made().now_or_never().is_some());
        assert!(modest.grow_to(30 * MIB) && !kept.revoked.is_cancelled());
        assert!(!kept.grow_to(61 * MIB) && kept.revoked.is_cancelled());
        drop(kept);
        assert!(modest.grow_to(90 * MIB));
    }

    #[test]
    fn nothing_grows_into_the_memory_of_an_instance_that_is_still_there() {
        let memory = Memory::new(Some(90 * MIB), 1000);
        let (greedy, modest) = (lease(&memory, 1, 80).unwrap(), lease(&memory, 2, 5).unwrap());
        assert!(!modest.grow_to(20 * MIB) && greedy.revoked.is_cancelled());
    }

    #[test]
    fn idle_instances_go_first_and_the_oldest_of_them_first() {
        let memory = Memory::new(Some(30 * MIB), 1000);
        let ids = [1, 2].map(|owner| {
            let lease = lease(&memory, owner, 10).unwrap();
            let id = lease.id;
            memory.park(id, 10 * MIB, Instance(lease));
            id
        });
        let _busy = lease(&memory, 3, 20).unwrap();
        assert!(memory.unpark(ids[0]).is_none() && lease(&memory, 3, 11).is_none());
        memory.drop_idle(Duration::from_secs(60));
        let kept = memory.unpark(ids[1]).unwrap();
        memory.park(kept.0.id, 10 * MIB, kept);
        memory.drop_idle(Duration::ZERO);
        assert!(memory.unpark(ids[1]).is_none() && lock(&memory.state).used == 20 * MIB);
    }

    #[test]
    fn there_are_no_more_instances_than_the_address_space_holds() {
        let memory = Memory::new(Some(90 * MIB), 9);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| lease(&memory, 1, 1))).len(), 9);
    }
}
