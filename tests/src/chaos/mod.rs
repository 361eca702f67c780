//! Seeded schedules of faults over whole pipelines, and the check of their history.

mod faults;
mod history;
pub mod replicas;
pub mod schedule;
