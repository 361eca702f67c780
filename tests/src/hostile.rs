//! Input that takes far more memory or time than its size suggests.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::data::{ndjson, record, usual_gzip};
use crate::process::{Finished, Workspace};
use crate::simulator::Simulator;

/// The most RSS allowed with `--memory 64MiB`, not counting the plugins' own limit.
pub const MAX_RSS_MIB: u64 = 200;
const PLUGIN_MIB: u64 = 64;

pub struct Case {
    pub name: &'static str,
    /// Stores the input. The number scales it: 10 is the size that `name` gives, and 1 a tenth.
    make: fn(&Simulator, &Workspace, usize) -> Expected,
}

struct Expected {
    command: String,
    /// What the error says, if the input is past a limit.
    refusal: Option<&'static str>,
    /// How many lines come out, and what each holds.
    lines: Option<(usize, &'static str)>,
}

pub struct Prepared {
    workspace: Workspace,
    expected: Expected,
    _simulator: Simulator,
}

fn delivers(command: &str, lines: usize, text: &'static str) -> Expected {
    Expected { command: command.into(), refusal: None, lines: Some((lines, text)) }
}

fn refuses(words: &'static str) -> Expected {
    Expected { command: FROM_FILE.into(), refusal: Some(words), lines: None }
}

const FROM_FILE: &str = "run --from input";
const FROM_BUCKET: &str = "run --from s3://logs/";

/// One row group, in which each column has `text` that many times. A repeated column has one row.
fn parquet(
    workspace: &Workspace,
    columns: &[String],
    text: &str,
    count: usize,
    compression: Compression,
) {
    let schema = parse_message_type(&format!("message m {{ {} }}", columns.concat())).unwrap();
    let is_list = columns[0].starts_with("repeated");
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(is_list)
        .set_compression(compression)
        .build();
    let file = File::create(workspace.path("input")).unwrap();
    let mut writer =
        SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties)).unwrap();
    let (mut group, value) = (writer.next_row_group().unwrap(), ByteArray::from(text));
    let values = vec![value; if is_list { count } else { 1000 }];
    let ones = vec![1; values.len()];
    let repetitions = [&[0], &ones[1..]].concat();
    while let Some(mut column) = group.next_column().unwrap() {
        for _ in 0..count / values.len() {
            let levels = [&ones, &repetitions].map(|levels| is_list.then_some(&levels[..]));
            column.typed::<ByteArrayType>().write_batch(&values, levels[0], levels[1]).unwrap();
        }
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
}

fn text_columns(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("required binary c{number} (UTF8);")).collect()
}

fn put_copies(simulator: &Simulator, count: usize, content: Vec<u8>) {
    let content = Bytes::from(content);
    (0..count).for_each(|number| drop(simulator.put(&number.to_string(), content.clone())));
}

pub const CASES: [Case; 11] = [
    Case {
        name: "Parquet: one row, a list of 2 million times one string",
        make: |_, workspace, tenths| {
            let list = ["repeated binary list (UTF8);".into()];
            parquet(
                workspace,
                &list,
                &"x".repeat(1000),
                200_000 * tenths,
                Compression::ZSTD(Default::default()),
            );
            refuses("--max-record-size")
        },
    },
    Case {
        name: "Parquet: one row group of 506 MB",
        make: |_, workspace, tenths| {
            parquet(
                workspace,
                &text_columns(4),
                &"x".repeat(249),
                50_000 * tenths,
                Compression::UNCOMPRESSED,
            );
            delivers(FROM_FILE, 50_000 * tenths, r#"x","c3":"x"#)
        },
    },
    Case {
        name: "Parquet: 500 columns with pages of 1 MB",
        make: |_, workspace, tenths| {
            parquet(
                workspace,
                &text_columns(500),
                &"x".repeat(100),
                1000 * tenths,
                Compression::SNAPPY,
            );
            delivers(FROM_FILE, 1000 * tenths, r#"x","c1":"x"#)
        },
    },
    Case {
        name: "CloudWatch: a 30 KB `logGroup` and 100,000 events",
        make: |_, workspace, tenths| {
            let events =
                vec![r#"{"id":"1","timestamp":1,"message":"m"}"#; 10_000 * tenths].join(",");
            let group = "g".repeat(30_000);
            let batch = format!(
                r#"{{"messageType":"DATA_MESSAGE","owner":"1","logGroup":"{group}","logStream":"s","logEvents":[{events}]}}"#
            );
            workspace.write("input", usual_gzip(batch.as_bytes()));
            refuses("(raise `--max-")
        },
    },
    Case {
        name: "CSV: 60 KB of names and 100,000 short rows",
        make: |_, workspace, tenths| {
            let text = format!("{},b\n{}", "a".repeat(60_000), "1,2\n".repeat(10_000 * tenths));
            workspace.write("input", usual_gzip(text.as_bytes()));
            Expected {
                command: format!("{FROM_FILE} --format csv --csv-header yes"),
                ..refuses("--max-expansion")
            }
        },
    },
    Case {
        name: "A plugin that makes 1,024 records of each, on 563 KB",
        make: |_, workspace, tenths| {
            workspace.write("input", ndjson(0..325 * tenths));
            let plugin = r#"--plugin test-guests/scripted.wasm --plugin-config '{"records":{"id":{"copies":1024}}}'"#;
            delivers(
                &format!("{FROM_FILE} {plugin} --plugin-memory {PLUGIN_MIB}MiB"),
                325 * tenths * 1024,
                r#"{"id":"#,
            )
        },
    },
    Case {
        name: "300 small objects in bzip2",
        make: |simulator, _, tenths| {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best());
            encoder.write_all(format!("a line {}\n", record(1)).repeat(5000).as_bytes()).unwrap();
            put_copies(simulator, 30 * tenths, encoder.finish().unwrap());
            delivers(&format!("{FROM_BUCKET} --format text"), 30 * tenths * 5000, "a line")
        },
    },
    Case {
        name: "100 objects of one 15 MiB record",
        make: |simulator, _, tenths| {
            put_copies(simulator, 10 * tenths, usual_gzip(&vec![b'x'; 15 << 20]));
            delivers(&format!("{FROM_BUCKET} --format text"), 10 * tenths, "xxx")
        },
    },
    Case {
        name: "300 messages of 1 MB",
        make: |simulator, _, tenths| {
            (0..30 * tenths).for_each(|_| simulator.send(&"x".repeat(1_000_000)));
            delivers(
                "run --from sqs://events --bodies --until-drained --wait 0",
                30 * tenths,
                "xxx",
            )
        },
    },
    Case {
        name: "`SELECT *` on JSON with 4,000 distinct keys",
        make: |_, workspace, tenths| {
            let rows =
                (0..400 * tenths).map(|id| format!("{{\"id\":{id},\"m\":{{\"k{id}\":1}}}}\n"));
            workspace.write("input", rows.collect::<String>());
            delivers("select 'SELECT * FROM s3object' --from input", 400 * tenths, r#":1}}"#)
        },
    },
    Case {
        name: "18 MB of lines `{\"a\":`",
        make: |_, workspace, tenths| {
            workspace.write("input", usual_gzip("{\"a\":\n".repeat(300_000 * tenths).as_bytes()));
            Expected { command: format!("{FROM_FILE} --format json"), ..refuses("rejected") }
        },
    },
];

impl Case {
    pub fn prepare(&self, tenths: usize) -> Prepared {
        let simulator = Simulator::start(1);
        let workspace = simulator.workspace();
        Prepared {
            expected: (self.make)(&simulator, &workspace, tenths),
            workspace,
            _simulator: simulator,
        }
    }
}

impl Prepared {
    /// Whether the whole input is past a limit. Rejects of single lines do not count.
    pub fn is_refused(&self) -> bool {
        self.expected.refusal.is_some_and(|words| words.contains("--max"))
    }

    pub fn plugin_mib(&self) -> u64 {
        if self.expected.command.contains("--plugin ") { PLUGIN_MIB } else { 0 }
    }

    /// Runs it into a pipe, checks what comes out, and returns the peak RSS in MiB.
    pub fn run(&self) -> u64 {
        let Expected { command, refusal, lines } = &self.expected;
        let command = format!("{command} --memory 64MiB");
        let mut running =
            self.workspace.start_with(&command, |command| command.stdout(Stdio::piped()));
        let mut pipe = BufReader::with_capacity(1 << 20, running.child.stdout.take().unwrap());
        let text = lines.map_or("", |(_, text)| text);
        let reader = std::thread::spawn(move || {
            let (mut line, mut count) = (String::new(), 0);
            while pipe.read_line(&mut line).unwrap() > 0 {
                assert!(line.contains(text) && line.ends_with('\n'), "{line:.200}");
                line.clear();
                count += 1;
            }
            count
        });
        let rss = running.peak_rss() >> 20;
        let finished: Finished = running.wait().exits(if refusal.is_some() { 3 } else { 0 });
        finished.says(refusal.as_slice());
        let count = reader.join().unwrap();
        assert!(lines.is_none_or(|(expected, _)| count == expected), "{count} lines");
        rss
    }
}
