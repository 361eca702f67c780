//! Runs `docs/recipes.md`, and compares what each command prints with what the page shows.

use std::fs::File;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use penstock_tests::data::{gzip, ndjson};
use penstock_tests::http;
use penstock_tests::process::{Workspace, wait_until};
use penstock_tests::servers::{Server, free_port};
use penstock_tests::simulator::{Fault, Simulator};
use serde_json::json;

use crate::filled;

const PAGE: &str = include_str!("../../../docs/recipes.md");

struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// Removes what differs from run to run: the time of a log line, and how long a run took.
fn normalized(output: &str) -> Vec<&str> {
    fn normalized_line(line: &str) -> &str {
        match line.split_once(' ') {
            Some((time, rest)) if time.starts_with("20") && time.ends_with('Z') => rest,
            Some((reason, rest)) if rest.starts_with("after ") => reason,
            _ => line,
        }
    }
    output.lines().map(normalized_line).collect()
}

fn shell(workspace: &Workspace, line: &str) -> Command {
    let mut command = workspace.program("/bin/bash");
    let folder = workspace.binary.parent().unwrap().display();
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    command.args(["-c", line]);
    command
}

/// `port` is a port of the page, and the free one that stands in for it.
fn run_recipe(title: &str, workspace: &Workspace, port: Option<(&str, u16)>) {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let section =
        port.map_or(section.into(), |(shown, port)| section.replace(shown, &port.to_string()));
    let mut background = Vec::new();
    for block in section.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        let (first, rest) = text.split_once('\n').unwrap();
        if let Some(("#" | "--" | "//", name)) = first.split_once(' ') {
            workspace.write(name, rest);
        }
        let steps = format!("\n{}", text.replace("\\\n", ""));
        for step in steps.split("\n$ ").skip(1).filter(|_| language == "console") {
            let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
            if let Some(line) = line.strip_suffix(" &") {
                let child = shell(workspace, &format!("exec {line}")).spawn().unwrap();
                background.push(Background(child));
                wait_until("it listens", || http::get(port.unwrap().1, "/").is_some());
                continue;
            }
            let run = || {
                let file = File::create(workspace.path("printed")).unwrap();
                let mut command = shell(workspace, line);
                let status =
                    command.stdout(file.try_clone().unwrap()).stderr(file).status().unwrap();
                let printed = std::fs::read_to_string(workspace.path("printed")).unwrap();
                assert!(status.success(), "{line}\n{printed}");
                printed
            };
            // A server's answer takes a moment to catch up.
            if line.starts_with("curl") {
                wait_until(step, || normalized(&run()) == normalized(shown));
            } else {
                let printed = run();
                assert!(normalized(&printed) == normalized(shown), "$ {line}\n{printed}");
            }
        }
    }
}

fn with_a_lake(simulator: Simulator) -> Simulator {
    simulator.bucket("lake", |_| ());
    simulator
}

#[test]
fn each_recipe_has_a_test() {
    let tests = include_str!("recipes.rs");
    for section in PAGE.split("\n## ").skip(1) {
        let title = section.lines().next().unwrap();
        assert!(tests.contains(&format!("\"{title}\"")), "{title}");
    }
}

#[test]
fn cloudtrail() {
    let simulator = Simulator::start(7);
    for day in 1..=3 {
        let event = |(service, action)| {
            json!({
                "eventVersion": "1.09",
                "eventTime": format!("2026-01-0{day}T03:04:05Z"),
                "eventSource": service,
                "eventName": action,
                "userIdentity": {"type": "AssumedRole", "arn": "arn:aws:sts::123456789012:assumed-role/web/1"},
                "requestParameters": {"day": day},
            })
        };
        let (read, assume) =
            (("s3.amazonaws.com", "GetObject"), ("sts.amazonaws.com", "AssumeRole"));
        let file = gzip(json!({"Records": ([read, read, assume].map(event))}).to_string());
        let key = format!("AWSLogs/123456789012/CloudTrail/us-east-1/2026/01/0{day}/a.json.gz");
        let event = simulator.put(&key, file);
        if day > 1 {
            simulator.send(&event);
        }
    }
    let digest =
        gzip(json!({"digestStartTime": "2026-01-02T00:00:00Z", "logFiles": []}).to_string());
    simulator
        .announce("AWSLogs/123456789012/CloudTrail-Digest/us-east-1/2026/01/02/a.json.gz", digest);
    run_recipe("CloudTrail into Iceberg, exactly once", &simulator.workspace(), None);
}

#[test]
fn errors_and_an_archive() {
    let Some(server) = Server::opensearch() else { return };
    let (simulator, port) = (with_a_lake(filled(4, 250)), Some(("9200", server.port)));
    run_recipe("Errors to OpenSearch, and everything to an archive", &simulator.workspace(), port);
}

#[test]
fn backfill() {
    let (simulator, was_denied) = (with_a_lake(Simulator::start(7)), AtomicBool::new(false));
    for month in 1..=4 {
        simulator.put(&format!("2025/0{month}.gz"), gzip(ndjson(0..250)));
    }
    simulator.set_faults(move |call, _| {
        (call.resource == "logs/2025/03.gz" && !was_denied.swap(true, Ordering::Relaxed))
            .then_some(Fault::Error(403, "AccessDenied"))
    });
    run_recipe("A backfill that resumes", &simulator.workspace(), None);
}

#[test]
fn reject() {
    run_recipe("Finding, fixing and replaying a reject", &Workspace::offline(), None);
}

#[test]
fn tenant() {
    let simulator = with_a_lake(filled(4, 250));
    let workspace = simulator.workspace();
    std::fs::copy(workspace.path("guests/redact.wasm"), workspace.path("acme.wasm")).unwrap();
    run_recipe("A tenant's plugin on a platform", &workspace, Some(("9091", free_port())));
}

#[test]
fn vector() {
    let simulator = with_a_lake(Simulator::start(7));
    let line = |path| json!({"ip": "203.0.113.7", "path": path, "status": 200}).to_string() + "\n";
    simulator.announce("web.gz", gzip(["/shop", "/health", "/cart"].map(line).concat()));
    run_recipe("Coming from Vector", &simulator.workspace(), None);
}
