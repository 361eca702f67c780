//! The error that a program gets.

/// Why something could not start, or had to stop. Its text names the thing and the cure.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(pub(super) crate::error::Error);

impl Error {
    /// Whether the request itself was wrong, so that trying it again is no use.
    pub fn is_configuration(&self) -> bool {
        matches!(self.0, crate::error::Error::Config(_))
    }

    pub(super) fn configuration(text: impl Into<String>) -> Self {
        Self(crate::error::Error::Config(text.into()))
    }
}
