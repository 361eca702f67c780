//! Lines for the host's log, or for standard error in a native build.

use std::fmt::Display;

use crate::bindings::penstock::plugin::log::{self, Level};

/// Logs something that went wrong.
pub fn error(message: impl Display) {
    write(Level::Error, &message.to_string());
}

/// Logs something that the operator should look at.
pub fn warn(message: impl Display) {
    write(Level::Warn, &message.to_string());
}

/// Logs something worth knowing.
pub fn info(message: impl Display) {
    write(Level::Info, &message.to_string());
}

/// Logs a detail that is hidden by default.
pub fn debug(message: impl Display) {
    write(Level::Debug, &message.to_string());
}

fn write(level: Level, message: &str) {
    if cfg!(target_arch = "wasm32") {
        log::log(level, message);
    } else {
        eprintln!("{level:?}: {message}");
    }
}
