//! A plugin author's commands, and the promise that released plugins keep working.

use std::path::Path;

use penstock_tests::kit::author;
use penstock_tests::process::Workspace;

use crate::{DRAIN, filled};

const MARKED: &str = r#"{"id":1,"ip":"203.0.113.7","seen":true}"#;

/// Runs `plugin new`, the unit test, `plugin build` and `plugin test` for one hook. Returns the
/// first line of output after any header.
fn create_build_and_test(
    workspace: &Workspace,
    language: &str,
    hook: &str,
    unit_test: &[&str],
) -> String {
    let kind = if hook == "lookup" { "--lookup".into() } else { format!("--hook {hook}") };
    let next =
        workspace.run(&format!("plugin new my-{hook} --lang {language} {kind}")).exits(0).stderr;
    let tested = workspace
        .program(unit_test[0])
        .args(&unit_test[1..])
        .current_dir(workspace.path(format!("my-{hook}")))
        .output()
        .unwrap();
    assert!(tested.status.success(), "{tested:?}");
    workspace.run(&format!("plugin build my-{hook}")).exits(0);
    let test = next.lines().last().unwrap().trim().strip_prefix("penstock ").unwrap();
    let run = workspace.run(&format!("{test} --messages 100 --plugin-time 60s")).exits(0);
    run.says(&["time ", "memory "]).lines().swap_remove(usize::from(hook == "drain"))
}

fn each_hook(language: &str, unit_test: &[&str], hooks: usize) -> Option<Workspace> {
    let workspace = author(language)?;
    let outputs = [
        ("transform", MARKED),
        ("classify", r#""key":"a.gz""#),
        ("classify-failure", "retry"),
        ("drain", " 0  drained"),
        ("decode", r#"{"frame":1,"text":"hello"}"#),
        ("lookup", r#""site":"office""#),
    ];
    for (hook, expected) in &outputs[..hooks] {
        let line = create_build_and_test(&workspace, language, hook, unit_test);
        assert!(line.contains(expected), "{line}");
    }
    Some(workspace)
}

/// Puts the manual's example in the place of the generated one. Each of `more` is code to add to it, and
/// what that prints. They share one build, since a compilation takes long.
fn check_the_manuals_example(
    workspace: &Workspace,
    fence: &str,
    file: &str,
    more: &[(&str, &str)],
) {
    let manual = include_str!("../../../docs/plugins.md");
    let example =
        manual.split_once(&format!("```{fence}\n")).unwrap().1.split_once("```").unwrap().0;
    let (code, printed): (Vec<_>, Vec<_>) = more.iter().copied().unzip();
    workspace.write(&format!("my-transform/{file}"), format!("{example}\n{}", code.join("\n")));
    workspace.run("plugin build my-transform").exits(0);
    workspace
        .write("in", "{\"status\":200}\n{\"status\":500,\"ip\":\"x\"}\n[1]\n{\"status\":404}\n");
    let plugin = r#"--plugin my-transform/my-transform.wasm --plugin-config '{"least":400}' --plugin-time 60s"#;
    workspace
        .run(&format!("run --from in {plugin} --to out"))
        .exits(3)
        .says(&printed)
        .counts(&[("records_dropped", 1), ("records_rejected", 1)]);
    assert_eq!(
        [workspace.lines("out/status=404"), workspace.lines("out/status=500")],
        [[r#"{"status":404}"#], [r#"{"status":500}"#]]
    );
}

#[test]
fn the_three_commands_work_in_rust() {
    let workspace = each_hook("rust", &["cargo", "test", "--quiet", "--lib"], 6).unwrap();
    check_the_manuals_example(&workspace, "rust", "src/lib.rs", &[]);
}

// By default Python and JavaScript build one hook each, since an interpreter takes a minute to
// compile in the dev profile.
#[test]
fn the_three_commands_work_in_python() {
    let Some(workspace) = each_hook("python", &["python3", "-m", "unittest"], hook_count()) else {
        return;
    };
    let late_imports = r#"
def transform(record, inner=transform):
    from datetime import datetime
    print(datetime.strptime("02/Jan/2026", "%d/%b/%Y").date(), "é".encode("cp850"), __import__("statistics").mean([1, 2]))
    return inner(record)"#;
    let printed = r"plugin `my-transform`: 2026-01-02 b'\x82' 1.5";
    check_the_manuals_example(&workspace, "python", "plugin.py", &[(late_imports, printed)]);
    workspace.write("my-transform/plugin.py", "def transform(record):\n    import ssl\n");
    workspace.run("plugin build my-transform").exits(1).says(&["No module named '_ssl'"]);
}

#[test]
fn the_three_commands_work_in_javascript() {
    let Some(workspace) = each_hook("js", &["node", "--test"], hook_count()) else { return };
    let prints = "{ const inner = transform; transform = (record) => (console.log('seen', 1), inner(record)); }";
    check_the_manuals_example(
        &workspace,
        "js",
        "plugin.js",
        &[(prints, "plugin `my-transform`: seen 1")],
    );
}

fn hook_count() -> usize {
    if cfg!(debug_assertions) && std::env::var_os("ALL_HOOKS").is_none() { 1 } else { 6 }
}

#[test]
fn a_missing_tool_or_a_taken_name_says_what_to_do() {
    let workspace = Workspace::offline().with("PATH", "/nowhere");
    for (language, hint) in [
        ("rust", "rustup target add wasm32-wasip2"),
        ("python", "pip install componentize-py"),
        ("js", "npm install"),
    ] {
        workspace.run(&format!("plugin new {language} --lang {language}")).exits(0);
        workspace.run(&format!("plugin build {language}")).exits(1).says(&[hint]);
    }
    workspace.run("plugin new rust").exits(2).says(&["exists already"]);
}

#[test]
fn a_test_explains_each_record_and_compares_the_output() {
    let workspace = Workspace::offline();
    workspace.write("in.csv", "word\nkeep\ndrop\npanic\n");
    let test = r#"plugin test test-guests/scripted.wasm in.csv --plugin-config '{"records":{"drop":"drop","panic":"panic"}}'"#;
    workspace.run(test).exits(3).says(&[
        "record 2: dropped",
        "record 3: rejected",
        "lib.rs:",
        "the script says so",
        "of 10s",
        "of 256.0 MiB",
        "of 64.0 MiB",
    ]);
    workspace.write("expected", "{\"word\":\"keep\"}\r\n");
    workspace.run(&format!("{test} --expect expected")).exits(0);
    workspace.write("expected", "other\n");
    workspace
        .run(&format!("{test} --expect expected"))
        .exits(1)
        .says(&["-other\n+{\"word\":\"keep\"}"]);
}

#[test]
fn what_a_plugin_prints_reaches_the_log() {
    let workspace = Workspace::offline();
    workspace.write("in", "word\u{1b}[0m\n");
    let test = r#"plugin test test-guests/scripted.wasm in --format text --plugin-config '{"records":{"word":"print"}}'"#;
    let lines = [r"INFO plugin `scripted`: out word\u{1b}[0m", r"WARN plugin `scripted`: err word"];
    assert_eq!(workspace.run(test).exits(0).says(&lines).lines().len(), 1);
}

#[test]
fn repeats_give_a_speed_and_change_no_output() {
    let workspace = Workspace::offline();
    workspace.write("in", "edit\ndrop\n");
    let test = r#"plugin test test-guests/scripted.wasm in --plugin-config '{"records":{"edit":{"prefix":"+"},"drop":"drop"}}'"#;
    assert!(!workspace.run(test).exits(0).stderr.contains("speed"));
    let run = workspace.run(&format!("{test} --repeat 20")).exits(0);
    assert_eq!(run.says(&["2 read, 1 written, 1 dropped", " ns a record"]).lines(), ["+edit"]);
}

#[test]
fn the_adaptive_policy_is_throttled_far_less_and_still_drains_a_real_queue() {
    let lines = Workspace::offline()
        .run("plugin test guests/adaptive.wasm --throttle-above 6 --messages 3000")
        .exits(0)
        .lines();
    let column = |row: usize, column| {
        lines[row].split_whitespace().nth(column).unwrap().parse::<u32>().unwrap()
    };
    assert!(column(1, 3) * 3 < column(2, 3) && column(1, 5) == 0, "{lines:?}");

    let simulator = filled(200, 1);
    simulator
        .workspace()
        .run(&format!("{DRAIN} --plugin guests/adaptive.wasm"))
        .exits(0)
        .counts(&[("messages_deleted", 200)]);
}

#[test]
fn inspect_describes_a_component_or_says_why_it_will_not_load() {
    let workspace = Workspace::offline();
    let text = workspace.run("plugin inspect guests/redact.wasm").exits(0).lines().join("\n");
    assert!(
        ["configure, transform", "penstock:plugin@1.0.0", "bytes", "sha256", "penstock:plugin/log"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    let wasm = std::fs::read(workspace.path("test-guests/keep.wasm")).unwrap();
    for (from, to, words) in [
        ("plugin/transform@1.0.0", "plugin/transform@2.0.0", "upgrade penstock"),
        ("wasi:cli/exit", "wasi:cli/exec", "does not offer"),
    ] {
        let mut changed = wasm.clone();
        for at in (0..wasm.len()).filter(|&at| wasm[at..].starts_with(from.as_bytes())) {
            changed[at..at + to.len()].copy_from_slice(to.as_bytes());
        }
        workspace.write("changed.wasm", changed);
        workspace.run("plugin inspect changed.wasm").exits(2).says(&[words]);
    }
}

#[test]
fn the_released_wit_has_not_changed_and_a_plugin_built_against_it_still_works() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    for name in ["hooks.wit", "types.wit", "worlds.wit"] {
        let [released, current] = ["tests/stored/wit-1.0.0", "../wit"]
            .map(|folder| std::fs::read(tests.join(folder).join(name)).unwrap());
        assert!(released == current, "{name} is released; put what is new into a file of its own");
    }
    let simulator = filled(1, 1);
    simulator.send("fetch 0.gz");
    let workspace = simulator.workspace();
    workspace.write("old.wasm", include_bytes!("../stored/scripted-1.0.0.wasm"));
    let config = r#"{"bucket":"logs","drain":{"greedy":2},"records":{"id":"twice"}}"#;
    let run = workspace
        .run(&format!("{DRAIN} --plugin old.wasm --plugin-config '{config}'"))
        .exits(0)
        .counts(&[("records_written", 4)]);
    assert_eq!(run.summary["stop_reason"], "enough");
}
