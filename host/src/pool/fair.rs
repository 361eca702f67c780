//! A semaphore that serves first whichever waiting account holds least.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::sync::lock;

pub(super) struct FairSemaphore(Arc<Shared>);

struct Shared {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    next_id: u64,
    /// Only accounts with waiters, so that idle ones cost nothing.
    waiting: HashMap<u64, (Account, VecDeque<Waiter>)>,
}

struct Waiter {
    arrival: u64,
    amount: usize,
    grant: oneshot::Sender<Permit>,
}

#[derive(Clone)]
pub(super) struct Account(Arc<Holder>);

struct Holder {
    shared: Arc<Shared>,
    id: u64,
    /// Changed only under the lock of `shared`.
    used: AtomicUsize,
}

/// Slots or bytes, given back on drop.
pub(crate) struct Permit {
    account: Account,
    amount: usize,
}

impl FairSemaphore {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Shared { capacity, state: Mutex::default() }))
    }

    pub fn account(&self) -> Account {
        let id = lock(&self.0.state).new_id();
        Account(Arc::new(Holder { shared: self.0.clone(), id, used: AtomicUsize::new(0) }))
    }
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    /// More than the capacity fits when nothing else is held, or it would wait for ever.
    fn fits(&self, amount: usize, capacity: usize) -> bool {
        self.used == 0 || self.used.saturating_add(amount) <= capacity
    }

    fn charge(&mut self, account: &Account, amount: usize) -> Permit {
        self.used += amount;
        account.0.used.fetch_add(amount, Relaxed);
        Permit { account: account.clone(), amount }
    }

    fn next_grant(&mut self, capacity: usize) -> Option<(oneshot::Sender<Permit>, Permit)> {
        loop {
            let (&id, (account, waiters)) =
                (self.waiting.iter()).min_by_key(|(_, (account, waiters))| {
                    (account.0.used.load(Relaxed), waiters[0].arrival)
                })?;
            let gave_up = waiters[0].grant.is_closed();
            if !gave_up && !self.fits(waiters[0].amount, capacity) {
                return None;
            }
            let account = account.clone();
            let waiters = &mut self.waiting.get_mut(&id)?.1;
            let waiter = waiters.pop_front()?;
            if waiters.is_empty() {
                self.waiting.remove(&id);
            }
            if !gave_up {
                return Some((waiter.grant, self.charge(&account, waiter.amount)));
            }
        }
    }
}

impl Account {
    pub fn capacity(&self) -> usize {
        self.0.shared.capacity
    }

    pub fn try_acquire(&self, amount: usize) -> Option<Permit> {
        let mut state = lock(&self.0.shared.state);
        (state.waiting.is_empty() && state.fits(amount, self.capacity()))
            .then(|| state.charge(self, amount))
    }

    pub async fn acquire(&self, amount: usize) -> Permit {
        /// A waiter that gives up may have been all that blocked the next one.
        struct ServeNext<'a>(&'a Account);
        impl Drop for ServeNext<'_> {
            fn drop(&mut self) {
                self.0.release(0);
            }
        }

        if let Some(permit) = self.try_acquire(amount) {
            return permit;
        }
        let _serve_next = ServeNext(self);
        let (grant, granted) = oneshot::channel();
        {
            let mut state = lock(&self.0.shared.state);
            let arrival = state.new_id();
            let (_, waiters) =
                state.waiting.entry(self.0.id).or_insert_with(|| (self.clone(), VecDeque::new()));
            waiters.push_back(Waiter { arrival, amount, grant });
        }
        self.release(0);
        granted.await.expect("a waiter leaves the queue only with its permit")
    }

    /// Takes at once, beyond the capacity if need be.
    pub fn overdraw(&self, amount: usize) -> Permit {
        lock(&self.0.shared.state).charge(self, amount)
    }

    fn release(&self, amount: usize) {
        let grants: Vec<_> = {
            let mut state = lock(&self.0.shared.state);
            state.used -= amount;
            self.0.used.fetch_sub(amount, Relaxed);
            std::iter::from_fn(|| state.next_grant(self.capacity())).collect()
        };
        // Outside the lock, since a permit that nobody takes comes straight back here.
        for (grant, permit) in grants {
            drop(grant.send(permit));
        }
    }
}

impl Permit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Moves up to `amount` into a permit of its own.
    pub fn split(&mut self, amount: usize) -> Self {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        Self { account: self.account.clone(), amount }
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        self.amount += std::mem::take(&mut other.amount);
    }

    /// Corrects an estimate to what is really held, without waiting.
    pub fn correct(&mut self, amount: usize) {
        match amount.checked_sub(self.amount) {
            Some(more) => self.merge(self.account.overdraw(more)),
            None => drop(self.split(self.amount - amount)),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.account.release(self.amount);
        }
    }
}
