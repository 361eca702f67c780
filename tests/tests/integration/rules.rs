//! One queue with several kinds of files, and stock plugins by their names.

use penstock_tests::data::{gzip, sorted};
use penstock_tests::kit::author;
use penstock_tests::process::{Workspace, in_target};
use penstock_tests::simulator::Simulator;

use crate::DRAIN;

const ALB: &str = r#"https 2026-01-02T03:04:05.6Z app/web/1 203.0.113.7:2817 - 0.001 -1 -1 503 - 34 366 "GET https://a.example/ HTTP/1.1" "curl" AES TLSv1.3 arn"#;

fn mixed() -> Simulator {
    let simulator = Simulator::start(7);
    simulator.announce("trail/1.json.gz", gzip(r#"{"Records":[{"eventName":"Login"}]}"#));
    simulator.announce("alb/1.log.gz", gzip(ALB));
    simulator.announce("app/1.json", r#"{"items":[{"ip":"10.0.0.1"}]}"#);
    simulator
}

#[test]
fn a_plugin_sees_only_the_keys_that_it_is_given() {
    let flags = "--plugin aws-logs --plugin-only alb/* --jq {elb_status_code} --plugin-only alb/* --jq keys --plugin-only trail/* --plugin-only none/*";
    let lines = mixed().workspace().run(&format!("{DRAIN} {flags}")).exits(0).lines();
    assert_eq!(
        sorted(lines),
        [r#"["eventName"]"#, r#"{"elb_status_code":503}"#, r#"{"items":[{"ip":"10.0.0.1"}]}"#]
    );
}

#[test]
fn a_plugin_that_would_hide_nothing_is_warned_of() {
    let run =
        |flags: &str| mixed().workspace().run(&format!("{DRAIN} --plugin redact {flags}")).exits(0);
    run(r#"--plugin-config '{"fields":["ip"]}' --plugin-only apps/*"#)
        .says(&["`redact` has seen no record"]);
    run(r#"--plugin-config '{"fields":[".ip"]}' --plugin-only app/*"#)
        .says(&["`.ip` matches only"]);
    assert!(
        !run(r#"--plugin-config '{"fields":["items.ip"]}' --plugin-only app/*"#)
            .stderr
            .contains("`redact`")
    );
}

#[test]
fn each_kind_of_file_has_its_own_reading_and_plugins_also_in_a_replay() {
    let simulator = mixed();
    simulator.announce("app/export", "Al;red\nBo;blue;extra\nCy;green\n");
    let workspace = simulator.workspace();
    let config = r#"
        [pipelines.all]
        from = "sqs://events"
        wait = 0
        dead_letter = "dead"
        plugins = [{ name = "redact", config = { fields = ["ip"] }, only = "app/*" }, { jq = ".seen = true" }]

        [[pipelines.all.rules]]
        keys = "alb/*"
        plugins = ["aws-logs"]
        jq = "{status: .elb_status_code}"

        [[pipelines.all.rules]]
        keys = ["*/export", "*.csv"]
        format = "csv"
        csv_columns = ["name", "colour"]
        jq = "{name}"

        [[pipelines.all.rules]]
        keys = "app/*"
        format = "json:items"
        jq = ".kind = 1"
    "#;
    workspace.write("penstock.toml", config);
    let run = workspace.run("run --config penstock.toml --until-drained").exits(0);
    let expected = [
        r#""eventName":"Login""#,
        r#""ip":"[REDACTED]","kind":1"#,
        r#""name":"Al""#,
        r#""name":"Cy""#,
        r#""status":503"#,
    ];
    assert_eq!(
        sorted(run.lines()),
        expected.map(|members| format!(r#"{{{members},"seen":true}}"#))
    );

    workspace.write("penstock.toml", config.replace(r#""colour""#, r#""colour", "more""#));
    let replay = workspace.run("replay --config penstock.toml --pipeline all").exits(0);
    assert_eq!(replay.lines(), [r#"{"name":"Bo","seen":true}"#]);
}

#[test]
fn a_wrong_rule_is_refused_with_its_line() {
    let workspace = Workspace::offline();
    for (rule, words) in [
        ("format = \"csv\"", "line 3: a rule needs `keys`"),
        ("keys = \"*\"\nformt = \"csv\"", "line 5: unknown key `formt`; the nearest is `format`"),
        (
            "keys = \"*\"\nlinger = \"1s\"",
            "line 5: `linger` is a key of the pipeline; move it above the rules",
        ),
        ("keys = \"*\"\nplugins = [\"adaptive\"]", "has no transform"),
    ] {
        workspace.write(
            "penstock.toml",
            format!("[pipelines.a]\nfrom = \"-\"\n[[pipelines.a.rules]]\n{rule}\n"),
        );
        workspace.run("check penstock.toml").exits(2).says(&[words]);
    }
    workspace.run("run --from - --plugin-only *.log").exits(2).says(&["must follow a `--plugin`"]);
}

#[test]
fn a_binary_that_stands_alone_builds_the_stock_plugins_and_then_finds_them() {
    let Some(workspace) = author("rust") else { return };
    let data = workspace.path("data").display().to_string();
    let workspace = workspace.with("XDG_DATA_HOME", &data).with("PENSTOCK_PLUGIN_PATH", "");
    // Or the binary would find the stock plugins beside itself.
    std::fs::remove_file(workspace.path("guests")).unwrap();
    workspace.write("a.json", r#"{"ip":"10.0.0.1"}"#);
    workspace.write("jq", "not a plugin");
    let redact = r#"run --from a.json --plugin redact --plugin-config '{"fields":["ip"]}'"#;
    for command in [redact, "run --from a.json --jq ."] {
        workspace.run(command).exits(2).says(&["is not installed; run `penstock plugin install`"]);
    }
    workspace.run("plugin install redact").exits(0).says(&["installed redact in"]);
    assert_eq!(workspace.run(redact).exits(0).lines(), [r#"{"ip":"[REDACTED]"}"#]);

    let unknown = workspace.run("run --from a.json --plugin nosuch").exits(2);
    for built in std::fs::read_dir(in_target("guests")).unwrap() {
        let name = built.unwrap().path().file_stem().unwrap().to_string_lossy().into_owned();
        assert!(unknown.stderr.contains(&name), "`{name}` can't be installed: {}", unknown.stderr);
    }
    let workspace =
        workspace.with("PENSTOCK_PLUGIN_PATH", &format!("none:{}", in_target("guests").display()));
    assert_eq!(workspace.run("run --from a.json --jq .ip").exits(0).lines(), ["10.0.0.1"]);
}
