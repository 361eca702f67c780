//! What is done, for each output. Done means durable there, not meant for it, dropped by a plugin,
//! or dead-lettered. Nothing in here does I/O or reads a clock.

mod entry;
mod group;
mod input;
mod receipt;
mod set;
mod spans;
mod tracker;
mod unit;

pub(crate) use entry::{Entry, read_number, write_number};
pub(crate) use group::{Group, Turn};
pub(crate) use input::{Input, InputKey, Part, Renumbered, Settings};
pub(crate) use receipt::Receipt;
pub(crate) use set::{Ledger, earlier_positions};
pub(crate) use spans::Spans;
pub(crate) use tracker::{Done, OpenUnit, Tracker};
pub(crate) use unit::{Unit, UnitId};

#[cfg(test)]
mod tests;
