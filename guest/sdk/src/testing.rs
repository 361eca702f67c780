//! Runs a plugin natively, through the same batch loop as in the sandbox.

use serde::de::DeserializeOwned;

use crate::bindings::penstock::plugin::types::{Batch, Labels, OriginRun, Packed};
use crate::transform::{EMIT, KEEP, apply};
use crate::{Origin, Transform};

/// Builds a plugin from its JSON configuration, as the host does.
pub fn configure<P: DeserializeOwned>(config: &str) -> Result<P, String> {
    crate::export::from_config(config)
}

/// What a transform made of some records.
#[derive(Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transformed {
    /// Kept and emitted records in order, with bytes that are not UTF-8 replaced.
    pub records: Vec<String>,
    /// The route of each of `records`.
    pub routes: Vec<Option<String>>,
    /// The key of each of `records`.
    pub keys: Vec<Option<Vec<u8>>>,
    /// The reason of each reject.
    pub rejects: Vec<String>,
}

/// Passes `records` to a transform as one batch.
pub fn transform(plugin: &mut impl Transform, records: &[impl AsRef<[u8]>]) -> Transformed {
    let mut packed = Packed::empty();
    records.iter().for_each(|record| packed.push(record.as_ref()));
    let origin = Origin {
        source: "-".into(),
        version: None,
        etag: None,
        event_time: None,
        message_id: None,
        message_group: None,
        format: "text".into(),
        partition_values: Vec::new(),
        attributes: Vec::new(),
    };
    let batch = Batch {
        records: packed,
        indexes: (0..records.len() as u64).collect(),
        origins: vec![OriginRun { origin, count: records.len() as u32 }],
        routes: Labels::none(),
        keys: Labels::none(),
        attributes: Vec::new(),
    };
    let reply = apply(plugin, &batch);

    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut emitted =
        (0..reply.emitted.ends.len()).map(|position| text(reply.emitted.get(position)));
    let mut counts = reply.emit_counts.iter().map(|&count| count as usize);
    let mut output = Vec::new();
    for (record, &verdict) in records.iter().zip(&reply.verdicts) {
        match verdict {
            KEEP => output.push(text(record.as_ref())),
            EMIT => output.extend(emitted.by_ref().take(counts.next().unwrap_or(0))),
            _ => {}
        }
    }
    Transformed {
        routes: (0..output.len()).map(|position| reply.routes.get(position).map(text)).collect(),
        keys: (0..output.len()).map(|position| reply.keys.get(position).map(Vec::from)).collect(),
        records: output,
        rejects: reply.reasons,
    }
}

#[cfg(test)]
mod tests {
    use crate::{Output, Record, Reject, Transform, Verdict};

    #[derive(serde::Deserialize)]
    struct Obedient;

    impl Transform for Obedient {
        fn transform(
            &mut self,
            record: &Record<'_>,
            output: &mut Output,
        ) -> Result<Verdict, Reject> {
            match record.text()? {
                "drop" => Ok(Verdict::Drop),
                "split" => {
                    output.route("left").emit("a");
                    Ok(output.route("right").key("k").emit("b"))
                }
                "copy" => {
                    output.emit("extra");
                    Ok(Verdict::Keep)
                }
                "regret" => {
                    output.route("never").emit("gone");
                    Err(Reject::new("changed my mind"))
                }
                _ => Ok(Verdict::Keep),
            }
        }
    }

    #[test]
    fn verdicts_and_labels_stay_with_their_records() {
        let mut plugin: Obedient = super::configure("{}").unwrap();
        let result = super::transform(&mut plugin, &["one", "drop", "split", "regret", "copy", ""]);
        assert_eq!(result.records, ["one", "a", "b", "extra", "copy", ""]);
        let routes: Vec<_> = result.routes.iter().map(Option::as_deref).collect();
        assert_eq!(routes, [None, Some("left"), Some("right"), None, None, None]);
        assert_eq!(result.keys, [None, None, Some(b"k".to_vec()), None, None, None]);
        assert_eq!(result.rejects, ["changed my mind"]);
    }
}
