//! Avro files, as fastavro writes them.

use penstock_tests::process::Workspace;
use penstock_tests::servers::python;
use penstock_tests::simulator::Simulator;
use penstock_tests::simulator::glue::table;
use serde_json::json;

use crate::assert_each_once;
use crate::select::select;

const WRITE: &str = r#"
import datetime as d, decimal, fastavro
def write(name, fields, records, **options):
    schema = {"type": "record", "name": "r", "fields": [{"name": n, "type": t} for n, t in fields.items()]}
    with open(name, "wb") as file: fastavro.writer(file, schema, records, **options)
"#;

fn write(workspace: &Workspace, script: &str) -> Option<String> {
    python(workspace, &format!("{WRITE}{script}"))
}

#[test]
fn each_type_becomes_json() {
    let workspace = Workspace::offline();
    let script = r#"
logical = lambda base, name, **more: {"type": base, "logicalType": name, **more}
cases = {
    "big": ("long", -2**63), "half": ("float", 0.1), "nan": ("double", float("nan")), "text": ("string", 'é"\n'),
    "blob": ("bytes", b"\0\xff"), "maybe": (["null", "int"], 3), "next": (["null", "r"], None),
    "suit": ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B"),
    "list": ({"type": "array", "items": "boolean"}, [True, False]), "map": ({"type": "map", "values": "int"}, {"k": 1}),
    "day": (logical("int", "date"), d.date(1969, 12, 31)), "time": (logical("int", "time-millis"), d.time(1, 2, 3)),
    "ts": (logical("long", "timestamp-micros"), d.datetime(1969, 12, 31, 23, 59, 59, 500000, d.timezone.utc)),
    "price": (logical("bytes", "decimal", precision=9, scale=2), decimal.Decimal("-0.05")),
}
write("all", {n: t for n, (t, _) in cases.items()}, [{n: v for n, (_, v) in cases.items()}])"#;
    let Some(_) = write(&workspace, script) else { return };
    let expected = concat!(
        r#"{"big":-9223372036854775808,"half":0.1,"nan":"NaN","text":"é\"\n","blob":"AP8=","maybe":3,"next":null,"suit":"B","#,
        r#""list":[true,false],"map":{"k":1},"day":"1969-12-31","time":"01:02:03","ts":"1969-12-31T23:59:59.500Z","price":-0.05}"#
    );
    assert_eq!(workspace.run("run --from all").exits(0).lines(), [expected]);
}

#[test]
fn each_codec_is_read_and_a_damaged_file_never_passes_for_a_whole_one() {
    let workspace = Workspace::offline();
    let script = r#"
for codec in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]:
    write(codec, {"id": "long", "pad": "string"}, ({"id": id, "pad": "x" * 99} for id in range(5000)), codec=codec)
write("empty", {"id": "long"}, [])"#;
    let Some(_) = write(&workspace, script) else { return };
    let mut random = fastrand::Rng::with_seed(7);
    for codec in ["null", "deflate", "snappy", "zstandard", "bzip2"] {
        assert_each_once(&workspace.run(&format!("run --from {codec}")).exits(0).lines(), 5000);
        let whole = std::fs::read(workspace.path(codec)).unwrap();
        workspace.write("cut", &whole[..whole.len() - 20]);
        workspace.run("run --from cut").exits(3).says(&["truncated"]);
        for number in 0..20 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len().min(400))] = random.u8(..);
            workspace.write(&format!("damaged/{codec}-{number}"), damaged);
        }
    }
    workspace.run("run --from damaged --to out").exits(3).says(&["corrupt"]);
    workspace.run("run --from xz").exits(3).says(&["`xz`"]);
    assert!(workspace.run("run --from empty").exits(0).stdout.is_empty());
}

#[test]
fn a_glue_table_of_avro_files_is_queried() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    let script = r#"
write("old", {"id": "int"}, [{"id": 1}])
write("new", {"Name": ["null", "string"], "id": "long"}, [{"id": 2, "Name": "b"}], codec="deflate")"#;
    let Some(_) = write(&workspace, script) else { return };
    for name in ["old", "new"] {
        simulator.put(&format!("t/{name}"), std::fs::read(workspace.path(name)).unwrap());
    }
    simulator
        .add_table(table("t", "id bigint, name string", "", "AvroSerDe", json!({})), Vec::new());
    let rows = select(&workspace, "SELECT * FROM t ORDER BY id", "--output csv").exits(0).lines();
    assert_eq!(rows, ["id,name", "1,", "2,b"]);
    let rows = select(&workspace, "SELECT sum(id) AS n FROM s3object", "--from s3://logs/t/");
    assert_eq!(rows.exits(0).lines(), ["{\"n\":3}"]);
}
