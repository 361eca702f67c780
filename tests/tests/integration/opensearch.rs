//! The bulk API, against a real OpenSearch. One server serves all, since it takes long to start.

use std::time::Duration;

use penstock_tests::data::{gzip, ndjson};
use penstock_tests::http::request;
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::Server;
use penstock_tests::simulator::Simulator;
use serde_json::{Value, json};

use crate::{DRAIN, filled, routing, scripted};

struct Cluster(Server);

impl Cluster {
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, reply) = request(self.0.port, method, path, &body).unwrap();
        assert!(status == 200 || status == 404, "{path}: {reply}");
        serde_json::from_str(&reply).unwrap()
    }

    fn to(&self, index: &str) -> String {
        format!("--to opensearch+{}/{index}", self.0.endpoint)
    }

    fn count(&self, index: &str) -> u64 {
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        self.call("GET", &format!("/{index}/_count"), Value::Null)["count"].as_u64().unwrap_or(0)
    }

    fn documents(&self, index: &str) -> Vec<Value> {
        let found =
            self.call("GET", &format!("/{index}/_search?size={}", self.count(index)), Value::Null);
        found["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit["_source"].clone()).collect()
    }
}

#[test]
fn a_real_opensearch_gets_each_record_once() {
    let Some(cluster) = Server::opensearch().map(Cluster) else { return };
    a_mapping_conflict_costs_one_record_and_its_replay_adds_only_that(&cluster);
    equal_records_stay_two_and_another_way_to_an_object_adds_none(&cluster);
    an_index_that_takes_nothing_for_a_while_costs_no_record(&cluster);
    a_route_chooses_among_the_allowed_indexes(&cluster);
    a_data_stream_gets_the_time_that_it_needs(&cluster);
    the_plain_sink_sees_the_errors_of_a_bulk_reply(&cluster);
    twenty_kills_leave_each_document_once(&cluster);
}

fn a_mapping_conflict_costs_one_record_and_its_replay_adds_only_that(cluster: &Cluster) {
    let mapping = json!({"mappings": {"properties": {"status": {"type": "integer"}}}});
    cluster.call("PUT", "/typed", mapping);
    let simulator = Simulator::start(7);
    simulator.announce(
        "key",
        [ndjson(0..50), b"{\"status\":\"private\"}\n".into(), ndjson(50..100)].concat(),
    );
    let (workspace, to) = (simulator.workspace(), cluster.to("typed"));
    (workspace
        .run(&format!("{DRAIN} {to} --dead-letter dead --dead-letter-origins-only"))
        .exits(0))
    .counts(&[("records_written", 100), ("dead_letters", 1)]);
    let letter = workspace.lines("dead").concat();
    assert!(letter.contains("mapper_parsing_exception") && !letter.contains("private"), "{letter}");
    for already in [0, 1] {
        (workspace
            .run(&format!("run --from dead --format dead-letter --jq .status=0 {to}"))
            .exits(0))
        .counts(&[("records_already_stored", already)]);
    }
    assert_eq!((cluster.count("typed"), simulator.left()), (101, (0, 0)));
}

fn equal_records_stay_two_and_another_way_to_an_object_adds_none(cluster: &Cluster) {
    let simulator = Simulator::start(7);
    simulator.announce("key", "same\nsame\n");
    let flags = format!("{} {}", cluster.to("equal"), scripted(r#"{"records":{"same":"twice"}}"#));
    let workspace = simulator.workspace();
    workspace.run(&format!("{DRAIN} {flags} --compress gzip")).exits(0);
    let backfill = format!("run --from s3://logs/ {flags}");
    workspace.run(&backfill).exits(0).counts(&[("records_already_stored", 4)]);
    assert_eq!(cluster.documents("equal"), vec![json!({"message": "same"}); 4]);
    simulator.put("key", "same\nsame\n");
    workspace.run(&backfill).exits(0);
    assert_eq!(cluster.count("equal"), 8);
}

fn an_index_that_takes_nothing_for_a_while_costs_no_record(cluster: &Cluster) {
    let block = |name: &str, is_on: bool| {
        ("PUT", "_settings", json!({format!("index.blocks.{name}"): is_on}))
    };
    // The second is the block that a full disk sets.
    for (index, stop, resume, hint) in [
        ("blocked", block("write", true), block("write", false), "lift the block"),
        (
            "full",
            block("read_only_allow_delete", true),
            block("read_only_allow_delete", false),
            "free disk",
        ),
        (
            "closed",
            ("POST", "_close", Value::Null),
            ("POST", "_open", Value::Null),
            "open the index",
        ),
    ] {
        let change = |(method, path, body)| cluster.call(method, &format!("/{index}/{path}"), body);
        cluster.call("PUT", &format!("/{index}"), Value::Null);
        change(stop);
        let simulator = filled(4, 25);
        let running = simulator
            .workspace()
            .start(&format!("{DRAIN} {} --dead-letter dead", cluster.to(index)));
        wait_until("it warns", || running.stderr().contains(hint));
        assert_eq!(simulator.left(), (0, 4));
        change(resume);
        running.wait().exits(0).counts(&[("dead_letters", 0)]);
        assert_eq!(cluster.count(index), 100);
    }
}

fn a_route_chooses_among_the_allowed_indexes(cluster: &Cluster) {
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..100));
    let command =
        format!("run --from in {} {}", cluster.to("rest"), routing(r#"{"route":"s-{status}"}"#));
    (workspace.run(&format!("{command} --allow-indexes s-2*,s-404 --dead-letter dead")).exits(0))
        .says(&["route `s-500`"]);
    assert_eq!(
        ["s-200", "s-404", "s-500", "rest"].map(|index| cluster.count(index)),
        [60, 20, 0, 0]
    );
    workspace.run(&command).exits(0).says(&["ignores", "--allow-indexes"]);
    assert_eq!(cluster.count("rest"), 100);
}

fn a_data_stream_gets_the_time_that_it_needs(cluster: &Cluster) {
    cluster.call(
        "PUT",
        "/_index_template/stream",
        json!({"index_patterns": ["stream"], "data_stream": {}}),
    );
    let workspace = Workspace::offline();
    let own = r#"{"@timestamp":"2026-05-06T07:08:09Z","time":"2001-01-01T00:00:00Z"}"#;
    workspace.write("in", [own, r#"{"time":1767323045}"#, "{}"].join("\n"));
    for _ in 0..2 {
        workspace.run(&format!("run --from in {}", cluster.to("stream"))).exits(0);
    }
    let times: Vec<_> =
        cluster.documents("stream").iter().map(|it| it["@timestamp"].clone()).collect();
    assert!(
        times.len() == 3
            && ["2026-05-06T07:08:09Z", "2026-01-02T03:04:05Z"]
                .iter()
                .all(|time| times.contains(&json!(time))),
        "{times:?}"
    );
}

fn the_plain_sink_sees_the_errors_of_a_bulk_reply(cluster: &Cluster) {
    let simulator = filled(2, 5);
    let actions = r#"--jq '{index: {_index: "Capitals"}}, .'"#;
    let run =
        simulator.workspace().run(&format!("{DRAIN} {actions} --to {}/_bulk", cluster.0.endpoint));
    run.exits(3)
        .says(&["opensearch://", "invalid_index_name_exception"])
        .counts(&[("records_written", 0)]);
    assert_eq!(simulator.left(), (2, 0));
}

fn twenty_kills_leave_each_document_once(cluster: &Cluster) {
    const RECORDS: usize = 200_000;
    let settings = json!({"settings": {"number_of_replicas": 0}, "mappings": {"dynamic": false}});
    cluster.call("PUT", "/load", settings);
    let (simulator, mut random) = (Simulator::start(7), fastrand::Rng::with_seed(7));
    let mut objects =
        (0..RECORDS).step_by(2_500).map(|first| (first, gzip(ndjson(first..first + 2_500))));
    let (workspace, command) =
        (simulator.workspace(), format!("{DRAIN} {} --batch-size 128KiB", cluster.to("load")));
    let indexed = || {
        cluster.call("GET", "/load/_stats/indexing", Value::Null)["_all"]["total"]["indexing"]["index_total"].clone()
    };
    for _ in 0..20 {
        // More input comes for each run, so that every kill finds it at work.
        objects
            .by_ref()
            .take(4)
            .for_each(|(first, object)| simulator.announce(&format!("{first}.gz"), object));
        let (before, running) = (indexed(), workspace.start(&format!("{command} --linger 10s")));
        wait_until("it has indexed more", || indexed() != before);
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        assert_eq!(running.stop(Signal::KILL).status, None);
        simulator.queue("events", |queue| queue.expire_all());
    }
    let last = workspace.run(&command).exits(0);
    assert!(
        last.summary["records_already_stored"].as_u64() > Some(0),
        "no kill cut an object short"
    );
    assert_eq!((cluster.count("load"), simulator.left()), (RECORDS as u64, (0, 0)));
}
