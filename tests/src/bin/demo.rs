//! Fills a simulated bucket and queue, and runs the main jobs on them with the real binary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock_tests::data::{gzip, id_of, ndjson, record, sorted};
use penstock_tests::http::HttpServer;
use penstock_tests::lake::{Catalog, Table};
use penstock_tests::process::{Signal, Workspace, in_target, wait_until};
use penstock_tests::simulator::glue::table;
use penstock_tests::simulator::{Fault, Simulator};

const OBJECTS: usize = 200;
const RECORDS_EACH: usize = 500;
const COMMAND: &str = r#"run --from sqs://events --plugin target/guests/redact.wasm --plugin-config '{"fields":["ip"]}' --linger 1s --delivery-deadline 2s --wait 1 --to out/"#;
const LOAD: &str = "run --from sqs://events --to glue://default/visits --create-table --partition-by 'day(time)' --linger 500ms";
const COUNT: &str = "select 'SELECT count(*) AS rows, count(DISTINCT id) AS ids FROM default.visits' --output table";
const QUERY: &str = "select 'SELECT status, count(*) AS requests FROM default.web GROUP BY status ORDER BY status' --output table";

fn main() {
    let simulator = Simulator::start(1);
    simulator.state().latency = std::time::Duration::from_millis(20);
    let messages = Vec::from_iter((0..OBJECTS).map(|object| {
        let records = ndjson(object * RECORDS_EACH..(object + 1) * RECORDS_EACH);
        simulator.put(&format!("web/{object:04}.ndjson.gz"), gzip(records))
    }));
    println!(
        "A simulated queue announces {OBJECTS} gzip objects with {RECORDS_EACH} records each, such as:\n\n{}\n",
        record(0)
    );

    let workspace = simulator.workspace();
    std::os::unix::fs::symlink(in_target(""), workspace.path("target")).unwrap();
    load_a_table(&simulator, &workspace, &messages);
    deliver_to_two_outputs(&simulator, &workspace, &messages);
    query(&simulator, &workspace);
}

fn load_a_table(simulator: &Simulator, workspace: &Workspace, messages: &[String]) {
    let table = Table::new(Catalog::Glue, "visits", simulator, workspace);
    let (early, late) = messages.split_at(OBJECTS / 2);
    println!("1. Replicas load them into an Iceberg table.\n\n$ penstock {LOAD}\n");
    // With deletes failing, the kill comes at the worst time: between a commit and its deletes.
    simulator.fail("DeleteMessageBatch", Fault::Error(500, "InternalError"));
    early.iter().for_each(|message| simulator.send(message));
    let first = workspace.start(LOAD);
    wait_until("it has committed", || !simulator.calls("DeleteMessageBatch").is_empty());
    first.stop(Signal::KILL);
    let rows = table.ids(&simulator.state()).len();
    let (visible, in_flight) = simulator.left();
    assert!(rows > 0 && visible + in_flight == early.len());
    println!(
        "The first gets `kill -9`. It has committed {rows} rows and deleted no message, so they all come again."
    );
    println!("Two more replicas take over.\n");
    simulator.heal();
    late.iter().for_each(|message| simulator.send(message));
    simulator.queue("events", |queue| queue.expire_all());
    let others = [workspace.start(LOAD), workspace.start(LOAD)];
    wait_until("the queue is empty", || simulator.left() == (0, 0));
    drop(others);
    let (answer, all) = (workspace.run(COUNT).exits(0).lines(), OBJECTS * RECORDS_EACH);
    println!("$ penstock {COUNT}\n{}\n\nThe count is exact.\n", answer.join("\n"));
    assert_eq!(answer[2], format!("{all} | {all}"));
}

fn deliver_to_two_outputs(simulator: &Simulator, workspace: &Workspace, messages: &[String]) {
    messages.iter().for_each(|message| simulator.send(message));
    let fetches = simulator.calls("GetObject").len();
    let is_up = Arc::new(AtomicBool::new(false));
    let answers = is_up.clone();
    let server =
        HttpServer::answering(move |_| if answers.load(Ordering::Relaxed) { 200 } else { 503 });
    let command = format!("{COMMAND} --to {}", server.url);
    println!(
        "2. Another job has two outputs: a folder, and an HTTP server that is down.\n\n$ penstock {command}\n"
    );
    let running = workspace.start(&command);
    wait_until("the folder has all, and messages have come back", || {
        simulator.calls("GetObject").len() > fetches + OBJECTS
            && workspace.lines("out").len() == OBJECTS * RECORDS_EACH
    });
    let (visible, in_flight) = simulator.left();
    assert_eq!(visible + in_flight, OBJECTS);
    println!(
        "The folder has every record. The server has none, so all {OBJECTS} messages are still on the queue."
    );
    println!("Now the server comes up.\n");
    is_up.store(true, Ordering::Relaxed);
    wait_until("the queue is empty", || simulator.left() == (0, 0));
    let stderr = running.stop(Signal::TERM).exits(0).stderr;
    print!("{}", &stderr[stderr.rfind("stopped after").unwrap()..]);

    let lines = workspace.lines("out");
    println!("\n$ cat out/* | head -3\n{}", lines[..3].join("\n"));
    for lines in [lines, server.accepted()] {
        assert!(lines.iter().all(|line| line.contains(r#""ip":"[REDACTED]""#)));
        assert!(
            sorted(lines.iter().flat_map(|line| id_of(line)).collect())
                .into_iter()
                .eq(0..OBJECTS * RECORDS_EACH)
        );
    }
    println!(
        "\nEach output has all {} records exactly once, with `ip` redacted, and the queue is empty.",
        OBJECTS * RECORDS_EACH
    );
}

fn query(simulator: &Simulator, workspace: &Workspace) {
    simulator.add_table(
        table("web", "id int, status int", "", "JsonSerDe", serde_json::json!({})),
        Vec::new(),
    );
    println!("\n3. A simulated Glue table lists the same objects.\n\n$ penstock {QUERY}");
    let answer = workspace.run(QUERY).exits(0);
    print!("{}\n{}", answer.lines().join("\n"), answer.stderr);
    assert_eq!(answer.lines()[2], "200    | 60000");
}
