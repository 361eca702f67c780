//! How an output takes delivery settings from its pipeline.

/// A flag, whether it is given, and whether it has an effect on the destination.
pub(super) type Fit = (&'static str, bool, bool);

#[derive(Clone, Copy)]
pub(super) struct Inherit<'a> {
    /// The switches that the output sets to false.
    pub turned_off: &'a [String],
}

impl Inherit<'_> {
    pub fn switch(self, key: &str, own: bool, pipeline: bool) -> bool {
        own || pipeline && !self.turned_off.iter().any(|off| off == key)
    }

    pub fn list(self, own: Vec<String>, pipeline: Vec<String>) -> Vec<String> {
        if own.is_empty() { pipeline } else { own }
    }
}
