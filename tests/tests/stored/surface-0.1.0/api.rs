//! Names every public item of the release, with its type. It only has to compile.

use std::time::Duration;

use futures::StreamExt;
use penstock::{
    Batch, Batches, BufferError, Engine, Error, Host, HostBuilder, PendingBatch, Pipeline, Plugin,
    Progress, QueueMessage, ReceiveBuffers, ReceiveRequest, Record, Rows, Running, SelectEvent,
    Selection, Sink, SinkError, Summary, Table,
};

struct Own;

impl Sink for Own {
    async fn write(&self, batch: &Batch) -> Result<(), SinkError> {
        let _: (&str, &str, Batch) = (batch.id(), batch.route(), batch.clone());
        for Record { body, key, source, index, .. } in batch.records() {
            let _: (&[u8], Option<&[u8]>, &str, u64) = (body, key, source, index);
        }
        Err(SinkError::fatal(SinkError::retry("later").clone()))
    }
}

fn shared<T: Send + Sync + 'static>() {}

async fn use_buffers(buffers: ReceiveBuffers) -> Result<(), BufferError> {
    let request = ReceiveRequest::new(10, Duration::ZERO).visibility(Duration::ZERO);
    for message in buffers.receive("url", request).await? {
        let _: (&str, &str, Option<&str>) = (message.id(), message.body(), message.attribute(""));
        let _: std::time::Instant = message.lease_end();
        buffers.change_visibility(&message, Duration::ZERO).await?;
        buffers.delete(&message).await?;
    }
    buffers.send("url", "body").await?;
    buffers.close().await;
    Ok(())
}

async fn use_everything(aws: aws_config::SdkConfig) -> Result<(), Error> {
    shared::<(Host, HostBuilder, Pipeline, Plugin, Running, Summary, Error, Table)>();
    shared::<(Batch, Batches, PendingBatch, SinkError)>();
    shared::<(ReceiveBuffers, ReceiveRequest, QueueMessage, BufferError)>();
    let builder = Host::builder().concurrency(8).memory(8 << 20).cache_folder("cache");
    let host: Host = builder.aws_config(aws.clone()).clone().build()?.clone();
    let plugin = Plugin::new("a.wasm").config("{}").sha256("00").clone();
    let pipeline = Pipeline::new("name", "-").set("linger", "1s").set("wait", 0).plugin(plugin);
    let (pipeline, mut batches) =
        pipeline.aws_config(aws).restart_on_failure().with_sink(Own).with_batches();
    let running: Running = host.add(pipeline).await?;
    if let Some(pending) = batches.next().await {
        let _: &Batch = pending.batch();
        pending.commit();
    }
    for summary in [running.summary(), running.wait().await?, running.stop().await?] {
        let _: (Option<u64>, Option<&str>, bool) =
            (summary.counter("retries"), summary.stop_reason(), summary.is_complete());
    }
    let _ = use_buffers(host.receive_buffers(ReceiveBuffers::MAX_BUFFERS)).await;

    let table = host.table("folder")?.with_engine(Engine::S3Select).with_engine(Engine::Local);
    let table: Table = table.with_cache(1, Duration::ZERO).clone();
    table.refresh();
    let _: Result<String, bool> = table.explain("").await.map_err(|error| error.is_configuration());
    let mut selection: Selection = table.select("").await?;
    match selection.next().await.transpose()? {
        Some(SelectEvent::Rows(rows)) => drop::<Vec<&str>>(Rows::iter(&rows).collect()),
        Some(SelectEvent::Progress(progress) | SelectEvent::End(progress)) => {
            let Progress { objects, bytes, .. } = progress;
            let _: [u64; 2] = [objects, bytes];
        }
        _ => {}
    }
    Ok(())
}

fn main() {
    let _ = |aws| tokio::spawn(use_everything(aws));
}
