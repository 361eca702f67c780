//! Each kind of destination, and how to read back what it holds.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use crate::data::{id_of, lines_of};
use crate::http::HttpServer;
use crate::lake::{Catalog, Table, ids_in_parquet};
use crate::process::Workspace;
use crate::services::{LogService, Outcome, Protocol};
use crate::simulator::glue::table;
use crate::simulator::{Simulator, State};
use crate::syncs::{durable_files, durable_lines};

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
    Parquet,
    OpenSearch,
    Otlp,
    Splunk,
    Iceberg,
}

pub const KINDS: [Kind; 13] = [
    Kind::Folder,
    Kind::S3,
    Kind::Http,
    Kind::Queue,
    Kind::FifoQueue,
    Kind::Stdout,
    Kind::Glue,
    Kind::Kafka,
    Kind::Parquet,
    Kind::OpenSearch,
    Kind::Otlp,
    Kind::Splunk,
    Kind::Iceberg,
];

/// Switches for how an output's HTTP server or log service fails.
#[derive(Default)]
pub struct ServerFaults {
    pub is_down: AtomicBool,
    /// While this is false, the server refuses the record whose id is `refused` in [`Output::new`].
    pub accepts_all: AtomicBool,
}

pub struct Output {
    pub name: &'static str,
    pub kind: Kind,
    /// Its keys in the configuration file.
    pub keys: String,
    server: Option<HttpServer>,
    service: Option<LogService>,
    lake: Table,
}

impl Output {
    /// `refused` is the id that an HTTP server refuses.
    pub fn new(
        name: &'static str,
        kind: Kind,
        simulator: &Simulator,
        workspace: &Workspace,
        brokers: &str,
        server_faults: &Arc<ServerFaults>,
        refused: usize,
    ) -> Self {
        let protocol = match kind {
            Kind::OpenSearch => Some(Protocol::Bulk),
            Kind::Otlp => Some(Protocol::Otlp),
            Kind::Splunk => Some(Protocol::Splunk),
            _ => None,
        };
        let service =
            protocol.map(|protocol| log_service(protocol, server_faults.clone(), refused));
        let (server_faults, needle) = (server_faults.clone(), format!("{{\"id\":{refused},"));
        let answer = move |number: usize, body: &[u8]| {
            let status = if server_faults.is_down.load(Ordering::Relaxed) {
                503
            } else if !server_faults.accepts_all.load(Ordering::Relaxed)
                && String::from_utf8_lossy(body).contains(&needle)
            {
                [400, 413][refused % 2]
            } else {
                200
            };
            (status, Duration::from_millis(number as u64 % 20))
        };
        let server = (kind == Kind::Http).then(|| HttpServer::start("".into(), answer));
        let lake = Table::new(Catalog::Glue, name, simulator, workspace);
        let to = match kind {
            Kind::Folder | Kind::Parquet => name.into(),
            Kind::OpenSearch | Kind::Otlp | Kind::Splunk => service.as_ref().unwrap().to.clone(),
            Kind::S3 => format!("s3://logs/{name}/"),
            Kind::Http => server.as_ref().unwrap().url.clone(),
            Kind::Queue | Kind::FifoQueue => {
                simulator.queue(&queue_name(name, kind), |_| ());
                format!("sqs://{}", queue_name(name, kind))
            }
            Kind::Stdout => "-".into(),
            Kind::Glue => {
                simulator.add_table(
                    table(name, "id bigint", "", "ParquetHiveSerDe", serde_json::json!({})),
                    Vec::new(),
                );
                format!("glue://default/{name}")
            }
            Kind::Iceberg => lake.url.clone(),
            Kind::Kafka => format!("kafka://{brokers}/out"),
        };
        let more = match kind {
            Kind::Glue => "drop_unknown_fields = true",
            Kind::Parquet => {
                workspace.write("schema", "id bigint");
                "to_format = 'parquet'\nschema = 'schema'\nevolve_schema = true"
            }
            Kind::Iceberg => {
                workspace.write("schema", "id bigint");
                "create_table = true\nschema = 'schema'\nevolve_schema = true"
            }
            Kind::Splunk => {
                workspace.write("token", "a-splunk-token");
                "splunk_token_file = 'token'"
            }
            _ => "",
        };
        Self {
            name,
            kind,
            keys: format!("name = '{name}'\nto = '{to}'\n{more}"),
            server,
            service,
            lake,
        }
    }

    /// Whether [`ids`](Self::ids) gives them in the order in which they were written.
    pub fn shows_order(&self) -> bool {
        !matches!(self.kind, Kind::Queue | Kind::Kafka | Kind::OpenSearch | Kind::Iceberg)
    }

    /// The ids of the durable records. `None` for Kafka, which can be read only at the end.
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
                // A kill can leave a partial line, which is skipped here.
                let text = std::fs::read_to_string(root.join("stdout")).unwrap();
                return Some(text.lines().filter_map(id_of).collect());
            }
            Kind::Glue => return Some(objects().flat_map(ids_in_parquet).collect()),
            Kind::Parquet => {
                return Some(
                    durable_files(root, self.name)
                        .flat_map(|file| ids_in_parquet(file.into()))
                        .collect(),
                );
            }
            Kind::OpenSearch | Kind::Otlp | Kind::Splunk => {
                let records = self.service.as_ref()?.records();
                return Some(
                    records.iter().map(|record| record["id"].as_u64().unwrap() as usize).collect(),
                );
            }
            Kind::Iceberg => return Some(self.lake.ids(state)),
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

/// The bulk API also throttles one item in fifty.
fn log_service(protocol: Protocol, server_faults: Arc<ServerFaults>, refused: usize) -> LogService {
    let seen = AtomicUsize::new(0);
    LogService::start(protocol, move |record| {
        if server_faults.is_down.load(Ordering::Relaxed) {
            Outcome::Down
        } else if !server_faults.accepts_all.load(Ordering::Relaxed) && record["id"] == refused {
            Outcome::Refuse
        } else if protocol == Protocol::Bulk && seen.fetch_add(1, Ordering::Relaxed) % 50 == 7 {
            Outcome::Drop
        } else {
            Outcome::Store
        }
    })
}

fn queue_name(name: &str, kind: Kind) -> String {
    if kind == Kind::FifoQueue { format!("{name}.fifo") } else { name.into() }
}
