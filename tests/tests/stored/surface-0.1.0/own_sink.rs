//! Delivers to a sink of the program's own: `cargo run --example own_sink -- SOURCE`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use penstock::{Batch, Host, Pipeline, Sink, SinkError};

struct Counter(Arc<AtomicUsize>);

impl Sink for Counter {
    async fn write(&self, batch: &Batch) -> Result<(), SinkError> {
        // A real sink returns only once the records are durable.
        self.0.fetch_add(batch.records().count(), Ordering::Relaxed);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let source = std::env::args().nth(1).ok_or("give a source, such as a file or sqs://NAME")?;
    let (host, count) = (Host::builder().build()?, Arc::new(AtomicUsize::new(0)));
    let pipeline = Pipeline::new("count", &source)
        .set("until_drained", true)
        .with_sink(Counter(count.clone()));
    host.add(pipeline).await?.wait().await?;
    println!("{} records in all", count.load(Ordering::Relaxed));
    Ok(())
}
