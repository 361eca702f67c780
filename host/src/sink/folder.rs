//! Files in a folder. Each is written under a hidden name and synced before it gets its own, so a
//! reader never sees a torn one.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::direct::DirectWriter;
use super::{Delivery, Profile, Sink, Style};
use crate::aws::{Call, CallError};
use crate::error::{Error, Result};
use crate::pool::Threads;

/// Each takes a thread, and a thread takes memory that the budget does not count.
const MAX_WRITES: usize = 16;

#[derive(Clone)]
pub(super) struct Folder {
    root: PathBuf,
    /// Masks the modes of new files and folders.
    permissions: u32,
    style: Style,
    call: Call,
    writes: Arc<Threads>,
}

impl Folder {
    pub fn open(root: &Path, is_private: bool, style: Style) -> Result<Self> {
        let call = Call {
            service: "file",
            operation: "Write",
            resource: root.to_string_lossy().into(),
            action: "",
        };
        let failed = |error| Error::Failed(call.io_error(&error).to_string());
        let root = std::path::absolute(root).map_err(failed)?;
        let folder = Self {
            root,
            permissions: if is_private { 0o700 } else { 0o777 },
            style,
            call: call.clone(),
            writes: Threads::new(MAX_WRITES),
        };
        let existing =
            folder.root.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&folder.root);
        folder
            .create(&folder.root)
            .and_then(|()| sync_up_to(&folder.root, existing))
            .map_err(failed)?;
        Ok(folder)
    }

    fn create(&self, folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(self.permissions).create(folder)
    }

    fn write_file(&self, delivery: &Delivery) -> io::Result<()> {
        let (folder, name) =
            (self.root.join(delivery.folder()), delivery.file_name(&self.style.extension()));
        let unfinished = folder.join(format!(".{name}.part"));
        let write = || {
            self.create(&folder)?;
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(self.permissions & 0o666)
                .open(&unfinished)?;
            self.style.write_file(delivery, DirectWriter::new(&file, delivery.bytes()))?;
            file.sync_all()?;
            fs::rename(&unfinished, folder.join(&name))?;
            sync_up_to(&folder, &self.root)
        };
        write().inspect_err(|_| drop(fs::remove_file(&unfinished)))
    }
}

/// A new name is durable only once every folder on the way to it is.
fn sync_up_to(folder: &Path, top: &Path) -> io::Result<()> {
    folder
        .ancestors()
        .take_while(|ancestor| ancestor.starts_with(top))
        .try_for_each(|ancestor| File::open(ancestor)?.sync_all())
}

#[async_trait]
impl Sink for Folder {
    fn profile(&self) -> Profile {
        Profile { linger: Duration::from_secs(5), ..Profile::FILES }
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<(), CallError> {
        let (folder, delivery) = (self.clone(), delivery.clone());
        let written = self.writes.run(0, move || folder.write_file(&delivery)).await;
        written.map_err(|error| self.call.io_error(&error))
    }
}
