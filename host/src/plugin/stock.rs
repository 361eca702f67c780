//! Finds a plugin by its name.

use std::env;
use std::path::{Path, PathBuf};

use super::PluginConfig;
use crate::error::Result;

pub(crate) const NAMES: [&str; 7] =
    ["adaptive", "aws-logs", "filter", "jq", "redact", "route", "standard"];

/// Where `penstock plugin install` puts them. `None` without a home folder.
pub(crate) fn install_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let data =
        variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")))?;
    Some(data.join("penstock/plugins"))
}

fn folders() -> Vec<PathBuf> {
    let chosen = env::var_os("PENSTOCK_PLUGIN_PATH").unwrap_or_default();
    let beside = env::current_exe().ok().and_then(|binary| Some(binary.parent()?.to_path_buf()));
    // An empty entry would mean the working folder, where anyone may have left a file.
    let chosen = env::split_paths(&chosen).filter(|folder| !folder.as_os_str().is_empty());
    chosen
        .chain(beside.into_iter().flat_map(|folder| [folder.join("guests"), folder]))
        .chain(install_folder())
        .collect()
}

/// The file of a plugin that does not come from a URL.
pub(crate) fn locate(config: &PluginConfig) -> Result<PathBuf> {
    let (name, path) = (&config.source, Path::new(&config.source));
    let is_name = !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    // A file named `jq` is more likely the program of that name.
    if !is_name || path.is_file() && config.program.is_none() {
        return Ok(path.into());
    }
    let folders = folders();
    let found = folders
        .iter()
        .map(|folder| folder.join(format!("{name}.wasm")))
        .find(|file| file.is_file());
    found.ok_or_else(|| {
        let places: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        let cure = match NAMES.contains(&name.as_str()) {
            true => "is not installed; run `penstock plugin install`, or set `PENSTOCK_PLUGIN_PATH` to the folder that has it".into(),
            false => format!("is neither a file nor a stock plugin; those are {}", NAMES.join(", ")),
        };
        config.refusal(format!("{cure} ({name}.wasm is not in {})", places.join(" or ")))
    })
}
