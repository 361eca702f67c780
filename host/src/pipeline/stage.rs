//! All that happens to a batch between its decoder and its sender. It needs no order, so batches
//! pass it side by side.

use std::sync::Arc;

use crate::aws::AwsContext;
use crate::format::Decoded;
use crate::plugin::{Chain, Transformed};
use crate::policy::HookError;
use crate::record::Origin;
use crate::sink::Sink;

pub(super) struct Stage {
    pub chain: Arc<Chain>,
    pub sink: Arc<dyn Sink>,
    pub context: Arc<AwsContext>,
}

impl Stage {
    /// The result's rejects are the decoder's, the plugins' and the sink's, in order. `default_key`
    /// is for records that no plugin gives one.
    pub async fn pass(
        &self,
        decoded: Decoded,
        origin: &Origin,
        default_key: Option<&[u8]>,
    ) -> Result<Transformed, HookError> {
        self.context.stats.records_read.add(decoded.batch.len() + decoded.rejects.len());
        let mut transformed = self.chain.transform(origin, decoded.batch).await?;
        if let Some(key) = default_key {
            transformed.batch.keys.fill(transformed.batch.len(), key);
        }
        if self.sink.profile().screens && !transformed.batch.is_empty() {
            let (sink, source) = (self.sink.clone(), origin.source.clone());
            let screen = move || {
                let faults = sink.screen(&mut transformed.batch, &source).into_iter();
                let faults = faults.map(|(position, reason)| {
                    (transformed.batch.indexes[position], "sink".into(), reason)
                });
                transformed.reject(faults.collect::<Vec<_>>());
                transformed
            };
            transformed = self.context.share.cpu.run(screen).await;
        }
        transformed.forget_original();
        transformed.rejects.extend(decoded.rejects);
        transformed.rejects.sort_by_key(|reject| reject.index);
        Ok(transformed)
    }
}
