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
        let (core, account) = (self.0.acquire(1).await, self.0.clone());
        let job = move || {
            let (_core, start) = (core, Instant::now());
            let output = job();
            account.spend(start.elapsed());
            output
        };
        joined(tokio::task::spawn_blocking(job).await)
    }

    /// Polls `work` on a core, and gives the core up whenever it yields or sleeps. Drops it and
    /// returns `None` once it has run or slept for all that is `left`; waiting for a core does not count.
    pub async fn run_within<F>(&self, left: &mut Duration, work: F) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let woken = Arc::new(Woken(Notify::new()));
        let mut work = Box::pin(work);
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
