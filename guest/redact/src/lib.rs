//! Sets named fields of JSON records to `"[REDACTED]"`, and leaves every other byte alone.
//! A record that is not JSON is rejected, since nobody can say what it holds.
//!
//! Configuration: `{"fields": ["ip", "user.email"]}`.

use penstock_guest::json::Paths;
use penstock_guest::{Output, Record, Reject, Transform, Verdict, log};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    // So that a missing configuration gets the error with the example.
    #[serde(default)]
    fields: Vec<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Config")]
pub struct Redact {
    fields: Paths,
}

impl TryFrom<Config> for Redact {
    type Error = &'static str;

    fn try_from(Config { fields }: Config) -> Result<Self, Self::Error> {
        if fields.is_empty() || fields.iter().any(String::is_empty) {
            return Err(r#"`fields` must name what to redact, as in {"fields":["ip"]}"#);
        }
        // Only a warning, since a real key can look like a jq or JSONPath step.
        let is_foreign = |step: &str| ["", "$", "*", "0"].contains(&step) || step.ends_with(']');
        for field in fields.iter().filter(|field| field.split('.').any(is_foreign)) {
            log::warn(format_args!(
                "`{field}` matches only keys with exactly that name; write a path as names with dots \
                 between, such as `users.email`, which also passes through arrays"
            ));
        }
        Ok(Self { fields: fields.into() })
    }
}

impl Transform for Redact {
    #[inline(always)]
    fn transform(&mut self, record: &Record<'_>, output: &mut Output) -> Result<Verdict, Reject> {
        for value in self.fields.find(record)? {
            output.replace(value.range.clone(), r#""[REDACTED]""#);
        }
        Ok(Verdict::Keep)
    }
}

penstock_guest::export!(Redact: Transform);

#[cfg(test)]
mod tests {
    use penstock_guest::testing::{Transformed, configure, transform};

    use super::Redact;

    fn redact(record: impl AsRef<[u8]>) -> Transformed {
        transform(&mut configure::<Redact>(r#"{"fields":["ip","user.mail"]}"#).unwrap(), &[record])
    }

    #[test]
    fn every_spelling_of_a_field_is_redacted_and_nothing_else_changes() {
        for (record, expected) in [
            (r#"{"n":1.50e999, "ip" : "a" ,"z":7e0}"#, r#"{"n":1.50e999, "ip" : X ,"z":7e0}"#),
            (r#"{"\u0069p":"a"}"#, r#"{"\u0069p":X}"#),
            (r#"{"ip":"a","ip":{"b":[1]}}"#, r#"{"ip":X,"ip":X}"#),
            (r#"{"user":{"mail":null,"ip":1}}"#, r#"{"user":{"mail":X,"ip":1}}"#),
            (r#"{"user":[{"mail":1},2,[{"mail":3}]]}"#, r#"{"user":[{"mail":X},2,[{"mail":X}]]}"#),
            (r#"{"user.mail":"a","user":1e999}"#, r#"{"user.mail":X,"user":1e999}"#),
            (r#"[{"ip":1},{"ip":2}]"#, r#"[{"ip":X},{"ip":X}]"#),
            (r#"{"\ud800":1,"ip":"\ud800"}"#, r#"{"\ud800":1,"ip":X}"#),
            (r#"{"zip":1,"ips":2,"note":"\"ip\":3"}"#, r#"{"zip":1,"ips":2,"note":"\"ip\":3"}"#),
        ] {
            assert_eq!(redact(record).records, [expected.replace('X', r#""[REDACTED]""#)]);
        }
    }

    #[test]
    fn the_keys_of_the_record_before_change_nothing() {
        let records = [
            r#"{"id":1,"ip":"a","user":{"mail":1},"note":"the last of them"}"#,
            r#"{"id":1,"iq":"a","usex":{"mail":1},"note":"the last of them"}"#,
            r#"{"ip":1,"id":"a","user":{"mail":1},"note":"the last of them"}"#,
            r#"{"ip":1,"id":"a","user":{"mail":1},"note":"the last of them",}"#,
            r#"{"ip":1,"id":"a","user":{"mail":1},"note":"the last of them"} {"ip":2}"#,
            r#"{"ip":1,"ip":"a","ip":null,"ip":2,"ip":3,"user":4}"#,
            r#"{"ip":1,"ip":"a","ip":null,"ip":2,"ip":3,"user":4}}"#,
            r#"{"ip":1,"ip":"a","ip":null,"ip":2,"ip":3,"user":{"mail":4}}"#,
            r#"{"ip":1{"ip":"a","user":{"mail":1},"note":"the last of them"}"#,
        ];
        let mut plugin = configure::<Redact>(r#"{"fields":["ip","user.mail"]}"#).unwrap();
        for pair in records.iter().flat_map(|first| records.map(|second| [*first, second])) {
            let alone: Vec<_> = pair.iter().flat_map(|record| redact(record).records).collect();
            // Only a record with others after it takes the SIMD fast path.
            let last = format!("{:200}", "0");
            let together = transform(&mut plugin, &[pair[0], pair[1], &last]).records;
            assert_eq!(together, [alone, vec![last]].concat());
        }
    }

    #[test]
    fn a_field_is_found_at_any_place_in_a_long_record() {
        let template = r#"{"i":"PAD","ix":{"ip":1}, "i\u0070": X,"a":[{"user":{"mail":2}}],"user":{"é":"\",\"ip\":3","mail":X},"ip":X}"#;
        let record = |pad, value| template.replace('X', value).replace("PAD", &"x".repeat(pad));
        let records = Vec::from_iter((0..200).map(|pad| record(pad, r#"{"ip":[0]}"#)));
        let expected = Vec::from_iter((0..200).map(|pad| record(pad, r#""[REDACTED]""#)));
        let mut plugin = configure::<Redact>(r#"{"fields":["ip","user.mail"]}"#).unwrap();
        assert_eq!(transform(&mut plugin, &records).records, expected);
    }

    #[test]
    fn what_cannot_be_parsed_is_rejected_without_quoting_it() {
        let deep = format!("{}{}", "[".repeat(600), "]".repeat(600));
        let records: [&[u8]; 6] = [
            b"ip=secret",
            br#"{"ip":"secret""#,
            br#"{} {"ip":"secret"}"#,
            b"{\"ip\":\"\xff\"}",
            b"",
            deep.as_bytes(),
        ];
        for record in records {
            let result = redact(record);
            assert_eq!((result.records.len(), result.rejects.len()), (0, 1));
            assert!(!result.rejects[0].contains("secret"));
        }
    }

    #[test]
    fn a_configuration_that_would_redact_nothing_is_refused() {
        for config in ["{}", r#"{"fields":[]}"#, r#"{"field":["ip"]}"#, r#"{"fields":"ip"}"#] {
            assert!(configure::<Redact>(config).is_err(), "{config}");
        }
    }
}
