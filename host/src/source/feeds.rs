//! Sources whose records come ready-made: a query's answer, a table's rows, or notifications.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::contract::{Ending, Source};
use super::intake::Intake;
use super::job::{Content, Feed, Job};
use super::tasks::Tasks;
use crate::error::{Error, Result};
use crate::format::Decoded;
use crate::ledger::UnitId;
use crate::objects::{Location, ObjectRef};
use crate::record::{self, Origin};

/// One unit that can't be read again.
pub(crate) struct FeedSource(pub Feed);

#[async_trait]
impl Source for FeedSource {
    async fn run(self: Box<Self>, intake: Arc<Intake>) -> Result<Ending> {
        let content = Content::Feed { unit: UnitId::random().numbered_by(""), feed: self.0 };
        let (job, consumer) =
            (Job::new(content, record::origin("its input".into())), intake.consumer.clone());
        let mut tasks = Tasks::new(&intake, 1);
        tasks.start(1, async move { consumer.deliver(job).await }).await;
        Ok(tasks.finish(true).await)
    }
}

/// S3's own notification for each object. It has no sequencer, so it is never taken for a repeat.
pub(crate) fn notifications(objects: BoxStream<'static, Result<ObjectRef>>) -> Feed {
    let notify = |(index, object): (usize, Result<ObjectRef>)| {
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
            Decoded::of(index as u64, [json!({"Records": [event]}).to_string().as_bytes()]),
            record::origin(path.to_string()),
        ))
    };
    objects.enumerate().map(notify).boxed()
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
        let mut next = 0;
        let records = scan.map_ok(move |scanned| {
            let records = arrow::array::as_generic_binary_array::<i32>(scanned.rows.column(0));
            let decoded = Decoded::of(next, records.iter().flatten());
            next = decoded.next_index;
            (decoded, origin_of(&scanned))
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
