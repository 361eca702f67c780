//! Inputs as they land in buckets.

use std::io::Write;

use super::Case;
use crate::format::{CsvHeader, DecodeOptions};

pub(super) const TWO: &str = "{\"a\":1}\n{\"b\":2}";
pub(super) const PEOPLE: &str = "{\"id\":\"007\",\"name\":\"Zoë\"}\n{\"id\":\"8\",\"name\":\"Al\"}";

pub(super) fn case(name: &'static str, bytes: impl AsRef<[u8]>, expected: &str) -> Case {
    let (bytes, expected) = (bytes.as_ref().into(), expected.into());
    Case { name, format: Default::default(), options: Default::default(), bytes, expected }
}

impl Case {
    pub(super) fn read_as(self, format: &str) -> Self {
        Self { format: format.parse().unwrap(), ..self }
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut DecodeOptions)) -> Self {
        change(&mut self.options);
        self
    }
}

pub(super) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn snappy(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = snap::write::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.into_inner().unwrap()
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

pub(super) fn compression() -> Vec<Case> {
    let mut cases = vec![
        case("plain.gz", TWO, TWO),
        case("empty", gzip(""), ""),
        case("padded", [gzip(TWO), vec![0; 20]].concat(), TWO),
        case(
            "skippable",
            [b"\x50\x2a\x4d\x18\x01\0\0\0x", &zstd(TWO.as_bytes())[..]].concat(),
            TWO,
        ),
        case("junk", [gzip("a\n"), b"junk junk".to_vec()].concat(), "a\n!!gzip data is corrupt"),
        case("onion", gzip(gzip(gzip(gzip(gzip("a"))))), "!!more than 4 times"),
        case("word", "BZh9 is no codec\n", "BZh9 is no codec"),
    ];
    for pack in [|bytes: &[u8]| gzip(bytes), zstd, bzip2, snappy] {
        let (first, second) = TWO.as_bytes().split_at(11);
        let cut = [pack(b"one\n"), pack(b"two")[..11].to_vec()].concat();
        cases.extend([
            case("wrong.csv.txt", pack(TWO.as_bytes()), TWO),
            case("members", [pack(first), pack(second)].concat(), TWO),
            case("twice", gzip(pack(TWO.as_bytes())), TWO),
            case("cut", cut, "one\n!!truncated"),
        ]);
    }
    cases
}

pub(super) fn json() -> Vec<Case> {
    let exact = r#"{"z": 1.10, "a":12345678901234567890123,"e":1E+2,"s":"\u00e9 \" }"}"#;
    let batch = |kind| {
        format!(
            r#"{{"messageType":"{kind}","owner":"1","logGroup":"g","logStream":"s","subscriptionFilters":[],"logEvents":[{{"id":"1","message":"a"}},{{"id":"2","message":"b\n"}}]}}"#
        )
    };
    let events = r#"{"id":"1","message":"a","logGroup":"g","logStream":"s","owner":"1"}
{"id":"2","message":"b\n","logGroup":"g","logStream":"s","owner":"1"}"#;
    let nested = r#"{"skip":[{"items":"]"}],"n":1,"data":{"items":[{"a":1},{"b":2}],"next":null}}"#;
    let siblings = r#"{"Records":[{"a":1}],"id":5}"#;
    vec![
        case("lines", "{\"a\":1}\r\n\r\n  {\"b\":2}  \r\n", TWO),
        case("exact", exact, exact),
        case("firehose", r#"{"a":1}{"b":2}"#, TWO),
        case("commas", "{\"a\":1},\n{\"b\":2},\n", TWO),
        case("sequence", "{\"a\":1}\n\x1e{\"b\":2}\n", TWO),
        case("joined", "\u{feff}{\"a\":1}\n\u{feff}{\"b\":2}\n", TWO),
        case(
            "pretty",
            "{\n  \"a b\": [\n    1.0,\n    \"c \\\" d\"\n  ]\n}\n{\n  \"b\": 2\n}\n",
            "{\"a b\":[1.0,\"c \\\" d\"]}\n{\"b\":2}",
        ),
        case("array", r#"[{"a":1}, {"b":2}]"#, TWO),
        case("pretty array", "[\n {\n  \"a\": 1\n },\n {\n  \"b\": 2\n }\n]\n", TWO),
        case("arrays", "[{\"a\":1}]\n[]\n[{\"b\":2}]\n", TWO),
        case("scalars", "[1.5, \"x\", null]", "1.5\n\"x\"\nnull"),
        case("rows", "[1,\"a\"]\n[2,\"b\"]\n", "[1,\"a\"]\n[2,\"b\"]"),
        case("nothing", "[]", ""),
        case("whole", r#"[{"a":1}]"#, r#"[{"a":1}]"#).read_as("ndjson"),
        case("cloudtrail", r#"{"Records":[{"a":1},{"b":2}]}"#, TWO),
        case("trails", "{ \"Records\" : [{\"a\":1}] }{\"Records\":[]}\n{\"b\":2}\n", TWO),
        case("siblings", siblings, siblings),
        case(
            "late siblings",
            format!("{{\"Records\":[]}}\n{siblings}"),
            "{\"a\":1}\n!!json:Records",
        ),
        case(
            "cloudwatch",
            [gzip(batch("CONTROL_MESSAGE")), gzip(batch("DATA_MESSAGE"))].concat(),
            events,
        ),
        case("cloudwatch kept", batch("DATA_MESSAGE"), &batch("DATA_MESSAGE")).read_as("ndjson"),
        case("path", nested, TWO).read_as("json:data.items"),
        case(
            "arrays on the way",
            r#"{"a":[{"b":[{"a":1}],"c":[0]},null,{},[{"b":[{"b":2}]}]]}"#,
            TWO,
        )
        .read_as("json:a.b"),
        case("an array at the top", r#"[{"b":[{"a":1}]},{"b":[{"b":2}]}] []"#, TWO)
            .read_as("json:b"),
        case("nothing on the way", r#"{"a":[ ]}"#, "").read_as("json:a.b"),
        case(
            "one without",
            "{\"a\":[1]}\n{\"error\": [2]}\n{\"a\":[3]}",
            "1\n!{\"error\": [2]}\n3",
        )
        .read_as("json:a"),
        case("a typo", r#"{"a":[{"b":[1]}]}"#, "!!no array at `a.c`").read_as("json:a.c"),
        case("not an array", r#"{"a":[{"b":[1]},{"b":{"c":2}}]}"#, "1\n!!no array at `a.b`")
            .read_as("json:a.b"),
        case("wrong path", nested, "!!no array at `data.rows`").read_as("json:data.rows"),
        case(
            "bad line",
            "{\"a\":1}\nnot json\n{\"x\":1} junk\n{\"b\":2}",
            "{\"a\":1}\n!not json\n!{\"x\":1} junk\n{\"b\":2}",
        ),
        case(
            "bad first line",
            "{\"x\":oops}\n{\"a\":1}\n{\"b\":2}\n",
            "!{\"x\":oops}\n{\"a\":1}\n{\"b\":2}",
        ),
        case(
            "torn lines",
            "{\"a\":1}\n{\"x\":\n{\"b\":2}\n{\"y\":\"cut\n{\"z\":1.",
            "{\"a\":1}\n!{\"x\":\n{\"b\":2}\n!{\"y\":\"cut\n!{\"z\":1.",
        ),
        case(
            "bad in firehose",
            r#"{"a":1}{"x":oops}{"b":2}"#,
            "{\"a\":1}\n!{\"x\":oops}\n{\"b\":2}",
        ),
        case(
            "bad pretty",
            "{\n \"x\": oops,\n \"y\": [\n  {\"c\":3}\n ]\n}\n{\n \"b\": 2\n}\n",
            "!{\\n \"x\": oops,\\n \"y\": [\\n  {\"c\":3}\\n ]\\n}\n{\"b\":2}",
        ),
        case(
            "bad element",
            r#"[{"a":1},{"x":oops},{"b":2}]"#,
            "{\"a\":1}\n!{\"x\":oops}\n{\"b\":2}",
        ),
        case("cut array", r#"[{"a":1},{"b":"#, "{\"a\":1}\n!!truncated"),
        case("cut trail", r#"{"Records":[{"a":1}]"#, "{\"a\":1}\n!!truncated"),
        case("not utf-8", b"{\"a\":1}\n{\"x\":\"\xe9\"}\n", "{\"a\":1}\n!{\"x\":\"\u{fffd}\"}"),
    ]
}

pub(super) fn text() -> Vec<Case> {
    let same = |text: &str| case("app.log", text, text.trim_end());
    vec![
        same("[INFO] started\n[WARN] slow\n"),
        same("[2026-01-02 03:04:05] a\n[2026-01-02 03:04:06] b\n"),
        same("[1] one\n[2] two\n"),
        same("{main} started\n{pool-1} slow\n"),
        same("{\"user\":1} logged in\n{\"user\":2} logged out\n"),
        same("started\n{\"a\":1}\nstopped\n"),
        same("2026-01-02 03:04:05,123 INFO a\n2026-01-02 03:04:06,456 INFO b\n"),
        same("Jan  2 03:04:05 host app: a,1\nJan  2 03:04:06 host app: b,2\n"),
        same("Hello, world\nGoodbye, moon\n"),
        same("INFO|started\nWARN|slow\nINFO|stopped\n"),
        same("1,2,3\n4,5,6\n"),
        same("\x1b[31mred\x1b[0m\n"),
        case("saved", "\u{feff}one\r\ntwo", "one\ntwo"),
        case("mac", "one\rtwo\r", "one\ntwo"),
        case("utf-16le", utf16("\u{feff}é😀\r\ntwo", u16::to_le_bytes), "é😀\ntwo"),
        case("utf-16be", gzip(utf16(&format!("\u{feff}{TWO}"), u16::to_be_bytes)), TWO),
        case("unmarked", utf16(TWO, u16::to_le_bytes), TWO),
        case("shift_jis", b"\x93\xfa\x96\x7b\n", "日本")
            .with(|options| options.encoding = Some(encoding_rs::SHIFT_JIS)),
        case("forced", "{\"a\":1}\nplain", "{\"a\":1}\nplain").read_as("text"),
        case("a.orc", b"ORC\x11\0\0\x0a\x06\x12\x04", "!!ORC file"),
        case("a.avro", gzip(b"Obj\x01\x04\x14avro.codec"), "!!Avro data is truncated"),
        case("a.png", b"\x89PNG\r\n\x1a\n", "!!--exclude"),
        case("a.bin", (0..=255).collect::<Vec<u8>>(), "!!binary data"),
    ]
}

pub(super) fn tables() -> Vec<Case> {
    let mut cases = vec![
        case("a.csv", "\u{feff}id,name\r\n\r\n007,Zoë\r\n,\r\n8,Al", PEOPLE),
        case("a.csv", b"id;name\n007;Zo\xeb\n8;Al\n", PEOPLE),
        case("a.txt", utf16("\u{feff}id\tname\r\n007\tZoë\r\n8\tAl\r\n", u16::to_le_bytes), PEOPLE),
        case("a.csv", "sep=;\nid;name\n007;Zoë\n8;Al\n", PEOPLE),
        case("a.csv", "Staff,\nas of today,\n,\nid,name\n007,Zoë\n8,Al\n", PEOPLE),
        case("a.csv", " id , name ,\n007,Zoë,\n8,Al,\n", PEOPLE),
        case("a.csv", "id,name\n007,Zoë,\n8,Al,\n", PEOPLE),
        case("a.csv", "id,name\n007,Zoë\nid,name\n8,Al\n", PEOPLE),
        case("a.csv.gz", gzip("\"id\",\"name\"\n\"007\",\"Zoë\"\n\"8\",\"Al\""), PEOPLE),
        case("a.csv", "a,b\n\"x,\r\n\"\"y\"\"\",\n", r#"{"a":"x,\r\n\"y\"","b":""}"#),
        case(
            "a.csv",
            "a;b\n1,5;2,5\n3,5;4\n",
            "{\"a\":\"1,5\",\"b\":\"2,5\"}\n{\"a\":\"3,5\",\"b\":\"4\"}",
        ),
        case("a.csv", ",a,a\n0,x,y\n", r#"{"_1":"0","a":"x","a_3":"y"}"#),
        case("a.csv", "id, name\n007, \"Zoë\"\n8, Al\n", PEOPLE),
        case("a.csv", "id, name\n007,\"Zoë\"\n8, Al\n", PEOPLE),
        case("a.csv", "name\nAl\n", r#"{"name":"Al"}"#),
        case("a.csv", "id,name\n", ""),
        case("a.tsv", "a\tb\n\"x\" y\t5\" disk\n", r#"{"a":"\"x\" y","b":"5\" disk"}"#),
        case(
            "a.csv",
            "id,name\n007,Zoë\n1\n1,2,3\n8,Al\n",
            &PEOPLE.replace('\n', "\n!1\n!1,2,3\n"),
        ),
        case("a.csv", "id,name\n1,\"open\n007,Zoë\n8,\"Al\"\n", &format!("!1,\"open\n{PEOPLE}")),
        case("a.csv", "1,x\n2,y\n", "{\"_1\":\"1\",\"_2\":\"x\"}\n{\"_1\":\"2\",\"_2\":\"y\"}"),
        case("a.csv", "1,x\n", r#"{"_1":"1","_2":"x"}"#)
            .with(|options| options.csv_header = CsvHeader::No),
        case("a.csv", "1,x\n2,y\n", r#"{"1":"2","x":"y"}"#)
            .with(|options| options.csv_header = CsvHeader::Yes),
        case("a.csv", "a,b;c\nx,y;z\n", "!!--csv-delimiter"),
        case("a.csv", "a,b;c\nx,y;z\n", r#"{"a,b":"x,y","c":"z"}"#)
            .with(|options| options.csv_delimiter = Some(b';')),
        case(
            "cloudfront",
            "#Version: 1.0\n#Fields: date cs(Agent)\n2026-01-02\ta b\nshort\n",
            "{\"date\":\"2026-01-02\",\"cs(Agent)\":\"a b\"}\n!short",
        ),
        case(
            "iis",
            "#Fields: a b\r\n1 -\r\n#Fields: c\r\n\"x y\"\r\n",
            "{\"a\":\"1\",\"b\":\"-\"}\n{\"c\":\"x y\"}",
        ),
    ];
    for (name, delimiter) in ["a.csv", "unnamed"]
        .into_iter()
        .flat_map(|name| [",", ";", "\t", "|"].map(|delimiter| (name, delimiter)))
    {
        let table = "id,name\n007,Zoë\n8,Al\n".replace(',', delimiter);
        cases.push(case(name, &table, PEOPLE));
        cases.push(case(name, format!("Staff report\nExported today\n\n{table}"), PEOPLE));
    }
    cases
}

pub(super) fn limits() -> Vec<Case> {
    let small = |options: &mut DecodeOptions| options.max_record_bytes = 40;
    let nested =
        |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    let mut cases = vec![
        case(
            "deep",
            format!("{}\n{}", nested(512), nested(513)),
            &format!("{}\n!{}", nested(512), nested(513)),
        ),
        case(
            "brackets",
            format!("{{\"a\":\"{}\"}}", "[".repeat(2000)),
            &format!("{{\"a\":\"{}\"}}", "[".repeat(2000)),
        ),
    ];
    for long in ["x".repeat(41), "x".repeat(9000)] {
        let around = TWO.replace('\n', "\n!(not kept)\n");
        cases.extend([
            case("text", format!("a\n{long}\nb"), "a\n!(not kept)\nb").with(small),
            case("lines", format!("{{\"a\":1}}\n{{\"x\":\"{long}\"}}\n{{\"b\":2}}\n"), &around)
                .with(small),
            case("array", format!("[{{\"a\":1}},{{\"x\":[\"]{long}\"]}},{{\"b\":2}}]"), &around)
                .with(small),
            case(
                "a.csv",
                format!("id,name\n1,{long}\n007,Zoë\n8,Al\n"),
                &format!("!(not kept)\n{PEOPLE}"),
            )
            .with(small),
        ]);
    }
    cases
}
