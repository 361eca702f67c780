//! Seeded schedules of faults over whole pipelines, and the check of their history.

mod history;

mod schedule;

pub use schedule::run;
