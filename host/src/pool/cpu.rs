//! Shares the cores out, and keeps heavy work off the threads that serve timers and calls.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

use super::fair::Account;
use super::threads::Threads;
use crate::retry::RateLimiter;
use crate::stats::Stats;
use crate::sync::lock;

/// Several jobs per core are admitted at once, so that no core idles while the next is chosen.
pub(super) const TURNS_PER_CORE: usize = 8;

#[derive(Clone)]
pub(crate) struct Cpu {
    turns: Account,
    threads: Arc<Threads>,
    stats: Arc<Stats>,
    /// Enforces `--plugin-cpu` for all plugins of the pipeline together.
    plugins: Arc<Mutex<RateLimiter>>,
    /// When the pipeline will have paid off the time of the jobs that it has run inline.
    inline_paid_off_at: Arc<Mutex<Instant>>,
}

/// The time that one call into a plugin has used, and its limits.
pub(crate) struct CallTime {
    /// Running or sleeping. Waiting for a core does not count.
    pub time: Duration,
    pub time_limit: Duration,
    /// Past this quota the plugin must wait. That wait does not count as `time` either.
    pub cpu_a_minute: Option<Duration>,
}

/// Unlike wall time, this does not advance while the kernel runs another thread.
fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Handing a job to another thread and back costs tens of microseconds, so a job that is likely to
/// take less than this runs inline.
const BRIEF_MICROS: u64 = 250;
/// Inline jobs delay every pipeline's calls. So a pipeline that is not alone may spend only
/// `1 / INLINE_TIME_DIVISOR` of the time on them. Its other brief jobs queue with the heavy ones.
const INLINE_TIME_DIVISOR: u32 = 50;
const INLINE_WINDOW: Duration = Duration::from_millis(25);

/// A decaying maximum of how long jobs of one kind take, in microseconds. By default jobs count as
/// brief.
#[derive(Default)]
pub(crate) struct JobTime(AtomicU64);

impl JobTime {
    /// Counts jobs as slow until they prove to be brief.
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
    pub(super) fn new(turns: Account, threads: Arc<Threads>, stats: Arc<Stats>) -> Self {
        Self {
            turns,
            threads,
            stats,
            plugins: Arc::default(),
            inline_paid_off_at: Arc::new(Instant::now().into()),
        }
    }

    pub fn cores(&self) -> usize {
        self.threads.count
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_paced(&JobTime::slow(), job).await
    }

    /// For jobs that are often brief. `pace` decides whether the job runs inline.
    pub async fn run_paced<T: Send + 'static>(
        &self,
        pace: &JobTime,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.run_for(None, pace, job).await
    }

    /// `plugin` is set for a plugin's job, with the CPU time that plugins may use in a minute.
    async fn run_for<T: Send + 'static>(
        &self,
        plugin: Option<Option<Duration>>,
        pace: &JobTime,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (turn, cpu) = (self.turns.acquire(1).await, self.clone());
        let job = move || {
            let (_turn, start) = (turn, thread_cpu_time());
            let (output, time) = (job(), thread_cpu_time().saturating_sub(start));
            cpu.turns.spend(time);
            cpu.stats.cpu_nanos.add(time.as_nanos() as usize);
            if let Some(limit) = plugin {
                cpu.stats.plugin_cpu_nanos.add(time.as_nanos() as usize);
                if let Some(limit) = limit {
                    lock(&cpu.plugins)
                        .spend(tokio::time::Instant::now(), time.div_duration_f64(limit));
                }
            }
            (output, time)
        };
        let (output, time) = if pace.is_brief() && self.may_run_inline() {
            let done = job();
            self.count_inline_time(done.1);
            tokio::task::coop::consume_budget().await;
            done
        } else {
            self.threads.run(self.turns.spent(), job).await
        };
        pace.note(time);
        output
    }

    fn may_run_inline(&self) -> bool {
        let paid_off_at = *lock(&self.inline_paid_off_at);
        paid_off_at < Instant::now() + INLINE_WINDOW || self.turns.is_alone()
    }

    fn count_inline_time(&self, time: Duration) {
        let (now, mut paid_off_at) = (Instant::now(), lock(&self.inline_paid_off_at));
        // Clamp, so that inline time from while the pipeline was alone is soon forgotten.
        *paid_off_at = (*paid_off_at).clamp(now, now + INLINE_WINDOW) + time * INLINE_TIME_DIVISOR;
    }

    async fn wait_for_plugin_quota(&self) {
        while let Some(until) = { lock(&self.plugins).held_until(tokio::time::Instant::now()) } {
            self.stats.stalls.warn_once(
                "plugin CPU",
                "its plugins are throttled, since they have used up their CPU time (raise `--plugin-cpu`)",
            );
            tokio::time::sleep_until(until).await;
        }
    }

    /// Polls a plugin's `work` on a core, and gives the core up whenever it yields or sleeps. Drops
    /// it and returns `None` at its time limit.
    pub async fn run_within<F>(
        &self,
        pace: &JobTime,
        spent: &mut CallTime,
        work: F,
    ) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let woken = Arc::new(Woken(Notify::new()));
        let mut work = Box::pin(work);
        loop {
            if spent.cpu_a_minute.is_some() {
                self.wait_for_plugin_quota().await;
            }
            let waker = Waker::from(woken.clone());
            let (poll, ran);
            (work, poll, ran) = self
                .run_for(Some(spent.cpu_a_minute), pace, move || {
                    let start = Instant::now();
                    let poll = work.as_mut().poll(&mut Context::from_waker(&waker));
                    (work, poll, start.elapsed())
                })
                .await;
            spent.time += ran;
            if let Poll::Ready(output) = poll {
                return Some(output);
            }
            let (start, left) = (Instant::now(), spent.time_limit.saturating_sub(spent.time));
            let _ = tokio::time::timeout(left, woken.0.notified()).await;
            spent.time += start.elapsed();
            if spent.time >= spent.time_limit {
                return None;
            }
        }
    }
}
