//! Which objects are read, and as what.

use std::sync::Arc;

use globset::{GlobMatcher, GlobSet};

use crate::format::{DecodeOptions, Format};
use crate::objects::Location;

#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub replay: Option<Replay>,
    pub format: Format,
    /// The first that matches wins over `format`.
    pub rules: Vec<(GlobMatcher, Format)>,
    pub include: Option<GlobSet>,
    pub exclude: Option<GlobSet>,
    pub decode: Arc<DecodeOptions>,
}

/// For a source that holds dead letters.
#[derive(Clone, Debug, Default)]
pub(crate) struct Replay {
    /// Set if only the letters of this pipeline are meant, and the other settings are its own.
    pub pipeline: Option<String>,
    /// The file's other pipelines, which can replay their own letters.
    pub neighbours: Vec<String>,
}

impl Reading {
    /// Whether `penstock replay` has made it of a pipeline's.
    pub fn replays_own_letters(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.pipeline.is_some())
    }

    pub fn wants(&self, location: &Location) -> bool {
        let is_in = |set: &GlobSet| location.matches(|name| set.is_match(name));
        self.include.as_ref().is_none_or(is_in) && !self.exclude.as_ref().is_some_and(is_in)
    }

    pub(super) fn rule_for(&self, location: &Location) -> Option<Format> {
        let mut rules = self.rules.iter();
        let rule = rules.find(|(pattern, _)| location.matches(|name| pattern.is_match(name)));
        rule.map(|(_, format)| format.clone())
    }

    pub(super) fn format_of(&self, location: &Location) -> Format {
        self.rule_for(location).unwrap_or_else(|| self.format.clone())
    }
}
