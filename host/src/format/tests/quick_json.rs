//! The SDK's JSON scanner beside serde_json.

use penstock_guest::json::keys::Keys;
use penstock_guest::json::scan;
use serde::de::IgnoredAny;

#[test]
fn the_quick_scanner_takes_exactly_what_serde_json_takes() {
    let deep = format!("{}1{}", r#"[{"a":"#.repeat(20), "}]".repeat(20));
    let seeds = [
        r#"{"a":-0.5e+10,"long enough key":[true,false,null,0,12E3,{}],"":{"b":[]}}"#,
        " [ \"é and \\u00e9 \\ud800 \\\\\\\" \\/\\b\\f\\n\\r\\t\" ,\r\n\t{ \"k\" : \"!#]^ \" } ] ",
        &deep,
        r#"{"id":1,"thirteen long" : "b", "a key that fills both its words":[],"a key of two words":2,"z":"end of the record"}"#,
    ];
    let alphabet = b"{}[]:,\"\\ \n\t-+.01eEutn/!#\x00\x1f\x7f\xa2\xdc";
    let (mut random, mut valid) = (fastrand::Rng::with_seed(3), 0);
    let mut keys = Keys::default();
    for round in 0..100_000 {
        // In runs, so that the keys before are mostly the same.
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
        let is_valid = serde_json::from_slice::<IgnoredAny>(&json).is_ok();
        let quick = scan::whole(&json, |at| scan::value(&json, at));
        assert_eq!(quick.is_some(), is_valid, "{}", json.escape_ascii());
        valid += usize::from(is_valid);

        let Ok(text) = str::from_utf8(&json) else { continue };
        let name = |key: scan::Key| key.bytes(text).map(|name| murmur2::murmur64a(&name, 0));
        let (mut plain, mut recalled) = (Vec::new(), Vec::new());
        let pass = |members: &mut Vec<_>, name, at| {
            members.push((name, at));
            scan::value(&json, at)
        };
        let ends = [
            scan::whole(&json, |at| {
                scan::members(&json, at, |key, at| pass(&mut plain, name(key), at))
            }),
            scan::whole(&json, |at| {
                keys.members(&json, at, name, |name, at| pass(&mut recalled, name, at))
            }),
        ];
        assert_eq!((ends[0], plain), (ends[1], recalled), "{text}");
    }
    assert!((35_000..65_000).contains(&valid), "{valid}");
}
