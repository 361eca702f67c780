//! Standard output. Records count as delivered once the pipe has taken them, or a file is synced.

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Delivery, Profile, Sink};
use crate::aws::{Call, CallError};
use crate::error::{Error, Result};
use crate::sync::joined;

pub(super) struct Stdout {
    /// Our own handle, since the standard library's buffers lines and hides some errors.
    file: Arc<File>,
    is_file: bool,
}

fn write_error(error: &io::Error) -> CallError {
    Call { service: "file", operation: "Write", resource: "standard output".into(), action: "" }
        .io_error(error)
}

impl Stdout {
    pub fn open() -> Result<Self> {
        let handle = io::stdout().as_fd().try_clone_to_owned();
        let file =
            File::from(handle.map_err(|error| Error::Failed(write_error(&error).to_string()))?);
        Ok(Self {
            is_file: file.metadata().is_ok_and(|metadata| metadata.is_file()),
            file: Arc::new(file),
        })
    }
}

#[async_trait]
impl Sink for Stdout {
    fn profile(&self) -> Profile {
        Profile {
            batch_bytes: 4 << 20,
            linger: Duration::from_millis(10),
            is_ordered: true,
            has_routes: false,
        }
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<(), CallError> {
        let (file, is_file, delivery) = (self.file.clone(), self.is_file, delivery.clone());
        let write = move || {
            delivery.write_lines(&mut BufWriter::with_capacity(64 << 10, &*file))?;
            if is_file { file.sync_data() } else { Ok(()) }
        };
        joined(tokio::task::spawn_blocking(write).await).map_err(|error| write_error(&error))
    }
}
