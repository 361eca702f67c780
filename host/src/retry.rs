//! When a failed call is tried again, and for how long. The time and the jitter are arguments.

use std::time::Duration;

use penstock_guest::FailureClass;
use tokio::time::Instant;

/// Fewer failures in a row are normal, and need no warning.
pub(crate) const TRIES_BEFORE_WARNING: u32 = 5;

/// Delays that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Between the tries of a call.
    pub const CALLS: Self =
        Self { first: Duration::from_millis(50), longest: Duration::from_secs(10) };

    /// The delay after try number `attempt`, counted from 1. A `jitter` between 0 and 1 takes up to
    /// half of it off.
    pub fn delay(self, attempt: u32, jitter: f64) -> Duration {
        let doubled = self.first * (1 << attempt.saturating_sub(1).min(16));
        doubled.min(self.longest).mul_f64(1.0 - jitter / 2.0)
    }
}

/// The delay after a call has failed at try number `attempt`.
pub(crate) fn call_delay(attempt: u32) -> Duration {
    Backoff::CALLS.delay(attempt, fastrand::f64())
}

/// Whether a call that failed at try number `attempt` gets another. Errors get about five
/// seconds, and throttling about a minute.
pub(crate) fn may_retry(class: FailureClass, attempt: u32) -> bool {
    match class {
        FailureClass::Retry => attempt < 8,
        FailureClass::Throttled | FailureClass::Backpressure => attempt < 16,
        FailureClass::Reject | FailureClass::Fatal => false,
    }
}

/// The tries of a write that has a deadline. The deadline runs only while the write is failing, so
/// time spent waiting behind other writes does not count.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retries {
    /// Since the last progress.
    pub failures: u32,
    failing_since: Option<Instant>,
}

impl Retries {
    /// Notes a failed try that began at `started`.
    pub fn fail(&mut self, started: Instant) {
        self.failures += 1;
        self.failing_since.get_or_insert(started);
    }

    pub fn has_failed_for(&self, now: Instant) -> Duration {
        self.failing_since.map_or(Duration::ZERO, |since| now - since)
    }

    /// When to try next, or `None` if that would be past the deadline. `asked` is a Retry-After.
    pub fn next_try(
        &self,
        now: Instant,
        deadline: Duration,
        asked: Option<Duration>,
        jitter: f64,
    ) -> Option<Instant> {
        let end = self.failing_since.unwrap_or(now) + deadline;
        let earliest = now + asked.unwrap_or_default();
        let wanted = now + Backoff::CALLS.delay(self.failures, jitter);
        (earliest < end).then(|| wanted.clamp(earliest, end))
    }
}

/// A rate limiter with an allowance per minute. A tenth of the allowance may be used in a burst.
#[derive(Default)]
pub(crate) struct RateLimiter {
    /// When the allowance will have caught up with all use so far.
    paid_at: Option<Instant>,
}

impl RateLimiter {
    const MINUTE: Duration = Duration::from_secs(60);
    const BURST: Duration = Duration::from_secs(6);

    /// `part` of a minute's allowance has been used.
    pub fn spend(&mut self, now: Instant, part: f64) {
        let start = self.paid_at.map_or(now, |paid_at| paid_at.max(now));
        self.paid_at = Some(start + Self::MINUTE.mul_f64(part.min(1e4)));
    }

    /// `None` if more may be used now.
    pub fn held_until(&self, now: Instant) -> Option<Instant> {
        self.paid_at.filter(|paid_at| *paid_at > now + Self::BURST).map(|at| at - Self::BURST)
    }
}
