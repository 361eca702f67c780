//! What every sink promises. A new sink is one more line at the end.

use std::fs::File;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use penstock_tests::data::{id_of, ndjson, record, sorted};
use penstock_tests::kafka::Kafka;
use penstock_tests::outputs::{Kind, Output, ServerFaults};
use penstock_tests::process::{Finished, Workspace};
use penstock_tests::simulator::{Fault, Simulator};
use penstock_tests::syncs;

use crate::network_sinks::flaky;

const OBJECTS: usize = 6;
const RECORDS_EACH: usize = 20;
const RECORDS: usize = OBJECTS * RECORDS_EACH;

struct Case {
    simulator: Simulator,
    workspace: Workspace,
    output: Arc<Output>,
    server_faults: Arc<ServerFaults>,
    kafka: Option<Kafka>,
    messages: Vec<String>,
}

impl Case {
    /// `None` if its server is not installed. A server refuses the record with the id [`RECORDS`].
    fn new(kind: Kind) -> Option<Self> {
        let kafka = if kind == Kind::Kafka { Some(Kafka::start("strict")?) } else { None };
        let (simulator, server_faults) = (Simulator::start(7), Arc::<ServerFaults>::default());
        let workspace = syncs::watched(simulator.workspace());
        let brokers = kafka.as_ref().map_or("", |kafka| &kafka.brokers);
        let output =
            Output::new("out", kind, &simulator, &workspace, brokers, &server_faults, RECORDS);
        let messages = (0..OBJECTS).map(|number| {
            simulator.put(
                &format!("in/{number}"),
                ndjson(number * RECORDS_EACH..(number + 1) * RECORDS_EACH),
            )
        });
        let messages: Vec<_> = messages.collect();
        messages.iter().for_each(|message| simulator.send(message));
        workspace.write("stdout", "");
        Some(Self {
            simulator,
            workspace,
            output: Arc::new(output),
            server_faults,
            kafka,
            messages,
        })
    }

    fn run(&self, pipeline_keys: &str) -> Finished {
        let pipeline =
            format!("from = 'sqs://events'\nwait = 0\nbatch_size = '8KiB'\n{pipeline_keys}");
        let config =
            format!("[pipelines.p]\n{pipeline}\n[[pipelines.p.outputs]]\n{}", self.output.keys);
        self.workspace.write("config", config);
        let stdout = File::options().append(true).open(self.workspace.path("stdout")).unwrap();
        let command = "run --config config --until-drained";
        self.workspace.start_with(command, |command| command.stdout(stdout)).wait()
    }

    fn stored(&mut self) -> Vec<usize> {
        let ids = self.output.ids(&self.workspace.path(""), &self.simulator.state());
        sorted(ids.unwrap_or_else(|| {
            let messages = self.kafka.as_mut().unwrap().consume("out");
            messages.iter().filter_map(|message| id_of(message[0].as_str()?)).collect()
        }))
    }
}

fn a_message_is_deleted_only_once_its_records_are_durable(kind: Kind) {
    let Some(mut case) = Case::new(kind) else { return };
    flaky(&case.simulator, &["PutObject", "SendMessageBatch"]);
    let (early, output, root) =
        (Arc::new(Mutex::new(Vec::new())), case.output.clone(), case.workspace.path(""));
    let (found, messages) = (early.clone(), case.messages.clone());
    case.simulator.on_delete_with_state(move |body, state| {
        let first = messages.iter().position(|message| message == body).unwrap() * RECORDS_EACH;
        if let Some(stored) = output.ids(&root, state) {
            let missing = (first..first + RECORDS_EACH).filter(|id| !stored.contains(id));
            found.lock().unwrap().extend(missing);
        }
    });
    case.run("").exits(0).counts(&[("records_written", RECORDS as u64)]);
    assert_eq!((case.simulator.left(), &*early.lock().unwrap()), ((0, 0), &Vec::new()));
    let mut stored = case.stored();
    // A standard queue can't deduplicate a send that is retried after a lost reply.
    if kind == Kind::Queue {
        stored.dedup();
    }
    assert_eq!(stored, Vec::from_iter(0..RECORDS));
}

fn while_it_is_down_nothing_is_deleted_or_dead_lettered(kind: Kind) {
    let Some(mut case) = Case::new(kind) else { return };
    case.server_faults.is_down.store(true, Ordering::Relaxed);
    case.simulator.set_faults(|call, _| {
        matches!(&*call.operation, "PutObject" | "SendMessageBatch")
            .then_some(Fault::Error(500, "InternalError"))
    });
    case.kafka = None;
    case.workspace.write("out", "a file in the place of the folder");
    std::fs::remove_file(case.workspace.path("stdout")).unwrap();
    std::os::unix::fs::symlink("/dev/full", case.workspace.path("stdout")).unwrap();
    let run = case.run("dead_letter = 'dead'\ndelivery_deadline = '300ms'");
    assert!(matches!(run.status, Some(1 | 3)), "{}", run.stderr);
    run.counts(&[("records_written", 0), ("dead_letters", 0), ("messages_deleted", 0)]);
    assert_eq!(case.simulator.left(), (OBJECTS, 0));
}

fn a_record_that_it_can_not_take_costs_no_other(kind: Kind) {
    let (bad, plugins) = match kind {
        Kind::Folder | Kind::S3 | Kind::Stdout => (
            record(RECORDS),
            format!(
                "plugins = [{{ path = 'test-guests/scripted.wasm', config.records.'\"id\":{RECORDS},' = 'panic' }}]"
            ),
        ),
        Kind::Queue | Kind::FifoQueue => ("{\"id\":\"\u{ffff}\"}".into(), String::new()),
        Kind::Glue | Kind::Parquet | Kind::Iceberg => (r#"{"id":"none"}"#.into(), String::new()),
        Kind::Kafka => (format!(r#"{{"large":"{}"}}"#, "x".repeat(100_000)), String::new()),
        Kind::Http | Kind::OpenSearch | Kind::Otlp | Kind::Splunk => {
            (record(RECORDS), String::new())
        }
    };
    let Some(mut case) = Case::new(kind) else { return };
    let (before, after) = (ndjson(RECORDS + 1..RECORDS + 4), ndjson(RECORDS + 4..RECORDS + 7));
    case.simulator.announce("in/mixed", [before, format!("{bad}\n").into(), after].concat());
    case.run(&format!("dead_letter = 'dead'\n{plugins}")).exits(0).counts(&[("dead_letters", 1)]);
    assert_eq!(case.simulator.left(), (0, 0));
    assert_eq!(case.stored(), Vec::from_iter((0..RECORDS + 7).filter(|id| *id != RECORDS)));
    assert_eq!(case.workspace.run("run --from dead --format dead-letter").exits(0).lines(), [bad]);
}

macro_rules! sinks {
    ($($name:ident: $kind:ident,)*) => {
        $(mod $name {
            #[test]
            fn a_message_is_deleted_only_once_its_records_are_durable() {
                super::a_message_is_deleted_only_once_its_records_are_durable(super::Kind::$kind);
            }

            #[test]
            fn while_it_is_down_nothing_is_deleted_or_dead_lettered() {
                super::while_it_is_down_nothing_is_deleted_or_dead_lettered(super::Kind::$kind);
            }

            #[test]
            fn a_record_that_it_can_not_take_costs_no_other() {
                super::a_record_that_it_can_not_take_costs_no_other(super::Kind::$kind);
            }
        })*

        #[test]
        fn every_kind_is_listed() {
            assert_eq!([$(Kind::$kind),*], penstock_tests::outputs::KINDS);
        }
    };
}

sinks! {
    folder: Folder,
    s3: S3,
    http: Http,
    queue: Queue,
    fifo_queue: FifoQueue,
    stdout: Stdout,
    glue: Glue,
    kafka: Kafka,
    parquet: Parquet,
    opensearch: OpenSearch,
    otlp: Otlp,
    splunk: Splunk,
    iceberg: Iceberg,
}
