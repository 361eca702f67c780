//! Standard output. Records count as delivered once the pipe has taken them, or a file is synced.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Delivery, Profile, Sink, Style};
use crate::aws::{Call, CallError};
use crate::error::{Error, Result};
use crate::sync::joined;

pub(super) struct Stdout {
    /// Our own handle, since the standard library's buffers lines and hides some errors.
    file: Arc<File>,
    is_file: bool,
    style: Style,
}

fn write_error(error: &io::Error) -> CallError {
    Call { service: "file", operation: "Write", resource: "standard output".into(), action: "" }
        .io_error(error)
}

impl Stdout {
    pub fn open(mut style: Style) -> Result<Self> {
        let failed = |error| Error::Failed(write_error(&error).to_string());
        let file = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?);
        // The stream is one file, so it has one header.
        if style.csv_header.is_some() {
            style.begin(&file).and_then(|header| header.finish()?.flush()).map_err(failed)?;
            style.csv_header = Some(Arc::default());
        }
        Ok(Self {
            is_file: file.metadata().is_ok_and(|metadata| metadata.is_file()),
            file: Arc::new(file),
            style,
        })
    }
}

#[async_trait]
impl Sink for Stdout {
    fn profile(&self) -> Profile {
        Profile {
            batch_bytes: 4 << 20,
            linger: Duration::from_millis(10),
            writes_in_flight: 1,
            has_routes: false,
            ..Profile::FILES
        }
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<(), CallError> {
        let (file, is_file, delivery) = (self.file.clone(), self.is_file, delivery.clone());
        let style = self.style.clone();
        let write = move || {
            style.write_file(&delivery, &*file)?;
            if is_file { file.sync_data() } else { Ok(()) }
        };
        joined(tokio::task::spawn_blocking(write).await).map_err(|error| write_error(&error))
    }
}
