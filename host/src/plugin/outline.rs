//! What a component says of itself.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::Engine;
use super::loaded::probe;
use crate::error::hex;

pub(crate) struct Outline {
    pub bytes: usize,
    pub sha256: String,
    /// Each with the version of its interface.
    pub hooks: Vec<(String, String)>,
    pub imports: Vec<String>,
}

impl Outline {
    /// The error completes "plugin `x` …", and is the one that loading it would give.
    pub async fn of(engine: Arc<Engine>, wasm: Vec<u8>) -> Result<Self, String> {
        let (bytes, sha256) = (wasm.len(), hex(&Sha256::digest(&wasm)));
        let (pre, _) = engine.compile(wasm).await?;
        probe(&pre)?;
        let shape = pre.component().component_type();
        let hooks = shape
            .exports(pre.engine())
            .filter_map(|(name, _)| name.strip_prefix("penstock:plugin/")?.split_once('@'));
        let mut hooks: Vec<_> =
            hooks.map(|(hook, version)| (hook.into(), version.into())).collect();
        // The linker's order changes from build to build.
        hooks.sort();
        Ok(Self {
            bytes,
            sha256,
            hooks,
            imports: shape.imports(pre.engine()).map(|(name, _)| name.into()).collect(),
        })
    }
}
