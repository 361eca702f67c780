//! Shares a batch out by route and partition, into pieces that fit a batch of the sink's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::delivery::{Piece, Provenance};
use crate::batch::{PartitionKey, Size, partition_of};
use crate::record::Batch;

/// For the records of a route that has no partitions, since the destination refuses it.
pub(super) const NO_PARTITION: u32 = u32::MAX;

#[derive(Clone)]
pub(super) enum Target {
    Partition(PartitionKey),
    /// For records without a key.
    Any {
        route: Arc<str>,
        partitions: u32,
    },
}

impl Target {
    fn new(route: Arc<str>, partition: Option<u32>, partitions: u32) -> Self {
        match partition {
            Some(partition) => Self::Partition(PartitionKey { route, partition }),
            None => Self::Any { route, partitions },
        }
    }

    pub fn route(&self) -> &str {
        match self {
            Self::Partition(PartitionKey { route, .. }) | Self::Any { route, .. } => route,
        }
    }
}

fn route_at(batch: &Batch, position: usize, has_routes: bool) -> &[u8] {
    batch.routes.get(position).filter(|_| has_routes).unwrap_or_default()
}

pub(super) fn routes_of(batch: &Batch, has_routes: bool) -> Vec<String> {
    let routes: BTreeSet<_> = (0..batch.len()).map(|at| route_at(batch, at, has_routes)).collect();
    routes.into_iter().map(|route| String::from_utf8_lossy(route).into()).collect()
}

/// `count_of` gives a route's number of partitions.
pub(super) fn split(
    batch: Batch,
    provenance: &Arc<Provenance>,
    count_of: impl Fn(&str) -> u32,
    has_routes: bool,
    limit: Size,
) -> Vec<(Target, Piece)> {
    let piece = |batch, ordinals| Piece { batch, provenance: provenance.clone(), ordinals };
    let mut ordinals = Vec::new();
    if batch.indexes.windows(2).any(|pair| pair[0] == pair[1]) {
        ordinals =
            batch.indexes.chunk_by(u64::eq).flat_map(|alike| 0..alike.len() as u32).collect();
    }
    let is_routed = has_routes && !batch.routes.picks.is_empty();
    let count_of = |route: &[u8]| count_of(&String::from_utf8_lossy(route));
    let fits = batch.records.data().len() <= limit.bytes && batch.len() <= limit.records;
    if !is_routed
        && fits
        && let count @ 1.. = count_of(b"")
        && (count == 1 || batch.keys.picks.is_empty())
    {
        let target = Target::new(Arc::default(), (count == 1).then_some(0), count);
        return vec![(target, piece(batch, ordinals))];
    }
    let mut targets = BTreeMap::<(&[u8], Option<u32>), Vec<Piece>>::new();
    for (position, record) in batch.records.iter().enumerate() {
        let route = route_at(&batch, position, has_routes);
        let partition = match count_of(route) {
            0 => Some(NO_PARTITION),
            1 => Some(0),
            count => batch.keys.get(position).map(|key| partition_of(key, count)),
        };
        let pieces = targets.entry((route, partition)).or_default();
        let is_full = |last: &Piece| {
            last.batch.records.data().len() + record.len() >= limit.bytes
                || last.batch.len() == limit.records
        };
        if pieces.last().is_none_or(is_full) {
            pieces.push(piece(Batch::default(), Vec::new()));
        }
        if let Some(last) = pieces.last_mut() {
            // The route is the target's, and a copy for each piece would outweigh a small record.
            last.batch.push(record, batch.indexes[position], None, batch.keys.get(position));
            last.batch.push_row_from(&batch, position);
            last.ordinals.extend(ordinals.get(position));
        }
    }
    let targeted = targets.into_iter().flat_map(|((route, partition), pieces)| {
        let target = Target::new(String::from_utf8_lossy(route).into(), partition, count_of(route));
        pieces.into_iter().map(move |piece| (target.clone(), piece))
    });
    targeted.collect()
}
