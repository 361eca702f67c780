//! Fills a simulated bucket and queue, and runs the main job on them with the real binary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock_tests::data::{gzip, id_of, ndjson, record, sorted};
use penstock_tests::http::HttpServer;
use penstock_tests::process::{Signal, in_target, wait_until};
use penstock_tests::simulator::Simulator;
use penstock_tests::simulator::glue::table;

const OBJECTS: usize = 200;
const RECORDS_EACH: usize = 500;
const COMMAND: &str = r#"run --from sqs://events --plugin target/guests/redact.wasm --plugin-config '{"fields":["ip"]}' --linger 1s --delivery-deadline 2s --wait 1 --to out/"#;
const QUERY: &str = "select 'SELECT status, count(*) AS requests FROM default.web GROUP BY status ORDER BY status' --output table";

fn main() {
    let simulator = Simulator::start(1);
    simulator.state().latency = std::time::Duration::from_millis(20);
    for object in 0..OBJECTS {
        let records = ndjson(object * RECORDS_EACH..(object + 1) * RECORDS_EACH);
        simulator.announce(&format!("web/{object:04}.ndjson.gz"), gzip(records));
    }
    println!(
        "A simulated queue announces {OBJECTS} gzip objects with {RECORDS_EACH} records each, such as:\n\n{}\n",
        record(0)
    );

    let workspace = simulator.workspace();
    std::os::unix::fs::symlink(in_target(""), workspace.path("target")).unwrap();
    let is_up = Arc::new(AtomicBool::new(false));
    let answers = is_up.clone();
    let server =
        HttpServer::answering(move |_| if answers.load(Ordering::Relaxed) { 200 } else { 503 });
    let command = format!("{COMMAND} --to {}", server.url);
    println!(
        "The job has two outputs: a folder, and an HTTP server that is down.\n\n$ penstock {command}\n"
    );
    let running = workspace.start(&command);
    wait_until("the folder has all, and messages have come back", || {
        simulator.calls("GetObject").len() > OBJECTS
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

    simulator.add_table(
        table("web", "id int, status int", "", "JsonSerDe", serde_json::json!({})),
        Vec::new(),
    );
    println!("\nA simulated Glue table lists the same objects.\n\n$ penstock {QUERY}");
    let answer = workspace.run(QUERY).exits(0);
    print!("{}\n{}", answer.lines().join("\n"), answer.stderr);
    assert_eq!(answer.lines()[2], "200    | 60000");
}
