//! A transform that bypasses the SDK to return malformed replies. The input record names
//! the mistake. It has no `configure` hook.

#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code)]

use penstock_guest::bindings::penstock::plugin::types::{Batch, BatchReply, Labels, Packed};
use penstock_guest::bindings::transform::exports::penstock::plugin::transform::Guest;

struct Malformed;

impl Guest for Malformed {
    fn transform(batch: Batch) -> BatchReply {
        let packed = |data: &[u8], ends: &[u32]| Packed { data: data.into(), ends: ends.into() };
        let labels = |values, picks: &[u32]| Labels { values, picks: picks.into() };
        let mut reply = BatchReply {
            verdicts: vec![3],
            reasons: Vec::new(),
            emit_counts: vec![1],
            emitted: packed(b"fine\n", &[5]),
            routes: labels(packed(b"", &[]), &[]),
            keys: labels(packed(b"", &[]), &[]),
            attributes: Vec::new(),
        };
        match batch.records.data.trim_ascii() {
            b"no-verdicts" => reply.verdicts.clear(),
            b"unknown-verdict" => reply.verdicts = vec![9],
            b"no-reason" => reply.verdicts = vec![2],
            b"wrong-count" => reply.emit_counts = vec![u32::MAX],
            b"offset-outside" => reply.emitted = packed(b"a\n", &[99]),
            b"offsets-fall" => reply.emitted = packed(b"a\nb\n", &[4, 2]),
            b"edit-outside" => (reply.verdicts, reply.emit_counts) = (vec![4], vec![1, 0, 13]),
            b"edit-backwards" => (reply.verdicts, reply.emit_counts) = (vec![4], vec![1, 2, 1]),
            b"edit-unplaced" => reply.verdicts = vec![4],
            b"pick-outside" => reply.keys.picks = vec![7],
            b"binary-route" => reply.routes = labels(packed(b"\xff\n", &[2]), &[1]),
            _ => {}
        }
        reply
    }
}

penstock_guest::bindings::transform::export_transform!(Malformed);
