//! Many pipelines and queues in one process, and how it is operated.

use penstock_tests::data::{ids, ndjson, record};
use penstock_tests::http::{HttpServer, get};
use penstock_tests::process::{Signal, Workspace, in_target, wait_until};
use penstock_tests::servers::{Server, free_port};
use penstock_tests::simulator::{Fault, Simulator};
use serde_json::{Value, json};

use crate::{DRAIN, assert_each_once, assert_none_lost, filled, scripted, tenant, with_script};

fn pipeline(name: &str, more: &str) -> String {
    format!("[pipelines.{name}]\n{}", tenant(name, more))
}

#[test]
fn each_misbehaving_guest_gets_its_own_error_and_a_neighbour_gets_its_records() {
    let simulator = Simulator::start(7);
    let actions = [
        ("loop", "took more than"),
        ("sleep", "took more than"),
        ("hog", "--plugin-memory"),
        ("flood", "--plugin-output"),
        ("recurse", "stack"),
        ("panic", "panicked at"),
    ];
    let mut config = pipeline("good", &with_script("{}"))
        + &pipeline(
            "offsets",
            "dead_letter = \"dead/offsets\"\nplugins = [\"test-guests/malformed.wasm\"]",
        );
    for (action, _) in actions.into_iter().chain([("chatter", "")]) {
        let limits =
            format!("plugin_time = 2\nplugin_output = \"1MiB\"\ndead_letter = \"dead/{action}\"\n");
        config += &pipeline(
            action,
            &(limits + &with_script(&json!({"records": {"poison": action}}).to_string())),
        );
        simulator.queue(action, |queue| ["poison", "fine"].map(|body| queue.send(body, None)));
    }
    simulator.queue("offsets", |queue| queue.send("offset-outside", None));
    simulator.queue("good", |queue| (0..100).for_each(|id| queue.send(&record(id), None)));
    let workspace = simulator.workspace();
    workspace.write("config", config);
    let run = workspace
        .run("run --config config --until-drained")
        .exits(0)
        .says(&["logs more than 100 lines"]);
    assert_each_once(&workspace.lines("out/good"), 100);
    assert_eq!(run.summary["pipelines"]["good"]["records_written"], 100);
    for (action, error) in actions {
        assert!(
            workspace.lines(&format!("dead/{action}"))[0].contains(error)
                && workspace.lines(&format!("out/{action}")) == ["fine"],
            "{action}"
        );
    }
    assert!(
        workspace.lines("dead/offsets")[0].contains("the offsets of its")
            && run.stderr.lines().count() < 500
    );
}

#[test]
fn after_a_trap_the_record_at_fault_is_found_and_the_rest_keep_their_order() {
    let (simulator, trapping) =
        (filled(1, 1000), scripted(r#"{"records":{"\"id\":77,":"panic","\"id\":900,":"panic"}}"#));
    let run = simulator
        .workspace()
        .run(&format!("{DRAIN} {trapping} --dead-letter dead"))
        .exits(0)
        .counts(&[("dead_letters", 2)]);
    assert!(ids(&run.lines()).into_iter().eq((0..1000).filter(|id| ![77, 900].contains(id))));
    let (simulator, always) = (filled(1, 1000), scripted(r#"{"records":{"id":"panic"}}"#));
    simulator
        .workspace()
        .run(&format!("{DRAIN} {always} --dead-letter dead"))
        .exits(3)
        .counts(&[("dead_letters", 0)]);
}

#[test]
fn a_failed_pipeline_restarts_while_the_others_go_on_and_metrics_say_so() {
    let (simulator, port) = (Simulator::start(7), free_port());
    let workspace = simulator.workspace();
    workspace.write(
        "config",
        format!(
            "[host]\nmetrics = \"127.0.0.1:{port}\"\nlog_format = \"json\"\n{}{}",
            pipeline("events", ""),
            pipeline("late", "")
        ),
    );
    let running = workspace.start("run --config config");
    let shows = |line: &str| {
        wait_until(line, || get(port, "/metrics").is_some_and(|(_, text)| text.contains(line)))
    };
    simulator.send("first");
    shows("penstock_records_written_total{pipeline=\"events\"} 1\n");
    shows("penstock_up{pipeline=\"late\"} 0");
    assert_eq!(
        ["/health", "/ready", "/other"].map(|path| get(port, path).unwrap().0),
        [200, 200, 404]
    );
    wait_until("it has failed", || running.stderr().contains("starts again"));
    simulator.queue("late", |queue| queue.send("second", None));
    shows("penstock_messages_deleted_total{pipeline=\"late\"} 1\n");
    for name in [
        "backlog_messages",
        "lag_seconds",
        "held_messages",
        "records_rejected_total",
        "retries_total",
        "plugin_seconds_total",
        "pool_wait_seconds_total",
    ] {
        shows(&format!("penstock_{name}{{pipeline=\"late\""));
    }
    let run = running.stop(Signal::TERM).exits(0).says(&["pipeline `late` failed"]);
    assert!(
        run.stderr.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{}",
        run.stderr
    );
}

#[test]
fn sighup_swaps_plugins_and_pipelines_and_a_bad_version_changes_nothing() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    let version = |suffix: &str| {
        pipeline(
            "events",
            &with_script(&json!({"records": {"record": {"append": suffix}}}).to_string()),
        )
    };
    workspace.write("config", version("-1"));
    let running = workspace.start("run --config config");
    simulator.queue("added", |queue| queue.send("new", None));
    let steps = [
        (version("-1"), "reloaded"),
        (version("-2") + &pipeline("added", ""), "reloaded"),
        (version("-3").replace("scripted", "missing") + &pipeline("added", ""), "can't be read"),
        (version("-4").replace("sqs://events", "sqs://nowhere"), "NonExistentQueue"),
        ("not TOML".into(), "not TOML"),
        (version("-5").replace("linger = 0", "linger = \"1ms\""), "INFO reloaded"),
    ];
    wait_until("it runs", || !simulator.calls("ReceiveMessage").is_empty());
    for (config, log_text) in steps {
        let before = running.stderr().len();
        workspace.write("config", config);
        running.signal(Signal::HUP);
        wait_until(log_text, || running.stderr()[before..].contains(log_text));
        simulator.send("record");
        wait_until("it is deleted", || simulator.left() == (0, 0));
    }
    let run = running.stop(Signal::TERM).exits(0).counts(&[("records_written", 7)]);
    assert_eq!(run.summary["pipelines"]["added"]["records_written"], 1);
    assert_eq!(
        workspace.lines("out/events"),
        ["record-1", "record-2", "record-2", "record-2", "record-2", "record-5"]
    );
    assert_eq!(workspace.lines("out/added"), ["new"]);
}

#[test]
fn a_sink_that_keeps_failing_is_logged_and_does_not_hold_up_its_replacement() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    simulator.send("record");
    simulator.fail("PutObject", penstock_tests::simulator::Fault::Error(500, "InternalError"));
    let good = pipeline("events", "delivery_deadline = \"1h\"");
    workspace.write("config", good.replace("out/events", "s3://logs/out"));
    let running = workspace.start("run --config config");
    wait_until("it warns", || running.stderr().contains("trying on"));
    workspace.write("config", good);
    running.signal(Signal::HUP);
    wait_until("it is deleted", || simulator.left() == (0, 0));
    running.stop(Signal::TERM).exits(0);
    assert_eq!(workspace.lines("out/events"), ["record"]);
}

#[test]
fn check_refuses_pipelines_that_clash_and_addresses_that_are_none() {
    let workspace = Workspace::offline();
    for (second, complaint) in [
        ("from = '-'", "only one pipeline"),
        ("from = 'in'\ndead_letter = 'out/dead'", "pipeline `a`"),
        ("from = 'in'\nrole_arn = 'junk'", "role/NAME"),
        ("from = 'in'\nbatch_size = 'junk'", "line 6: invalid value 'junk' for `batch_size`"),
        ("from = 'in'\nkafka_tls = true", "line 6: `kafka_tls` has no effect"),
        ("from = 'in'\nendpoint_url = 'junk'", "https://"),
        ("from = 'in'\n[host]\nmetrics = 'junk'", "HOST:PORT"),
    ] {
        workspace.write(
            "config",
            format!("[pipelines.a]\nfrom = '-'\nto = 'out'\n[pipelines.b]\n{second}"),
        );
        workspace.run("check config").exits(2).says(&[complaint]);
    }
}

#[test]
fn a_prefix_finds_queues_as_they_come_and_go() {
    let simulator = Simulator::start(7);
    (0..40).for_each(|number| {
        simulator.queue(&format!("t-{number}"), |queue| queue.send(&record(number), None))
    });
    simulator.send("another queue's");
    let running =
        simulator.workspace().start("run --from sqs://t-* --bodies --wait 2 --concurrency 8");
    wait_until("all have come", || running.stdout().split(|&byte| byte == b'\n').count() == 41);
    simulator.state().queues.remove("t-3");
    ["t-7", "t-new"]
        .into_iter()
        .zip(40..)
        .for_each(|(name, id)| simulator.queue(name, |queue| queue.send(&record(id), None)));
    wait_until("the new ones have come", || {
        running.stdout().split(|&byte| byte == b'\n').count() == 43
    });
    assert_each_once(&running.stop(Signal::TERM).exits(0).lines(), 42);
    assert!(
        simulator.left() == (1, 0)
            && simulator.state().calls.iter().all(|call| call.all_in_flight <= 8)
    );
}

#[test]
fn a_prefix_drains_more_queues_than_a_page_lists() {
    let simulator = Simulator::start(7);
    (0..1500).for_each(|number| {
        simulator
            .queue(&format!("t-{number}"), |queue| {
                (number % 100 == 0).then(|| queue.send(&record(number / 100), None))
            })
            .unwrap_or(())
    });
    assert_each_once(
        &simulator
            .workspace()
            .run("run --from sqs://t-* --bodies --until-drained")
            .exits(0)
            .lines(),
        15,
    );
}

#[test]
fn three_replicas_share_a_backfill_while_one_is_killed() {
    let simulator = Simulator::start(7);
    (0..300).for_each(|object| {
        drop(simulator.put(&format!("old/a b+{object}"), ndjson(object * 10..object * 10 + 10)))
    });
    let workspace = simulator.workspace();
    workspace.run("enqueue --from s3://logs/old --to sqs://events").exits(0);
    simulator.fail("GetObject", Fault::Delay(std::time::Duration::from_millis(100)));
    let start = || {
        workspace.start("run --from sqs://events --to out --wait 1 --visibility 2 --linger 300ms --concurrency 8")
    };
    let doomed = start();
    wait_until("it holds messages", || simulator.calls("GetObject").len() > 10);
    let others = [start(), start()];
    doomed.stop(Signal::KILL);
    wait_until("the queue is empty", || simulator.left() == (0, 0));
    assert!(
        others
            .map(|replica| replica.stop(Signal::TERM).exits(0))
            .iter()
            .all(|run| run.summary["messages_deleted"].as_u64().unwrap() > 0)
    );
    assert_none_lost(&workspace.lines("out"), 3000);
}

#[test]
fn a_pipeline_has_its_own_region_endpoint_and_role() {
    let Some(moto) = Server::moto() else { return };
    let simulator = filled(1, 3);
    let workspace = Workspace::new(&moto.endpoint)
        .with("AWS_ENDPOINT_URL_SQS", &simulator.endpoint)
        .with("AWS_ENDPOINT_URL_S3", &simulator.endpoint);
    workspace
        .run(&format!(
            "{DRAIN} --role-arn arn:aws:iam::123456789012:role/tenant --external-id hush"
        ))
        .exits(0);
    assert!(simulator.calls("GetObject")[0].headers.contains_key("x-amz-security-token"));
    let own = format!(
        "--endpoint-url {} --region us-east-1 --access-key-env ID --secret-key-env KEY",
        simulator.endpoint
    );
    assert_each_once(
        &Workspace::offline()
            .with("ID", "id")
            .with("KEY", "key")
            .run(&format!("run --from s3://logs {own}"))
            .exits(0)
            .lines(),
        3,
    );
}

#[test]
fn a_plugin_from_a_url_must_match_its_digest() {
    let (wasm, simulator) =
        (std::fs::read(in_target("test-guests/keep.wasm")).unwrap(), Simulator::start(7));
    let digest = crate::sha256(&wasm);
    simulator.put("keep.wasm", wasm.clone());
    let (server, workspace) =
        (HttpServer::start(wasm.into(), |_, _| (200, Default::default())), simulator.workspace());
    for url in ["s3://logs/keep.wasm".to_owned(), format!("{}/keep.wasm", server.url)] {
        workspace.run(&format!("run --from - --plugin {url} --plugin-sha256 {digest}")).exits(0);
        workspace
            .run(&format!("run --from - --plugin {url} --plugin-sha256 {}", "0".repeat(64)))
            .exits(2)
            .says(&[&digest]);
    }
}

#[test]
fn check_needs_no_network_and_names_the_line_or_prints_the_least_policy() {
    let workspace = Workspace::offline();
    let good = "[pipelines.a]\nfrom = \"sqs://events\"\nto = \"s3://lake/web\"\nallow_buckets = [\"logs\"]\n";
    for (more, words) in [
        ("lingr = 1", "line 5: unknown key `lingr`; the nearest is `linger`"),
        ("wait = \"21s\"", "line 5: invalid value '21s'"),
        ("[host]\nmemroy = 1", "line 6: unknown key `memroy`; the nearest is `memory`"),
        ("[pipeline.b]", "the nearest is `pipelines`"),
        ("[pipelines.b]", "line 5: pipeline `b` has no `from`"),
        ("max_slots = 2", "at least 4"),
        (
            "plugins = [{ path = \"guests/redact.wasm\", config = { field = [\"ip\"] } }]",
            "unknown field `field`",
        ),
    ] {
        workspace.write("config", format!("{good}{more}\n"));
        workspace.run("check config").exits(2).says(&[words]);
    }
    workspace.write("config", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    let policy: Value =
        serde_json::from_slice(&workspace.run("check config").exits(0).stdout).unwrap();
    let statements = policy["Statement"].as_array().unwrap().iter().map(|statement| {
        format!("{} {}", statement["Resource"], statement["Action"]).replace('"', "")
    });
    assert_eq!(
        statements.collect::<Vec<_>>(),
        [
            "[arn:aws:s3:::lake/web/*] [s3:AbortMultipartUpload,s3:PutObject]",
            "[arn:aws:s3:::logs] [s3:ListBucket]",
            "[arn:aws:s3:::logs/*] [s3:GetObject,s3:GetObjectVersion]",
            "[arn:aws:sqs:*:*:events] [sqs:ChangeMessageVisibility,sqs:DeleteMessage,sqs:GetQueueAttributes,sqs:GetQueueUrl,sqs:ReceiveMessage]",
        ]
    );
}
