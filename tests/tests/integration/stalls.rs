//! Work that does not move is seen in the log and in the metrics.

use std::time::Duration;

use penstock_tests::data::ndjson;
use penstock_tests::http::{HttpServer, get};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::free_port;

use crate::{NEVER, filled};

fn metric(port: u16, start: &str) -> Option<f64> {
    let (_, metrics) = get(port, "/metrics")?;
    metrics
        .lines()
        .find(|line| line.starts_with(&format!("penstock_{start}")))?
        .rsplit(' ')
        .next()?
        .parse()
        .ok()
}

fn output_state(port: u16, server: &HttpServer, state: &str) -> Option<f64> {
    metric(
        port,
        &format!(
            "output_state{{pipeline=\"default\",output=\"{}\",state=\"{state}\"}}",
            server.url
        ),
    )
}

#[test]
fn a_fetch_and_a_write_that_hang_are_named() {
    let (simulator, port) = (filled(2, 1), free_port());
    simulator.set_faults(|call, _| (call.resource == "logs/1.gz").then_some(NEVER));
    let server = HttpServer::start("".into(), |_, _| (200, Duration::from_secs(3600)));
    let flags = format!(
        "--to {} --request-timeout 5m --metrics 127.0.0.1:{port} --stop-timeout 1s",
        server.url
    );
    let running = simulator.workspace().start(&format!("run --from sqs://events {flags}"));
    for words in [
        "s3://logs/1.gz has not moved for 30 s",
        "` has not moved for 30 s, and waits for the destination",
    ] {
        wait_until(words, || running.stderr().contains(words));
    }
    assert!(metric(port, "oldest_held_seconds").unwrap() >= 30.0);
    let state = |state| output_state(port, &server, state);
    assert_eq!([state("stalled"), state("ok")], [Some(1.0), Some(0.0)]);
    running.stop(Signal::TERM).exits(0);
}

#[test]
fn an_output_shows_its_state_and_its_last_error() {
    let (simulator, port) = (filled(1, 1), free_port());
    let server = HttpServer::start("index is closed".into(), |number, _| {
        (if number < 7 { 503 } else { 200 }, Duration::ZERO)
    });
    let running = simulator.workspace().start(&format!(
        "run --from sqs://events --wait 1 --to {} --metrics 127.0.0.1:{port}",
        server.url
    ));
    let state = |state| output_state(port, &server, state);
    wait_until("it is failing", || state("failing") == Some(1.0));
    wait_until("it is deleted", || {
        simulator.left() == (0, 0) && metric(port, "oldest_held_seconds") == Some(0.0)
    });
    let metrics = get(port, "/metrics").unwrap().1;
    assert!(
        state("ok") == Some(1.0) && metrics.contains("HTTP 503\"}") && !metrics.contains("closed"),
        "{metrics}"
    );
    running.stop(Signal::TERM).exits(0).says(&["the reply begins: `index is closed`"]);
}

#[test]
fn a_reply_is_shown_without_the_secrets_that_it_quotes() {
    let reply = format!(
        "bad token\n token%2Fof-the%2Bheader at /path-secret?key=query-secret \u{1b}[2J{}",
        "x".repeat(5000)
    );
    let server = HttpServer::start(reply.into(), |_, _| (401, Duration::ZERO));
    let workspace = Workspace::offline().with("TOKEN", "Bearer token/of-the+header");
    workspace.write("in", ndjson(0..1));
    let to = format!(
        "--to {}/path-secret?key=query-secret --http-header-env Authorization=TOKEN",
        server.url
    );
    let log = workspace
        .run(&format!("run --from in {to}"))
        .exits(1)
        .says(&["the reply begins: `bad token … at /…?… \\u{1b}[2Jxxx"])
        .stderr;
    assert!(log.len() < 1000 && !log.contains("secret"), "{log}");
}
