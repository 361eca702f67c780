//! Java's date patterns, which table properties use, in chrono's terms.

use chrono::NaiveDateTime;
use chrono::format::{Parsed, StrftimeItems};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JavaPattern(String);

impl JavaPattern {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        let characters: Vec<char> = pattern.chars().collect();
        let (mut format, mut is_quoted) = (String::new(), false);
        for run in characters.chunk_by(|first, second| first == second) {
            let literal = |count| run[0].to_string().repeat(count).replace('%', "%%");
            if run[0] == '\'' {
                format += &literal(run.len() / 2);
                is_quoted ^= run.len() % 2 == 1;
            } else if is_quoted || !run[0].is_ascii_alphabetic() {
                format += &literal(run.len());
            } else {
                format += specifier(run[0], run.len()).ok_or_else(|| {
                    format!(
                        "the letter `{}` of the date pattern `{pattern}` is not supported",
                        run[0]
                    )
                })?;
            }
        }
        Ok(Self(format))
    }

    pub(super) fn format(&self, time: NaiveDateTime) -> String {
        time.and_utc().format(&self.0).to_string()
    }

    /// What the pattern leaves out is the earliest that it can be. The result is in UTC.
    pub(super) fn parse(&self, text: &str) -> Option<NaiveDateTime> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(&self.0)).ok()?;
        if parsed.ordinal().is_none() {
            // Each is refused if the text has set it.
            let _ = (parsed.set_month(1), parsed.set_day(1));
        }
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok()?;
        }
        let _ = parsed.set_minute(0);
        let offset = parsed.offset().unwrap_or(0);
        let local = parsed.to_naive_datetime_with_offset(offset).ok()?;
        local.checked_sub_signed(chrono::TimeDelta::seconds(offset.into()))
    }

    pub(super) fn has(&self, specifiers: &[&str]) -> bool {
        specifiers.iter().any(|specifier| self.0.replace("%-", "%").contains(specifier))
    }
}

fn specifier(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'u' | 'Y', 2) => "%y",
        ('y' | 'u' | 'Y', _) => "%Y",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('d', 1) => "%-d",
        ('d', _) => "%d",
        ('D', 3) => "%j",
        ('E', ..=3) => "%a",
        ('H', 1) => "%-H",
        ('H', _) => "%H",
        ('h', _) => "%I",
        ('a', _) => "%p",
        ('m', 1) => "%-M",
        ('m', _) => "%M",
        ('s', _) => "%S",
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('S', 9) => "%9f",
        ('Z' | 'X' | 'x', _) => "%z",
        _ => return None,
    })
}
