//! A ledger that is stored in a folder or in S3, so that a later run goes on where this one ends.

mod format;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod owner;
mod saver;
mod storage;

pub(crate) use format::{Purpose, is_own_name};
pub(crate) use saver::{Checkpoint, Mode};
