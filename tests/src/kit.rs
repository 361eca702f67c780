//! A workspace in which plugin projects can be built, as on an author's machine.

use crate::process::{Workspace, in_target};
use crate::servers::tool;

/// A workspace with a copy of the binary and the language's tools. `None` if the tools are missing.
pub fn author(language: &str) -> Option<Workspace> {
    match language {
        "python" => tool("python/bin/componentize-py")?,
        "js" => tool("node/node_modules/.bin/jco")?,
        _ => Default::default(),
    };
    let tools = ["python/bin", "node/node_modules/.bin"]
        .map(|folder| in_target("tools").join(folder).display().to_string());
    let mut workspace = Workspace::offline();
    // Cargo needs the user's toolchain, registry and certificates.
    for (name, value) in std::env::vars()
        .filter(|(name, _)| !name.starts_with("AWS_") && !name.starts_with("CARGO_PKG"))
    {
        workspace = workspace.with(&name, &value);
    }
    let installed = workspace.path("penstock");
    std::fs::hard_link(&workspace.binary, &installed)
        .or_else(|_| std::fs::copy(&workspace.binary, &installed).map(drop))
        .unwrap();
    workspace.binary = installed;
    let path = format!("{}:{}", tools.join(":"), std::env::var("PATH").unwrap());
    Some(
        workspace.with("PATH", &path).with("CARGO_TARGET_DIR", &in_target("kit").to_string_lossy()),
    )
}
