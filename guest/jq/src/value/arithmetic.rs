//! The operators, with jq's meanings and messages.

use std::collections::BTreeSet;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use super::{Error, Map, Number, Result, Text, Value};

fn refuse(left: &Value, right: &Value, verb: &str) -> Result {
    Err(Error::str(format_args!("{left} and {right} cannot be {verb}")))
}

impl Add for Value {
    type Output = Result;

    fn add(self, other: Self) -> Result {
        Ok(match (self, other) {
            (Self::Null, value) | (value, Self::Null) => value,
            (Self::Number(left), Self::Number(right)) => {
                Self::Number(left.combine(&right, i128::checked_add, f64::add))
            }
            (Self::String(left), Self::String(right)) => [&*left, &*right].concat().into(),
            (Self::Array(mut left), Self::Array(right)) => {
                left.to_mut().extend(right.into_items());
                Self::Array(left)
            }
            (Self::Object(mut left), Self::Object(right)) => {
                left.to_mut().extend(right.into_items());
                Self::Object(left)
            }
            (left, right) => return refuse(&left, &right, "added"),
        })
    }
}

impl Sub for Value {
    type Output = Result;

    #[expect(clippy::mutable_key_type, reason = "parsing a value does not change its order")]
    fn sub(self, other: Self) -> Result {
        match (&self, &other) {
            (Self::Number(left), Self::Number(right)) => {
                Ok(Self::Number(left.combine(right, i128::checked_sub, f64::sub)))
            }
            (Self::Array(left), Self::Array(right)) => {
                let unwanted = BTreeSet::from_iter(right.iter());
                Ok(left.iter().filter(|item| !unwanted.contains(item)).cloned().collect())
            }
            _ => refuse(&self, &other, "subtracted"),
        }
    }
}

fn merge(into: &mut Map, from: Map) {
    for (name, value) in from {
        match (into.get_mut(&name), value) {
            (Some(Value::Object(inner)), Value::Object(more)) => {
                merge(inner.to_mut(), more.into_items())
            }
            (_, value) => drop(into.insert(name, value)),
        }
    }
}

impl Mul for Value {
    type Output = Result;

    fn mul(self, other: Self) -> Result {
        Ok(match (self, other) {
            (Self::Number(left), Self::Number(right)) => {
                Self::Number(left.combine(&right, i128::checked_mul, f64::mul))
            }
            (Self::String(text), Self::Number(times))
            | (Self::Number(times), Self::String(text)) => {
                let times = times.to_float();
                (times > 0.0).then(|| text.repeat((times as usize).max(1))).into()
            }
            (Self::Object(mut left), Self::Object(right)) => {
                merge(left.to_mut(), right.into_items());
                Self::Object(left)
            }
            (left, right) => return refuse(&left, &right, "multiplied"),
        })
    }
}

fn split(text: &Text, separator: &str) -> Value {
    // An empty separator also matches at both ends.
    let parts = text
        .split(separator)
        .filter(|part| !part.is_empty() || !separator.is_empty() && !text.is_empty());
    parts.map(|part| text.share(part.as_bytes()).into()).collect()
}

impl Div for Value {
    type Output = Result;

    fn div(self, other: Self) -> Result {
        match (&self, &other) {
            (Self::Number(_), Self::Number(right)) if right.to_float() == 0.0 => {
                refuse(&self, &other, "divided because the divisor is zero")
            }
            (Self::Number(left), Self::Number(right)) => {
                let exact =
                    |left: i128, right| (left.checked_rem(right)? == 0).then(|| left / right);
                Ok(Self::Number(left.combine(right, exact, f64::div)))
            }
            (Self::String(text), Self::String(separator)) => Ok(split(text, separator)),
            _ => refuse(&self, &other, "divided"),
        }
    }
}

impl Rem for Value {
    type Output = Result;

    fn rem(self, other: Self) -> Result {
        match (&self, &other) {
            (Self::Number(_), Self::Number(right)) if right.to_float().trunc() == 0.0 => {
                refuse(&self, &other, "divided (remainder) because the divisor is zero")
            }
            (Self::Number(left), Self::Number(right)) => Ok(Self::Number(left.combine(
                right,
                i128::checked_rem,
                |left, right| left.trunc() % right.trunc(),
            ))),
            _ => refuse(&self, &other, "divided (remainder)"),
        }
    }
}

impl Neg for Value {
    type Output = Result;

    fn neg(self) -> Result {
        match self {
            Self::Number(_) => Self::Number(Number::Integer(0)) - self,
            _ => Err(Error::str(format_args!("{self} cannot be negated"))),
        }
    }
}
