//! The admin API, `penstock status`, and the same through the library.

use penstock::{Pipeline, PipelineState, Plugin};
use penstock_tests::data::{all_files, ndjson};
use penstock_tests::http::exchange;
use penstock_tests::platform::{Platform, TOKEN};
use penstock_tests::process::{Signal, Workspace, in_target, wait_until};
use penstock_tests::servers::tool;
use serde_json::{Value, json};

use crate::folders::{deliver, with_queues};
use crate::{block_on, sha256, tenant};

fn keys(name: &str, more: Value) -> String {
    let mut keys = json!({"from": format!("sqs://{name}"), "to": format!("out/{name}"), "bodies": true, "wait": 1, "linger": 0});
    keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    keys.to_string()
}

fn appending(plugin: &str, suffix: &str) -> Value {
    json!({"plugins": [{"name": plugin, "config": {"records": {"record": {"append": suffix}}, "bucket": null}}]})
}

fn guest(name: &str) -> Vec<u8> {
    std::fs::read(in_target(name)).unwrap()
}

#[test]
fn a_tenant_is_added_changed_billed_and_removed_and_each_change_outlives_a_restart() {
    let (simulator, workspace) = with_queues(&["a", "b"]);
    let platform = Platform::start(&workspace, "");
    let wasm = guest("test-guests/scripted.wasm");
    let stored = platform.expect(201, "PUT plugins/mine", &wasm);
    assert_eq!(
        (&stored["sha256"], &stored["hooks"][0]),
        (&json!(sha256(&wasm)), &json!("transform"))
    );
    platform.expect(201, "PUT pipelines/a", keys("a", appending("mine", "-1")));
    platform.expect(201, "PUT pipelines/b", keys("b", json!({})));
    deliver(&simulator, "a", "record");
    platform.expect(200, "PUT pipelines/a", keys("a", appending("mine", "-2")));
    deliver(&simulator, "a", "record");
    platform.expect(200, "POST pipelines/b/pause", "");
    platform.running.stop(Signal::KILL);

    let platform = Platform::start(&workspace, "");
    deliver(&simulator, "a", "record");
    assert_eq!(workspace.lines("out/a"), ["record-1", "record-2", "record-2"]);
    let table = workspace.run("status --config conf").exits(0).lines();
    let words: Vec<Vec<_>> =
        table.iter().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(words, [["PIPELINE", "STATE"], ["a", "running"], ["b", "paused"]]);
    platform.expect(409, "DELETE plugins/mine", "");
    let last = platform.expect(200, "DELETE pipelines/a", "");
    let usage = &last["usage"];
    assert!(last["state"] == "finished" && usage["bytes_written"] == 9, "{last}");
    let [all, plugins, memory] =
        ["cpu_seconds", "plugin_cpu_seconds", "plugin_memory_byte_seconds"]
            .map(|name| usage[name].as_f64().unwrap());
    assert!(all >= plugins && plugins > 0.0 && memory > 0.0, "{usage}");
    platform.expect(204, "DELETE plugins/mine", "");
    platform.expect(404, "DELETE pipelines/a", "");
    platform.running.stop(Signal::TERM).exits(0);
    assert_eq!(
        all_files(&workspace.path("conf")),
        ["conf/b.toml", "conf/host.toml"].map(|file| workspace.path(file))
    );
}

#[test]
fn requests_are_billed_as_the_servers_saw_them() {
    let (simulator, workspace) = with_queues(&[]);
    (0..5).for_each(|id| simulator.announce(&id.to_string(), ndjson(id..id + 1)));
    simulator.set_faults(|call, _| {
        (call.number == 0).then_some(penstock_tests::simulator::Fault::Error(500, "InternalError"))
    });
    let server = penstock_tests::http::HttpServer::answering(|_| 200);
    let run =
        workspace.run(&format!("{} --to s3://logs/out --to {}", crate::DRAIN, server.url)).exits(0);
    let s3 =
        simulator.state().calls.iter().filter(|call| call.resource.starts_with("logs/")).count();
    let sqs = simulator.state().calls.len() - s3;
    assert_eq!(
        run.summary["usage"]["requests"],
        json!({"http": server.requests().len(), "s3": s3, "sqs": sqs})
    );
}

#[test]
fn what_is_refused_changes_nothing_and_no_reply_holds_a_secret() {
    let (simulator, workspace) = with_queues(&["a"]);
    let platform = Platform::start(&workspace, "");
    platform.expect(201, "PUT plugins/mine", guest("test-guests/scripted.wasm"));
    platform.expect(201, "PUT pipelines/a", keys("a", appending("mine", "-hush")));
    let stored = || {
        all_files(&workspace.path(""))
            .into_iter()
            .filter(|file| {
                file.starts_with(workspace.path("conf"))
                    || file.extension().is_some_and(|it| it == "toml")
            })
            .map(|file| (std::fs::read(&file).unwrap(), file))
            .collect::<Vec<_>>()
    };
    let (before, good) = (stored(), keys("x", json!({})));
    for header in [
        "x: y",
        "authorization: Bearer",
        "authorization: Bearer wrong",
        &format!("authorization: Basic {TOKEN}"),
    ] {
        for target in
            ["GET /v1/pipelines", "PUT /v1/pipelines/x", "DELETE /v1/pipelines/a", "GET /other"]
        {
            assert_eq!(
                exchange(platform.admin_port, target, header, good.as_bytes()).unwrap().0,
                401
            );
        }
    }
    for name in ["..%2Fx", "%2Ftmp%2Fx", ".x", "..", "a%00", "host", &"x".repeat(101)] {
        platform.expect(422, &format!("PUT pipelines/{name}"), &good);
        platform.expect(404, &format!("DELETE pipelines/{name}"), "");
    }
    for (status, target, body, words) in [
        (
            422,
            "pipelines/a",
            keys("a", json!({"lingr": 1})).into_bytes(),
            "the nearest is `linger`",
        ),
        (422, "pipelines/a", keys("a", json!({"to": null})).into(), "`to` is null"),
        (422, "pipelines/a", keys("nowhere", json!({})).into(), "NonExistentQueue"),
        (
            422,
            "pipelines/a",
            keys("a", json!({"from": "ftp://me:hush@host/?hush"})).into(),
            "`from`",
        ),
        (422, "pipelines/a", platform.status("a")["config"].to_string().into(), "(hidden)"),
        (422, "pipelines/x", keys("x", json!({"plugins": ["none"]})).into(), "`none`"),
        (
            422,
            "pipelines/x",
            keys("x", json!({"plugins": ["mine"], "plugin_hooks": ["transform"]})).into(),
            "does not allow",
        ),
        (422, "pipelines/x", b"[".into(), "not JSON"),
        (409, "pipelines/x", keys("a", json!({})).into(), "the same queue"),
        (413, "pipelines/x", vec![b' '; (256 << 10) + 1], "256"),
        (413, "plugins/x", vec![0; (64 << 20) + 1], "64"),
        (422, "plugins/x", b"junk".into(), "not a WebAssembly file"),
        (422, "plugins/..%2Fx", guest("guests/redact.wasm"), "name"),
        (422, "plugins/jq", guest("guests/redact.wasm"), "stock"),
        (409, "plugins/mine", guest("guests/redact.wasm"), "pipeline `a` can't use it"),
    ] {
        let reply = platform.expect(status, &format!("PUT {target}"), body).to_string();
        assert!(reply.contains(words) && !reply.contains("hush"), "{reply}");
    }
    assert!(stored() == before);
    deliver(&simulator, "a", "record");

    let secrets = json!({
        "paused": true, "endpoint_url": format!("{}/?hush", simulator.endpoint),
        "role_arn": "arn:aws:iam::1:role/r", "external_id": "hush",
        "to": ["http://me:hush@127.0.0.1:1/hush?hush", "otlp+http://127.0.0.1:1?key=hush"],
    });
    let replies = [
        platform.expect(201, "PUT pipelines/b", keys("b", secrets)),
        platform.status("a"),
        platform.call("GET pipelines", "").1,
    ];
    assert!(!json!(replies).to_string().contains("hush"), "{replies:?}");
    assert_eq!(replies[1]["config"]["to"], "out/a");

    workspace.write("token", "another");
    platform.running.signal(Signal::HUP);
    wait_until("the token has changed", || platform.call("GET pipelines", "").0 == 401);
    workspace.write("token", TOKEN);
    workspace.run("status --config conf").exits(1).says(&["refuses the token"]);
    assert!(!platform.running.stderr().contains(TOKEN));
    Workspace::offline()
        .run("run --from - --admin 127.0.0.1:1")
        .exits(2)
        .says(&["--admin-token-file"]);
}

#[test]
fn a_new_version_of_an_uploaded_plugin_reaches_its_pipelines() {
    let (simulator, workspace) = with_queues(&["a"]);
    let platform = Platform::start(&workspace, "");
    platform.expect(201, "PUT plugins/mine", guest("test-guests/keep.wasm"));
    platform.expect(
        201,
        "PUT pipelines/a",
        keys("a", json!({"plugins": ["mine"], "dead_letter": "dead"})),
    );
    deliver(&simulator, "a", "text");
    assert_eq!(
        platform.expect(200, "PUT plugins/mine", guest("guests/aws-logs.wasm"))["pipelines"],
        json!(["a"])
    );
    deliver(&simulator, "a", "text");
    assert!(workspace.lines("out/a") == ["text"] && workspace.lines("dead").len() == 1);
    assert!(platform.status("a")["last_error"].as_str().unwrap().contains("transform:mine"));
}

#[test]
fn schemathesis_finds_no_reply_that_the_description_does_not_allow() {
    let Some(python) = tool("python/bin/python") else { return };
    let (_simulator, workspace) = with_queues(&["a", "b"]);
    workspace.write("conf/a.toml", tenant("a", ""));
    workspace.write("conf/broken.toml", "junk");
    let platform = Platform::start(&workspace, "");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/admin_api.py");
    let arguments = [
        script,
        &format!("http://127.0.0.1:{}", platform.admin_port),
        TOKEN,
        "test-guests/keep.wasm",
    ];
    let output = workspace.program(python).args(arguments).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    platform.running.stop(Signal::TERM).exits(0);
}

#[test]
fn the_library_does_the_same_and_takes_a_plugin_as_bytes() {
    let (simulator, workspace) = with_queues(&["a", "b"]);
    workspace.write("conf/broken.toml", "junk");
    let [a, b] = ["out/a", "out/b"].map(|path| workspace.path(path).display().to_string());
    let delivered = async |queue: &str| {
        simulator.queue(queue, |queue| queue.send("record", None));
        while simulator.queue(queue, |queue| queue.counts()) != (0, 0) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    block_on(async {
        let host =
            simulator.host().await.plugin_memory_total(64 << 20).long_polls(8).build().unwrap();
        let (tenants, wasm) = (
            host.tenants(workspace.path("conf")).await.unwrap(),
            guest("test-guests/scripted.wasm"),
        );
        assert_eq!(tenants.put_plugin("mine", wasm.clone()).await.unwrap(), sha256(&wasm));
        let mut more = appending("mine", "!");
        more["to"] = a.into();
        tenants.put("a", &keys("a", more)).await.unwrap();
        assert!(tenants.put("../a", &keys("a", json!({}))).await.unwrap_err().is_configuration());
        delivered("a").await;
        assert_eq!(tenants.pause("a").await.unwrap().state, PipelineState::Paused);
        let states: Vec<_> = tenants.list().await.into_iter().map(|status| status.state).collect();
        assert_eq!(states, [PipelineState::Paused, PipelineState::Invalid]);
        assert!(tenants.is_ready() && tenants.config("a").unwrap().contains(r#""paused":true"#));

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let resume = tokio::task::spawn_blocking(move || {
            exchange(port, "POST /v1/pipelines/a/resume", "authorization: Bearer t", b"")
        });
        tokio::select! {
            ended = tenants.serve(listener, "t") => panic!("{ended:?}"),
            reply = resume => assert_eq!(reply.unwrap().unwrap().0, 200),
        }
        delivered("a").await;
        assert_eq!(tenants.stop().await[0].counters["records_written"], 2);

        let plugin =
            Plugin::from_bytes("own", wasm).config(r#"{"records":{"record":{"append":"?"}}}"#);
        let pipeline = Pipeline::new("b", "sqs://b")
            .set("to", b)
            .set("bodies", true)
            .set("linger", 0)
            .set("wait", 1);
        let running = host.add(pipeline.set("paused", true).plugin(plugin)).await.unwrap();
        assert_eq!(running.status().await.state, PipelineState::Paused);
        running.resume();
        delivered("b").await;
        assert!(running.status().await.usage.plugin_memory_bytes > 0);
        running.stop().await.unwrap();
    });
    assert_eq!(
        [workspace.lines("out/a"), workspace.lines("out/b")].concat(),
        ["record!", "record!", "record?"]
    );
}
