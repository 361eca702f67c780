//! What is guessed about a file never costs a record.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::cases::{PEOPLE, case};
use super::{Case, decode};
use crate::format::{CsvHeader, DecodeOptions, Decoder, Format, SkippedLines, Step};

/// Rows of cells between `|`, as records with these keys, or with `_1`, `_2` if there are none.
fn records(names: &str, rows: &[&str]) -> String {
    let names: Vec<_> = names.split_whitespace().collect();
    let record = |row: &&str| {
        let members = row.split('|').enumerate().map(|(at, cell)| {
            let name = names.get(at).map_or(format!("_{}", at + 1), ToString::to_string);
            format!("{}:{}", Value::from(name), Value::from(cell))
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    };
    rows.iter().map(record).collect::<Vec<_>>().join("\n")
}

pub(super) fn tables() -> Vec<Case> {
    let table = |text: &str, names: &str, rows: &[&str]| case("a.csv", text, &records(names, rows));
    let numbered =
        |text: &str| table(text, "", &text.replace(',', "|").lines().collect::<Vec<_>>());
    let titled = |title: &str| {
        table(&format!("{title}name,amt\nbo,41\nal,22\n"), "name amt", &["bo|41", "al|22"])
    };
    let doubtful = |text: &str| case("a.csv", text, "!!--csv-header");
    let columns = |options: &mut DecodeOptions| {
        options.csv_columns = Some(["id", "name"].map(String::from).into())
    };
    let escape = |options: &mut DecodeOptions| options.csv_escape = Some(b'\\');
    let spark = r#"id,note
1,"{\"a\":1,\"b\":\"c\\d\"}"
2,C:\tmp
"#;
    let unescaped = [r#"1|{"a":1,"b":"c\d"}"#, r"2|C:\tmp"];
    let late = format!("id,note\n{}2,\"say \\\"hi\\\"\"\n", "1,a\n".repeat(150));
    let wide = |prefix: &str, delimiter| {
        (0..9000).map(|at| format!("{prefix}{at}")).collect::<Vec<_>>().join(delimiter)
    };
    let wide_record = records(&wide("a_long_name_", " "), &[&wide("", "|")]);
    vec![
        numbered("media,a.jpg,e4d909c290d0fb1c\nmedia,b.png,9e107d9d372bb682\n"),
        numbered("NULL,5,2026-01-02\n3,6,2026-01-03\n"),
        numbered("beef,5\n1234,6\n"),
        numbered("a@b.example,Al\nc@d.example,Bo\n"),
        numbered("Al,true\nBo,false\n"),
        numbered("media,5120,2026-01-02\n"),
        numbered("D,plays,9\nI,songs,7,first,en,x\nU,users,3,ana\n"),
        table("1,5;2,5\n3,5;4,5\n", "", &["1,5|2,5", "3,5|4,5"]),
        titled("Sales report, January\n\n"),
        titled("Account:,Checking\nPeriod:,January\n\n"),
        titled("# exported\n# by x, y\n"),
        titled("# made by tool v1, 2026-01-02\n"),
        case("a.csv", "# name,amt\nbo,41\n", r##"{"# name":"bo","amt":"41"}"##),
        table("name,amt\n\nal,none\nbo,41\n", "name amt", &["al|none", "bo|41"]),
        doubtful("user,role\nal,admin\n\nuser,role,team,age\nc,x,a,1\nd,y,b,2\ne,z,c,3\n"),
        doubtful("pending,5\n7,6\n"),
        doubtful("Al,-\nBo,5\n"),
        doubtful("user-1,red\nuser-2,blue\n"),
        doubtful("region,2024,2025\nNorth,5,7\n"),
        doubtful("web-a,,ok\ndb-a,0,fail\ndb-b,1,fail\n"),
        doubtful("al,Jan 5 2024\nbo,Feb 6 2024\n"),
        doubtful("al,/home/al\nbo,/home/bo\n"),
        doubtful("name,city,,\nbo,Paris,x,y\nal,Rome,p,q\n"),
        doubtful("1001,,,\nbo,n/a,pending,x\n1002,5,7,y\n1003,6,8,z\n"),
        table("name,city,,\nbo,Paris,x,y\n", "name city", &["bo|Paris|x|y"])
            .with(|options| options.csv_header = CsvHeader::Yes),
        table("count,25%,50%\n1,5,7\n", "count 25% 50%", &["1|5|7"]),
        table("id,2022,2023\n1,1950,7\n", "id 2022 2023", &["1|1950|7"]),
        case(
            "no-ending",
            "id,day,Q1\n1,2026-01-02,Q2\n",
            &records("id day Q1", &["1|2026-01-02|Q2"]),
        ),
        case(
            "a.csv",
            "Customer Phone Number\n555 123 4567\n",
            r#"{"Customer Phone Number":"555 123 4567"}"#,
        ),
        case("a.log", "#Fields: a cs(b,c)\n1 2\n", &records("a cs(b,c)", &["1|2"])),
        table("id,2024,2025\n1,5,7\n", "id 2024 2025", &["1|5|7"]),
        table("id,0,1,2\n7,5,6,7\n", "id 0 1 2", &["7|5|6|7"]),
        table("id,unknown\n1,5\n", "id unknown", &["1|5"]),
        table("name,city\nAl,Rome\n", "name city", &["Al|Rome"]),
        table(
            "day ms agent\n2026-01-02 5 \"a, b\"\n2026-01-03 6 c\n",
            "day ms agent",
            &["2026-01-02|5|a, b", "2026-01-03|6|c"],
        ),
        table(
            "  pid   ms  name\n    1    5  init\n  \n  234   16  sh\n",
            "pid ms name",
            &["1|5|init", "234|16|sh"],
        ),
        case("a.csv", "date of birth\n1 May 1990\n", r#"{"date of birth":"1 May 1990"}"#),
        case("a.csv", "007,Zoë\n8,Al\n", PEOPLE).with(columns),
        case("no-ending", "id;name\n007;Zoë\n8;Al\n", PEOPLE).with(columns),
        case("a.csv", "a,b\n007,Zoë\n8,Al\n", PEOPLE)
            .with(columns)
            .with(|options| options.csv_header = CsvHeader::Yes),
        case("a.log", "plain\ntext, mostly\n", "plain\ntext, mostly").with(columns),
        table(spark, "id note", &unescaped),
        table(spark, "id note", &unescaped).with(escape),
        table("id,note\n1,\"say \\\"hi\\\"\"\n", "id note", &["1|say \"hi\""]),
        table("id,note\n1,a\\,b\\\nc\n", "id note", &["1|a,b\nc"]).with(escape),
        table("id,dir\n1,\"C:\\tmp\\\"\n", "id dir", &["1|C:\\tmp\\"]),
        case(
            "a.csv",
            &late,
            &format!("{}\n!2,\"say \\\"hi\\\"\"", records("id note", &["1|a"; 150])),
        ),
        case("a.csv", format!("{}\n{}\n", wide("a_long_name_", ","), wide("", ",")), &wide_record),
        case(
            "wide",
            format!("#Fields: {}\n{}\n", wide("a_long_name_", " "), wide("", " ")),
            &wide_record,
        ),
        case("a.csv", "a,".repeat(60_000), "!!more than 50000 columns"),
        case("mail.log", "#Version: 1\n#Fields: id,name\n007,Zoë\n8,\"Al\"\n", PEOPLE),
        case("mail.log", "#Fields: a;b\n1;\"x;y\"\n", &records("a b", &["1|x;y"])),
        case(
            "conn.log",
            "#separator \\x09\n#path\tconn\n#fields\tts\tid.orig_h\n#types\ttime\taddr\n1.5\t\"a b\n#close\t2026\n",
            &records("ts id.orig_h", &["1.5|\"a b"]),
        ),
    ]
}

pub(super) fn logs() -> Vec<Case> {
    let same = |text: &str| case("activity", text, text.trim_end());
    let entries = |text: &str, expected: &str| {
        case("a.log", text, expected).with(|options| {
            (options.multiline_start, options.max_record_bytes) = (r"^\d:".parse().ok(), 20)
        })
    };
    vec![
        same(
            "'2026-01-02T03:04:05Z UTC' LOG: INSERT INTO t\n(id, sku, amount) VALUES\n(1, 'a', 1.5),\n(2, 'b', 2.5),\n(3, 'c', 3.5)\n",
        ),
        same("2026-01-02 03:04:05 dumping\nid,name\n1,a\n2,b\n"),
        same("id,name\n1,a\n2,b\n3,c\nINFO done\n"),
        same("INFO|main|started\nWARN|pool|slow\n"),
        same("version srcaddr bytes\n2 10.0.0.1 5\n"),
        entries("before\n1: a\r\n\tat b\n\n\tat c\n\n2: d", "before\n1: a⏎\tat b⏎⏎\tat c\n2: d"),
        entries(
            &format!("1: a\n{}2: b\n3: {}\nmore\n4: c\n", "more\n".repeat(9), "x".repeat(99)),
            "!(not kept)\n2: b\n!(not kept)\n4: c",
        ),
    ]
}

pub(super) fn binary() -> Vec<Case> {
    let line =
        "a line of text that is long enough to outweigh the few bytes of binary data around it. "
            .repeat(2);
    let field = |tag: u8| [&[tag, 0x80 | line.len() as u8, 1], line.as_bytes()].concat();
    let probed = format!("{line}{line}\n\x16\x03\x01\0\x05\n{line}{line}");
    vec![
        case("protobuf", [field(0x0a), field(0x0a)].concat(), "!!binary data"),
        case("fields", [field(0x12), field(0x1a), field(0x22)].concat(), "!!binary data"),
        case(
            "msgpack",
            [b"\x92\xd9\xae", line.as_bytes(), b"\xd9\xae", line.as_bytes()].concat(),
            "!!binary data",
        ),
        case(
            "a.csv",
            [&b"id,note\n"[..], &[b"1,\xe9", line.as_bytes(), b"\0\n"].concat().repeat(2)].concat(),
            &records("id note", &[format!("1|é{line}\0").as_str(); 2]),
        ),
        case("probed.log", &probed, &probed),
        case("hive", "1\x01a\x02b\n2\x01c\x03d", "1\x01a\x02b\n2\x01c\x03d"),
    ]
}

#[test]
fn each_line_that_is_left_out_is_counted() {
    for (name, text, [titles, headers, comments, blank]) in [
        (
            "a.csv",
            "Staff\r\nas of today\r\n\r\nid,name\r\n1,a\r\n\r\n,\r\nid,name\r\n2,b\r\n",
            [2, 1, 0, 3],
        ),
        ("a.log", "#Version: 1\n#Fields: a b\n1 2\n\n#End\n", [0, 0, 2, 1]),
        ("a.log", "one\n\n\ntwo\n", [0, 0, 0, 2]),
    ] {
        let mut decoder = Decoder::new(Arc::default(), Format::Auto, name);
        decoder.feed(text.as_bytes());
        decoder.finish();
        let mut skipped = SkippedLines::default();
        while let Ok(Step::Records(decoded)) = decoder.step(16) {
            skipped += decoded.skipped;
        }
        assert_eq!(skipped, SkippedLines { titles, headers, comments, blank }, "{text}");
    }
}

/// Columns of the first six kinds hold data that no name looks like.
fn cell(kind: u8, random: &mut Rng) -> String {
    let word = |random: &mut Rng| {
        random.choice(["red", "green", "Allowed", "north", "New York", "STANDARD"]).unwrap()
    };
    match kind {
        0 => random.u32(..100_000).to_string(),
        1 => format!("{:.2}", random.f64() * 500.0 - 100.0),
        2 => format!("2026-01-{:02}T03:04:{:02}Z", random.u8(1..29), random.u8(..60)),
        3 => format!("10.0.{}.{}", random.u8(..), random.u8(..)),
        4 => format!("{:032x}", random.u128(..)),
        5 => format!("user{}@a.example", random.u8(..)),
        6 => format!("photos/{}.jpg", word(random)),
        _ => word(random).into(),
    }
}

fn rows(random: &mut Rng) -> Vec<Vec<String>> {
    let mut kinds = vec![random.u8(..6), random.u8(..6)];
    kinds.extend((0..random.usize(..6)).map(|_| random.u8(..8)));
    random.shuffle(&mut kinds);
    (0..random.usize(2..12))
        .map(|_| kinds.iter().map(|kind| cell(*kind, random)).collect())
        .collect()
}

fn read(name: &'static str, text: &str) -> Vec<String> {
    decode(&case(name, "", ""), text.as_bytes(), || 1 << 16)
}

fn cells_of(record: &str) -> Vec<String> {
    let mut cells = Vec::new();
    crate::format::each_member(record, |_, value| cells.push(value.trim_matches('"').into()))
        .expect(record);
    cells
}

#[test]
fn no_row_of_a_table_without_a_header_is_lost_or_made_into_keys() {
    let (mut random, mut refused) = (Rng::with_seed(4), 0);
    for _ in 0..3000 {
        let mut rows = rows(&mut random);
        let (row, column) = (random.usize(..2), random.usize(..rows[0].len()));
        match random.u8(..4) {
            0 => {
                rows[row][column] = random
                    .choice(["NULL", "-", "", "n/a", "deadbeef", "ff", "pending"])
                    .unwrap()
                    .into()
            }
            1 => rows[row].truncate(column + 1),
            _ => {}
        }
        let delimiter = random.choice([",", ";", "\t", "|"]).unwrap();
        let lines: Vec<_> = rows.iter().map(|row| row.join(delimiter)).collect();
        let text = lines.join("\n");
        match &read("a.csv", &text)[..] {
            [error] if error.contains("`--csv-") => refused += 1,
            records => assert_eq!(
                Vec::from_iter(records.iter().map(|record| cells_of(record))),
                rows,
                "{text}"
            ),
        }
        assert_eq!(read("no-ending", &text), lines, "{text}");
    }
    assert!(refused < 150, "{refused} were refused");
}

#[test]
fn a_table_with_a_header_gives_all_its_rows() {
    let mut random = Rng::with_seed(5);
    for _ in 0..2000 {
        let rows = rows(&mut random);
        let mut names =
            ["id", "Time", "client ip", "a", "size_2", "user.email", "cost (USD)", "add"];
        random.shuffle(&mut names);
        let delimiter = random.choice([",", ";", "\t", "|"]).unwrap();
        let lines: Vec<_> = rows.iter().map(|row| row.join(delimiter)).collect();
        let title = random
            .choice(["", "", "Report\n", "Report\nExported 2026-01-02 03:04:05\n\n"])
            .unwrap();
        let text =
            format!("{title}{}\n{}", names[..rows[0].len()].join(delimiter), lines.join("\n"));
        for name in ["a.csv", "no-ending"] {
            assert_eq!(
                Vec::from_iter(read(name, &text).iter().map(|record| cells_of(record))),
                rows,
                "{text}"
            );
        }
    }
}

#[test]
fn a_log_stays_text_whatever_it_quotes() {
    let mut random = Rng::with_seed(6);
    for _ in 0..2000 {
        let start = random
            .choice([
                "2026-01-02 03:04:05,120 INFO",
                "[2026-01-02T03:04:05Z]",
                "Jan  2 03:04:05 host",
                "WARN",
                "10.0.0.1 - -",
            ])
            .unwrap();
        let mut lines = Vec::new();
        for _ in 0..random.usize(1..4) {
            let message = random
                .choice(["started", "got a, b, c", "INSERT INTO t", "a|b", "x=1;y=2"])
                .unwrap();
            lines.extend((0..random.usize(1..4)).map(|_| format!("{start} {message}")));
            let (rows, delimiter) = (rows(&mut random), random.choice([",", ", ", "\t"]).unwrap());
            lines.extend(random.bool().then(|| {
                ["id", "sku", "price", "a", "b", "c", "d"][..rows[0].len()].join(delimiter)
            }));
            lines.extend(rows.iter().map(|row| row.join(delimiter)));
        }
        assert_eq!(read("no-ending", &lines.join("\n")), lines);
    }
}
