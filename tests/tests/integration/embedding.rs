//! Pipelines through the library, and its examples.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use penstock::{Batch, Pipeline, Plugin, Sink, SinkError};
use penstock_tests::data::lines_of;
use penstock_tests::process::in_target;

use crate::{assert_each_once, block_on, filled};

fn draining() -> Pipeline {
    Pipeline::new("test", "sqs://events").set("until_drained", true).set("wait", 0)
}

/// Refuses its first write.
#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Option<Vec<String>>>>);

impl Sink for Memory {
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
fn a_sink_of_ones_own_is_retried_and_pipelines_come_and_go() {
    let (simulator, memory) = (filled(5, 4), Memory::default());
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

#[test]
fn the_examples_run() {
    for (name, expected) in
        [("own_sink", "6 records in all"), ("commit_batches", "s3://logs/0.gz #0")]
    {
        let simulator = filled(3, 2);
        let output = simulator
            .workspace()
            .program(in_target("debug/examples").join(name))
            .arg("sqs://events")
            .output()
            .unwrap();
        assert!(
            lines_of(&output.stdout).iter().any(|line| line.starts_with(expected))
                && simulator.left() == (0, 0),
            "{output:?}"
        );
    }
}
