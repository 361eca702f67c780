//! Drains an SQS queue. The coordinator dispatches receives as the policy says, the keeper renews,
//! deletes and releases, and a message is deleted only when the ledger has all of it.

mod backlog;
pub(crate) mod buffers;
mod coordinator;
mod fates;
mod keeper;
mod leases;
mod rotation;
#[cfg(test)]
mod schedules;
mod scope;
pub(crate) mod simulation;
mod single;
mod work;

pub(crate) use rotation::QueuesSource;
pub(crate) use single::QueueSource;
pub(crate) use work::QueueOptions;
