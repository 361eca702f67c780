use arrow::datatypes::Fields;
use serde_json::{Value, json};

use super::*;
use crate::format::Decoded;
use crate::format::arrow_json::RowWriter;

fn schema(declaration: &str, unknown: UnknownFields) -> Schema {
    let fields = read_declaration(declaration).unwrap_or_else(|_| Fields::empty());
    let (ignores_case, column_name) = (!fields.is_empty(), |name: &str| Some(name.into()));
    Schema::new(&fields, Rules { unknown, ignores_case, column_name })
}

/// The columns of the records' file, and what it holds of each record or why it lacks that.
fn file(schema: &Schema, records: &[&str]) -> (String, Vec<String>) {
    let parsed = schema.parse(records.iter().map(|record| record.as_bytes()));
    let columns = schema.settle();
    let mut arrays = Arrays::new(&columns, 0..columns.fields().len());
    for (record, row) in records.iter().zip(parsed.rows.iter()).filter(|(_, row)| !row.is_empty()) {
        assert!(columns.fits(row));
        arrays.push(record.as_bytes(), row);
    }
    let mut decoded = Decoded::new(0, 1 << 20);
    RowWriter::new(usize::MAX).push_rows(&arrays.take().unwrap(), 0, &mut decoded).unwrap();
    let rows = decoded.batch.records.iter();
    let mut rows: Vec<String> = rows.map(|row| String::from_utf8_lossy(row).into()).collect();
    parsed.misfits.iter().for_each(|(position, misfit)| rows.insert(*position, misfit.to_string()));
    (declaration_of(columns.fields().iter().map(AsRef::as_ref)), rows)
}

/// What a column of that type makes of the value. `None` if it is rejected.
fn converted(kind: &str, value: &str) -> Option<String> {
    let schema = schema(&format!("v {kind}"), UnknownFields::Reject);
    let row = file(&schema, &[&format!(r#"{{"v":{value}}}"#)]).1.remove(0);
    assert!(row.starts_with('{') || row.starts_with("`v"), "{row}");
    Some(row.strip_prefix(r#"{"v":"#)?.strip_suffix('}')?.into())
}

#[test]
fn a_declared_column_converts_what_has_one_meaning_and_rejects_the_rest() {
    const TIME: Option<&str> = Some(r#""2026-01-02T03:04:05""#);
    for (kind, value, stored) in [
        ("tinyint", "127", Some("127")),
        ("tinyint", "128", None),
        ("int", r#"" -12 ""#, Some("-12")),
        ("int", "1e3", Some("1000")),
        ("int", "1.5", None),
        ("int", "true", None),
        ("int", r#""""#, Some("null")),
        ("bigint", "9223372036854775808", None),
        ("float", "1e39", None),
        ("double", "1e999", None),
        ("double", r#""1.5""#, Some("1.5")),
        ("double", r#""n/a""#, None),
        ("decimal(5,2)", "1.005", Some("1.01")),
        ("decimal(5,2)", "1000", None),
        ("boolean", r#""No""#, Some("false")),
        ("boolean", "2", None),
        ("string", r#""a\n\u00e9""#, Some(r#""a\né""#)),
        ("string", r#""\ud800""#, None),
        ("string", r#"{"a":[1]}"#, Some(r#""{\"a\":[1]}""#)),
        ("date", r#""2026-01-02""#, Some(r#""2026-01-02""#)),
        ("date", "20455", Some(r#""2026-01-02""#)),
        ("date", r#""2026""#, None),
        ("date", r#""202601""#, None),
        ("timestamp", r#""2026-01-02T05:04:05+02:00""#, TIME),
        ("timestamp", r#""2026-01-02 03:04:05""#, TIME),
        ("timestamp", r#""02/Jan/2026:03:04:05 +0000""#, TIME),
        ("timestamp", "1767323045", TIME),
        ("timestamp", r#""1767323045""#, TIME),
        ("timestamp", "1767323045000", TIME),
        ("timestamp", "1767323045000000", TIME),
        ("timestamp", "1767323045000000000", TIME),
        ("timestamp", r#""20260102""#, None),
        ("timestamp", "20260102", None),
        ("timestamp", r#""2026""#, None),
        ("timestamp", r#""2026010203""#, None),
        ("timestamp", r#""202601020304""#, None),
        ("timestamp", "202601020304", None),
        ("timestamp", r#""946684800""#, Some(r#""2000-01-01T00:00:00""#)),
        ("timestamp", "20260102030405", None),
        ("timestamp", r#""NaN""#, None),
        ("timestamp", r#""01/02/2026""#, None),
        ("array<int>", "[1,null,2]", Some("[1,null,2]")),
        ("array<int>", "1", None),
        ("map<string,array<int>>", r#"{"a":[],"b":null}"#, Some(r#"{"a":[],"b":null}"#)),
        ("map<int,int>", r#"{"":1}"#, None),
        ("struct<a:int,B:int>", r#"{"b":1}"#, Some(r#"{"a":null,"B":1}"#)),
        ("struct<a:int>", r#"{"c":1}"#, None),
    ] {
        assert_eq!(converted(kind, value).as_deref(), stored, "{value} as {kind}");
    }
}

#[test]
fn types_widen_until_the_first_file_and_then_only_columns_are_added() {
    let schema = schema("", UnknownFields::Add);
    let first = [
        r#"{"n":1,"id":9007199254740993,"hash":1,"none":null,"list":[],"object":{}}"#,
        r#"{"n":1.5,"hash":18446744073709551615,"mixed":[1,"a"],"time":"2026-01-02"}"#,
        r#"{"id":0.5,"unseen":1}"#,
        r#"{"n":"1"}"#,
        r#"{"n":9007199254740993}"#,
    ];
    let (columns, rows) = file(&schema, &first);
    assert_eq!(
        columns,
        "n double, id bigint, hash decimal(38,0), list array<string>, object map<string,string>, \
         mixed array<string>, time string"
    );
    assert!(
        rows[0].starts_with(r#"{"n":1.0,"id":9007199254740993,"hash":1,"list":[],"object":{}"#)
    );
    assert!(
        rows[2].starts_with("`id` does not hold")
            && rows[3..].iter().all(|row| row.starts_with("`n`"))
    );

    let (wider, rows) = file(&schema, &[r#"{"new":{"a":1},"object":{"b":2}}"#, r#"{"id":1.5}"#]);
    assert_eq!(wider, columns + ", new struct<a:bigint>");
    assert!(rows[0].contains(r#""object":{"b":"2"}"#) && rows[1].starts_with("`id`"));
}

#[test]
fn a_name_is_told_from_one_that_differs_in_any_byte_and_a_value_of_any_length_is_whole() {
    for (length, at) in (1..40).flat_map(|length| (0..length).map(move |at| (length, at))) {
        let (name, mut other) = ("a".repeat(length), "a".repeat(length));
        other.replace_range(at..=at, "b");
        let rest = format!(r#""rest":{}"#, "9".repeat(length.min(18)));
        let records = [&name, &other].map(|name| format!(r#"{{"{name}":"{other}",{rest}}}"#));
        let (_, rows) = file(&schema("", UnknownFields::Add), &[&records[0], &records[1]]);
        let parsed = |text: &String| without_nulls(serde_json::from_str(text).unwrap());
        assert!(rows.iter().map(parsed).eq(records.iter().map(parsed)), "{rows:?}");
    }
}

#[test]
fn fields_that_are_left_out_are_counted_by_their_paths() {
    let schema = schema("a int, b array<struct<c:int>>", UnknownFields::Drop);
    let records = [r#"{"a":1,"A":2,"b":[{"d":1},{"d":2}],"e":null}"#, r#"{"f":1,"a":"x"}"#];
    let parsed = schema.parse(records.iter().map(|record| record.as_bytes()));
    assert_eq!(json!(parsed.dropped), json!({"A": 1, "b[].d": 2}));
}

#[test]
fn no_record_can_make_the_schema_boundless() {
    let schema = schema("", UnknownFields::Add);
    let wide: serde_json::Map<_, _> = (0..1001).map(|key| (key.to_string(), json!(1))).collect();
    let deep = format!(r#"{{"a":{}1{}}}"#, "[".repeat(10_000), "]".repeat(10_000));
    let long: serde_json::Map<_, _> =
        (0..600).map(|key| (format!("{key:0250}"), json!(1))).collect();
    let (wide, long) = (json!(wide).to_string(), json!({"b": long}).to_string());
    let (columns, rows) = file(&schema, &["{}", &wide, &long, &deep, "[1]", "{"]);
    assert_eq!(columns, format!("a {}string{}", "array<".repeat(15), ">".repeat(15)));
    for (row, start) in
        rows.iter().zip(["it has no", "its fields", "its fields", "{", "it is no", "it is no"])
    {
        assert!(row.starts_with(start), "{row:.99}");
    }
}

/// Its name says which type a field has, so that no two records conflict.
fn random_value(random: &mut fastrand::Rng, name: &str, depth: usize) -> Value {
    match name.as_bytes()[0] {
        _ if random.u8(..8) == 0 => Value::Null,
        b'i' => random.i64(..).into(),
        b'b' => random.bool().into(),
        b'f' => (f64::from(random.i32(..)) + 0.25).into(),
        b'l' => (0..random.usize(..4)).map(|_| random_value(random, &name[1..], depth)).collect(),
        b'o' => {
            let mut names = ["i", "b", "f", "s", "ls", "lli", "o", "lo"];
            let names = &mut names[..if depth < 2 { 8 } else { 6 }];
            random.shuffle(names);
            let names = &names[..random.usize(1..names.len())];
            names.iter().map(|name| (*name, random_value(random, name, depth + 1))).collect()
        }
        _ => (0..random.usize(..20)).map(|_| random.char('\0'..'ő')).collect::<String>().into(),
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(members) => (members.into_iter().filter(|(_, value)| !value.is_null()))
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        other => other,
    }
}

#[test]
fn any_records_of_agreeing_types_come_back_as_they_were() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let values = (0..30).map(|_| json!({"s": "", "o": random_value(&mut random, "o", 0)}));
        let values: Vec<_> = values.collect();
        let records: Vec<_> = values.iter().map(|value| format!("{value:#}")).collect();
        let records: Vec<_> = records.iter().map(String::as_str).collect();
        for (row, value) in file(&schema("", UnknownFields::Add), &records).1.iter().zip(values) {
            let row = serde_json::from_str(row).unwrap_or_else(|_| panic!("{seed}: {row}"));
            assert_eq!(without_nulls(row), without_nulls(value), "{seed}");
        }
    }
}

#[test]
fn a_declaration_is_read_as_people_write_it() {
    let clean = "id bigint, `a b` struct<X:decimal(5,2),`y,z`:map<string,int>>";
    for text in [
        clean,
        "(\r\n  id BIGINT, -- the key\r\n  \"a b\" STRUCT<\r\n X: decimal(5, 2),\r\n `y,z`: map<string, int>>,\r\n)",
        "# columns\nid\tlong\n\n`a b` struct<X:decimal(5,2),`y,z`:map<varchar(3),integer>>\n",
    ] {
        let fields = read_declaration(text).unwrap();
        assert_eq!(declaration_of(fields.iter().map(AsRef::as_ref)), clean);
    }
    for text in ["", "id", "id number", "a int, a int", r#"{"id": "int"}"#, "a array<int"] {
        assert!(read_declaration(text).is_err(), "{text}");
    }
}

#[test]
fn a_declaration_as_people_write_it_gives_the_same_columns() {
    let plain = read_declaration("id bigint\ntags array<string>").unwrap();
    for text in [
        "id: bigint\r\ntags : array<string>",
        "'id' bigint, \"tags\": \"array<string>\";",
        "/* two,\n columns */ id bigint // the key\n`tags` array<string> COMMENT 'a, b -- it''s'",
        "CREATE EXTERNAL TABLE IF NOT EXISTS `db`.web (\n id bigint,\n tags array<string>\n)\nSTORED AS PARQUET\nLOCATION 's3://a/b';",
    ] {
        assert_eq!(read_declaration(text).as_ref(), Ok(&plain), "{text}");
    }
    for (text, cure) in [
        ("id bigint NOT NULL", "remove it"),
        ("CREATE TABLE t (id int) PARTITIONED BY (day string)", "only the list"),
    ] {
        assert!(read_declaration(text).unwrap_err().contains(cure), "{text}");
    }
}
