//! Objects under an S3 prefix. A retry writes the same key, so a lost reply makes no duplicate.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::contract::{Profile, Sink, Written};
use super::delivery::Delivery;
use super::lines::{Compressor, Style};
use crate::aws::{CallError, S3, S3Path};
use crate::pool::Cpu;
use crate::retry::call_delay;

/// Some stores want all parts but the last of one size.
pub(super) const PART_BYTES: usize = 8 << 20;
const ABORT_TRIES: u32 = 4;

pub(super) struct Bucket {
    pub s3: Arc<S3>,
    pub prefix: S3Path,
    pub style: Style,
    pub cpu: Cpu,
}

/// Encodes a delivery a part at a time, so that only that much is held twice.
struct Parts {
    delivery: Arc<Delivery>,
    style: Style,
    next_piece: usize,
    compressor: Option<Compressor<Vec<u8>>>,
    /// What is left once the compressor has finished.
    rest: Vec<u8>,
}

impl Parts {
    fn next(&mut self) -> io::Result<Bytes> {
        while let Some(compressor) = &mut self.compressor
            && compressor.output().len() < PART_BYTES
        {
            match self.delivery.parts.get(self.next_piece) {
                Some((piece, positions)) => self.style.write_records(
                    &piece.batch.records,
                    positions.clone(),
                    compressor.input(),
                )?,
                None => {
                    self.rest = self.compressor.take().map_or(Ok(Vec::new()), Compressor::finish)?
                }
            }
            self.next_piece += 1;
        }
        let bytes = self.compressor.as_mut().map_or(&mut self.rest, Compressor::output);
        let rest = bytes.split_off(bytes.len().min(PART_BYTES));
        Ok(std::mem::replace(bytes, rest).into())
    }
}

#[async_trait]
impl Sink for Bucket {
    fn profile(&self) -> Profile {
        Profile::FILES
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError> {
        const IN_MEMORY: &str = "writing to memory can't fail";
        let name = delivery.file_name(&self.style.extension());
        let path = self.prefix.with_key(format!("{}{}{name}", self.prefix.key, delivery.folder()));
        let compressor = Some(self.style.begin(Vec::new()).expect(IN_MEMORY));
        let parts = Parts {
            delivery: delivery.clone(),
            style: self.style.clone(),
            next_piece: 0,
            compressor,
            rest: Vec::new(),
        };
        let parts = stream::unfold(parts, |mut parts| async {
            let (part, parts) = self.cpu.run(move || (parts.next().expect(IN_MEMORY), parts)).await;
            (!part.is_empty()).then_some((part, parts))
        });
        upload(&self.s3, &path, parts.boxed()).await.map(|()| Written::default())
    }
}

/// Each part but the last has [`PART_BYTES`]. An upload that fails is aborted.
pub(super) async fn upload(
    s3: &S3,
    path: &S3Path,
    mut parts: BoxStream<'_, Bytes>,
) -> Result<(), CallError> {
    let first = parts.next().await.unwrap_or_default();
    if first.len() < PART_BYTES {
        return s3.put(path, first).await;
    }
    let mut upload = s3.begin_upload(path).await?;
    let send = async {
        upload.add(first).await?;
        while let Some(part) = parts.next().await {
            upload.add(part).await?;
        }
        upload.complete().await
    };
    let Err(error) = send.await else { return Ok(()) };
    for attempt in 1..=ABORT_TRIES {
        match upload.abort().await {
            Ok(()) => break,
            Err(error) if attempt == ABORT_TRIES => {
                tracing::warn!("{error}; its parts are billed until a lifecycle rule removes them")
            }
            Err(_) => tokio::time::sleep(call_delay(attempt)).await,
        }
    }
    Err(error)
}
