//! Runs heavy work on blocking threads, one job a core, so that it never delays a timer or a call.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::fair::Account;
use crate::sync::joined;

#[derive(Clone)]
pub(crate) struct Cpu(Account);

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Cpu {
    pub(super) fn new(cores: Account) -> Self {
        Self(cores)
    }

    pub fn cores(&self) -> usize {
        self.0.capacity()
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let core = self.0.acquire(1).await;
        let job = move || {
            let _core = core;
            job()
        };
        joined(tokio::task::spawn_blocking(job).await)
    }

    /// Polls `work` on a core, and gives the core up whenever it yields or sleeps. Drops it and
    /// returns `None` once it has run or slept for `limit`; waiting for a core does not count.
    pub async fn run_within<F>(&self, limit: Duration, work: F) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let woken = Arc::new(Woken(Notify::new()));
        let mut work = Box::pin(work);
        let mut left = limit;
        loop {
            let waker = Waker::from(woken.clone());
            let (poll, ran);
            (work, poll, ran) = self
                .run(move || {
                    let start = Instant::now();
                    let poll = work.as_mut().poll(&mut Context::from_waker(&waker));
                    (work, poll, start.elapsed())
                })
                .await;
            if let Poll::Ready(output) = poll {
                return Some(output);
            }
            left = left.checked_sub(ran)?;
            let start = Instant::now();
            tokio::time::timeout(left, woken.0.notified()).await.ok()?;
            left = left.saturating_sub(start.elapsed());
        }
    }
}
