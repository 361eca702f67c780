//! Plugins that read a format of their own.

use penstock_tests::data::gzip;
use penstock_tests::process::Workspace;
use penstock_tests::servers::python;
use penstock_tests::simulator::{Fault, Simulator};

use crate::DRAIN;

const WORDS: &str = "--plugin test-guests/decoder.wasm";

#[test]
fn msgpack_that_python_wrote_is_read_beside_other_files_and_goes_on_to_jq() {
    let workspace = Workspace::offline();
    let write = "import gzip, json, msgpack
rows = [{'id': i, 'text': 'é' * (i % 700), 'nested': [1.5, None, {'a': -i}]} for i in range(3000)]
rows[7]['text'] = 'x' * 900_000
open('a.mp.gz', 'wb').write(gzip.compress(b''.join(map(msgpack.packb, rows))))
open('expected', 'w', encoding='utf-8').write(''.join(json.dumps(row, ensure_ascii=False, separators=(',', ':')) + '\\n' for row in rows))";
    let Some(_) = python(&workspace, write) else { return };
    workspace.write("in/a.mp.gz", std::fs::read(workspace.path("a.mp.gz")).unwrap());
    let expected = std::fs::read(workspace.path("expected")).unwrap();
    assert!(workspace.run("run --from in --plugin msgpack").exits(0).stdout == expected);
    workspace.write("in/b.csv", "id,text\n2,csv\n");
    let both = "run --from in --parallelism 1 --plugin msgpack --plugin-only *.mp.gz --jq 'select(.id == 2 or .id == \"2\") | {text}'";
    assert_eq!(workspace.run(both).exits(0).lines(), [r#"{"text":"éé"}"#, r#"{"text":"csv"}"#]);
    workspace.run("run --from in --plugin msgpack").exits(3).says(&["b.csv", "--plugin-only"]);
    workspace
        .run("run --from a.mp.gz --plugin msgpack --max-record-size 100KiB")
        .exits(3)
        .says(&["--max-record-size"])
        .counts(&[("records_written", 7)]);
}

#[test]
fn state_lasts_for_one_file_also_in_an_archive_and_across_a_broken_connection() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    simulator.announce("long", "word;".repeat(200_000));
    simulator.set_faults(|call, _| {
        (call.operation == "GetObject" && call.number < 2).then_some(Fault::CutBody(300_003))
    });
    let expected =
        (1..=200_000).map(|count| format!("{count} word")).chain(["200000 words".into()]);
    assert!(workspace.run(&format!("{DRAIN} {WORDS}")).exits(0).lines().into_iter().eq(expected));

    workspace.write("many", gzip("a;many;b;"));
    let lines = workspace.run(&format!("run --from many {WORDS}")).exits(0).lines();
    assert_eq!((lines.len(), &*lines[200_001]), (200_003, "3 b"));
    let zip = "import zipfile
with zipfile.ZipFile('a.zip', 'w') as z: [z.writestr(*it) for it in [('a', 'a;b;'), ('empty', ''), ('c', 'c;')]]";
    let Some(_) = python(&workspace, zip) else { return };
    assert_eq!(
        workspace.run(&format!("run --from a.zip {WORDS}")).exits(0).lines(),
        ["1 a", "2 b", "2 words", "1 c", "1 words"]
    );
}

#[test]
fn what_a_decoder_cannot_read_becomes_a_letter_and_a_replay_loses_nothing() {
    for (file, before, when_lenient) in [
        ("a;bad;c;", &["1 a", "3 c", "3 words"][..], Some("2 bad")),
        ("a;broken;c;", &["1 a"], Some("2 broken")),
        ("a;panic;c;", &[], Some("2 panic")),
        ("a;cut", &["1 a"], None),
    ] {
        let workspace = Workspace::offline();
        workspace.write("in", file);
        let run = workspace.run(&format!("run --from in {WORDS} --dead-letter dead")).exits(0);
        assert_eq!(run.counts(&[("dead_letters", 1)]).lines(), before);
        let replay = format!("run --from dead --format dead-letter --format-rule *=text {WORDS}");
        assert!(workspace.run(&replay).exits(3).lines().is_empty());
        if let Some(word) = when_lenient {
            let run = workspace
                .run(&format!(r#"{replay} --plugin-config '{{"lenient":true}}'"#))
                .exits(0);
            assert_eq!(run.lines(), ["1 a", word, "3 c", "3 words"]);
        }
    }
}

#[test]
fn a_decoder_that_reads_nothing_stops_the_run_and_a_new_one_repeats_no_finished_file() {
    let simulator = Simulator::start(7);
    (0..200).for_each(|number| simulator.announce(&number.to_string(), "broken;"));
    let workspace = simulator.workspace();
    workspace
        .run(&format!("{DRAIN} {WORDS} --dead-letter dead"))
        .exits(1)
        .says(&["the set-up is the likely cause"]);
    assert!(simulator.left().0 > 150);

    workspace.write("in", "a;");
    let resumed = format!("run --from in --checkpoint done {WORDS}");
    workspace.run(&resumed).exits(0).counts(&[("records_written", 2)]);
    workspace
        .run(&format!(r#"{resumed} --plugin-config '{{"lenient":true}}'"#))
        .exits(0)
        .counts(&[("records_written", 0)]);
    workspace
        .run(&format!("select 'SELECT * FROM s3object' --from in {WORDS}"))
        .exits(2)
        .says(&["decodes files"]);
}

#[test]
fn a_test_shows_a_decoders_records_and_catches_one_that_depends_on_the_cuts() {
    let workspace = Workspace::offline();
    workspace.write("in", "one;bad;");
    let test = "plugin test test-guests/decoder.wasm in";
    assert_eq!(
        workspace.run(test).exits(3).says(&["record 2: rejected (decode)"]).lines(),
        ["1 one", "2 words"]
    );
    workspace
        .run(&format!(r#"{test} --plugin-config '{{"splits_words":true}}'"#))
        .exits(1)
        .says(&["smaller pieces"]);
}
