//! The Kafka sink against librdkafka's mock cluster.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use penstock_tests::data::{ids, ndjson};
use penstock_tests::kafka::Kafka;
use penstock_tests::process::{Workspace, wait_until};
use penstock_tests::simulator::Simulator;
use serde_json::Value;

use crate::network_sinks::deliver_keyed;
use crate::{DRAIN, assert_each_once, assert_none_lost, filled, routing, scripted};

/// `produce` gets the brokers, the cluster's folder, and a way to read `topics` back.
fn with_kafka(
    mode: &str,
    topics: &str,
    produce: impl FnOnce(&str, &Path, &mut dyn FnMut() -> Vec<Value>),
) {
    let Some(mut kafka) = Kafka::start(mode) else { return };
    produce(&kafka.brokers.clone(), &kafka.workspace.path(""), &mut || kafka.consume(topics));
}

fn values(messages: &[Value]) -> Vec<String> {
    messages.iter().map(|message| message[0].as_str().unwrap().into()).collect()
}

#[test]
fn each_codec_keeps_keys_in_order_in_the_partitions_that_murmur2_gives() {
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        with_kafka("plain", "out", |brokers, _, consume| {
            let simulator = Simulator::start(7);
            deliver_keyed(
                simulator.workspace(),
                &simulator,
                &format!("--to kafka://{brokers}/out --compress {codec}"),
                true,
                |_| {
                    let messages = consume();
                    assert!(
                        messages
                            .iter()
                            .all(|message| message[2] == message[3]
                                && message[4] == "s3://logs/keyed")
                    );
                    values(&messages)
                },
            );
        });
    }
}

#[test]
fn routes_choose_only_allowed_topics_and_unkeyed_records_spread() {
    with_kafka("plain", "s200 s404", |brokers, _, consume| {
        let workspace = Workspace::offline();
        workspace.write("in", ndjson(0..1000));
        let flags = format!(
            "{} --allow-topics s2*,s404 --batch-size 2KiB --dead-letter dead",
            routing(r#"{"route":"s{status}"}"#)
        );
        workspace
            .run(&format!("run --from in --to kafka://{brokers}/out {flags}"))
            .exits(0)
            .counts(&[("dead_letters", 200)]);
        let messages = consume();
        assert!(
            messages.len() == 800
                && messages.iter().all(|message| message[0]
                    .as_str()
                    .unwrap()
                    .contains(&message[1].as_str().unwrap().replace('s', "\"status\":")))
        );
        assert!((0..4).all(|partition| messages.iter().any(|message| message[2] == partition)));
    });
}

/// The contract of the sinks can't check this, since a topic can be read only at the end.
#[test]
fn no_message_is_deleted_before_the_brokers_have_answered() {
    with_kafka("holding", "out", |brokers, folder, consume| {
        let simulator = filled(4, 25);
        let running = simulator.workspace().start(&format!("{DRAIN} --to kafka://{brokers}/out"));
        wait_until("a broker holds a batch", || folder.join("held").exists());
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(simulator.left(), (0, 4));
        std::fs::remove_file(folder.join("held")).unwrap();
        running.wait().exits(0).counts(&[("messages_deleted", 4)]);
        assert_each_once(&values(&consume()), 100);
    });
}

#[test]
fn leaders_that_move_repeat_nothing() {
    assert!(deliver_under_faults("moving").is_none_or(|lines| lines.len() == 2000));
}

#[test]
fn brokers_that_go_down_lose_nothing() {
    // The mock does not check sequence numbers, so it stores again what a cut connection repeats.
    deliver_under_faults("failing");
}

#[test]
fn a_broker_that_throttles_and_loses_replies_gets_each_record_once() {
    assert!(deliver_under_faults("throttling").is_none_or(|lines| lines.len() == 2000));
}

/// Checks that nothing is lost, and that each key keeps its order. Returns what the topic holds.
fn deliver_under_faults(mode: &str) -> Option<Vec<String>> {
    let mut stored = None;
    with_kafka(mode, "out", |brokers, _, consume| {
        let workspace = Workspace::offline();
        let keyed = routing(r#"{"key":"{status}"}"#);
        let command = format!("run --from - --to kafka://{brokers}/out --batch-size 16KiB {keyed}");
        let mut running = workspace.start_with(&command, |command| command.stdin(Stdio::piped()));
        let mut input = running.child.stdin.take().unwrap();
        for first in (0..2000).step_by(50) {
            input.write_all(&ndjson(first..first + 50)).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        }
        drop(input);
        running.wait().exits(0);
        let lines = values(&consume());
        assert_none_lost(&lines, 2000);
        // A retry may repeat a record, but the first of each must come in order.
        let mut is_seen = [false; 2000];
        let firsts: Vec<_> = ids(&lines)
            .into_iter()
            .filter(|&id| !std::mem::replace(&mut is_seen[id], true))
            .collect();
        for key in [0..3, 3..4, 4..5] {
            assert!(firsts.iter().filter(|&id| key.contains(&(id % 5))).is_sorted());
        }
        stored = Some(lines);
    });
    stored
}

#[test]
fn a_client_certificate_and_msk_iam_sign_in() {
    for (mode, right, wrong) in [
        (
            "mutual",
            "--kafka-cert DIR/client.pem --kafka-key DIR/client.key",
            "--delivery-deadline 1s",
        ),
        ("OAUTHBEARER", "--kafka-sasl aws-msk-iam", "--kafka-sasl aws-msk-iam --region eu-west-1"),
    ] {
        with_kafka(mode, "out", |brokers, folder, consume| {
            let simulator = filled(2, 5);
            let run = |flags: &str| {
                let flags = format!("--to kafka://{brokers}/out --kafka-ca DIR/ca.pem {flags}");
                simulator
                    .workspace()
                    .run(&format!("{DRAIN} {}", flags.replace("DIR", folder.to_str().unwrap())))
            };
            run(wrong).exits(1).counts(&[("messages_deleted", 0)]);
            run(right).exits(0);
            assert_each_once(&values(&consume()), 10);
        });
    }
}

#[test]
fn each_way_of_signing_in_works_over_tls_and_a_wrong_one_deletes_nothing() {
    for (mechanism, other) in
        [("plain", "scram-sha-256"), ("scram-sha-256", "plain"), ("scram-sha-512", "plain")]
    {
        with_kafka(&mechanism.to_uppercase(), "out", |brokers, folder, consume| {
            let workspace = |simulator: &Simulator| {
                simulator
                    .workspace()
                    .with("RIGHT", "hush, = é")
                    .with("WRONG", "hush")
                    .with("PENSTOCK_LOG", "debug")
            };
            let flags = |ca: &str, mechanism: &str, password: &str| {
                format!(
                    "--to kafka://{brokers}/out --kafka-ca {} --kafka-sasl {mechanism} --kafka-user writer --kafka-password-env {password}",
                    folder.join(ca).display()
                )
            };
            for (flags, hint) in [
                (flags("ca.pem", mechanism, "WRONG"), "SASL"),
                (flags("ca.pem", other, "RIGHT"), "SASL"),
                (flags("other.pem", mechanism, "RIGHT"), "--kafka-ca"),
            ] {
                let simulator = filled(1, 1);
                let run =
                    workspace(&simulator).run(&format!("{DRAIN} {flags}")).exits(1).says(&[hint]);
                assert!(
                    !run.stderr.contains("hush") && simulator.left() == (1, 0),
                    "{}",
                    run.stderr
                );
            }
            let (simulator, flags) = (Simulator::start(7), flags("ca.pem", mechanism, "RIGHT"));
            deliver_keyed(workspace(&simulator), &simulator, &flags, true, |_| values(&consume()));
        });
    }
}

#[test]
fn a_route_to_a_topic_that_does_not_exist_rejects_its_records() {
    with_kafka("plain", "out", |brokers, _, consume| {
        let workspace = Workspace::offline();
        workspace.write("in", ndjson(0..1000));
        let plugin = scripted(r#"{"records":{"\"status\":500":{"route":"missing"}}}"#);
        let run = workspace.run(&format!(
            "run --from in --to kafka://{brokers}/out --allow-topics * {plugin} --dead-letter dead"
        ));
        run.exits(0)
            .counts(&[("dead_letters", 200)])
            .says(&["route `missing`", "create the topic"]);
        assert_eq!(consume().len(), 800);
    });
}

#[test]
fn check_only_notes_a_ca_file_that_is_on_another_machine() {
    for table in ["", "[[pipelines.p.outputs]]"] {
        let workspace = Workspace::offline();
        let keys = "to = 'kafka://127.0.0.1:1/out'\nkafka_ca = 'far.pem'";
        workspace.write("config", format!("[pipelines.p]\nfrom = '-'\n{table}\n{keys}"));
        workspace.run("check config").exits(0).says(&["far.pem is not on this machine"]);
        workspace.run("run --config config").exits(2).says(&["far.pem"]);
    }
}
