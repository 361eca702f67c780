//! What differs between the catalogs.

use penstock_tests::data::record;
use penstock_tests::lake::{CATALOGS, Catalog};
use penstock_tests::process::{Signal, wait_until};

use super::Lake;

#[test]
fn a_missing_table_is_made_only_when_that_is_asked_for() {
    for catalog in CATALOGS {
        let lake = Lake::new(catalog);
        lake.announce(0..1);
        let run = lake.workspace.run(&format!("{} --to {}", crate::DRAIN, lake.table.url));
        run.exits(1).says(&["--create-table"]);
        lake.drain("--dry-run").exits(0);
        assert!(lake.table.metadata(&lake.simulator.state()).is_none());
        assert_eq!(lake.simulator.left(), (1, 0));
    }
}

#[test]
fn a_rest_catalog_gets_a_token_that_is_never_printed() {
    let lake = Lake::new(Catalog::Rest);
    lake.simulator.state().rest.token = Some("first-token".into());
    for (name, secret) in
        [("good", "first-token\n"), ("bad", "wrong-token"), ("login", "id:secret")]
    {
        lake.workspace.write(name, secret);
    }
    lake.load(&record(0), "").exits(1).says(&["401"]);
    let refused = lake.load(&record(0), "--catalog-token-file bad").exits(1);
    assert!(!refused.stderr.contains("wrong-token"), "{}", refused.stderr);
    lake.load(&record(0), "--catalog-token-file good").exits(0);

    let running = lake.start("run --from sqs://events --linger 0 --catalog-credential-file login");
    for (id, next) in [(1, "second-token"), (2, "third-token")] {
        lake.announce(id..id + 1);
        wait_until("it is delivered", || lake.simulator.left() == (0, 0));
        lake.simulator.state().rest.token = Some(next.into());
    }
    running.stop(Signal::TERM).exits(0);
    assert_eq!((lake.ids().len(), lake.simulator.calls("GetToken").len()), (3, 2));
}

#[test]
fn glue_keeps_what_else_its_entry_says() {
    let lake = Lake::new(Catalog::Glue);
    lake.load("{\"id\":0}", "").exits(0);
    let mut entry = lake.simulator.state().tables["web"].0.clone();
    (entry["Description"], entry["Parameters"]["team"]) = ("Visits".into(), "shop".into());
    lake.simulator.add_table(entry, Vec::new());
    lake.load("{\"id\":1,\"tags\":[\"a\"]}", "--evolve-schema").exits(0);
    let entry = lake.simulator.state().tables["web"].0.clone();
    assert_eq!([&entry["Description"], &entry["Parameters"]["team"]], ["Visits", "shop"]);
    assert_eq!(entry["StorageDescriptor"]["Columns"][1]["Type"], "array<string>");
    assert!(entry["Parameters"]["previous_metadata_location"].is_string());
}

#[test]
fn a_stale_version_hint_is_skipped_and_corrected() {
    let lake = Lake::new(Catalog::Folder);
    lake.announce(0..1);
    lake.drain("").exits(0);
    lake.workspace.write("lake/web/metadata/version-hint.text", "1");
    lake.load(&record(1), "").exits(0);
    let hint = std::fs::read(lake.workspace.path("lake/web/metadata/version-hint.text"));
    assert_eq!((hint.unwrap(), lake.ids()), (b"3".to_vec(), vec![0, 1]));
}

#[test]
fn a_table_that_is_replaced_meanwhile_gets_no_rows_that_were_meant_for_the_old_one() {
    let lake = Lake::new(Catalog::Rest);
    lake.announce(0..1);
    let running = lake.start("run --from sqs://events --linger 0 --delivery-deadline 300ms");
    wait_until("it is delivered", || lake.simulator.left() == (0, 0));
    lake.simulator.state().rest.tables.clear();
    lake.load("{\"other\":1,\"id\":7}", "").exits(0);
    lake.announce(1..2);
    wait_until("it notices", || running.stderr().contains("dropped or replaced"));
    assert_eq!(lake.ids(), [7]);
    assert_ne!(lake.simulator.left(), (0, 0));
}
