//! The JSON scanner that penstock's host and its plugin SDK share. It finds a record's members
//! without parsing their values. It is not part of their public APIs, and may change in any
//! release.

pub mod blocks;
pub mod keys;
mod lanes;
mod plain;
pub mod scan;
