//! A set of record indexes, kept as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

/// The ranges never touch. One that reaches `u64::MAX` means "to the end of the unit".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spans(BTreeMap<u64, u64>);

impl Spans {
    pub const END: u64 = u64::MAX;

    pub fn all() -> Self {
        (0..Self::END).into()
    }

    /// From indexes in any order. Rising ones are quickest.
    pub fn of(indexes: impl IntoIterator<Item = u64>) -> Self {
        let (mut spans, mut run) = (Self::default(), 0..0);
        for index in indexes {
            if index != run.end {
                spans.insert(std::mem::replace(&mut run, index..index));
            }
            run.end = index.saturating_add(1);
        }
        spans.insert(run);
        spans
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_all(&self) -> bool {
        self.0.get(&0) == Some(&Self::END)
    }

    pub fn first(&self) -> Option<u64> {
        self.0.first_key_value().map(|(&start, _)| start)
    }

    /// The index after the last.
    pub fn end(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(_, &end)| end)
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    pub fn contains(&self, index: u64) -> bool {
        self.0.range(..=index).next_back().is_some_and(|(_, &end)| index < end)
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.ranges().all(|range| self.has_all(range))
    }

    pub fn has_all(&self, range: Range<u64>) -> bool {
        self.0.range(..=range.start).next_back().is_some_and(|(_, &end)| range.end <= end)
    }

    /// The part that lies within `window`.
    pub fn within(&self, window: Range<u64>) -> Self {
        if window.is_empty() {
            return Self::default();
        }
        let first = self.0.range(..window.start).next_back();
        let clipped = (first.into_iter().chain(self.0.range(window.clone())))
            .map(|(&start, &end)| (start.max(window.start), end.min(window.end)));
        Self(clipped.filter(|(start, end)| start < end).collect())
    }

    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&before, &reach)) = self.0.range(..=end).next_back()
            && reach >= start
        {
            self.0.remove(&before);
            (start, end) = (start.min(before), end.max(reach));
        }
        self.0.insert(start, end);
    }

    pub fn remove(&mut self, Range { start, end }: Range<u64>) {
        while start < end
            && let Some((&before, &reach)) = self.0.range(..end).next_back()
            && reach > start
        {
            self.0.remove(&before);
            self.0
                .extend([(before, start), (end, reach)].into_iter().filter(|(from, to)| from < to));
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.ranges().for_each(|range| self.insert(range));
    }

    /// Takes time in proportion to its own size and the overlap, however large `other` is.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        for range in self.ranges() {
            other.within(range).ranges().for_each(|overlap| rest.remove(overlap));
        }
        rest
    }
}

impl From<Range<u64>> for Spans {
    fn from(range: Range<u64>) -> Self {
        let mut spans = Self::default();
        spans.insert(range);
        spans
    }
}
