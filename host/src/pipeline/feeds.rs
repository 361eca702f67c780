//! Sources whose records come ready-made: a query's answer, a table's rows, or notifications.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::flow::Flow;
use super::outlet::Pass;
use crate::error::{Error, Result};
use crate::format::Decoded;
use crate::objects::{Location, ObjectRef};
use crate::record::{self, Origin, Outcome, Receipt};
use crate::sync::joined;

pub(crate) type Feed = BoxStream<'static, Result<(Decoded, Origin)>>;

/// Transforms on all cores, and sends in order. Returns whether nothing was left behind.
pub(super) async fn deliver(flow: &Flow, feed: Feed) -> Result<bool> {
    let (stage, halt) = (flow.stage.clone(), &flow.context().halt);
    let passes = feed.map_ok(move |(decoded, origin)| {
        let stage = stage.clone();
        let pass = async move {
            let read_to = decoded.next_index;
            let transformed = stage.pass(decoded, &origin, None).await;
            Ok((transformed.map_err(|error| Error::Failed(error.to_string()))?, origin, read_to))
        };
        futures::FutureExt::map(AbortOnDropHandle::new(tokio::spawn(pass)), joined)
    });
    let mut passes = passes.try_buffered(flow.context().share.cpu.cores() + 1).boxed();
    let ((receipt, _), mut is_complete) = (Receipt::open(), true);
    while let Some((transformed, origin, read_to)) =
        halt.unless_stopped(passes.next()).await.flatten().transpose()?
    {
        let mut pass = Pass::new(&receipt, None, None);
        flow.outlet.send(transformed, &origin, read_to, &mut pass).await;
        is_complete &= pass.conclude(&origin.source, true).is_complete;
    }
    receipt.settle(Outcome::Done);
    Ok(is_complete)
}

/// S3's own notification for each object. It has no sequencer, so it is never taken for a repeat.
pub(crate) fn notifications(objects: BoxStream<'static, Result<ObjectRef>>) -> Feed {
    let notify = |object: Result<ObjectRef>| {
        let object = object?;
        let Location::S3(path) = &object.location else {
            return Err(Error::Config(
                "only objects in S3 can be announced; give `s3://…` or `glue://…`".into(),
            ));
        };
        let key: String = url::form_urlencoded::byte_serialize(path.key.as_bytes()).collect();
        let s3 = json!({"bucket": {"name": path.bucket}, "object": {"key": key.replace("%2F", "/"), "size": object.size, "eTag": object.etag}});
        let event = json!({"eventVersion": "2.1", "eventSource": "penstock", "eventName": "ObjectCreated:Put", "s3": s3});
        Ok((
            Decoded::of(0, [json!({"Records": [event]}).to_string().as_bytes()]),
            record::origin(path.to_string()),
        ))
    };
    objects.map(notify).boxed()
}

#[cfg(feature = "sql")]
pub(crate) mod rows {
    use arrow::array::RecordBatch;

    use super::{
        Arc, BoxStream, Decoded, Error, Feed, Origin, Result, StreamExt, TryStreamExt, record,
    };
    use crate::format::arrow_json::push_rows;
    use crate::pool::Cpu;
    use crate::table::Scanned;

    const STEP_BYTES: usize = 256 << 10;

    /// Makes JSON of batches, each with its origin and the index of its first row.
    fn encoded(
        batches: BoxStream<'static, Result<(RecordBatch, Origin, u64)>>,
        cpu: Cpu,
        max_bytes: usize,
    ) -> Feed {
        let (cores, cpu) = (cpu.cores(), Arc::new(cpu));
        let steps = batches.map_ok(move |(batch, origin, first): (RecordBatch, Origin, u64)| {
            let encode = move || {
                let (mut steps, mut row) = (Vec::new(), 0);
                while row < batch.num_rows() {
                    let mut decoded = Decoded::new(first + row as u64, STEP_BYTES);
                    row = push_rows(&batch, row, max_bytes, &mut decoded).map_err(|error| {
                        Error::Failed(format!("a row can't be written as JSON: {error}"))
                    })?;
                    steps.push(Ok((decoded, origin.clone())));
                }
                Ok(futures::stream::iter(steps))
            };
            let cpu = cpu.clone();
            async move { cpu.run(encode).await }
        });
        steps.try_buffered(cores).try_flatten().boxed()
    }

    pub fn of_answer(
        batches: BoxStream<'static, Result<RecordBatch>>,
        cpu: Cpu,
        max_bytes: usize,
    ) -> Feed {
        let mut next = 0;
        let numbered = batches.map_ok(move |batch| {
            next += batch.num_rows() as u64;
            let first = next - batch.num_rows() as u64;
            (batch, Origin { format: "json".into(), ..record::origin("query".into()) }, first)
        });
        encoded(numbered.boxed(), cpu, max_bytes)
    }

    pub fn of_table(scan: BoxStream<'static, Result<Scanned>>, cpu: Cpu, max_bytes: usize) -> Feed {
        let batches = scan.map_ok(|scanned| {
            let origin = origin_of(&scanned);
            (scanned.rows, origin, scanned.index)
        });
        encoded(batches.boxed(), cpu, max_bytes)
    }

    /// For a scan whose one column holds S3 Select's own records.
    pub fn of_raw(scan: BoxStream<'static, Result<Scanned>>) -> Feed {
        let records = scan.map_ok(|scanned| {
            let records = arrow::array::as_generic_binary_array::<i32>(scanned.rows.column(0));
            (Decoded::of(scanned.index, records.iter().flatten()), origin_of(&scanned))
        });
        records.boxed()
    }

    fn origin_of(scanned: &Scanned) -> Origin {
        Origin {
            etag: scanned.object.etag.clone(),
            format: "json".into(),
            partition_values: scanned.partition_values.clone(),
            ..record::origin(scanned.object.location.to_string())
        }
    }
}
