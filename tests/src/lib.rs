//! What the tests, the demo and the benchmarks share. None of it is part of the product.

pub mod chaos;
pub mod data;
pub mod events;
pub mod figures;
pub mod front;
pub mod hostile;
pub mod http;
pub mod kafka;
pub mod kit;
pub mod lake;
pub mod outputs;
pub mod peer;
pub mod platform;
pub mod process;
pub mod servers;
pub mod services;
pub mod simulator;
pub mod syncs;
pub mod tpch;
