//! Sends the program's own input to standard output: `cargo run --example own_source`.

use penstock::{Host, Input, Pipeline};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (pipeline, source) = Pipeline::with_source("own");
    let running = Host::builder().build()?.add(pipeline).await?;
    let mut acknowledgements = Vec::new();
    for file in 0..3 {
        let content = format!("id,file\n1,{file}\n2,{file}\n");
        acknowledgements
            .push(source.send(Input::bytes(format!("{file}.csv"), content.into())).await?);
    }
    // The pipeline ends once its source is gone.
    drop(source);
    for (file, acknowledgement) in acknowledgements.into_iter().enumerate() {
        // A real source deletes its copy only after `true`.
        eprintln!("file {file} is delivered: {}", acknowledgement.await);
    }
    running.wait().await?;
    Ok(())
}
