//! Gathers records into batches, one queue of them for each partition that holds data.
//! It takes the time as an argument, does no I/O, and never visits an idle partition.

mod accumulator;

use std::sync::Arc;

pub(crate) use accumulator::{Accumulator, Closed, Rules};

/// Where records go within a destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PartitionKey {
    /// Empty for records that no plugin routed.
    pub route: Arc<str>,
    pub partition: u32,
}
