//! Input that is larger than it looks. The benchmark runs the same cases at their full size.

use penstock_tests::data::{ids, ndjson};
use penstock_tests::hostile::{CASES, MAX_RSS_MIB};
use penstock_tests::process::Workspace;

use crate::{scripted, with_script};

fn stays_within_its_memory(name: &str, tenths: usize) {
    let prepared = CASES.iter().find(|case| case.name.contains(name)).unwrap().prepare(tenths);
    let rss = prepared.run();
    assert!(rss <= MAX_RSS_MIB + prepared.plugin_mib(), "{rss} MiB");
}

macro_rules! cases {
    ($($test:ident: $name:literal at $tenths:literal,)*) => {$(
        #[test]
        fn $test() {
            stays_within_its_memory($name, $tenths);
        }
    )*};
}

cases! {
    a_parquet_row_is_measured_before_it_is_built: "one row," at 3,
    a_large_row_group_is_read_in_pieces: "one row group" at 4,
    many_columns_go_through_a_spill: "500 columns" at 4,
    cloudwatch_fields_count_as_expansion: "CloudWatch" at 10,
    csv_names_count_as_expansion: "CSV" at 1,
    a_plugin_that_fans_out_is_streamed: "A plugin" at 2,
    memory_is_reserved_for_codecs: "bzip2" at 3,
    huge_records_take_turns: "15 MiB" at 3,
    memory_is_reserved_for_large_messages: "messages" at 7,
    keys_that_are_data_make_a_map: "SELECT" at 10,
    malformed_lines_take_linear_time: "18 MB" at 10,
}

#[test]
fn records_keep_their_order_and_their_fate_however_they_grow() {
    let workspace = Workspace::offline();
    workspace.write("in", [ndjson(0..1500), "{\"id\":\n".into(), ndjson(1500..3000)].concat());
    let actions = r#"{"records":{"\"id\":1700,":{"copies":20000},"\"id\":1701,":"panic","\"id\":1702,":"drop","00,\"time\":\"2026-01-02T03:4":{"copies":3000}}}"#;
    let copies = |id| match id {
        1700 => 20_000,
        1701 | 1702 => 0,
        _ if id % 100 == 0 && (2400..3000).contains(&id) => 3000,
        _ => 1,
    };
    let expected: Vec<_> = (0..3000).flat_map(|id| std::iter::repeat_n(id, copies(id))).collect();
    let run = workspace
        .run(&format!("run --from in --dead-letter dead --memory 8MiB {}", scripted(actions)));
    let run =
        run.exits(0).counts(&[("records_read", 3001), ("records_dropped", 1), ("dead_letters", 2)]);
    assert!(ids(&run.lines()) == expected);

    // The same as an output's own plugin, beside an output that has none.
    let plugins = with_script(actions);
    let outputs = format!(
        "[[pipelines.p.outputs]]\nto = 'plain'\n[[pipelines.p.outputs]]\nto = '-'\n{plugins}"
    );
    workspace
        .write("config", format!("[pipelines.p]\nfrom = 'in'\ndead_letter = 'dead'\n{outputs}"));
    let run = workspace.run("run --config config").exits(0).counts(&[("records_read", 3001)]);
    assert!(ids(&run.lines()) == expected);
    assert_eq!(ids(&workspace.lines("plain")), Vec::from_iter(0..3000));
}
