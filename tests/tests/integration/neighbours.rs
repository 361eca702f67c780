//! What idle, greedy and stalled tenants cost the others, and the limits on their plugins.

use std::time::{Duration, Instant};

use penstock_tests::data::{files, ndjson, record};
use penstock_tests::platform::Platform;
use penstock_tests::process::{Signal, Workspace, wait_until};

use crate::folders::{deliver, with_queues};
use crate::{NEVER, assert_each_once, routing, scripted, tenant, with_script};

/// With the default wait of 20 s.
fn idle_tenants(count: usize, more: &str) -> (penstock_tests::simulator::Simulator, Workspace) {
    let names: Vec<_> = (0..count).map(|number| format!("t{number}")).collect();
    let (simulator, workspace) = with_queues(&names.iter().map(String::as_str).collect::<Vec<_>>());
    for name in names {
        workspace
            .write(&format!("conf/{name}.toml"), tenant(&name, more).replace("wait = 1\n", ""));
    }
    (simulator, workspace)
}

#[test]
fn each_idle_tenant_has_a_long_poll_no_instance_and_no_other_call() {
    let (simulator, workspace) = idle_tenants(300, "plugins = ['test-guests/keep.wasm']");
    // Their reservations would be more than twice the budget for messages.
    let platform = Platform::start(&workspace, "memory = '40MiB'");
    let polls = || simulator.calls("ReceiveMessage");
    wait_until("all poll at once", || polls().iter().any(|call| call.alike_in_flight == 300));
    wait_until("the instances are gone", || {
        platform.metric("plugin_memory_bytes{pipeline=\"t7\"}") == Some(0.0)
    });
    assert_eq!(simulator.calls("GetQueueAttributes").len(), 300);
    deliver(&simulator, "t7", "record");
    assert!(platform.metric("plugin_memory_bytes{pipeline=\"t7\"}") > Some(0.0));
    assert!(!platform.running.stderr().contains("take turns"));
}

#[test]
fn the_backlog_is_asked_for_only_when_it_is_read() {
    let (simulator, workspace) = with_queues(&["events"]);
    workspace.write("conf/events.toml", tenant("events", "paused = true"));
    simulator.send("first");
    let platform = Platform::start(&workspace, "");
    simulator.send("second");
    std::thread::sleep(Duration::from_secs(17));
    assert_eq!(simulator.calls("GetQueueAttributes").len(), 1);
    wait_until("it is known", || {
        platform.metric("backlog_messages{pipeline=\"events\"}") == Some(2.0)
    });
    assert_eq!(
        (
            platform.status("events")["backlog_messages"].as_u64(),
            simulator.calls("GetQueueAttributes").len()
        ),
        (Some(2), 2)
    );
}

#[test]
fn with_too_few_long_polls_they_are_short_and_a_busy_queue_does_not_wait_in_line() {
    for (host, most_calls) in [("concurrency = 16", 16), ("long_polls = 5", 256)] {
        let (simulator, workspace) = idle_tenants(13, "");
        let platform = Platform::start(&workspace, host);
        simulator.queue("t5", |queue| (0..1000).for_each(|id| queue.send(&record(id), None)));
        wait_until("it is drained", || simulator.queue("t5", |queue| queue.counts()) == (0, 0));
        let polls = |queue: &str| {
            simulator
                .calls("ReceiveMessage")
                .into_iter()
                .filter(|call| call.resource == queue)
                .map(|call| call.arrived)
                .collect::<Vec<_>>()
        };
        wait_until("each has had its turns", || {
            (0..13).all(|number| polls(&format!("t{number}")).len() >= 2)
        });
        // With polls of 20 s, a second turn would come only after 20 s.
        assert!(
            (0..13)
                .map(|number| polls(&format!("t{number}")))
                .all(|times| times[1] - times[0] < Duration::from_secs(19))
        );
        assert!(
            polls("t0").len() < 20
                && simulator.state().calls.iter().all(|call| call.all_in_flight <= most_calls)
        );
        platform.running.stop(Signal::TERM).exits(0).says(&["take turns"]);
        assert_each_once(&workspace.lines("out/t5"), 1000);
    }
}

#[test]
fn a_stalled_tenant_does_not_cut_a_neighbours_files_short() {
    let (simulator, workspace) = with_queues(&["good"]);
    (0..200).for_each(|id| simulator.announce(&id.to_string(), ndjson(0..2000)));
    simulator.fail("PutObject", NEVER);
    workspace.write(
        "conf/stalled.toml",
        "from = 'sqs://events'\nto = 's3://logs/out'\nmax_memory = '8MiB'",
    );
    workspace.write("conf/good.toml", tenant("good", "").replace("linger = 0", "linger = '1h'"));
    let platform = Platform::start(&workspace, "stop_timeout = 3");
    wait_until("its memory is spent", || !simulator.calls("PutObject").is_empty());
    for id in 0..20 {
        simulator.queue("good", |queue| queue.send(&record(id), None));
        wait_until("it is read", || platform.status("good")["counters"]["records_read"] == id + 1);
    }
    platform.running.stop(Signal::TERM).exits(0);
    assert_each_once(&workspace.lines("out/good"), 20);
    assert_eq!(files(&workspace.path("out/good")).len(), 1);
}

#[test]
fn greedy_plugins_stay_within_the_total_lose_nothing_and_give_way_to_a_modest_one() {
    let (simulator, workspace) = with_queues(&["a", "b", "c", "good", "endless"]);
    let holding = |mebibytes, millis| {
        with_script(&format!(r#"{{"records":{{"id":{{"hold":[{mebibytes},{millis}]}}}}}}"#))
    };
    for name in ["a", "b", "c"] {
        workspace.write(&format!("conf/{name}.toml"), tenant(name, &holding(60, 100)));
    }
    workspace.write("conf/good.toml", tenant("good", &holding(20, 0)));
    workspace.write(
        "conf/endless.toml",
        tenant("endless", &format!("plugin_time = '1h'\n{}", holding(120, 3_600_000))),
    );
    let platform = Platform::start(&workspace, "plugin_memory_total = '128MiB'");
    let before = platform.running.status("VmHWM:");
    for name in ["a", "b", "c"] {
        simulator.queue(name, |queue| (0..10).for_each(|id| queue.send(&record(id), None)));
    }
    for name in ["a", "b", "c"] {
        wait_until(name, || simulator.queue(name, |queue| queue.counts()) == (0, 0));
        assert_each_once(&workspace.lines(&format!("out/{name}")), 10);
    }
    let growth = (platform.running.status("VmHWM:") - before) >> 10;
    assert!(growth < 128 + 32, "{growth} MiB");

    simulator.queue("endless", |queue| queue.send(&record(0), None));
    wait_until("it has nearly all", || {
        platform.metric("plugin_memory_bytes{pipeline=\"endless\"}") > Some(120e6)
    });
    deliver(&simulator, "good", &record(0));
    assert_eq!(platform.status("endless")["counters"]["records_rejected"], 0);

    workspace.write("in", record(0));
    let too_large = scripted(r#"{"records":{"id":{"hold":[20,0]}}}"#);
    workspace
        .run(&format!("run --from in --plugin-memory-total 16MiB {too_large}"))
        .exits(3)
        .says(&["raise `--plugin-memory-total`"]);
}

#[test]
fn every_tenant_works_in_a_small_address_space() {
    for gibibytes in [512, 32] {
        let (simulator, workspace) =
            idle_tenants(200, "plugins = ['test-guests/keep.wasm']\nwait = 0");
        (0..200).for_each(|number| {
            simulator.queue(&format!("t{number}"), |queue| queue.send("record", None))
        });
        let mut shell = workspace.program("/bin/sh");
        let script =
            format!("ulimit -v {}; exec \"$0\" run --config conf --until-drained", gibibytes << 20);
        let output = shell.args(["-c", &script]).arg(&workspace.binary).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(workspace.lines("out").len(), 200);
    }
}

#[test]
fn a_plugin_is_slowed_to_its_cpu_time_and_sleeping_is_not_billed() {
    let (simulator, workspace) = with_queues(&["loops", "sleeps"]);
    let doing = |action: &str| {
        format!(
            "plugin_cpu = '3s'\nplugin_time = '1h'\n{}",
            with_script(&format!(r#"{{"records":{{"x":"{action}"}}}}"#))
        )
    };
    workspace.write("conf/loops.toml", tenant("loops", &doing("loop")));
    workspace.write("conf/sleeps.toml", tenant("sleeps", &doing("sleep")));
    let (start, platform) = (Instant::now(), Platform::start(&workspace, "stop_timeout = 2"));
    for name in ["loops", "sleeps"] {
        simulator.queue(name, |queue| (0..3).for_each(|_| queue.send("x", None)));
    }
    let used =
        |name| platform.metric(&format!("plugin_seconds_total{{pipeline=\"{name}\"}}")).unwrap();
    wait_until("it has been slowed for a while", || used("loops") > 0.6);
    // A tenth of a minute's allowance may go at once, and each instance can be one slice ahead.
    assert!(used("loops") < 0.3 + 0.05 * start.elapsed().as_secs_f64() + 0.1);
    assert!(used("sleeps") < 0.2);
    platform.running.stop(Signal::TERM).says(&["--plugin-cpu"]);
}

#[test]
fn a_drain_plugin_causes_only_so_many_empty_receives() {
    let (simulator, workspace) = with_queues(&["events"]);
    let start = Instant::now();
    let running = workspace.start(&format!(
        "run --from sqs://events --bodies --linger 0 {}",
        scripted(r#"{"drain":"restless"}"#)
    ));
    wait_until("it is slowed", || running.stderr().contains("--plugin-receives"));
    std::thread::sleep(Duration::from_secs(4));
    let (receives, seconds) =
        (simulator.calls("ReceiveMessage").len(), start.elapsed().as_secs_f64());
    assert!((receives as f64) < 30.0 + 2.0 * 16.0 + 5.0 * seconds, "{receives} in {seconds} s");
    deliver(&simulator, "events", "record");
    running.stop(Signal::TERM).exits(0);
}

#[test]
fn records_with_too_many_routes_become_letters_and_without_a_limit_there_is_a_warning() {
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..1100));
    let by_id = format!("run --from in {}", routing(r#"{"route":"{id}"}"#));
    workspace
        .run(&format!("{by_id} --to out --plugin-routes 10 --dead-letter dead"))
        .exits(0)
        .counts(&[("dead_letters", 1090)])
        .says(&["--plugin-routes"]);
    assert_eq!(files(&workspace.path("out")).len(), 10);
    workspace.run("run --from dead --format dead-letter --to out").exits(0);
    assert_each_once(&workspace.lines("out"), 1100);
    workspace
        .run(&by_id)
        .exits(0)
        .says(&["more than 1000 different routes"])
        .counts(&[("records_written", 1100)]);
}
