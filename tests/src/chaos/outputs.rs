//! Each kind of destination, and how to read back what it holds.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parquet::file::reader::SerializedFileReader;
use parquet::record::RowAccessor;
use parquet::record::reader::RowIter;

use super::syncs::durable_lines;
use crate::data::{id_of, lines_of};
use crate::http::HttpServer;
use crate::simulator::glue::table;
use crate::simulator::{Simulator, State};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Folder,
    S3,
    Http,
    Queue,
    FifoQueue,
    Stdout,
    Glue,
    Kafka,
}

pub const KINDS: [Kind; 8] = [
    Kind::Folder,
    Kind::S3,
    Kind::Http,
    Kind::Queue,
    Kind::FifoQueue,
    Kind::Stdout,
    Kind::Glue,
    Kind::Kafka,
];

/// How an HTTP server misbehaves.
#[derive(Default)]
pub struct Moods {
    pub is_down: AtomicBool,
    /// Until it is mended, it refuses each batch that holds one record.
    pub is_mended: AtomicBool,
}

pub struct Output {
    pub name: &'static str,
    pub kind: Kind,
    /// Its keys in the configuration file.
    pub keys: String,
    server: Option<HttpServer>,
}

impl Output {
    /// `refused` is the id that an HTTP server refuses.
    pub fn new(
        name: &'static str,
        kind: Kind,
        simulator: &Simulator,
        brokers: &str,
        moods: &Arc<Moods>,
        refused: usize,
    ) -> Self {
        let (moods, needle) = (moods.clone(), format!("{{\"id\":{refused},"));
        let answer = move |number: usize, body: &[u8]| {
            let status = if moods.is_down.load(Ordering::Relaxed) {
                503
            } else if !moods.is_mended.load(Ordering::Relaxed)
                && String::from_utf8_lossy(body).contains(&needle)
            {
                [400, 413][refused % 2]
            } else {
                200
            };
            (status, Duration::from_millis(number as u64 % 20))
        };
        let server = (kind == Kind::Http).then(|| HttpServer::start("".into(), answer));
        let to = match kind {
            Kind::Folder => name.into(),
            Kind::S3 => format!("s3://logs/{name}/"),
            Kind::Http => server.as_ref().unwrap().url.clone(),
            Kind::Queue | Kind::FifoQueue => {
                simulator.queue(&queue_name(name, kind), |_| ());
                format!("sqs://{}", queue_name(name, kind))
            }
            Kind::Stdout => "-".into(),
            Kind::Glue => {
                simulator.add_table(
                    table(name, "id int", "", "ParquetHiveSerDe", serde_json::json!({})),
                    Vec::new(),
                );
                format!("glue://default/{name}")
            }
            Kind::Kafka => format!("kafka://{brokers}/out"),
        };
        Self {
            name,
            kind,
            keys: format!(
                "name = '{name}'\nto = '{to}'\ndrop_unknown_fields = {}",
                kind == Kind::Glue
            ),
            server,
        }
    }

    /// Whether [`ids`](Self::ids) gives them in the order in which they were written.
    pub fn shows_order(&self) -> bool {
        !matches!(self.kind, Kind::Queue | Kind::Kafka)
    }

    /// Of the records that are durable. `None` for Kafka, which can be read only at the end.
    pub fn ids(&self, root: &Path, state: &State) -> Option<Vec<usize>> {
        let objects = || {
            state.buckets["logs"]
                .under(&format!("{}/", self.name))
                .into_iter()
                .map(|(_, file)| file)
        };
        let lines = match self.kind {
            Kind::Folder => durable_lines(root, self.name),
            Kind::S3 => objects().flat_map(|file| lines_of(&file)).collect(),
            Kind::Http => self.server.as_ref()?.accepted(),
            Kind::Queue | Kind::FifoQueue => state.queues[&queue_name(self.name, self.kind)]
                .contents()
                .into_iter()
                .map(|(body, _)| body)
                .collect(),
            Kind::Stdout => {
                // A kill can leave a stump, which must stay a line of its own.
                let text = std::fs::read_to_string(root.join("stdout")).unwrap();
                return Some(text.lines().filter_map(id_of).collect());
            }
            Kind::Glue => {
                let rows = objects().flat_map(|file| {
                    RowIter::from_file_into(Box::new(SerializedFileReader::new(file).unwrap()))
                });
                return Some(rows.map(|row| row.unwrap().get_int(0).unwrap() as usize).collect());
            }
            Kind::Kafka => return None,
        };
        Some(
            lines
                .iter()
                .map(|line| id_of(line).unwrap_or_else(|| panic!("a torn line: {line}")))
                .collect(),
        )
    }
}

fn queue_name(name: &str, kind: Kind) -> String {
    if kind == Kind::FifoQueue { format!("{name}.fifo") } else { name.into() }
}
