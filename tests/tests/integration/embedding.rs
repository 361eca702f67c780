//! Pipelines through the library, and its examples.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use penstock::{Batch, Input, Output, Pipeline, Plugin, Rule, Sink, SinkError};
use penstock_tests::data::{gzip, ids, lines_of, ndjson, record};
use penstock_tests::process::in_target;

use crate::{NEVER, assert_each_once, block_on, filled};

fn draining() -> Pipeline {
    Pipeline::new("test", "sqs://events").set("until_drained", true).set("wait", 0)
}

/// Refuses its first write.
#[derive(Clone, Default)]
struct MemorySink(Arc<Mutex<Option<Vec<String>>>>);

impl Sink for MemorySink {
    async fn write(&self, batch: &Batch) -> Result<(), SinkError> {
        let mut held = self.0.lock().unwrap();
        let Some(lines) = held.as_mut() else {
            *held = Some(Vec::new());
            return Err(SinkError::retry("not yet"));
        };
        lines.extend(
            batch.records().map(|record| String::from_utf8_lossy(record.body).into_owned()),
        );
        Ok(())
    }
}

#[test]
fn rules_and_scopes_are_given_as_in_the_file() {
    let (simulator, memory) = (filled(1, 1), MemorySink::default());
    simulator.announce("a.csv", "Al,10.0.0.1");
    let redact = |field| {
        Plugin::new(in_target("guests/redact.wasm").to_string_lossy())
            .config(format!(r#"{{"fields":["{field}"]}}"#))
    };
    let rule = Rule::new("*.csv").set("csv_columns", "name,ip").plugin(redact("name"));
    let pipeline =
        draining().rule(rule).plugin(redact("ip").only("*.csv")).with_sink(memory.clone());
    block_on(async {
        let host = simulator.host().await.build().unwrap();
        assert!(host.add(pipeline).await.unwrap().wait().await.unwrap().is_complete());
        // Whether or not the plugin is installed, this can't start.
        let wrong = host.add(Pipeline::new("wrong", "sqs://events").set("jq", "(")).await;
        assert!(wrong.is_err_and(|error| error.to_string().contains("plugin `jq`")));
    });
    let lines = penstock_tests::data::sorted(memory.0.lock().unwrap().take().unwrap());
    assert_eq!(lines, [&record(0), r#"{"name":"[REDACTED]","ip":"[REDACTED]"}"#]);
}

#[test]
fn a_sink_of_ones_own_is_retried_and_pipelines_come_and_go() {
    let (simulator, memory) = (filled(5, 4), MemorySink::default());
    simulator.queue("idle", |_| ());
    block_on(async {
        let host = simulator.host().await.build().unwrap();
        let idle = host
            .add(Pipeline::new("idle", "sqs://idle").set("wait", 1).with_sink(memory.clone()))
            .await
            .unwrap();
        let redact = Plugin::new(in_target("guests/redact.wasm").to_string_lossy())
            .config(r#"{"fields":["ip"]}"#);
        let summary = host
            .add(draining().plugin(redact).with_sink(memory.clone()))
            .await
            .unwrap()
            .wait()
            .await
            .unwrap();
        assert_eq!(
            (
                summary.is_complete(),
                summary.counter("messages_deleted"),
                summary.counter("retries")
            ),
            (true, Some(5), Some(1))
        );
        assert_eq!(idle.stop().await.unwrap().stop_reason(), Some("stopped"));
        let mistake = host.add(draining().set("lingr", "1s")).await.err().unwrap();
        assert!(mistake.is_configuration() && mistake.to_string().contains("`linger`"));
    });
    let lines = memory.0.lock().unwrap().take().unwrap();
    assert_each_once(&lines, 20);
    assert!(lines[0].contains("[REDACTED]"));
}

#[test]
fn messages_are_deleted_only_for_batches_that_the_program_commits() {
    let simulator = filled(3, 2);
    block_on(async {
        let host = simulator.host().await.build().unwrap();
        for (commits, left) in [(false, 3), (true, 0)] {
            let (pipeline, mut batches) = draining().with_batches();
            let running = host.add(pipeline).await.unwrap();
            while let Some(pending) = batches.next().await {
                if commits {
                    pending.commit();
                }
            }
            assert_eq!(
                (running.wait().await.unwrap().is_complete(), simulator.left()),
                (commits, (left, 0))
            );
        }
    });
}

/// The example must drain a queue of six records, and print a line that starts with `expected`.
#[track_caller]
pub fn assert_example_drains(name: &str, expected: &str) {
    let simulator = filled(3, 2);
    let workspace = simulator.workspace();
    let mut program = workspace.program(in_target("debug/examples").join(name));
    let output = program.arg("sqs://events").output().unwrap();
    let is_printed = lines_of(&output.stdout).iter().any(|line| line.starts_with(expected));
    assert!(output.status.success() && is_printed && simulator.left() == (0, 0), "{output:?}");
}

#[test]
fn the_examples_run() {
    assert_example_drains("own_sink", "6 records in all");
    assert_example_drains("commit_batches", "s3://logs/0.gz #0");
}

type VersionAndEtag = (Option<String>, Option<String>);

/// Refuses the record with the id 1, and notes where the others came from.
#[derive(Clone, Default)]
struct RefusingSink(Arc<Mutex<Vec<VersionAndEtag>>>);

impl Sink for RefusingSink {
    async fn write(&self, batch: &Batch) -> Result<(), SinkError> {
        let mut refused = Vec::new();
        for (position, taken) in batch.records().enumerate() {
            if taken.body == record(1).as_bytes() {
                refused.push((position, "it is odd"));
            } else {
                self.0
                    .lock()
                    .unwrap()
                    .push((taken.version.map(String::from), taken.etag.map(String::from)));
            }
        }
        if refused.is_empty() { Ok(()) } else { Err(SinkError::refuse(refused)) }
    }
}

#[test]
fn a_sink_of_ones_own_refuses_single_records_and_sees_versions_and_etags() {
    let (simulator, picky) = (filled(0, 0), RefusingSink::default());
    simulator.bucket("logs", |bucket| bucket.is_versioned = true);
    simulator.announce("key", ndjson(0..3));
    let workspace = simulator.workspace();
    let summary = block_on(async {
        let pipeline = (draining().set("dead_letter", workspace.path("dead").display()))
            .output(Output::with_sink("picky", picky.clone()))
            .output(
                Output::new("archive", &workspace.path("out").to_string_lossy()).set("linger", 0),
            );
        simulator.host().await.build().unwrap().add(pipeline).await.unwrap().wait().await.unwrap()
    });
    assert_eq!(
        ["picky", "archive"].map(|name| summary.output_counter(name, "records_written")),
        [Some(2), Some(3)]
    );
    assert_eq!(
        *picky.0.lock().unwrap(),
        vec![(Some("version-1".into()), Some(format!("{:032x}", 1))); 2]
    );
    let letter = workspace.lines("dead").concat();
    assert!(
        letter.contains(r#""output":"picky""#)
            && letter.contains("it is odd")
            && simulator.left() == (0, 0)
    );
}

#[test]
fn a_source_of_ones_own_is_told_what_is_done_and_sends_again_only_what_is_lacking() {
    let simulator = filled(1, 2);
    let (lines, answers, summary) = block_on(async {
        let (pipeline, source) = Pipeline::with_source("own");
        let (pipeline, mut batches) = pipeline.with_batches();
        let running = simulator.host().await.build().unwrap().add(pipeline).await.unwrap();
        let take = async {
            let (mut lines, mut has_refused) = (Vec::new(), false);
            while let Some(pending) = batches.next().await {
                let mut bodies: Vec<_> = pending
                    .batch()
                    .records()
                    .map(|it| String::from_utf8_lossy(it.body).into_owned())
                    .collect();
                let refused = bodies.iter().position(|body| {
                    *body == record(5) && !std::mem::replace(&mut has_refused, true)
                });
                refused.map(|position| bodies.remove(position));
                lines.extend(bodies);
                pending.commit_except(refused.map(|position| (position, "not yet")));
            }
            lines
        };
        let send = async move {
            let (pair, mut answers) =
                (|| Input::records("pair", [record(4), record(5)]).version("1"), Vec::new());
            let inputs = [
                Input::object("s3://logs/0.gz"),
                Input::bytes("a.gz", gzip(ndjson(2..4))),
                pair(),
                pair(),
                pair(),
            ];
            for input in inputs {
                answers.push(source.send(input).await.unwrap().await);
            }
            assert!(source.send(Input::object("nowhere")).await.err().unwrap().is_configuration());
            answers
        };
        let (lines, answers) = futures::join!(take, send);
        (lines, answers, running.wait().await.unwrap())
    });
    assert_eq!(
        (ids(&lines), answers),
        (vec![0, 1, 2, 3, 4, 5], vec![true, true, false, true, true])
    );
    assert_eq!(summary.stop_reason(), Some("finished"));
}

#[test]
fn a_finite_run_that_is_stopped_is_not_complete() {
    let simulator = filled(3, 1);
    simulator.fail("GetObject", NEVER);
    block_on(async {
        let running = simulator
            .host()
            .await
            .build()
            .unwrap()
            .add(Pipeline::new("test", "s3://logs"))
            .await
            .unwrap();
        assert!(!running.stop().await.unwrap().is_complete());
    });
}

#[test]
fn the_example_of_a_source_runs() {
    let output =
        filled(0, 0).workspace().program(in_target("debug/examples/own_source")).output().unwrap();
    assert!(output.status.success() && lines_of(&output.stdout).len() == 6, "{output:?}");
}

#[test]
fn equal_inputs_without_a_version_are_not_taken_for_repeats_by_a_fifo_queue() {
    let simulator = filled(0, 0);
    simulator.queue("out.fifo", |_| ());
    block_on(async {
        let (pipeline, source) = Pipeline::with_source("own");
        let _running = simulator
            .host()
            .await
            .build()
            .unwrap()
            .add(pipeline.set("to", "sqs://out.fifo"))
            .await
            .unwrap();
        for _ in 0..2 {
            assert!(source.send(Input::records("clock", ["tick"])).await.unwrap().await);
        }
    });
    assert_eq!(simulator.queue("out.fifo", |queue| queue.counts()), (2, 0));
}
