//! Seeded schedules of faults over whole pipelines, and the check of their history.

mod history;
mod outputs;
mod schedule;
mod syncs;

pub use schedule::run;
