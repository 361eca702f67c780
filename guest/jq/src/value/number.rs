//! Numbers. Integers of up to 38 digits are exact, and a number that is only passed on keeps its spelling.

use std::cmp::Ordering;

use super::Text;

/// Up to this, a float holds every integer.
const EXACT_FLOATS: f64 = (1_u64 << 53) as f64;

#[derive(Clone)]
pub enum Number {
    Integer(i64),
    Float(f64),
    /// The number's original JSON text.
    Literal(Text),
}

impl Number {
    pub fn of_float(float: f64) -> Self {
        let is_whole = float.fract() == 0.0 && float.abs() <= EXACT_FLOATS;
        if is_whole { Self::Integer(float as i64) } else { Self::Float(float) }
    }

    /// `None` unless the number is exactly an integer.
    pub fn to_integer(&self) -> Option<i128> {
        match self {
            Self::Integer(whole) => Some((*whole).into()),
            Self::Float(_) => None,
            Self::Literal(text) => {
                (text.parse::<i64>().map(i128::from).or_else(|_| text.parse()).ok())
                    .or_else(|| Self::of_float(self.to_float()).to_integer())
            }
        }
    }

    pub fn to_float(&self) -> f64 {
        match self {
            Self::Integer(whole) => *whole as f64,
            Self::Float(float) => *float,
            Self::Literal(text) => text.parse().unwrap_or(f64::NAN),
        }
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(float) if float.is_nan())
    }

    /// As in jq, NaN is below all others.
    pub fn compare(&self, other: &Self) -> Ordering {
        if let Some((own, other)) = self.to_integer().zip(other.to_integer()) {
            return own.cmp(&other);
        }
        self.to_float().partial_cmp(&other.to_float()).unwrap_or(other.is_nan().cmp(&self.is_nan()))
    }

    /// Uses `exact` if both numbers are integers and `exact` returns `Some`.
    pub fn combine(
        &self,
        other: &Self,
        exact: impl FnOnce(i128, i128) -> Option<i128>,
        inexact: impl FnOnce(f64, f64) -> f64,
    ) -> Self {
        match self.to_integer().zip(other.to_integer()).and_then(|(own, other)| exact(own, other)) {
            Some(whole) => i64::try_from(whole)
                .map_or_else(|_| Self::Literal(whole.to_string().into()), Self::Integer),
            None => Self::of_float(inexact(self.to_float(), other.to_float())),
        }
    }

    pub(super) fn write_json(&self, json: &mut Vec<u8>) {
        match self {
            Self::Integer(whole) => {
                json.extend_from_slice(itoa::Buffer::new().format(*whole).as_bytes())
            }
            Self::Float(float) => json.extend_from_slice(float_text(*float).as_bytes()),
            Self::Literal(text) => json.extend_from_slice(text.as_bytes()),
        }
    }
}

/// Formats a float as jq does: NaN becomes `null`, and infinity the largest float.
fn float_text(float: f64) -> String {
    let float = float.clamp(f64::MIN, f64::MAX);
    let scientific = format!("{float:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else { return "null".into() };
    let (exponent, count) =
        (exponent.parse().unwrap_or(0), digits.matches(char::is_numeric).count());
    if (-4..count as i32 + 15).contains(&exponent) {
        float.to_string()
    } else {
        format!("{digits}e{exponent:+03}")
    }
}
