//! Tells when a backlog has been worked off. Its last records would gain nothing from the linger,
//! and a long poll takes 20 s to say that the queue is empty. It does no I/O.

use std::time::Duration;

use tokio::time::Instant;

/// So many messages are a backlog if they are waiting at the start.
const WAITING_AT_START: u64 = 100;
/// Later it takes this many within `SURGE_TIME`, or each burst of a live feed would make a small file.
const SURGE: u32 = 1_000;
const SURGE_TIME: Duration = Duration::from_secs(5);
/// The bounds of `Backlog::silence`, which grows with the time that a receive takes.
const SHORTEST_SILENCE: Duration = Duration::from_millis(100);
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Live,
    Backlog,
    /// The backlog seems to have ended, but a slow reply may yet bring more of it.
    Stragglers,
}

pub(super) struct Backlog {
    phase: Phase,
    until_drained: bool,
    /// When the latest run of messages began, and how many it has had.
    run: Option<(Instant, u32)>,
    /// How long receives must bring nothing for the queue to count as empty.
    silence: Duration,
    silent_since: Option<Instant>,
    /// Whether a reply has said that the queue is empty, since the last message.
    was_empty: bool,
}

impl Backlog {
    /// With `until_drained`, whatever the queue holds is a backlog.
    pub fn new(waiting: u64, until_drained: bool) -> Self {
        let is_there = until_drained || waiting >= WAITING_AT_START;
        Self {
            phase: if is_there { Phase::Backlog } else { Phase::Live },
            until_drained,
            run: None,
            silence: LONGEST_SILENCE,
            silent_since: None,
            was_empty: false,
        }
    }

    /// A receive that took this long has brought `count` messages.
    pub fn note_reply(&mut self, now: Instant, took: Duration, count: u32) {
        self.was_empty = count == 0;
        if count == 0 {
            return;
        }
        self.run.take_if(|(began, _)| now - *began > SURGE_TIME);
        let (_, messages) = self.run.get_or_insert((now, 0));
        *messages += count;
        if *messages >= SURGE {
            self.phase = Phase::Backlog;
        }
        // A long poll may have waited for its messages, so the quickest reply tells the latency.
        self.silence = self.silence.min(SHORTEST_SILENCE + 4 * took);
        self.silent_since = Some(now);
    }

    /// A receive goes out after a time without any. That time says nothing about the queue.
    pub fn note_first_receive(&mut self, now: Instant) {
        if !self.was_empty {
            self.silent_since = self.silent_since.map(|_| now);
        }
    }

    /// When the queue counts as empty, unless more messages come first.
    pub fn empty_at(&self, is_receiving: bool) -> Option<Instant> {
        let silence = if self.phase == Phase::Stragglers { LONGEST_SILENCE } else { self.silence };
        self.silent_since.filter(|_| is_receiving || self.was_empty).map(|since| since + silence)
    }

    /// Call it when the time from `empty_at` has come. Returns whether to flush.
    pub fn note_empty(&mut self) -> bool {
        let was_backlog = self.run.take().is_some() && self.phase != Phase::Live;
        if self.phase != Phase::Backlog {
            self.silent_since = None;
        }
        let goes_on = self.phase == Phase::Backlog || self.until_drained;
        self.phase = if goes_on { Phase::Stragglers } else { Phase::Live };
        was_backlog
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which it flushes, for replies at these times that each take 20 ms.
    fn flushes(mut backlog: Backlog, replies: impl IntoIterator<Item = (u64, u32)>) -> Vec<u128> {
        let (start, mut flushes) = (Instant::now(), Vec::new());
        for (millis, count) in replies.into_iter().chain([(3_600_000, 0)]) {
            let now = start + Duration::from_millis(millis);
            while let Some(at) = backlog.empty_at(true).filter(|at| *at <= now) {
                flushes.extend(backlog.note_empty().then_some((at - start).as_millis()));
            }
            backlog.note_reply(now, Duration::from_millis(20), count);
        }
        flushes
    }

    #[test]
    fn a_backlog_is_flushed_at_its_end_and_once_more_for_stragglers() {
        let replies = [(20, 10), (40, 10), (500, 10), (900, 10), (5_000, 10)];
        assert_eq!(flushes(Backlog::new(100, false), replies), [220, 1_900]);
        assert_eq!(flushes(Backlog::new(0, true), replies), [220, 1_900, 6_000]);
        assert_eq!(flushes(Backlog::new(0, false), (1..=100).map(|it| (it, 10))), [280]);
    }

    #[test]
    fn a_live_feed_is_left_to_linger() {
        let steady = (0..5_000).map(|number| (50 * number + 2_000 * (number / 1_200), 1));
        let bursts = (0..5_000).map(|number| (number + 1_000 * (number / 90), 10));
        assert!(flushes(Backlog::new(99, false), steady).is_empty());
        assert!(flushes(Backlog::new(99, false), bursts).is_empty());
    }

    #[test]
    fn only_time_with_a_receive_out_or_after_an_empty_reply_is_silence() {
        let (mut backlog, start) = (Backlog::new(100, false), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        backlog.note_reply(at(0), Duration::ZERO, 10);
        assert_eq!(backlog.empty_at(false), None);
        backlog.note_first_receive(at(5_000));
        assert_eq!(backlog.empty_at(true), Some(at(5_100)));
        backlog.note_reply(at(5_020), Duration::ZERO, 0);
        backlog.note_first_receive(at(5_050));
        assert_eq!(backlog.empty_at(false), Some(at(5_100)));
    }
}
