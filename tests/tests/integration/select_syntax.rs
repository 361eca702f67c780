//! What the default dialect takes from Athena and S3 Select, what it keeps, and files that could be misread.

use futures::TryStreamExt;
use penstock::{Dialect, SelectEvent};
use penstock_tests::process::Workspace;
use penstock_tests::servers::python;
use penstock_tests::simulator::Simulator;
use penstock_tests::simulator::glue::table;
use serde_json::json;

use crate::block_on;

const ORDERS: &str = r#"{"id":1,"at":"2026-01-04T23:30:00Z","note":null,"items":[{"Sku":"hat","qty":2},{"Sku":"cap","qty":1}],"body":"{\"op\":\"Put\"}"}
{"id":2,"at":"2026-03-01T00:00:00Z","items":[],"body":"oops"}
{"id":3,"at":"2026-03-02T00:00:00Z","note":"late","items":[{"Sku":"bag","qty":5}]}
"#;

/// The rows as CSV, without the header and with ` | ` between them.
#[track_caller]
fn answer(workspace: &Workspace, sql: &str, flags: &str) -> String {
    let run = workspace
        .start_with(&format!("select --output csv {flags}"), |command| command.arg(sql))
        .wait();
    assert_eq!(run.status, Some(0), "{sql}: {}", run.stderr);
    run.lines()[1..].join(" | ")
}

fn orders() -> Workspace {
    let workspace = Workspace::offline();
    workspace.write("in/orders.json", ORDERS);
    workspace
}

#[test]
fn both_dialects_have_athenas_functions_and_s3_selects_spellings() {
    let workspace = orders();
    for (sql, expected) in [
        (
            "SELECT id, item.sku FROM s3object CROSS JOIN UNNEST(items) AS t (item) ORDER BY 2",
            "3,bag | 1,cap | 1,hat",
        ),
        ("SELECT items[1].sku FROM s3object WHERE id = 3", "bag"),
        ("SELECT DISTINCT regexp_extract(\"$path\", '[^/]+$') FROM s3object", "orders.json"),
        (
            "SELECT json_extract_scalar(body, '$.op'), try(json_parse(body)) IS NULL FROM s3object WHERE id < 3",
            "Put,false | ,true",
        ),
        (
            "SELECT count_if(id > 1), approx_percentile(id, 0.5), max_by(note, id) FROM s3object",
            "2,2,late",
        ),
        (
            "SELECT if(id = 1, url_extract_host('http://a.example/b')) FROM s3object WHERE id = 1",
            "a.example",
        ),
        (
            "SELECT reduce(transform(items, i -> i.qty * id), 0, (a, b) -> a + b, a -> a) FROM s3object",
            "3 | 0 | 15",
        ),
        ("SELECT format_datetime(date_parse('04/Jan/26', '%d/%b/%y'), 'yyyy-MM')", "2026-01"),
        (
            "SELECT element_at(map_filter(map(ARRAY['a', 'b'], ARRAY[1, 2]), (k, v) -> v > 1), 'b') IS NOT NULL",
            "true",
        ),
        ("SELECT s.id FROM S3Object[*] s WHERE s.note IS MISSING", "2"),
        ("SELECT s.id FROM S3Object s WHERE s.note IS NOT MISSING", "1 | 3"),
        ("SELECT i.sku FROM S3Object[*].items[*] i WHERE i.qty > 1 ORDER BY 1", "bag | hat"),
        ("SELECT s.items[0].sku FROM S3Object[*] s WHERE s.id = 1", "hat"),
        ("SELECT qty FROM S3Object[*].items[*].qty ORDER BY 1", "1 | 2 | 5"),
        ("SELECT s.id FROM S3Object s WHERE (s.note) IS MISSING", "2"),
        (
            "SELECT DATE_DIFF(day, TO_TIMESTAMP(substr(s.at, 1, 11)), TO_TIMESTAMP('2026-02T')) FROM S3Object[*] s LIMIT 1",
            "28",
        ),
        (
            "SELECT TO_STRING(DATE_ADD(day, 28, TO_TIMESTAMP(s.at)), 'MMMM d, y') FROM S3Object s LIMIT 1",
            "\"February 1, 2026\"",
        ),
        (
            "SELECT DATE_DIFF(month, TO_TIMESTAMP('2010-01-01T'), TO_TIMESTAMP('2011-02-01T00:00Z'))",
            "13",
        ),
    ] {
        for dialect in ["default", "athena"] {
            let flags = format!("--from in --dialect {dialect}");
            assert_eq!(answer(&workspace, sql, &flags), expected, "{sql} in {dialect}");
        }
    }
}

#[test]
fn the_manual_says_how_each_dialect_answers() {
    let (workspace, manual) = (Workspace::offline(), include_str!("../../../docs/sql.md"));
    let rows = manual.lines().skip_while(|line| !line.starts_with("| Expression |")).skip(2);
    let rows: Vec<_> = rows.take_while(|line| line.starts_with('|')).collect();
    assert!(rows.len() >= 10);
    for row in rows {
        let cells: Vec<_> =
            row.split(" | ").map(|cell| cell.trim_matches(['|', ' ', '`'])).collect();
        for (dialect, expected) in [("default", cells[1]), ("athena", cells[2])] {
            let sql = format!("SELECT {} AS it", cells[0]);
            let run = workspace
                .start_with(&format!("select --dialect {dialect}"), |command| command.arg(&sql))
                .wait();
            let got = run
                .lines()
                .pop()
                .map_or("an error".into(), |line| line[6..line.len() - 1].replace('"', "'"));
            assert_eq!(got, expected, "{sql} in {dialect}: {}", run.stderr);
        }
    }
}

#[test]
fn what_is_not_supported_is_refused_in_words() {
    let workspace = orders();
    for (sql, words) in [
        ("SELECT murmur3(note) FROM s3object", "murmur3"),
        ("SELECT * FROM s3object TABLESAMPLE BERNOULLI (10)", "TABLESAMPLE"),
        ("SELECT id FROM s3object WHERE note COLLATE x = 'a'", "COLLATE"),
        ("SELECT s.items.sku FROM s3object s", "use UNNEST"),
        ("SELECT s.body.op FROM s3object s", "use `json_extract_scalar`"),
        ("SELECT $path FROM s3object", "double quotes"),
        ("SELECT id FROM s3object WHERE note = \"Late\"", "single ones for text"),
        ("SELECT id FROM s3object WHERE id LIKE '5%'", "CAST(… AS varchar) LIKE"),
        ("SELECT a.\"$path\" FROM s3object a NATURAL JOIN s3object b", "NATURAL JOIN"),
        (
            "SELECT max_by(1, max_by(1, max_by(1, max_by(1, max_by(1, 1)))))",
            "too many other aggregates",
        ),
        ("SELECT items[1].price FROM s3object", "no member `price`"),
        ("SELECT * FROM s3object CROSS JOIN UNNEST(id) AS t (n)", "UNNEST takes an array or a map"),
        ("SELECT url_extract_host(id) FROM s3object", "`url_extract_host` can't take (bigint)"),
    ] {
        for dialect in ["default", "athena"] {
            let run = workspace
                .start_with(&format!("select --from in --dialect {dialect}"), |command| {
                    command.arg(sql)
                })
                .wait();
            assert!(!run.exits(2).says(&[words]).stderr.contains(['{', '}']), "{sql}");
        }
    }
    (workspace.with("PENSTOCK_DIALECT", "trino").run("select 'SELECT 1'").exits(2))
        .says(&["PENSTOCK_DIALECT", "`athena`"]);
}

#[test]
fn the_library_takes_a_dialect() {
    let simulator = Simulator::start(7);
    block_on(async {
        let table = simulator.host().await.build().unwrap().table("glue://default/t").unwrap();
        for (dialect, expected) in
            [(Dialect::Default, r#"{"n":2}"#), (Dialect::Athena, r#"{"n":3}"#)]
        {
            let selection = table
                .clone()
                .with_dialect(dialect)
                .select("SELECT CAST(2.7 AS integer) AS n")
                .await;
            let events: Vec<_> = selection.unwrap().try_collect().await.unwrap();
            assert!(events.iter().any(
                |event| matches!(event, SelectEvent::Rows(rows) if rows.iter().eq([expected]))
            ));
        }
    });
}

#[test]
fn a_grok_table_finds_its_columns_by_name_or_position() {
    let simulator = Simulator::start(7);
    let parameters = json!({"input.format": "%{IP:ip} %{LEVEL:level} %{NUMBER:took}", "input.grokCustomPatterns": "LEVEL (INFO|WARN)"});
    simulator.add_table(
        table("t", "took double, level string, ip string", "", "GrokSerDe", parameters),
        Vec::new(),
    );
    simulator.put("t/a", "10.0.0.1 WARN 1.5\nother\n");
    assert_eq!(answer(&simulator.workspace(), "SELECT * FROM t", ""), "1.5,WARN,10.0.0.1 | ,,");
    let named = r#"select 'SELECT ip FROM "AwsDataCatalog"."default"."t"'"#;
    simulator.workspace().run(named).exits(0).says(&["t/a", "does not match `input.format`"]);
    // Athena matches columns by position. Its guide has `HOST`, and the space after the colon.
    let parameters = json!({"input.format": "%{HOST: from} (?<word>\\w+) %{NUMBER:took}"});
    simulator.add_table(
        table("t", "a string, b string, c double", "", "GrokSerDe", parameters),
        Vec::new(),
    );
    assert_eq!(
        answer(&simulator.workspace(), "SELECT c, a, b FROM t LIMIT 1", ""),
        "1.5,10.0.0.1,WARN"
    );
    let parameters = json!({"input.format": "%{A:a}", "input.grokCustomPatterns": "A %{A}%{A}"});
    simulator.add_table(table("t", "a string", "", "GrokSerDe", parameters), Vec::new());
    simulator.workspace().run("select 'SELECT * FROM t'").exits(1).says(&["holds itself"]);
    simulator.add_table(
        table("t", "a string", "", "RegexSerDe", json!({"input.regex": "(a"})),
        Vec::new(),
    );
    simulator.workspace().run("select 'SELECT * FROM t'").exits(1).says(&["`input.regex`"]);
}

#[test]
fn null_markers_leave_a_csv_column_numeric() {
    let workspace = Workspace::offline();
    workspace
        .write("a.csv", "price,country,size\n9.50,NA,1\nNULL,DE,2\n1340.00,NULL,big\nn/a,US,3\n");
    assert_eq!(
        answer(
            &workspace,
            "SELECT max(price), count(price), count(country) FROM s3object",
            "--from a.csv"
        ),
        "1340.0,2,4"
    );
    workspace
        .run("select 'SELECT max(size) FROM s3object' --from a.csv")
        .exits(0)
        .says(&["`size` is read as text", "big"]);
    workspace.write("b.csv", "name;amount\nann;1200,5\nbo;30,25\ncy;4\n");
    let run = workspace.run("select 'SELECT max(amount) FROM s3object' --from b.csv").exits(0);
    assert!(!run.says(&["`amount` is read as text", "1200,5"]).stderr.contains("`name`"));
}

#[test]
fn columns_that_differ_in_case_keep_their_own_values() {
    let workspace = Workspace::offline();
    workspace.write("a.json", r#"{"id":1,"ID":2}"#);
    workspace.write("a.csv", "id,ID\n1,2\n");
    let script = r#"import pyarrow as pa, pyarrow.parquet as pq; pq.write_table(pa.table({"id": [1], "ID": [2]}), "a.parquet")"#;
    let Some(_) = python(&workspace, script) else { return };
    for file in ["a.json", "a.csv", "a.parquet"] {
        for dialect in ["default", "athena"] {
            let flags = format!("--from {file} --dialect {dialect}");
            assert_eq!(
                answer(
                    &workspace,
                    r#"SELECT ID, id, "ID" + 0, * FROM s3object WHERE ID = 2"#,
                    &flags
                ),
                "2,1,2,1,2",
                "{flags}"
            );
        }
    }
}

#[test]
fn a_column_and_a_member_may_have_one_name() {
    let workspace = Workspace::offline();
    workspace.write("a.json", r#"{"Name":"a","tags":[{"Name":"b"}],"own":{"name":"c"}}"#);
    let sql = "SELECT s.Name, s.tags[1].Name, s.own.Name FROM s3object s";
    assert_eq!(answer(&workspace, sql, "--from a.json"), "a,b,c");
}

#[test]
fn a_star_over_a_join_leaves_the_path_out() {
    let workspace = Workspace::offline();
    workspace.write("a.json", r#"{"id":1}"#);
    for from in ["s3object a JOIN s3object b ON a.id = b.id", "(s3object a CROSS JOIN s3object b)"]
    {
        let sql = format!(r#"SELECT * FROM {from} WHERE a."$path" <> ''"#);
        assert_eq!(answer(&workspace, &sql, "--from a.json"), "1,1");
    }
}

#[test]
fn row_groups_are_believed_over_the_footers_total() {
    let workspace = Workspace::offline();
    // In the footer, the total comes right before the list of row groups.
    let script = r#"
import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({"id": range(6)}), "a.parquet")
data = open("a.parquet", "rb").read()
open("a.parquet", "wb").write(data.replace(b"\x16\x0c\x19\x1c", b"\x16\x00\x19\x1c", 1))
assert pq.read_metadata("a.parquet").num_rows == 0"#;
    let Some(_) = python(&workspace, script) else { return };
    assert_eq!(answer(&workspace, "SELECT count(*) FROM s3object", "--from a.parquet"), "6");
    assert_eq!(
        answer(
            &workspace,
            "SELECT sum(a.id) FROM s3object a JOIN s3object b USING (id)",
            "--from a.parquet"
        ),
        "15"
    );
    assert_eq!(workspace.run("run --from a.parquet").exits(0).lines().len(), 6);
}
