//! The ledger: its commands, its upkeep, and what happens when it can't be trusted.

use std::path::Path;

use penstock_tests::data::{ndjson, record};
use penstock_tests::lake::{Catalog, read, replace};
use penstock_tests::simulator::glue::table;
use serde_json::json;

use super::Lake;

const SHORT_DEADLINE: &str = "--delivery-deadline 300ms";

/// The objects that the stored table was made from. One has a record that does not fit.
fn announce_many(lake: &Lake) {
    (0..1030).for_each(|id| lake.simulator.announce(&format!("in/{id}"), ndjson(id..id + 1)));
    lake.simulator.announce("in/mixed", format!("{}\n{{\"id\":\"x\"}}\n", record(1030)));
}

fn put_tree(lake: &Lake, folder: &Path, key: &str) {
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let key = format!("{key}/{}", entry.file_name().display());
        match entry.path().is_dir() {
            true => put_tree(lake, &entry.path(), &key),
            false => drop(lake.simulator.put(&key, std::fs::read(entry.path()).unwrap())),
        }
    }
}

/// The files in `stored/iceberg-v1` never change.
#[test]
fn a_table_and_ledger_of_version_1_still_open() {
    let lake = Lake::new(Catalog::Glue);
    announce_many(&lake);
    put_tree(&lake, Path::new("tests/stored/iceberg-v1"), "lake");
    let files = lake.simulator.bucket("logs", |bucket| bucket.under("lake/web/metadata/00002-"));
    let parameters =
        json!({"table_type": "ICEBERG", "metadata_location": format!("s3://logs/{}", files[0].0)});
    lake.simulator.add_table(table("web", "", "", "", parameters), Vec::new());
    let shown = lake.ledger("show").exits(0).lines().join("\n");
    assert!(shown.contains("whole inputs     1,031\nparts of inputs  1\n"), "{shown}");
    lake.announce(1033..1040);
    lake.drain("--drop-unknown-fields --dead-letter dead").exits(0).counts(&[("dead_letters", 1)]);
    lake.has_each_once(1040);
}

#[test]
fn a_ledger_that_is_missing_or_damaged_stops_delivery_until_it_is_reset() {
    let later = |_: &[u8]| Some(b"{\"version\":2}\n".to_vec());
    let flipped =
        |head: &[u8]| Some([&head[..head.len() - 9], b"!", &head[head.len() - 8..]].concat());
    type Damage = fn(&[u8]) -> Option<Vec<u8>>;
    let damages: [(Damage, _); 4] = [
        (|_| None, "is missing"),
        (|_| Some(Vec::new()), "is damaged"),
        (flipped, "is damaged"),
        (later, "upgrade this one"),
    ];
    for (damage, words) in damages {
        let lake = Lake::new(Catalog::Glue);
        let message = lake.announce(0..5);
        lake.drain("").exits(0);
        {
            let state = &mut lake.simulator.state();
            let head = lake.table.head(state);
            let content = damage(&read(state, &head));
            replace(state, &head, content.map(Into::into));
        }
        lake.simulator.send(&message);
        lake.drain(SHORT_DEADLINE).exits(1).says(&[words]);
        lake.ledger("show").exits(1).says(&[words]);
        assert_eq!((lake.ids().len(), lake.simulator.left()), (5, (1, 0)));
        lake.ledger("reset").exits(2).says(&["--yes"]);
        lake.ledger("reset --yes").exits(0);
        lake.drain("").exits(0);
        assert_eq!(lake.ids().len(), 10);
    }
}

#[test]
fn a_damaged_run_is_an_error_and_never_an_empty_one() {
    let lake = Lake::new(Catalog::Rest);
    announce_many(&lake);
    lake.drain("--dead-letter dead").exits(0);
    let files = lake.simulator.bucket("logs", |bucket| bucket.under("lake/_penstock/"));
    let (key, run) = files.into_iter().find(|(key, _)| key.ends_with(".run")).unwrap();
    let rows = lake.ids();
    let zeroed = [vec![0; run.len() / 2], run[run.len() / 2..].to_vec()].concat();
    for (content, words) in [(Some(zeroed.into()), "is damaged"), (None, "is missing")] {
        replace(&mut lake.simulator.state(), &format!("s3://logs/{key}"), content);
        let run =
            lake.start(&format!("run --from s3://logs/in/ {SHORT_DEADLINE}")).wait().says(&[words]);
        assert!(matches!(run.status, Some(1 | 3)));
        lake.ledger("show").exits(1).says(&[words]);
        assert_eq!(lake.ids(), rows);
    }
}

#[test]
fn a_table_that_can_not_be_written_safely_is_refused() {
    let changes: [(fn(&mut serde_json::Value), _); 4] = [
        (|json| json["properties"] = json!({}), "was removed"),
        (
            |json| json["table-uuid"] = "00000000-0000-4000-8000-000000000000".into(),
            "another table",
        ),
        (|json| (json["format-version"], json["next-row-id"]) = (3.into(), 0.into()), "format 3"),
        (|json| json["properties"]["encryption.key-id"] = "key".into(), "encrypted"),
    ];
    for (change, words) in changes {
        let lake = Lake::new(Catalog::Glue);
        lake.load(&record(0), "").exits(0);
        lake.edit(change);
        lake.announce(1..2);
        lake.drain(SHORT_DEADLINE).exits(1).says(&[words]);
        assert_eq!(lake.simulator.left(), (1, 0));
    }
}

#[test]
fn other_format_settings_never_renumber_what_is_claimed() {
    let lake = Lake::new(Catalog::Folder);
    lake.workspace.write("schema", "id bigint");
    let whole = lake.simulator.put("in/whole", "id\n0\n1\n");
    let part = lake.simulator.put("in/part", "id\n2\nnone\n3\n");
    [&whole, &part].iter().for_each(|message| lake.simulator.send(message));
    lake.drain("--format csv --csv-header yes --schema schema --dead-letter dead").exits(0);
    let as_text = "--format text --jq '{id: 9}'";
    lake.simulator.send(&whole);
    lake.drain(as_text).exits(0).says(&["other format settings"]);
    lake.simulator.send(&part);
    lake.drain(&format!("{as_text} --to out")).exits(3).says(&["in/part", "other format settings"]);
    assert_eq!(lake.workspace.lines("out").len(), 4);
    assert_ne!(lake.simulator.left(), (0, 0));
    lake.has_each_once(4);
}

#[test]
fn claims_expire_after_the_retention_that_the_table_keeps() {
    let lake = Lake::new(Catalog::Folder);
    let message = lake.announce(0..2);
    lake.drain("").exits(0);
    assert!(lake.ledger("show").exits(0).lines().contains(&"retention        30 days".into()));
    lake.load(&record(2), "--ledger-retention 1s").exits(0);
    std::thread::sleep(std::time::Duration::from_millis(2100));
    lake.load(&record(3), "").exits(0);
    let shown = lake.ledger("show --object s3://logs/in/0").exits(0).lines();
    assert_eq!(shown, ["The table has none of its records."]);
    lake.simulator.send(&message);
    lake.drain("").exits(0);
    assert_eq!(lake.ids(), [0, 0, 1, 1, 2, 3]);
}

#[test]
fn the_ledger_lies_outside_the_table() {
    let lake = Lake::new(Catalog::Glue);
    lake.load(&record(0), "--ledger s3://logs/lake/web/ledger").exits(2).says(&["outside"]);
    lake.load(&record(0), "--table-location s3://logs").exits(2).says(&["--ledger"]);
    lake.load(&record(0), "--ledger local").exits(1).says(&["in S3"]);
    assert!(lake.table.metadata(&lake.simulator.state()).is_none());
    lake.load(&record(0), "--ledger s3://logs/ledgers/").exits(0);
    lake.load(&record(1), "").exits(0);
    assert!(lake.table.head(&lake.simulator.state()).starts_with("s3://logs/ledgers/"));
}
