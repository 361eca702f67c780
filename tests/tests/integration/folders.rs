//! A configuration folder, whose pipelines start, change and fail one by one.

use penstock_tests::data::ndjson;
use penstock_tests::http::HttpServer;
use penstock_tests::platform::Platform;
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::simulator::Simulator;

use crate::{NEVER, assert_each_once, tenant, with_script};

/// Sends one message, and waits until it is deleted.
pub fn deliver(simulator: &Simulator, queue: &str, body: &str) {
    simulator.queue(queue, |queue| queue.send(body, None));
    wait_until(body, || simulator.queue(queue, |queue| queue.counts()) == (0, 0));
}

/// A simulator with these queues.
pub fn with_queues(names: &[&str]) -> (Simulator, Workspace) {
    let simulator = Simulator::start(7);
    names.iter().for_each(|name| simulator.queue(name, |_| ()));
    let workspace = simulator.workspace();
    (simulator, workspace)
}

fn reload(platform: &Platform, log_text: &str) {
    let before = platform.running.stderr().len();
    platform.running.signal(Signal::HUP);
    wait_until(log_text, || platform.running.stderr()[before..].contains(log_text));
}

#[test]
fn a_broken_file_fails_alone_and_shows_why_at_the_start_and_at_a_reload() {
    let (simulator, workspace) = with_queues(&["good", "typo", "token"]);
    workspace
        .write("conf/good.toml", format!("\u{feff}{}", tenant("good", "").replace('\n', "\r\n")));
    workspace.write("conf/typo.toml", format!("[pipelines.typo]\n{}", tenant("typo", "lingr = 1")));
    workspace.write(
        "conf/token.toml",
        "from = 'sqs://token'\nto = 'http://127.0.0.1:1'\nhttp_header_env = 'A=UNSET'",
    );
    workspace.write("conf/twin.toml", "from = 'sqs://good'");
    workspace.write("conf/.good.toml.swp", "junk");
    workspace.write("conf/other.TOML", "junk");
    let platform = Platform::start(&workspace, "");
    deliver(&simulator, "good", "1");
    for (name, why) in [
        ("typo", "typo.toml, line 7: unknown key `lingr`"),
        ("token", "line 3"),
        ("twin", "`good` reads the same queue"),
    ] {
        let status = platform.status(name);
        assert!(
            status["state"] == "invalid" && status["config_error"].as_str().unwrap().contains(why),
            "{status}"
        );
        assert_eq!(platform.metric(&format!("up{{pipeline=\"{name}\"}}")), Some(0.0));
    }
    workspace.run("check conf").exits(2).says(&["typo.toml", "token.toml", "twin.toml"]);

    workspace.write("conf/typo.toml", tenant("typo", ""));
    workspace.write("conf/good.toml", "not TOML");
    reload(&platform, "the rest is reloaded");
    deliver(&simulator, "typo", "2");
    deliver(&simulator, "good", "3");
    let (good, typo) = (platform.status("good"), platform.status("typo"));
    assert!(
        good["state"] == "running"
            && good["config_error"].is_string()
            && typo["config_error"].is_null()
    );
    assert_eq!(platform.metric("config_invalid{pipeline=\"good\"}"), Some(1.0));
    platform
        .running
        .stop(Signal::TERM)
        .exits(0)
        .says(&["other.TOML is not read"])
        .counts(&[("records_written", 3)]);
    workspace.run("run --config conf --until-drained").exits(2).says(&["good.toml"]);
}

#[test]
fn one_wrong_pipeline_of_a_file_does_not_refuse_the_reload_of_the_others() {
    let (simulator, workspace) = with_queues(&["a", "b"]);
    let both = |more: &str| format!("[pipelines.a]\n{}", tenant("a", more));
    workspace.write("config", both(""));
    let running = workspace.start("run --config config");
    deliver(&simulator, "a", "1");
    workspace.write("config", both("lingr = 1") + "[pipelines.b]\n" + &tenant("b", ""));
    running.signal(Signal::HUP);
    deliver(&simulator, "b", "2");
    deliver(&simulator, "a", "3");
    running.stop(Signal::TERM).exits(0).says(&["pipeline `a` stays as it was", "lingr"]);
}

#[test]
fn a_change_that_stalls_holds_up_no_other_and_a_renamed_file_takes_over_its_queue() {
    let (simulator, workspace) = with_queues(&["slow", "hangs", "old", "new"]);
    workspace.write("conf/slow.toml", tenant("slow", ""));
    workspace.write("conf/old.toml", tenant("old", ""));
    let platform = Platform::start(&workspace, "");
    simulator.set_faults(|call, _| (call.resource == "hangs").then_some(NEVER));
    workspace.write("conf/slow.toml", tenant("hangs", ""));
    platform.running.signal(Signal::HUP);
    wait_until("it stalls", || simulator.state().calls.iter().any(|call| call.resource == "hangs"));

    workspace.write("conf/new.toml", tenant("new", ""));
    std::fs::rename(workspace.path("conf/old.toml"), workspace.path("conf/a-new-name.toml"))
        .unwrap();
    platform.running.signal(Signal::HUP);
    platform.await_state("a-new-name", "running");
    ["new", "old", "slow"].into_iter().for_each(|queue| deliver(&simulator, queue, queue));
    assert_eq!(platform.status("a-new-name")["counters"]["records_written"], 1);
    platform.expect(404, "GET pipelines/old", "");
    assert!(!platform.running.stderr().contains("reloaded"), "the stall has ended too soon");
    platform.running.stop(Signal::TERM).exits(0);
}

#[test]
fn two_pipelines_can_swap_their_queues_and_a_drain_leaves_a_paused_one_out() {
    let (simulator, workspace) = with_queues(&["a", "b"]);
    let write = |name: &str, queue: &str, more| {
        let keys = tenant(name, more).replace(&format!("sqs://{name}"), &format!("sqs://{queue}"));
        workspace.write(&format!("conf/{name}.toml"), keys);
    };
    write("a", "a", "");
    write("b", "b", "");
    let platform = Platform::start(&workspace, "");
    write("a", "b", "");
    write("b", "a", "");
    reload(&platform, "INFO reloaded");
    ["a", "b"].into_iter().for_each(|queue| deliver(&simulator, queue, queue));
    assert_eq!([workspace.lines("out/a"), workspace.lines("out/b")], [["b"], ["a"]]);
    platform.running.stop(Signal::TERM).exits(0);

    write("b", "a", "paused = true");
    ["a", "b"]
        .into_iter()
        .for_each(|queue| simulator.queue(queue, |queue| queue.send("more", None)));
    workspace
        .run("run --config conf --until-drained")
        .exits(0)
        .says(&["left out"])
        .counts(&[("messages_received", 1)]);
}

#[test]
fn a_pause_stops_intake_at_once_and_keeps_the_counters_and_the_place_in_a_listing() {
    let (simulator, workspace) = with_queues(&["events"]);
    workspace.write(
        "conf/events.toml",
        format!("# kept\n{}", tenant("events", "").replace("wait = 1", "wait = 5")),
    );
    (0..40).for_each(|id| drop(simulator.put(&format!("old/{id}"), ndjson(id..id + 1))));
    workspace.write(
        "conf/old.toml",
        "from = 's3://logs/old'\nto = 'out/old'\nparallelism = 1\npaused = true",
    );
    let platform = Platform::start(&workspace, "");
    deliver(&simulator, "events", "before");
    assert_eq!(platform.expect(200, "POST pipelines/events/pause", "")["state"], "paused");
    simulator.send("during");
    std::thread::sleep(std::time::Duration::from_secs(7));
    let receives = simulator.calls("ReceiveMessage").len();
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!((simulator.left(), simulator.calls("ReceiveMessage").len()), ((1, 0), receives));
    assert!(simulator.calls("GetObject").is_empty() && workspace.lines("out/events") == ["before"]);
    assert_eq!(platform.status("events")["backlog_messages"], 1);
    assert!(
        std::fs::read_to_string(workspace.path("conf/events.toml")).unwrap().starts_with("# kept")
    );

    simulator.state().latency = std::time::Duration::from_millis(50);
    platform.expect(200, "POST pipelines/old/resume", "");
    wait_until("it reads", || simulator.calls("GetObject").len() > 2);
    platform.expect(200, "POST pipelines/old/pause", "");
    workspace.write("conf/old.toml", "from = 's3://logs/old'\nto = 'out/old'\nparallelism = 1");
    reload(&platform, "reloaded");
    platform.await_state("old", "finished");
    assert_each_once(&workspace.lines("out/old"), 40);
    assert_eq!(platform.status("events")["state"], "paused");
    platform.expect(200, "POST pipelines/events/resume", "");
    wait_until("it goes on", || simulator.left() == (0, 0));
    assert_eq!(platform.status("events")["counters"]["records_written"], 2);
}

#[test]
fn a_sink_that_keeps_failing_shows_in_the_state_the_metric_and_a_line_that_names_its_tenant() {
    let (simulator, workspace) = with_queues(&["good"]);
    let statuses = [400, 401, 503];
    let servers = statuses.map(|status| HttpServer::answering(move |_| status));
    for (status, server) in statuses.iter().zip(&servers) {
        let name = format!("t{status}");
        simulator.queue(&name, |queue| (0..4).for_each(|_| queue.send("record", None)));
        let keys = tenant(&name, "")
            .replace(&format!("out/{name}"), &format!("{}/hush-path?key=hush", server.url));
        workspace.write(&format!("conf/{name}.toml"), keys);
    }
    workspace.write("conf/good.toml", tenant("good", &with_script("{}")));
    let platform = Platform::start(&workspace, "");
    for (status, server) in statuses.iter().zip(&servers) {
        let name = format!("t{status}");
        wait_until("it has tried", || server.requests().len() > 3);
        assert_eq!(platform.metric(&format!("up{{pipeline=\"{name}\"}}")), Some(0.0));
        let shown = platform.status(&name);
        assert!(
            shown["state"] != "running"
                && shown["last_error"].as_str().unwrap().contains(&status.to_string()),
            "{shown}"
        );
        assert!(!shown.to_string().contains("hush"), "{shown}");
        let is_named = |line: &str| {
            line.contains(&format!("pipeline={name}")) && line.contains(&format!(" {status}"))
        };
        wait_until("it is logged", || platform.running.stderr().lines().any(is_named));
    }
    assert_eq!(
        (platform.metric("up{pipeline=\"good\"}"), platform.ready()),
        (Some(1.0), Some(200))
    );
}

#[test]
fn it_is_ready_only_once_every_plugin_is_loaded() {
    let (simulator, workspace) = with_queues(&["quick", "slow"]);
    let wasm = std::fs::read(workspace.path("test-guests/keep.wasm")).unwrap();
    let digest = crate::sha256(&wasm);
    simulator.put("keep.wasm", wasm);
    workspace.write("conf/quick.toml", tenant("quick", ""));
    workspace.write(
        "conf/slow.toml",
        tenant(
            "slow",
            &format!("plugins = [{{ url = 's3://logs/keep.wasm', sha256 = '{digest}' }}]"),
        ),
    );
    simulator.fail(
        "GetObject",
        penstock_tests::simulator::Fault::Delay(std::time::Duration::from_secs(8)),
    );
    let platform = Platform::launch(&workspace, "");
    deliver(&simulator, "quick", "1");
    assert_eq!(platform.ready(), Some(503));
    wait_until("it is ready", || platform.ready() == Some(200));
    assert_eq!(platform.status("slow")["state"], "running");
}

#[test]
fn a_queue_stays_with_the_older_file_and_status_shows_what_the_log_would() {
    let (simulator, workspace) = with_queues(&["live", "secret", "junk"]);
    workspace.write("conf/live.toml", tenant("live", ""));
    let older = std::fs::File::open(workspace.path("conf/live.toml")).unwrap();
    older.set_modified(std::time::UNIX_EPOCH).unwrap();
    workspace.write("conf/a-copy.toml", "from = 'sqs://live'");
    workspace.write(
        "conf/secret.toml",
        tenant("secret", "plugins = [{ name = 'redact', config = { fields = 'hunter2' } }]"),
    );
    workspace.write("conf/junk.toml", "from = 'sqs://junk'\nwait = 1");
    simulator.queue("junk", |queue| queue.send("no notification", None));
    let platform = Platform::start(&workspace, "");
    assert_eq!(platform.status("a-copy")["state"], "invalid");
    deliver(&simulator, "live", "1");
    workspace.write("conf/other.toml", "from = 'sqs://live'\nregion = 'us-east-1'\nwait = 1");
    reload(&platform, "another pipeline reads sqs://live too");
    for (name, error) in
        [("secret", "string (hidden)"), ("junk", "of sqs://junk"), ("other", "sqs://live too")]
    {
        wait_until(error, || platform.status(name)["last_error"].to_string().contains(error));
        assert!(!platform.status(name).to_string().contains("hunter2"));
    }
}
