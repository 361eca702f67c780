//! Dead letters: what was rejected, with its reason and the way back to its origin.

mod letter;
mod writer;

pub(crate) use letter::{Kind, Letter, Place};
pub(crate) use writer::DeadLetters;
