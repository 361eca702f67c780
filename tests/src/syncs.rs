//! Tells which files would outlive a power cut. A kill can't show that, since the page cache
//! outlives it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::data::{files, lines_of};
use crate::process::{Workspace, in_target};

const MARKS: &str = "sync-marks";

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, library) = (in_target("syncs.c"), in_target("syncs.so"));
    std::fs::write(&source, include_str!("syncs.c")).unwrap();
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).status();
    assert!(built.unwrap().success());
    library
});

/// Preloads a library that records each `fsync` of the programs that the workspace runs.
pub fn watched(workspace: Workspace) -> Workspace {
    let marks = workspace.path(MARKS);
    std::fs::create_dir(&marks).unwrap();
    workspace
        .with("LD_PRELOAD", LIBRARY.to_str().unwrap())
        .with("SYNC_MARKS", marks.to_str().unwrap())
}

pub fn durable_lines(root: &Path, folder: &str) -> Vec<String> {
    durable_files(root, folder).flat_map(|file| lines_of(&file)).collect()
}

/// The contents of the files in a folder of the workspace at `root` whose content and name are synced.
pub fn durable_files(root: &Path, folder: &str) -> impl Iterator<Item = Vec<u8>> {
    let is_durable = move |file: &PathBuf| {
        let name = file.file_name().unwrap().display();
        [format!("content-.{name}.part"), format!("name-{name}")]
            .iter()
            .all(|mark| root.join(MARKS).join(mark).exists())
    };
    files(&root.join(folder))
        .into_iter()
        .filter(is_durable)
        .map(|file| std::fs::read(file).unwrap())
}
