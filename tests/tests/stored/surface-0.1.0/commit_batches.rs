//! Takes a stream of batches and commits each: `cargo run --example commit_batches -- SOURCE`.

use futures::StreamExt;
use penstock::{Host, Pipeline};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let source = std::env::args().nth(1).ok_or("give a source, such as a file or sqs://NAME")?;
    let (pipeline, mut batches) =
        Pipeline::new("print", &source).set("until_drained", true).with_batches();
    let running = Host::builder().build()?.add(pipeline).await?;
    while let Some(pending) = batches.next().await {
        for record in pending.batch().records() {
            println!(
                "{} #{}: {}",
                record.source,
                record.index,
                String::from_utf8_lossy(record.body)
            );
        }
        // Only now may the batch's messages be deleted.
        pending.commit();
    }
    running.wait().await?;
    Ok(())
}
