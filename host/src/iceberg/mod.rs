//! Iceberg tables: their catalogs, their metadata, and the ledger that is committed with their data.
//!
//! The `iceberg` crate reads and writes the metadata's formats, and does no I/O. Its transactions
//! are not used, since they apply a change again to a newer table without asking whether that has
//! the rows already.

mod address;
mod options;

pub(crate) use address::TableAddress;
pub(crate) use options::{
    CatalogOptions, Creation, IcebergOptions, PartitionField, SnapshotChoice,
};

#[cfg(feature = "iceberg")]
pub(crate) mod catalog;
#[cfg(feature = "iceberg")]
pub(crate) mod definition;
#[cfg(feature = "iceberg")]
mod expiry;
#[cfg(feature = "iceberg")]
pub(crate) mod ledger;
#[cfg(feature = "iceberg")]
pub(crate) mod manifests;
#[cfg(feature = "iceberg")]
pub(crate) mod metrics;
#[cfg(feature = "iceberg")]
pub(crate) mod partition;
#[cfg(feature = "iceberg")]
pub(crate) mod protocol;
#[cfg(feature = "iceberg")]
pub(crate) mod reset;
#[cfg(feature = "iceberg")]
pub(crate) mod snapshot;
#[cfg(feature = "iceberg")]
pub(crate) mod store;
#[cfg(feature = "iceberg")]
pub(crate) mod types;

#[cfg(all(test, feature = "iceberg"))]
mod schedules;
