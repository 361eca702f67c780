//! The SDK's JSON scanner beside serde_json.

use penstock_guest::json::scan;
use serde::de::IgnoredAny;

#[test]
fn the_quick_scanner_takes_exactly_what_serde_json_takes() {
    let deep = format!("{}1{}", r#"[{"a":"#.repeat(20), "}]".repeat(20));
    let seeds = [
        r#"{"a":-0.5e+10,"long enough key":[true,false,null,0,12E3,{}],"":{"b":[]}}"#,
        " [ \"é and \\u00e9 \\ud800 \\\\\\\" \\/\\b\\f\\n\\r\\t\" ,\r\n\t{ \"k\" : \"!#]^ \" } ] ",
        &deep,
    ];
    let alphabet = b"{}[]:,\"\\ \n\t-+.01eEutn/!#\x00\x1f\x7f\xa2\xdc";
    let (mut random, mut valid) = (fastrand::Rng::with_seed(3), 0);
    for round in 0..100_000 {
        let mut json = seeds[round % seeds.len()].as_bytes().to_vec();
        for _ in 0..random.usize(..3) {
            let (at, byte) = (random.usize(..json.len()), alphabet[random.usize(..alphabet.len())]);
            match random.u8(..7) {
                0 => json.truncate(at.max(3)),
                1 | 2 => drop(json.remove(at)),
                3 | 4 => json.insert(at, byte),
                _ => json[at] = byte,
            }
        }
        let is_valid = serde_json::from_slice::<IgnoredAny>(&json).is_ok();
        let quick = scan::whole(&json, |at| scan::value(&json, at));
        assert_eq!(quick.is_some(), is_valid, "{}", json.escape_ascii());
        valid += usize::from(is_valid);
    }
    assert!((35_000..65_000).contains(&valid), "{valid}");
}
