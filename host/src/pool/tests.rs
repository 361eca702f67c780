use std::pin::pin;

use futures::{FutureExt, poll};

use super::*;

impl Pool {
    pub fn plain_share(&self) -> Arc<Share> {
        self.share(Quota::default(), Arc::default())
    }
}

fn take_all(share: &Share, kind: CallKind) -> Vec<Slot> {
    std::iter::from_fn(|| share.slot(kind).now_or_never()).collect()
}

#[test]
fn the_kinds_of_slots_add_up_to_the_pool_and_intake_leaves_room_for_the_rest() {
    for slots in MIN_SLOTS..300 {
        let share = Pool::new(slots, MIN_BYTES, None).unwrap().plain_share();
        let held = [CallKind::LongPoll, CallKind::Intake, CallKind::Outflow, CallKind::Renewal]
            .map(|kind| take_all(&share, kind));
        assert!(held.iter().all(|kind| !kind.is_empty()), "{slots}");
        assert!(held[0].len() <= held[1].len(), "{slots}");
        assert_eq!(held.iter().map(Vec::len).sum::<usize>(), slots);
    }
    assert!(matches!(Pool::new(3, MIN_BYTES, None), Err(Error::Config(_))));
}

#[tokio::test]
async fn a_freed_slot_goes_to_the_pipeline_that_holds_least() {
    let pool = Pool::new(16, MIN_BYTES, None).unwrap();
    let greedy = pool.plain_share();
    let mut held = take_all(&greedy, CallKind::Intake);
    let modest = pool.plain_share();
    let (mut first, mut second) =
        (pin!(greedy.slot(CallKind::Intake)), pin!(modest.slot(CallKind::Intake)));
    assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
    held.pop();
    assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_ready());
}

#[test]
fn long_polls_with_a_bound_of_their_own_take_no_slot_unless_the_pipeline_has_a_cap() {
    let pool = Pool::new(16, MIN_BYTES, Some(100)).unwrap();
    let share = pool.plain_share();
    let held = [CallKind::LongPoll, CallKind::Intake].map(|kind| take_all(&share, kind));
    assert_eq!(held.each_ref().map(Vec::len), [100, 11]);
    drop((held, share));
    let capped = pool.share(Quota { max_slots: Some(8), ..Quota::default() }, Arc::default());
    let held = [CallKind::LongPoll, CallKind::Intake].map(|kind| take_all(&capped, kind));
    assert_eq!(held.each_ref().map(Vec::len), [2, 3]);
}

#[test]
fn pipelines_that_stall_in_turn_each_leave_something_for_the_next() {
    for (members, expected) in [(3, &[49, 12, 3][..]), (1000, &[33, 16, 8, 4, 2, 1])] {
        let pool = Pool::new(256, MIN_BYTES, None).unwrap();
        let shares: Vec<_> = (0..members).map(|_| pool.plain_share()).collect();
        let held = shares[..expected.len()].iter().map(|share| take_all(share, CallKind::Outflow));
        let held: Vec<_> = held.collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn only_the_pipeline_that_waits_for_memory_is_starved_and_a_large_first_request_passes() {
    let pool = Pool::new(16, MIN_BYTES, None).unwrap();
    let (stalled, other) = (pool.plain_share(), pool.plain_share());
    let all = stalled.capacity(Budget::Batches);
    let _held = stalled.reserve(Budget::Batches, all / 4 * 3).await;
    let mut more = pin!(stalled.reserve(Budget::Batches, all / 8));
    assert!(poll!(&mut more).is_pending() && stalled.is_starved() && !other.is_starved());
    let _overdraft = other.reserve(Budget::Batches, all / 2).now_or_never().unwrap();
    let (large, small) = (pool.plain_share(), pool.plain_share());
    let mut waits = pin!(large.reserve(Budget::Batches, all / 2));
    assert!(poll!(&mut waits).is_pending());
    assert!(small.reserve(Budget::Batches, all / 8).now_or_never().is_some());
}

#[test]
fn an_idle_share_is_lent_but_for_a_reserve_and_a_cap_holds() {
    let pool = Pool::new(256, MIN_BYTES, None).unwrap();
    let (busy, idle) = (pool.plain_share(), pool.plain_share());
    let held = take_all(&busy, CallKind::Outflow);
    assert_eq!(held.len(), 49);
    drop(idle);
    assert_eq!(take_all(&busy, CallKind::Outflow).len(), 15);
    drop(held);
    let capped = pool.share(Quota { max_slots: Some(8), ..Quota::default() }, Arc::default());
    assert_eq!(
        [CallKind::Intake, CallKind::Outflow, CallKind::Renewal]
            .map(|kind| take_all(&capped, kind).len()),
        [5, 2, 1]
    );
}

#[tokio::test]
async fn turns_on_a_core_follow_the_weights() {
    let core = FairSemaphore::new(Kind::Turns, 1);
    let accounts = [1, 3].map(|weight| core.account(weight, 1));
    let turns = std::sync::Mutex::new(Vec::new());
    let worker = async |number: usize| {
        while turns.lock().unwrap().len() < 400 {
            let _turn = accounts[number].0.acquire(1).await;
            tokio::task::yield_now().await;
            accounts[number].0.spend(std::time::Duration::from_millis(10));
            turns.lock().unwrap().push(number);
        }
    };
    futures::future::join_all([0, 0, 1, 1].map(&worker)).await;
    assert!((295..=305).contains(&turns.lock().unwrap().iter().sum::<usize>()));
}

#[tokio::test]
async fn a_waiter_that_gives_up_unblocks_the_next() {
    let share = Pool::new(4, MIN_BYTES, None).unwrap().plain_share();
    let _half =
        share.reserve(super::Budget::Batches, share.capacity(super::Budget::Batches) / 2).await;
    let mut large =
        Box::pin(share.reserve(super::Budget::Batches, share.capacity(super::Budget::Batches)));
    let mut small = pin!(share.reserve(super::Budget::Batches, 1));
    assert!(poll!(&mut large).is_pending() && poll!(&mut small).is_pending());
    assert!(share.is_starved());
    drop(large);
    assert!(poll!(&mut small).is_ready());
    assert!(!share.is_starved());
}

#[tokio::test]
async fn only_the_oldest_reader_overdraws() {
    let share = Pool::new(4, MIN_BYTES, None).unwrap().plain_share();
    let reads = share.reads();
    let (mut old, mut young) = (reads.open(), reads.open());
    young.resize(1024).await;
    old.resize(1024).await;
    let mut growing = pin!(young.resize(MIN_BYTES));
    assert!(poll!(&mut growing).is_pending());
    assert!(old.resize(MIN_BYTES).now_or_never().is_some());
    assert!(poll!(&mut growing).is_pending());
    drop(old);
    assert!(poll!(&mut growing).is_ready());
}

#[tokio::test]
async fn waiting_jobs_run_by_rank_and_then_by_arrival() {
    let (threads, order) = (Threads::new(1), Arc::new(std::sync::Mutex::new(String::new())));
    let (open, gate) = std::sync::mpsc::channel();
    let mut first = pin!(threads.run(0, move || gate.recv()));
    let jobs = [(7, 'c'), (3, 'a'), (7, 'd'), (3, 'b')].map(|(rank, name)| {
        let order = order.clone();
        threads.run(rank, move || order.lock().unwrap().push(name))
    });
    let mut rest = pin!(futures::future::join_all(jobs));
    assert!(poll!(&mut first).is_pending() && poll!(&mut rest).is_pending());
    open.send(()).unwrap();
    rest.await;
    assert_eq!(*order.lock().unwrap(), "abcd");
}

#[test]
fn waiting_readers_leave_the_admitted_ones_room_to_grow() {
    let reads = Pool::new(4, 64 << 20, None).unwrap().plain_share().reads();
    let mut opening = Vec::from_iter((0..100).map(|_| Box::pin(reads.admit(2 << 20))));
    let mut readers = Vec::from_iter(opening.iter_mut().filter_map(|it| it.now_or_never()));
    let grown = readers.iter_mut().filter_map(|reader| reader.resize(3 << 20).now_or_never());
    assert_eq!((grown.count(), readers.len()), (8, 8));
}
