//! Objects under an S3 prefix. A retry writes the same key, so a lost reply makes no duplicate.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};

use super::contract::{Blame, Profile, Sink, Written};
use super::delivery::Delivery;
use super::lines::{Compressor, Style};
use super::parquet_files::FileStore;
use super::uploads::{PART_BYTES, Uploads};
use crate::aws::{CallError, S3Path};
use crate::pool::Cpu;

pub(super) struct Bucket {
    pub uploads: Uploads,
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

impl Bucket {
    fn path(&self, delivery: &Delivery, extension: &str) -> S3Path {
        let (folder, name) = (delivery.folder(), delivery.file_name(extension));
        self.prefix.with_key(format!("{}{folder}{name}", self.prefix.key))
    }
}

#[async_trait]
impl FileStore for Bucket {
    async fn put(&self, delivery: &Arc<Delivery>, content: Bytes) -> Result<(), CallError> {
        self.uploads.put_whole(&delivery.id, &self.path(delivery, "parquet"), content).await
    }
}

#[async_trait]
impl Sink for Bucket {
    fn profile(&self) -> Profile {
        Profile::FILES
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError> {
        const IN_MEMORY: &str = "writing to memory can't fail";
        let path = self.path(delivery, &self.style.extension());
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
        self.uploads.put(&delivery.id, &path, parts.boxed()).await.map(|()| Written::default())
    }

    async fn abandon(&self, delivery: &Arc<Delivery>) {
        self.uploads.abort(&delivery.id).await;
    }

    fn blame(&self, error: &CallError) -> Option<Blame> {
        error.is_about_the_key().then_some(Blame::Route)
    }
}
