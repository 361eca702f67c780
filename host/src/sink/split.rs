//! Shares a batch out by route and partition, into pieces that fit a batch of the sink's.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::delivery::{Piece, Provenance};
use crate::batch::{Size, partition_of};
use crate::record::Batch;

/// A route, and a partition unless any will do.
pub(super) type Target = (Arc<str>, Option<u32>);

/// `count_of` has each route's number of partitions, or is empty if each has one.
pub(super) fn split(
    batch: Batch,
    provenance: &Arc<Provenance>,
    count_of: &HashMap<Option<Vec<u8>>, u32>,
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
    let count = |route: Option<&[u8]>| {
        if count_of.is_empty() { 1 } else { count_of[&route.map(Vec::from)] }
    };
    let fits = batch.records.data().len() <= limit.bytes && batch.len() <= limit.records;
    if !is_routed && fits && (count(None) == 1 || batch.keys.picks.is_empty()) {
        return vec![((Arc::default(), (count(None) == 1).then_some(0)), piece(batch, ordinals))];
    }
    let mut targets = BTreeMap::<(&[u8], Option<u32>), Vec<Piece>>::new();
    for (position, record) in batch.records.iter().enumerate() {
        let route = batch.routes.get(position).filter(|_| is_routed);
        let partition = match count(route) {
            1 => Some(0),
            count => batch.keys.get(position).map(|key| partition_of(key, count)),
        };
        let pieces = targets.entry((route.unwrap_or_default(), partition)).or_default();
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
            last.ordinals.extend(ordinals.get(position));
        }
    }
    let targeted = targets.into_iter().flat_map(|((route, partition), pieces)| {
        let route: Arc<str> = String::from_utf8_lossy(route).into();
        pieces.into_iter().map(move |piece| ((route.clone(), partition), piece))
    });
    targeted.collect()
}
