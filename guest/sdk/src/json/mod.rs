//! Reads and changes a few fields of a JSON record without building a tree.

mod object;
mod paths;

pub use object::Json;
pub use paths::Paths;
