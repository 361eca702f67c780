//! Tests of the real binary, with real SDK clients and real components. They are one program, so
//! that they are linked only once.

mod admin;
mod athena;
mod avro;
mod aws;
mod buffers;
mod checkpoints;
mod contract;
mod dead_letters;
mod decoders;
mod delivery;
mod deploy;
mod drain;
mod edge;
mod embedding;
mod faults;
mod fifo;
mod folders;
mod formats;
mod http_options;
mod iceberg;
mod jq;
mod kafka;
mod kit;
mod lambda;
mod layers;
mod limits;
mod log_services;
mod lookups;
mod manual;
mod memory;
mod neighbours;
mod network_sinks;
mod objects;
mod opensearch;
mod other_servers;
mod outputs;
mod own_files;
mod parquet;
mod plugins;
mod recipes;
mod released;
mod replay;
mod rules;
mod select;
mod select_engines;
mod select_large;
mod select_syntax;
mod sinks;
mod stalls;
mod stopping;
mod tenants;
mod usage;

use penstock_tests::data::{gzip, ids, ndjson, sorted};
use penstock_tests::simulator::{Fault, Simulator};
use sha2::{Digest, Sha256};

/// `--wait 0` makes short polls, which confirm at once that the queue is empty.
const DRAIN: &str = "run --from sqs://events --until-drained --wait 0";
const REDACT: &str = r#"--plugin guests/redact.wasm --plugin-config '{"fields":["ip"]}'"#;

fn scripted(config: &str) -> String {
    format!("--plugin test-guests/scripted.wasm --plugin-config '{config}'")
}

/// The TOML of a pipeline that copies the bodies of the queue `name` to `out/NAME`, plus `more`.
fn tenant(name: &str, more: &str) -> String {
    format!(
        "from = 'sqs://{name}'\nto = 'out/{name}'\nbodies = true\nwait = 1\nlinger = 0\n{more}\n"
    )
}

/// The same as [`scripted`], for a configuration file.
fn with_script(config: &str) -> String {
    format!("plugins = [{{ path = \"test-guests/scripted.wasm\", config = '{config}' }}]")
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn routing(config: &str) -> String {
    format!("--plugin guests/route.wasm --plugin-config '{config}'")
}

/// For a test that owns a simulator, whose own runtime can't be dropped within another.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

/// Announces gzip objects named `0.gz` and up, whose records have the ids from 0 on.
fn filled(objects: usize, records_each: usize) -> Simulator {
    let simulator = Simulator::start(7);
    for object in 0..objects {
        simulator.announce(
            &format!("{object}.gz"),
            gzip(ndjson(object * records_each..(object + 1) * records_each)),
        );
    }
    simulator
}

/// The call gets no answer while the test lasts.
const NEVER: Fault = Fault::Delay(std::time::Duration::from_secs(3600));

#[track_caller]
fn assert_each_once(lines: &[String], count: usize) {
    assert_eq!(sorted(ids(lines)), (0..count).collect::<Vec<_>>());
}

#[track_caller]
fn assert_none_lost(lines: &[String], count: usize) {
    let mut ids = sorted(ids(lines));
    ids.dedup();
    assert_eq!(ids, (0..count).collect::<Vec<_>>());
}
