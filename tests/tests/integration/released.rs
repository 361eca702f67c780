//! What release 0.1.0 offered still works. The files in `stored/surface-0.1.0` never change.

use penstock_tests::data::ndjson;
use penstock_tests::http::get;
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::servers::free_port;
use penstock_tests::simulator::Simulator;

use crate::embedding::assert_example_drains;
use crate::{DRAIN, filled};

macro_rules! stored {
    ($name:literal) => {
        include_str!(concat!("../stored/surface-0.1.0/", $name))
    };
}

fn with_secrets(simulator: &Simulator) -> Workspace {
    let key = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
    let workspace = simulator.workspace().with("TOKEN", "token").with("KEY", key);
    std::fs::create_dir(workspace.path("empty")).unwrap();
    workspace
}

#[test]
fn every_flag_is_still_offered() {
    let workspace = Workspace::offline();
    let flags: Vec<_> =
        stored!("flags.txt").lines().flat_map(|line| line.rsplit_once(' ')).collect();
    for of_one_command in flags.chunk_by(|first, second| first.0 == second.0) {
        let command = of_one_command[0].0;
        let help = workspace.run(&format!("{command} --help")).exits(0).lines();
        for (_, flag) in of_one_command {
            let is_offered = help.iter().any(|line| line.split_whitespace().next() == Some(flag));
            assert!(is_offered, "`{command} {flag}` is gone");
        }
    }
}

#[test]
fn its_commands_still_run() {
    let simulator = filled(3, 2);
    let workspace = with_secrets(&simulator);
    for command in stored!("commands.txt").lines() {
        workspace.run(command).exits(0);
    }
}

#[test]
fn every_key_is_still_taken_in_each_form() {
    let simulator = filled(1, 2);
    let workspace = with_secrets(&simulator);
    workspace.write("all", stored!("keys.toml"));
    workspace.run("check all").exits(0);
    workspace.write("some", stored!("keys.toml").split("# The pipelines below").next().unwrap());
    workspace.run("run --config some").exits(0).counts(&[("records_written", 2)]);
    let written = workspace.run("run --from out").exits(0).lines().concat();
    assert_eq!(written.matches("[REDACTED]").count(), 4);
}

#[test]
fn every_metric_route_and_key_of_the_summary_is_still_there() {
    let (simulator, port) = (Simulator::start(7), free_port());
    simulator.announce("key", ndjson(0..1));
    let workspace = simulator.workspace();
    let running =
        workspace.start(&format!("run --from sqs://events --wait 1 --metrics 127.0.0.1:{port}"));
    wait_until("it is deleted", || simulator.left() == (0, 0));
    let metrics = get(port, "/metrics").unwrap().1;
    for series in stored!("metrics.txt").lines() {
        assert!(metrics.contains(&format!("\n{series} ")), "`{series}` is gone");
    }
    for route in ["/health", "/healthz", "/ready", "/readyz"] {
        assert_eq!(get(port, route).unwrap().0, 200, "{route}");
    }
    running.stop(Signal::TERM).exits(0);
    let summary = workspace.run(DRAIN).exits(0).summary;
    for key in stored!("summary-keys.txt").lines() {
        assert!(!summary[key].is_null(), "`{key}` is gone");
    }
}

#[test]
fn its_example_programs_still_run() {
    assert_example_drains("released_own_sink", "6 records in all");
    assert_example_drains("released_commit_batches", "s3://logs/0.gz #0");
}
