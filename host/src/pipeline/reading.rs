//! Which objects are read, and as what.

use std::sync::Arc;

use globset::{GlobMatcher, GlobSet};

use crate::format::{DecodeOptions, Format};
use crate::objects::Location;

#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    /// Whether the source holds dead letters.
    pub is_replay: bool,
    pub format: Format,
    /// The first that matches wins over `format`.
    pub rules: Vec<(GlobMatcher, Format)>,
    pub include: Option<GlobSet>,
    pub exclude: Option<GlobSet>,
    pub decode: Arc<DecodeOptions>,
}

/// A key matches as a whole, and a path from any of its folders on.
fn matches(location: &Location, is_match: impl Fn(&str) -> bool) -> bool {
    let name = location.name();
    is_match(&name)
        || matches!(location, Location::File(_))
            && name.match_indices('/').any(|(slash, _)| is_match(&name[slash + 1..]))
}

impl Reading {
    pub fn wants(&self, location: &Location) -> bool {
        let is_in = |set: &GlobSet| matches(location, |name| set.is_match(name));
        self.include.as_ref().is_none_or(is_in) && !self.exclude.as_ref().is_some_and(is_in)
    }

    pub(super) fn rule_for(&self, location: &Location) -> Option<Format> {
        let mut rules = self.rules.iter();
        let rule = rules.find(|(pattern, _)| matches(location, |name| pattern.is_match(name)));
        rule.map(|(_, format)| format.clone())
    }

    pub(super) fn format_of(&self, location: &Location) -> Format {
        self.rule_for(location).unwrap_or_else(|| self.format.clone())
    }
}
