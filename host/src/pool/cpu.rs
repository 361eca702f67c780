//! Shares the cores out, and keeps heavy work off the threads that serve timers and calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::fair::Account;
use super::threads::Threads;

/// One job runs and the others stand by, or a core would idle while the next is being chosen.
pub(super) const TURNS_PER_CORE: usize = 8;

#[derive(Clone)]
pub(crate) struct Cpu {
    turns: Account,
    threads: Arc<Threads>,
}

/// Handing a job to another thread and back costs tens of microseconds, so one that is likely to
/// take less than this runs where it is.
const BRIEF_MICROS: u64 = 250;

/// The longest that jobs of one kind have lately taken, in microseconds. By default they are brief.
#[derive(Default)]
pub(crate) struct Pace(AtomicU64);

impl Pace {
    /// Until its jobs have shown otherwise.
    pub fn slow() -> Self {
        Self((2 * BRIEF_MICROS).into())
    }

    fn is_brief(&self) -> bool {
        self.0.load(Ordering::Relaxed) < BRIEF_MICROS
    }

    fn note(&self, time: Duration) {
        let faded = self.0.load(Ordering::Relaxed) * 3 / 4;
        self.0.store(faded.max(time.as_micros() as u64), Ordering::Relaxed);
    }
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Cpu {
    pub(super) fn new(turns: Account, threads: Arc<Threads>) -> Self {
        Self { turns, threads }
    }

    pub fn cores(&self) -> usize {
        self.threads.count
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_paced(&Pace::slow(), job).await
    }

    /// For jobs of which many are brief.
    pub async fn run_paced<T: Send + 'static>(
        &self,
        pace: &Pace,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (turn, account) = (self.turns.acquire(1).await, self.turns.clone());
        let job = move || {
            let (_turn, start) = (turn, Instant::now());
            let (output, time) = (job(), start.elapsed());
            account.spend(time);
            (output, time)
        };
        let (output, time) = if pace.is_brief() {
            let done = job();
            tokio::task::coop::consume_budget().await;
            done
        } else {
            self.threads.run(self.turns.spent(), job).await
        };
        pace.note(time);
        output
    }

    /// Polls `work` on a core, and gives the core up whenever it yields or sleeps. Drops it and
    /// returns `None` once it has run or slept for all that is `left`; waiting for a core does not count.
    pub async fn run_within<F>(
        &self,
        pace: &Pace,
        left: &mut Duration,
        work: F,
    ) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let woken = Arc::new(Woken(Notify::new()));
        let mut work = Box::pin(work);
        loop {
            let waker = Waker::from(woken.clone());
            let (poll, ran);
            (work, poll, ran) = self
                .run_paced(pace, move || {
                    let start = Instant::now();
                    let poll = work.as_mut().poll(&mut Context::from_waker(&waker));
                    (work, poll, start.elapsed())
                })
                .await;
            *left = left.saturating_sub(ran);
            if let Poll::Ready(output) = poll {
                return Some(output);
            }
            let start = Instant::now();
            let _ = tokio::time::timeout(*left, woken.0.notified()).await;
            *left = left.saturating_sub(start.elapsed());
            if left.is_zero() {
                return None;
            }
        }
    }
}
