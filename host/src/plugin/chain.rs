//! Passes a batch through each transform in turn.

use std::collections::HashSet;
use std::sync::Arc;

use super::Plugin;
use super::bindings::types;
use super::hooks::convert;
use super::reply::{Applied, Reply};
use crate::policy::HookError;
use crate::record::{Batch, Labels, Origin, Packed, Rejected};

#[derive(Default)]
pub(crate) struct Chain(Vec<Arc<Plugin>>);

pub(crate) struct Transformed {
    pub batch: Batch,
    pub rejects: Vec<Rejected>,
    pub dropped: usize,
}

impl Chain {
    /// Leaves out the plugins that have no transform.
    pub fn new(plugins: &[Arc<Plugin>]) -> Self {
        Self(
            plugins
                .iter()
                .filter(|plugin| plugin.blueprint.exports.transform.is_some())
                .cloned()
                .collect(),
        )
    }

    pub async fn transform(
        &self,
        origin: &Origin,
        mut batch: Batch,
    ) -> Result<Transformed, HookError> {
        let mut original = None;
        let (mut reasons, mut dropped) = (Vec::new(), 0);
        for plugin in &self.0 {
            if batch.is_empty() {
                break;
            }
            let (input, applied) = call(plugin, origin, batch).await?;
            dropped += applied.dropped;
            reasons
                .extend(applied.rejects.into_iter().map(|(index, reason)| (index, plugin, reason)));
            batch = match applied.output {
                None => input,
                Some(output) => {
                    original.get_or_insert(input);
                    output
                }
            };
        }

        // A source record goes on whole or not at all, so that its replay repeats nothing.
        let mut rejected = HashSet::new();
        reasons.retain(|(index, ..)| rejected.insert(*index));
        if !rejected.is_empty() {
            batch.retain(|index| !rejected.contains(&index));
        }
        let original = original.as_ref().unwrap_or(&batch);
        let rejects = reasons.into_iter().map(|(index, plugin, reason)| {
            let position = original.indexes.partition_point(|&earlier| earlier < index);
            let stage = format!("transform:{}", plugin.blueprint.name);
            Rejected {
                index,
                stage,
                reason,
                original: Some(original.records.get(position).to_vec()),
            }
        });
        Ok(Transformed { rejects: rejects.collect(), batch, dropped })
    }
}

/// The batch's buffers are lent to the call and come back, so that only wasmtime copies them.
async fn call(
    plugin: &Plugin,
    origin: &Origin,
    batch: Batch,
) -> Result<(Batch, Applied), HookError> {
    let origin = convert!(origin.clone(), Origin => types::Origin {
        source, version, etag, event_time, message_id, message_group, format, partition_values, attributes
    });
    let count = batch.len();
    let lent = types::Batch {
        records: lend(batch.records),
        indexes: batch.indexes,
        origins: vec![types::OriginRun { origin, count: count as u32 }],
        routes: types::Labels { values: lend(batch.routes.values), picks: batch.routes.picks },
        keys: types::Labels { values: lend(batch.keys.values), picks: batch.keys.picks },
        attributes: Vec::new(),
    };
    let transform = plugin.call("transform", move |instance| {
        Box::pin(async move {
            let Some(hook) = &instance.transform else { wasmtime::bail!("it has no transform") };
            let reply =
                Reply::check(hook.call_transform(&mut instance.store, &lent).await?, count)?;
            let input = Batch {
                records: take_back(lent.records),
                indexes: lent.indexes,
                routes: Labels { values: take_back(lent.routes.values), picks: lent.routes.picks },
                keys: Labels { values: take_back(lent.keys.values), picks: lent.keys.picks },
            };
            let applied = reply.apply(&input);
            Ok((input, applied))
        })
    });
    transform.await
}

fn lend(packed: Packed) -> types::Packed {
    let (data, ends) = packed.into_parts();
    types::Packed { data, ends }
}

fn take_back(packed: types::Packed) -> Packed {
    Packed::from_parts(packed.data, packed.ends)
}
