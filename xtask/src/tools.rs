//! Installs what the build and the tests need: a Rust target, and servers under `target/tools/`.

use std::path::Path;
use std::process::Command;

use crate::{Result, run, target};

const PYTHON_PACKAGES: [&str; 4] = ["moto[server]>=5,<6", "pyarrow", "duckdb", "confluent-kafka"];

pub fn add_rust_target(name: &str) -> Result {
    let libraries =
        Command::new("rustc").args(["--print", "target-libdir", "--target", name]).output()?;
    if Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir() {
        return Ok(());
    }
    run(Command::new("rustup").args(["target", "add", name])).map_err(|error| {
        format!("{error}; plugins need Rust's `{name}` target, so install it as you installed Rust")
            .into()
    })
}

/// Outside CI a server that can't be installed only skips its tests, which then say so.
pub fn install_servers() -> Result {
    for (name, result) in [("the Python packages", install_python()), ("MinIO", install_minio())] {
        match result {
            Err(error) if std::env::var("CI").is_ok_and(|ci| ci == "true") => return Err(error),
            Err(error) => eprintln!(
                "warning: {name} can't be installed, so some tests will be skipped: {error}"
            ),
            Ok(()) => {}
        }
    }
    Ok(())
}

fn install_python() -> Result {
    let folder = target().join("tools/python");
    let (stamp, wanted) = (folder.join("installed"), PYTHON_PACKAGES.join("\n"));
    if std::fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    run(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
    run(Command::new(folder.join("bin/python"))
        .args(["-m", "pip", "install", "--quiet"])
        .args(PYTHON_PACKAGES))?;
    Ok(std::fs::write(stamp, wanted)?)
}

fn install_minio() -> Result {
    let folder = target().join("tools/minio");
    if folder.join("bin/minio").exists() {
        return Ok(());
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    if let Some(installed) =
        std::env::split_paths(&path).map(|folder| folder.join("minio")).find(|file| file.is_file())
    {
        std::fs::create_dir_all(folder.join("bin"))?;
        return Ok(std::os::unix::fs::symlink(installed, folder.join("bin/minio"))?);
    }
    run(Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(folder)
        .arg("minio-server"))
    .map_err(|error| format!("{error}; put `minio` or `micromamba` on the PATH").into())
}
