//! Memory for objects that are being read. The oldest reader may exceed the budget, so readers that
//! each hold a part of it and need more can't deadlock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::fair::{Account, Permit};
use crate::sync::lock;

pub(crate) struct ReadBudget {
    account: Account,
    by_age: Mutex<BTreeMap<u64, Arc<Notify>>>,
    /// In KiB, for what readers reserve at their start.
    admissions: Arc<Semaphore>,
}

/// How much all readers together may reserve at their start. The rest of the budget is for them to
/// grow into. If new readers could take it all, only the oldest one would make progress.
fn admitted_kib(account: &Account) -> u32 {
    (account.capacity() / 3 * 2 / 1024).try_into().unwrap_or(u32::MAX)
}

pub(crate) struct Reservation {
    budget: Arc<ReadBudget>,
    ticket: u64,
    became_oldest: Arc<Notify>,
    permit: Permit,
    _admission: Option<OwnedSemaphorePermit>,
}

impl ReadBudget {
    pub(super) fn new(account: Account) -> Self {
        let admissions = Arc::new(Semaphore::new(admitted_kib(&account) as usize));
        Self { account, by_age: Mutex::default(), admissions }
    }

    pub fn capacity(&self) -> usize {
        self.account.capacity()
    }

    /// Memory for reading ahead, if a third of the budget stays free for other readers.
    pub fn spare(&self, bytes: usize) -> Option<Permit> {
        Some(self.account.try_acquire(bytes + self.capacity() / 3)?.split(bytes))
    }

    /// Memory for reading one object. It starts at nothing.
    pub fn open(self: &Arc<Self>) -> Reservation {
        let became_oldest = Arc::new(Notify::new());
        let mut by_age = lock(&self.by_age);
        let ticket = by_age.last_key_value().map_or(0, |(youngest, _)| youngest + 1);
        by_age.insert(ticket, became_oldest.clone());
        Reservation {
            budget: self.clone(),
            ticket,
            became_oldest,
            permit: self.account.overdraw(0),
            _admission: None,
        }
    }

    /// Memory for reading one object, which starts at `bytes` once the other readers leave room.
    pub async fn admit(self: &Arc<Self>, bytes: usize) -> Reservation {
        let mut reservation = self.open();
        let kib = (bytes / 1024).min(admitted_kib(&self.account) as usize) as u32;
        reservation._admission = tokio::select! {
            biased;
            admission = self.admissions.clone().acquire_many_owned(kib) => admission.ok(),
            () = reservation.until_oldest() => None,
        };
        reservation.resize(bytes).await;
        reservation
    }
}

impl Reservation {
    async fn until_oldest(&self) {
        if lock(&self.budget.by_age).keys().next() != Some(&self.ticket) {
            self.became_oldest.notified().await;
        }
    }

    pub async fn resize(&mut self, bytes: usize) {
        let more = bytes.saturating_sub(self.permit.amount());
        if more > 0 {
            tokio::select! {
                biased;
                () = self.until_oldest() => {}
                granted = self.budget.account.acquire(more) => self.permit.merge(granted),
            }
        }
        self.permit.correct(bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut by_age = lock(&self.budget.by_age);
        by_age.remove(&self.ticket);
        if let Some(oldest) = by_age.values().next() {
            oldest.notify_one();
        }
    }
}
