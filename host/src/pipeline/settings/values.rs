//! Reads the values of flags.

use std::time::Duration;

use globset::{Glob, GlobSet};

use crate::error::{Error, Result, Secret};

/// Far beyond any use, and far from overflowing an instant.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// A bare number counts seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or_else(|| "give a time such as `250ms`, `20s` or `5m`".into())
}

fn whole_seconds(text: &str, min: u64, max: u64) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| {
            duration.subsec_nanos() == 0 && (min..=max).contains(&duration.as_secs())
        })
        .ok_or_else(|| format!("SQS takes whole seconds from {min} to {max}"))
}

pub(crate) fn wait(text: &str) -> Result<Duration, String> {
    whole_seconds(text, 0, 20)
}

pub(crate) fn visibility(text: &str) -> Result<Duration, String> {
    whole_seconds(text, 1, 12 * 3600)
}

pub(crate) fn size(text: &str) -> Result<usize, String> {
    let bytes =
        text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    bytes
        .filter(|bytes| (1..1 << 48).contains(bytes))
        .ok_or_else(|| "give a size such as `64KiB`, `512MiB` or `2GB`".into())
}

/// For what must fit a batch, whose offsets have 32 bits.
pub(crate) fn size_within_a_batch(text: &str) -> Result<usize, String> {
    Some(size(text)?)
        .filter(|&bytes| bytes <= 512 << 20)
        .ok_or_else(|| "give at most `512MiB`".into())
}

/// `None` if there are no patterns.
pub(crate) fn glob_set(flag: &str, patterns: &[String]) -> Result<Option<GlobSet>> {
    let invalid = |error| Error::Config(format!("`{flag}`: {error}"));
    let globs = patterns
        .iter()
        .map(|pattern| Glob::new(pattern))
        .collect::<Result<Vec<_>, _>>()
        .map_err(invalid)?;
    (!globs.is_empty()).then(|| GlobSet::new(globs)).transpose().map_err(invalid)
}

/// The name is left out of the error, in case the secret itself was given.
pub(super) fn secret(flag: &str, variable: &str) -> Result<Secret> {
    let value = std::env::var_os(variable)
        .and_then(|value| value.into_string().ok())
        .filter(|value| !value.is_empty());
    value.map(Secret).ok_or_else(|| {
        Error::Config(format!("`{flag}` must name an environment variable that is set"))
    })
}
