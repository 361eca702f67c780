//! Keeps or drops records by the values of their fields. A list means any of its values, and a rule
//! holds if all its fields match.
//!
//! Configuration: `{"keep": {"status": [404, 500]}, "drop": {"user.name": "probe"}}`.

use std::collections::BTreeMap;

use penstock_guest::json::Json;
use penstock_guest::{Output, Record, Reject, Transform, Verdict};
use serde::Deserialize;
use serde_json::Value;

type Rule = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    keep: Option<Rule>,
    drop: Option<Rule>,
}

#[derive(Deserialize)]
#[serde(try_from = "Config")]
pub struct Filter(Config);

impl TryFrom<Config> for Filter {
    type Error = &'static str;

    fn try_from(config: Config) -> Result<Self, Self::Error> {
        let rules: Vec<_> = [&config.keep, &config.drop].into_iter().flatten().collect();
        let is_usable = !rules.is_empty()
            && rules.iter().all(|rule| {
                !rule.is_empty()
                    && rule
                        .values()
                        .all(|wanted| !wanted.is_object() && *wanted != Value::Array(Vec::new()))
            });
        is_usable.then_some(Self(config)).ok_or(r#"give `keep` or `drop` with fields and their values, as in {"keep":{"status":[404,500]}}"#)
    }
}

/// A number also matches its spelling as a string, which is how CSV has it. Null matches a missing field.
fn matches(found: Option<&str>, wanted: &Value) -> bool {
    match (wanted, found) {
        (Value::Array(any), _) => any.iter().any(|wanted| matches(found, wanted)),
        (_, None) => wanted.is_null(),
        (Value::String(text), Some(found)) => text == found,
        (Value::Bool(wanted), Some(found)) => found.parse() == Ok(*wanted),
        (Value::Number(number), Some(found)) => match (found.parse::<i128>(), number.as_i128()) {
            (Ok(found), Some(wanted)) => found == wanted,
            _ => found.parse().ok() == number.as_f64(),
        },
        _ => false,
    }
}

impl Transform for Filter {
    fn transform(&mut self, record: &Record<'_>, _: &mut Output) -> Result<Verdict, Reject> {
        let json: Json<'_> = record.json()?;
        let holds = |rule: &Rule| {
            rule.iter().all(|(path, wanted)| matches(json.text(path).as_deref(), wanted))
        };
        let is_kept =
            self.0.keep.as_ref().is_none_or(holds) && !self.0.drop.as_ref().is_some_and(holds);
        Ok(if is_kept { Verdict::Keep } else { Verdict::Drop })
    }
}

penstock_guest::export!(Filter: Transform);

#[cfg(test)]
mod tests {
    use penstock_guest::testing::{configure, transform};

    use super::Filter;

    #[test]
    fn a_record_must_match_keep_and_not_drop() {
        let mut filter: Filter =
            configure(r#"{"keep":{"s":[404,500]},"drop":{"u.n":"probe","e":null}}"#).unwrap();
        let kept = [r#"{"s":500}"#, r#"{"s":"404"}"#, r#"{"s":5e2,"u":{"n":"probe"},"e":1}"#];
        let result = transform(
            &mut filter,
            &[&kept[..], &[r#"{"s":200}"#, "{}", r#"{"s":500,"u":{"n":"probe"}}"#, "text"]]
                .concat(),
        );
        assert_eq!((result.records, result.rejects.len()), (kept.map(String::from).to_vec(), 1));
        assert!(
            ["{}", r#"{"drop":{}}"#, r#"{"keep":{"s":[]}}"#].into_iter().all(|config| configure::<
                Filter,
            >(
                config
            )
            .is_err())
        );
    }
}
