//! Fills a simulated bucket and queue, and runs the main job on them with the real binary.

use penstock_tests::data::{gzip, ndjson, record};
use penstock_tests::process::in_target;
use penstock_tests::simulator::Simulator;
use penstock_tests::simulator::glue::table;

const OBJECTS: usize = 200;
const RECORDS_EACH: usize = 500;
const COMMAND: &str = r#"run --from sqs://events --plugin target/guests/redact.wasm --plugin-config '{"fields":["ip"]}' --to out/ --until-drained"#;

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
    println!("$ penstock {COMMAND}");
    print!("{}", workspace.run(COMMAND).exits(0).stderr);

    let lines = workspace.lines("out");
    println!("\n$ cat out/* | head -3\n{}", lines[..3].join("\n"));
    assert_eq!(
        lines.iter().filter(|line| line.contains(r#""ip":"[REDACTED]""#)).count(),
        OBJECTS * RECORDS_EACH
    );
    assert_eq!(simulator.left(), (0, 0));
    println!(
        "\nAll {} records are in out/ with `ip` redacted, and the queue is empty.",
        lines.len()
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
