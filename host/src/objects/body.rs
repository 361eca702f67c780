//! The bytes of an object, a file or standard input.

use std::io::{self, Read};
use std::path::Path;

use bytes::{Bytes, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use super::s3_body::S3Body;
use super::{Location, ObjectRef, ReadError, Store};
use crate::aws::{Call, Refusal};
use crate::policy::FailureClass;

const CHUNK_BYTES: usize = 256 << 10;

pub(super) enum Body {
    S3(Box<S3Body>),
    File { file: tokio::fs::File, path: Box<Path>, size: Option<u64> },
    Stdin(mpsc::Receiver<io::Result<Bytes>>),
}

pub(super) fn file_error(path: &Path, error: &io::Error) -> Refusal {
    let call = Call {
        service: "file",
        operation: "Read",
        resource: path.to_string_lossy().into(),
        action: "",
    };
    Refusal { class: FailureClass::Reject, error: call.io_error(error) }
}

impl Body {
    pub async fn open(store: &Store, object: &ObjectRef) -> Result<Self, ReadError> {
        Ok(match &object.location {
            Location::S3(path) => Self::S3(Box::new(S3Body::open(store, path, object).await?)),
            Location::File(path) => {
                let file =
                    tokio::fs::File::open(path).await.map_err(|error| file_error(path, &error))?;
                let size = file
                    .metadata()
                    .await
                    .ok()
                    .filter(|metadata| metadata.is_file())
                    .map(|metadata| metadata.len());
                Self::File { file, path: path.as_path().into(), size }
            }
            Location::Stdin => Self::Stdin(read_stdin()),
        })
    }

    pub fn size(&self) -> Option<u64> {
        match self {
            Self::S3(body) => body.size,
            Self::File { size, .. } => *size,
            Self::Stdin(_) => None,
        }
    }

    pub fn park(&mut self) {
        if let Self::S3(body) = self {
            body.park();
        }
    }

    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ReadError> {
        match self {
            Self::S3(body) => body.next().await,
            Self::File { file, path, size } => {
                let mut chunk = BytesMut::with_capacity(
                    size.map_or(CHUNK_BYTES, |size| (size as usize).clamp(4096, CHUNK_BYTES)),
                );
                let count =
                    file.read_buf(&mut chunk).await.map_err(|error| file_error(path, &error))?;
                Ok((count > 0).then(|| chunk.freeze()))
            }
            Self::Stdin(chunks) => Ok(chunks
                .recv()
                .await
                .transpose()
                .map_err(|error| file_error(Path::new("standard input"), &error))?),
        }
    }
}

/// On a thread of its own, since a read that never returns would keep the runtime from ending.
fn read_stdin() -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|count| Bytes::copy_from_slice(&buffer[..count])),
            };
            if sender.blocking_send(chunk).is_err() {
                return;
            }
        }
    });
    chunks
}
