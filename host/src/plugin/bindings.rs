//! Code generated from the WIT.

wasmtime::component::bindgen!({
    world: "plugin",
    exports: { default: async },
});

pub(super) use self::exports::penstock::plugin::{
    classify_failure, classify_message, configure, drain, transform,
};
pub(super) use self::penstock::plugin::{log, types};
