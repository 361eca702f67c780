//! Why a record is refused.

use std::fmt::Display;

/// Why a record can't be processed. `?` makes one from any error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject(pub(crate) String);

impl Reject {
    /// The reason goes to the log and the dead letter, so keep the record's secrets out of it.
    pub fn new(reason: impl Display) -> Self {
        Self(reason.to_string())
    }

    /// The reason as text.
    pub fn reason(&self) -> &str {
        &self.0
    }
}

impl<E: Display> From<E> for Reject {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}
