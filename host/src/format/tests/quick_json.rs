//! The SDK's JSON scanner beside serde_json.

use penstock_json::keys::Keys;
use penstock_json::{blocks, scan};
use serde::de::IgnoredAny;

use crate::format::json::scan::object_line;

/// Samples with up to two mistakes each. They come in runs, so that the keys before are mostly the same.
fn near_json() -> impl Iterator<Item = Vec<u8>> {
    let strings = [13, 14, 15, 16, 30, 31, 32, 47, 48, 62, 63, 64]
        .map(|length| format!(r#""{length}":"{}""#, "x".repeat(length)));
    let seeds = [
        r#"{"a":-0.5e+10,"long enough key":[true,false,null,0,12E3,{}],"":{"b":[]}}"#.into(),
        " [ \"é and \\u00e9 \\ud800 \\\\\\\" \\/\\b\\f\\n\\r\\t\" ,\r\n\t{ \"k\" : \"!#]^ \" } ] ".into(),
        format!("{}1{}", r#"[{"a":"#.repeat(20), "}]".repeat(20)),
        r#"{"id":1,"thirteen long" : "b", "a key that fills both its words":[],"a key of two words":2,"z":"end of the record"}"#.into(),
        r#"{"a":0,"b":-0,"c":10,"d":-1.50,"e":0.1,"f":true,"g":false,"h":null,"i":"","j":7}"#.into(),
        r#"{"a": 123456789012345, "b": 1234567890123456, "c": 12345678901234.5, "d": -1234567890123456.5, "é": "é"}"#.into(),
        format!("{{{}}}", strings.join(",")),
    ];
    let alphabet = b"{}[]:,\"\\ \n\r\t-+.01/9:eEutn!#\x00\x1f\x7f\xa2\xdc";
    let mut random = fastrand::Rng::with_seed(3);
    (0..100_000).map(move |round| {
        let mut json = seeds[round / 10 % seeds.len()].as_bytes().to_vec();
        for _ in 0..random.usize(..3) {
            let (at, byte) = (random.usize(..json.len()), alphabet[random.usize(..alphabet.len())]);
            match random.u8(..7) {
                0 => json.truncate(at.max(3)),
                1 | 2 => drop(json.remove(at)),
                3 | 4 => json.insert(at, byte),
                _ => json[at] = byte,
            }
        }
        json
    })
}

/// Appends bytes that would complete many truncated records, to catch a scan past the end.
fn padded(json: &[u8]) -> Vec<u8> {
    [json, b"\n", &br#"1"},"z":1}"#.repeat(10)].concat()
}

fn is_valid(json: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(json).is_ok()
}

#[test]
fn the_quick_scanner_takes_exactly_what_serde_json_takes() {
    let mut valid = 0;
    for json in near_json() {
        let quick = scan::whole(&json, |at| scan::value(&json, at));
        assert_eq!(quick.is_some(), is_valid(&json), "{}", json.escape_ascii());
        valid += usize::from(quick.is_some());
    }
    assert!((35_000..65_000).contains(&valid), "{valid}");
}

/// A few tokens at any place in a block, and across the end of one.
fn token_soup() -> impl Iterator<Item = Vec<u8>> {
    let tokens = r#"[|]|{"a":|}|[]|{}|,|, |:|,"b": |1|0|1.5|0.05|-|.|e5|true|false|null|"\""|"\\"|"é"|"\u00e9"|"\x""#;
    let (tokens, mut random) = (Vec::from_iter(tokens.split('|')), fastrand::Rng::with_seed(4));
    (0..200_000).map(move |_| {
        let soup: String =
            (0..random.usize(1..5)).filter_map(|_| random.choice(&tokens).copied()).collect();
        format!(r#"{{"{}":{soup}}}"#, "x".repeat(random.usize(..130))).into_bytes()
    })
}

#[test]
fn blocks_take_valid_values_only_and_find_their_keys() {
    let mut taken = 0;
    for (round, json) in near_json().chain(token_soup()).enumerate() {
        let input = if round % 2 == 0 { padded(&json) } else { json };
        let (mut keys, mut expected_keys, shown) = (Vec::new(), Vec::new(), input.escape_ascii());
        let expected = scan::value(&input, 0).filter(|_| matches!(input[0], b'{' | b'['));
        let Some(checked) = blocks::check_with_keys(&input, |at| keys.push(at)) else {
            let has_space = |length| input[..length].iter().any(u8::is_ascii_whitespace);
            assert!(expected.is_none_or(has_space), "{shown}");
            continue;
        };
        scan::members(&input, 0, |key, at| {
            expected_keys.push(key.start);
            scan::value(&input, at)
        });
        assert_eq!((Some(checked.length), keys), (expected, expected_keys), "{shown}");
        assert_eq!(checked.is_ascii, input[..checked.length].is_ascii(), "{shown}");
        taken += 1;
    }
    assert!(taken > 50_000, "{taken}");
}

#[test]
fn blocks_match_brackets_at_any_depth_that_they_take() {
    for depth in 1..200 {
        let nested = |last| format!("{{\"a\":{}{}{last}", "[".repeat(depth), "]".repeat(depth));
        assert_eq!(blocks::check(nested('}').as_bytes()).is_some(), depth < blocks::MAX_DEPTH);
        assert_eq!(blocks::check(nested(']').as_bytes()), None);
    }
}

#[test]
fn recalled_keys_and_plain_values_change_no_result() {
    let (mut keys, mut wholly_plain) = (Keys::default(), 0);
    for (round, json) in near_json().enumerate() {
        let Ok(text) = str::from_utf8(&json) else { continue };
        let name = |key: scan::Key| key.bytes(text).map(|name| murmur2::murmur64a(&name, 0));
        let (mut expected, mut recalled) = (Vec::new(), Vec::new());
        let pass = |members: &mut Vec<_>, name, at| {
            scan::value(&json, at).inspect(|&end| members.push((name, at..end)))
        };
        let padded = if round % 4 == 0 { json.clone() } else { padded(&json) };
        let cursor = keys.plain_members(&padded, |name, range| {
            let is_taken = round % 7 != 0 || recalled.len() < 3;
            recalled.extend(is_taken.then_some((name, range)));
            is_taken
        });
        wholly_plain += usize::from(cursor.end(&json).is_some());
        let ends = [
            scan::whole(&json, |at| {
                scan::members(&json, at, |key, at| pass(&mut expected, name(key), at))
            }),
            scan::whole(&json, |_| {
                keys.members(&json, &padded, cursor, name, |name, at| pass(&mut recalled, name, at))
            }),
        ];
        assert_eq!((ends[0], expected), (ends[1], recalled), "{text}");
    }
    assert!(wholly_plain > 1_000, "{wholly_plain}");
}

#[test]
fn a_line_is_taken_quickly_only_if_it_is_an_object_in_utf8() {
    let mut keys = Keys::default();
    for input in near_json().map(|json| padded(&json)) {
        let line = input.split(|&byte| byte == b'\n').next().unwrap();
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let is_object = line.starts_with(b"{") && line.ends_with(b"}") && !line.contains(&b'\r');
        let is_taken = is_object && is_valid(line) && str::from_utf8(line).is_ok();
        let expected = is_taken.then_some(line.len());
        assert_eq!(object_line(&input, &mut keys, 512), expected, "{}", line.escape_ascii());
    }
}
