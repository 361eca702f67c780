//! Fetches a plugin's bytes, and checks them against their digest before anything compiles them.

use std::time::Duration;

use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

use crate::aws::{Call, CallError, S3Path};
use crate::error::{Result, hex, with_causes};
use crate::objects::ObjectStore;
use crate::plugin::{MAX_FILE_BYTES, PluginConfig, stock};
use crate::pool::Lane;

pub(super) async fn fetch(store: &ObjectStore, config: &PluginConfig) -> Result<Vec<u8>> {
    let wasm = if let Some(path) = S3Path::parse(&config.source) {
        store.context.call(Lane::Intake, || from_s3(store, &path)).await?
    } else if config.is_remote() {
        store.context.call(Lane::Intake, || from_web(config)).await?
    } else {
        let (path, mut wasm) = (stock::locate(config)?, Vec::new());
        let read = async {
            tokio::fs::File::open(path)
                .await?
                .take(MAX_FILE_BYTES as u64 + 1)
                .read_to_end(&mut wasm)
                .await
        };
        read.await.map_err(|error| config.refusal(format!("can't be read: {error}")))?;
        wasm
    };
    if wasm.len() > MAX_FILE_BYTES {
        return Err(config.refusal(format!(
            "is larger than {}; build it in release mode",
            ByteSize(MAX_FILE_BYTES as u64)
        )));
    }
    match config.sha256.as_ref().map(|wanted| (wanted, hex(&Sha256::digest(&wasm)))) {
        Some((wanted, found)) if *wanted != found => Err(config.refusal(format!(
            "has the SHA-256 {found} and not {wanted}; if you trust the new file, change `--plugin-sha256`"
        ))),
        _ => Ok(wasm),
    }
}

async fn from_s3(store: &ObjectStore, path: &S3Path) -> Result<Vec<u8>, CallError> {
    let (mut download, mut wasm) =
        (store.aws.s3().await.get(path, None, None, None, None).await?, Vec::new());
    while wasm.len() <= MAX_FILE_BYTES
        && let Some(chunk) = download.next().await?
    {
        wasm.extend_from_slice(&chunk);
    }
    Ok(wasm)
}

async fn from_web(config: &PluginConfig) -> Result<Vec<u8>, CallError> {
    let call =
        Call { service: "http", operation: "GET", resource: config.shown().into(), action: "" };
    let failed =
        |error: reqwest::Error| call.transport_error("io", with_causes(&error.without_url()));
    let client =
        reqwest::Client::builder().timeout(Duration::from_secs(120)).build().map_err(failed)?;
    let (mut reply, mut wasm) =
        (client.get(&config.source).send().await.map_err(failed)?, Vec::new());
    if !reply.status().is_success() {
        return Err(call.status_error(reply.status().as_u16(), None));
    }
    while wasm.len() <= MAX_FILE_BYTES
        && let Some(chunk) = reply.chunk().await.map_err(failed)?
    {
        wasm.extend_from_slice(&chunk);
    }
    Ok(wasm)
}
