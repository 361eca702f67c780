//! `penstock replay`, and indexes that must hold when the settings have changed.

use penstock_tests::data::{gzip, ids, record, sorted};
use penstock_tests::process::Workspace;
use serde_json::{Value, json};

use crate::outputs::{QUEUE, output};
use crate::{assert_each_once, filled, with_script};

const REPLAY: &str = "replay --config config --pipeline web";

fn rejecting(ids: &[usize]) -> String {
    let records: Value = ids.iter().map(|id| (format!("\"id\":{id},"), "reject")).collect();
    with_script(&json!({"records": records}).to_string()) + "\n"
}

#[test]
fn letters_go_once_to_the_outputs_that_lack_them() {
    for letters in ["dead", "s3://logs/dead", "sqs://dead"] {
        let simulator = filled(2, 5);
        simulator.queue("dead", |_| ());
        let workspace = simulator.workspace();
        let configure = |shared: &[usize], own: &[usize]| {
            let outputs = output("to = 'a'")
                + &output(&format!("to = 'b'\nname = 'second'\n{}", rejecting(own)));
            workspace.write(
                "config",
                format!(
                    "{QUEUE}include = '?.gz'\ndead_letter = '{letters}'\n{}{outputs}",
                    rejecting(shared)
                ),
            );
        };
        configure(&[1], &[2, 7]);
        workspace
            .run("run --config config --until-drained")
            .exits(0)
            .counts(&[("dead_letters", 3)]);
        assert_eq!([workspace.lines("a").len(), workspace.lines("b").len()], [9, 7]);

        configure(&[], &[7]);
        assert_eq!(workspace.run(&format!("{REPLAY} --dry-run")).exits(3).lines().len(), 3);
        workspace.run(REPLAY).exits(3).says(&["stay where they are"]);
        configure(&[], &[]);
        for _ in 0..2 {
            workspace.run(REPLAY).exits(0);
            ["a", "b"].iter().for_each(|folder| assert_each_once(&workspace.lines(folder), 10));
        }
    }
}

#[test]
fn only_the_pipelines_own_letters_replay_and_one_for_an_unknown_output_stays() {
    let workspace = Workspace::offline();
    let letter = |id, pipeline, output: Value| {
        json!({"version": 1, "kind": "record", "stage": "sink", "reason": "", "pipeline": pipeline, "output": output, "origin": {"source": "-"}, "text": record(id)}).to_string()
    };
    workspace.write(
        "dead/a",
        [
            letter(0, "web", Value::Null),
            letter(1, "other", Value::Null),
            letter(2, "web", "gone".into()),
        ]
        .join("\n"),
    );
    workspace.write("config", format!("{QUEUE}dead_letter = 'dead'\n"));
    assert_eq!(workspace.run(REPLAY).exits(3).says(&["`other`", "`gone`"]).lines(), [record(0)]);
    workspace.write(
        "config",
        format!("{QUEUE}dead_letter = 'dead'\n{}", output("to = 'out'\nname = 'gone'")),
    );
    workspace.run(REPLAY).exits(3).says(&["`other`, which the file lacks"]);
    assert!(ids(&workspace.lines("out")).contains(&2));
    workspace.write(
        "config",
        format!(
            "{QUEUE}dead_letter = 'dead'\n{}[pipelines.other]\nfrom = '-'",
            output("to = 'out'\nname = 'gone'")
        ),
    );
    workspace.run(REPLAY).exits(0);
    assert!(!ids(&workspace.lines("out")).contains(&1));
    workspace.run("replay --config config --pipeline wep").exits(2).says(&["`web`"]);
    workspace.write("config", QUEUE);
    workspace.run(REPLAY).exits(2).says(&["no `dead_letter`"]);
}

fn log_batch(ids: std::ops::Range<usize>) -> Vec<u8> {
    let events: Vec<_> =
        ids.map(|id| json!({"id": id, "timestamp": 1, "message": "some text"})).collect();
    gzip(format!(
        r#"{{"messageType":"DATA_MESSAGE","logGroup":"g","logStream":"s","logEvents":{}}}"#,
        json!(events)
    ))
}

#[test]
fn a_batch_of_log_events_that_passed_a_limit_replays_whole() {
    for (limit, is_of_the_first_release) in [
        ("--max-record-size 1KB", false),
        ("--max-record-size 1KB", true),
        ("--max-depth 2", false),
    ] {
        let workspace = Workspace::offline();
        workspace.write(
            "in",
            [log_batch(0..2), log_batch(2..102), log_batch(102..104), log_batch(104..204)].concat(),
        );
        let mut lines =
            workspace.run(&format!("run --from in {limit} --dead-letter dead")).exits(0).lines();
        let stored = workspace.lines("dead").into_iter().map(|line| {
            let mut letter: Value = serde_json::from_str(&line).unwrap();
            letter["origin"]
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key != "numbering" || !is_of_the_first_release);
            letter.to_string() + "\n"
        });
        workspace.write("letters", stored.collect::<String>());
        lines.extend(workspace.run("run --from letters --format dead-letter").exits(0).lines());
        assert_each_once(&lines, 204);
    }
}

#[test]
fn a_row_is_found_again_though_the_header_setting_has_changed() {
    let workspace = Workspace::offline();
    workspace.write("in.csv", "id,name\n1,a\n2,b\n3,c\n");
    let rejecting = crate::scripted(r#"{"records":{"\"b\"":"reject"}}"#);
    workspace.run(&format!("run --from in.csv --csv-header no {rejecting} --dead-letter dead --dead-letter-origins-only")).exits(0);
    assert_eq!(
        sorted(workspace.run("run --from dead --format dead-letter").exits(0).lines()),
        [r#"{"_1":"2","_2":"b"}"#]
    );
}
