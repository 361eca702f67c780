//! A pipeline as a Lambda function: under cargo-lambda's runtime API, and through the library.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use penstock::{Lambda, Pipeline};
use penstock_tests::data::{gzip, ids, lines_of, ndjson, record};
use penstock_tests::http::{self, HttpServer, Reply};
use penstock_tests::lake::{Catalog, Table};
use penstock_tests::process::{Running, Signal, Workspace, wait_until};
use penstock_tests::servers::Server;
use penstock_tests::simulator::{Fault, Simulator, in_sns_envelope};
use serde_json::{Value, json};

use crate::{NEVER, assert_each_once, block_on};

struct Function {
    running: Running,
    lambda: Server,
}

impl Function {
    fn start(workspace: &Workspace, arguments: &str) -> Option<Self> {
        let lambda = Server::cargo_lambda()?;
        let running = workspace.start_with(&format!("lambda {arguments}"), |command| {
            command.env("AWS_LAMBDA_RUNTIME_API", format!("{}/.rt", lambda.endpoint))
        });
        Some(Self { running, lambda })
    }

    /// cargo-lambda answers 500 if the function reports an error.
    fn invoke(&self, event: impl ToString) -> (u16, Value) {
        let path = "/2015-03-31/functions/_/invocations";
        let (status, reply) =
            http::request(self.lambda.port, "POST", path, &event.to_string()).unwrap();
        (status, serde_json::from_str(&reply).unwrap())
    }

    #[track_caller]
    fn failures(&self, event: &Value) -> Vec<String> {
        let (status, reply) = self.invoke(event);
        assert_eq!(status, 200, "{reply}");
        failed_ids(&reply)
    }
}

fn failed_ids(reply: &Value) -> Vec<String> {
    let failures = reply["batchItemFailures"].as_array().unwrap().iter();
    failures.map(|failure| failure["itemIdentifier"].as_str().unwrap().into()).collect()
}

/// Message `n` has the id `m<n>`. In a FIFO queue it belongs to group `n % 2`.
fn batch(queue: &str, bodies: &[String]) -> Value {
    let record = |(index, body): (usize, &String)| {
        let mut attributes = json!({"ApproximateReceiveCount": "1"});
        if queue.ends_with(".fifo") {
            attributes["MessageGroupId"] = (index % 2).to_string().into();
        }
        json!({
            "messageId": format!("m{index}"),
            "receiptHandle": "a-secret-handle",
            "body": body,
            "attributes": attributes,
            "messageAttributes": {"kind": {"stringValue": "web", "dataType": "String"}},
            "eventSource": "aws:sqs",
            "eventSourceARN": format!("arn:aws:sqs:us-east-1:123456789012:{queue}"),
        })
    };
    json!({"Records": Vec::from_iter(bodies.iter().enumerate().map(record))})
}

/// S3's events for the objects `0` and up. Object `n` holds the ten ids from `10 n`.
fn stored(simulator: &Simulator, objects: usize) -> Vec<String> {
    let put = |n: usize| simulator.put(&n.to_string(), gzip(ndjson(n * 10..n * 10 + 10)));
    (0..objects).map(put).collect()
}

fn fail_object(simulator: &Simulator, key: &'static str, fault: Fault) {
    simulator.set_faults(move |call, _| (call.resource == key).then(|| fault.clone()));
}

#[test]
fn a_batch_is_committed_before_the_reply_and_only_what_failed_is_named() {
    let simulator = Simulator::start(7);
    let (workspace, mut bodies) = (simulator.workspace(), stored(&simulator, 30));
    // S3 can send an event twice.
    bodies.push(bodies[0].clone());
    let Some(function) = Function::start(&workspace, "--to out --linger 1h --jq .") else { return };
    fail_object(&simulator, "logs/29", Fault::Error(403, "AccessDenied"));
    let event = batch("events", &bodies);
    assert_eq!(function.failures(&event), ["m29"]);
    assert_each_once(&workspace.lines("out"), 290);

    simulator.heal();
    assert!(function.failures(&event).is_empty());
    assert_each_once(&workspace.lines("out"), 300);
    assert!(simulator.calls("DeleteMessageBatch").is_empty());
    let ended = function.running.stop(Signal::TERM).exits(0);
    let ended =
        ended.says(&["1 of 31 messages are not delivered", "throws the function's disk away"]);
    assert!(!ended.stderr.contains("a-secret-handle"));
}

#[test]
fn a_failed_fifo_message_is_named_with_its_successors_which_are_not_written() {
    let simulator = Simulator::start(7);
    let (workspace, bodies) = (simulator.workspace(), stored(&simulator, 8));
    let Some(function) = Function::start(&workspace, "--to -") else { return };
    let written = |group| {
        let all = ids(&lines_of(&function.running.stdout()));
        Vec::from_iter(all.into_iter().filter(|id| id % 10 == 0 && id / 10 % 2 == group))
    };
    fail_object(&simulator, "logs/2", Fault::Error(403, "AccessDenied"));
    let event = batch("events.fifo", &bodies);
    assert_eq!(function.failures(&event), ["m2", "m4", "m6"]);
    assert_eq!((written(0), written(1)), (vec![0], vec![10, 30, 50, 70]));

    simulator.heal();
    assert!(function.failures(&event).is_empty());
    assert_eq!(written(0), [0, 20, 40, 60]);
}

#[test]
fn an_event_that_is_not_from_sqs_succeeds_or_fails_as_a_whole() {
    let simulator = Simulator::start(7);
    let (workspace, events) = (simulator.workspace(), stored(&simulator, 3));
    workspace.write("web.toml", "from = 'lambda://'\nto = 'out'");
    let Some(function) = Function::start(&workspace, "--config web.toml") else { return };
    let sns: Value = serde_json::from_str(&in_sns_envelope(&events[1])).unwrap();
    let through_sns = json!({"Records": [{"EventSource": "aws:sns", "Sns": sns}]});
    assert_eq!((function.invoke(&events[0]).0, function.invoke(through_sns).0), (200, 200));
    assert_each_once(&workspace.lines("out"), 20);

    fail_object(&simulator, "logs/2", Fault::Error(403, "AccessDenied"));
    let torn = json!({"Records": [{"eventSource": "aws:sqs", "body": "private"}]});
    for (event, phrase) in [
        (events[2].clone(), "AccessDenied"),
        (json!({"hello": 1}).to_string(), "not an S3 notification"),
        (torn.to_string(), "its record 1 is not a message"),
    ] {
        let (status, reply) = function.invoke(event);
        assert_eq!(status, 500, "{reply}");
        assert!(reply["errorMessage"].as_str().unwrap().contains(phrase), "{reply}");
    }
    simulator.heal();
    assert_eq!(function.invoke(&events[2]).0, 200);
    assert_each_once(&workspace.lines("out"), 30);
    function
        .running
        .stop(Signal::TERM)
        .says(&["of lambda://: the message is not an S3 notification"]);
}

#[test]
fn rejects_are_stored_before_the_reply() {
    let workspace = Workspace::offline();
    let arguments = "--bodies --jq .id --to out --dead-letter dead";
    let Some(function) = Function::start(&workspace, arguments) else { return };
    assert!(function.failures(&batch("events", &[record(4), "[1]".into()])).is_empty());
    assert_eq!((workspace.lines("out"), workspace.lines("dead").len()), (vec!["4".into()], 1));
}

#[test]
fn a_table_gets_each_row_once_from_functions_that_share_nothing() {
    let simulator = Simulator::start(7);
    let (workspace, bodies) = (simulator.workspace(), stored(&simulator, 6));
    let table = Table::new(Catalog::Folder, "web", &simulator, &workspace);
    for count in [4, 6] {
        let arguments = format!("--to {} --create-table", table.url);
        let Some(function) = Function::start(&workspace, &arguments) else { return };
        for count in [count - 1, count] {
            assert!(function.failures(&batch("events", &bodies[..count])).is_empty());
        }
        table.assert_each_once(&simulator, count * 10);
        assert!(function.running.stderr().contains("throws the function's disk away"));
    }
}

/// For a test through the library. The deadline is `seconds` away.
async fn handle(
    lambda: &Lambda,
    event: impl ToString,
    seconds: u64,
) -> Result<Vec<String>, String> {
    let deadline = SystemTime::now() + Duration::from_secs(seconds);
    let reply = lambda.handle("request", event.to_string().as_bytes(), deadline).await;
    assert!(SystemTime::now() < deadline);
    Ok(failed_ids(&serde_json::from_str(&reply.map_err(|error| error.to_string())?).unwrap()))
}

async fn embedded(simulator: &Simulator, keys: &[(&str, &str)]) -> Lambda {
    let pipeline = Pipeline::new("web", "lambda://");
    let pipeline = keys.iter().fold(pipeline, |pipeline, (key, value)| pipeline.set(key, value));
    simulator.host().await.build().unwrap().lambda(pipeline).await.unwrap()
}

/// The keys and the lines of the objects below `out/`.
fn delivered(simulator: &Simulator) -> (Vec<String>, Vec<String>) {
    let files = simulator.bucket("logs", |bucket| bucket.under("out/"));
    let lines = files.iter().flat_map(|(_, content)| lines_of(content)).collect();
    (files.into_iter().map(|(key, _)| key).collect(), lines)
}

#[test]
fn it_answers_before_the_deadline_whatever_hangs() {
    let simulator = Simulator::start(7);
    let event = batch("events", &stored(&simulator, 3));
    block_on(async {
        let lambda = embedded(&simulator, &[("to", "s3://logs/out/")]).await;
        simulator.fail("PutObject", NEVER);
        assert_eq!(handle(&lambda, &event, 6).await.unwrap(), ["m0", "m1", "m2"]);
        fail_object(&simulator, "logs/1", NEVER);
        assert_eq!(handle(&lambda, &event, 9).await.unwrap(), ["m1"]);
        simulator.heal();
        assert!(handle(&lambda, &event, 300).await.unwrap().is_empty());

        simulator.fail("GetQueueUrl", NEVER);
        let lambda = embedded(&simulator, &[("to", "sqs://next")]).await;
        assert!(handle(&lambda, &event, 4).await.unwrap_err().contains("could not be opened"));
    });
    assert_each_once(&delivered(&simulator).1, 30);
}

#[test]
fn large_objects_are_finished_in_turn() {
    let simulator = Simulator::start(7);
    let as_large = |event: &String| {
        let mut event: Value = serde_json::from_str(event).unwrap();
        event["Records"][0]["s3"]["object"]["size"] = (20 << 20).into();
        event.to_string()
    };
    let bodies = Vec::from_iter(stored(&simulator, 8).iter().map(as_large));
    simulator.fail("GetObject", Fault::Delay(Duration::from_millis(200)));
    block_on(async {
        let lambda = embedded(&simulator, &[("to", "s3://logs/out/")]).await;
        assert!(handle(&lambda, batch("events", &bodies), 300).await.unwrap().is_empty());
    });
    assert!(simulator.calls("GetObject").iter().all(|call| call.alike_in_flight <= 2));
}

#[test]
fn output_never_comes_back_as_input() {
    let simulator = Simulator::start(7);
    let (workspace, mut events) = (simulator.workspace(), stored(&simulator, 1));
    for _ in 0..2 {
        let arguments = r#"--to s3://logs/out/ --jq 'route("a/b")' --dead-letter sqs://dead"#;
        simulator.queue("dead", |_| ());
        let Some(function) = Function::start(&workspace, arguments) else { return };
        assert!(function.failures(&batch("events", &events)).is_empty());
        let (keys, lines) = delivered(&simulator);
        assert_each_once(&lines, 10);
        events = vec![simulator.put(&keys[0], lines.join("\n") + "\n")];

        let (status, reply) = function.invoke(batch("dead", &events));
        assert!(
            status == 500 && reply.to_string().contains("also one of its destinations"),
            "{reply}"
        );
    }
}

#[test]
fn a_function_that_has_worked_takes_no_denial_for_a_wrong_set_up() {
    let simulator = Simulator::start(7);
    let bodies = stored(&simulator, 61);
    block_on(async {
        let lambda = embedded(&simulator, &[("to", "s3://logs/out/"), ("parallelism", "1")]).await;
        assert!(handle(&lambda, &bodies[0], 300).await.is_ok());
        simulator.set_faults(|call, _| {
            (call.operation == "GetObject" && call.resource != "logs/60")
                .then_some(Fault::Error(403, "AccessDenied"))
        });
        assert_eq!(handle(&lambda, batch("events", &bodies[1..]), 300).await.unwrap().len(), 59);
    });
}

#[test]
fn two_events_with_one_request_id_are_two_records() {
    let simulator = Simulator::start(7);
    block_on(async {
        let lambda = embedded(&simulator, &[("to", "s3://logs/out/"), ("bodies", "true")]).await;
        for id in [0, 1, 1] {
            handle(&lambda, record(id), 300).await.unwrap();
        }
    });
    assert_each_once(&delivered(&simulator).1, 2);
}

/// cargo-lambda sends neither a real deadline nor this header, and takes every reply.
#[test]
fn the_deadline_is_a_date_and_a_refused_reply_ends_nothing() {
    let simulator = Simulator::start(7);
    let event = batch("events", &stored(&simulator, 2)).to_string();
    fail_object(&simulator, "logs/1", NEVER);
    let api = HttpServer::serving(move |number, request| {
        let deadline = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() + 6_000;
        let headers = vec![
            ("lambda-runtime-aws-request-id", "a/b"),
            ("lambda-runtime-invocation-id", "first"),
            ("lambda-runtime-deadline-ms", &*deadline.to_string().leak()),
        ];
        match number {
            0 => Reply { headers, ..Reply::new(200, event.clone()) },
            _ if request.target.ends_with("/response") => Reply::new(410, ""),
            _ => Reply { stall: Duration::from_secs(3600), ..Reply::new(500, "") },
        }
    });
    let address = api.url.trim_start_matches("http://");
    let running =
        simulator.workspace().with("AWS_LAMBDA_RUNTIME_API", address).start("lambda --to -");
    wait_until("it asks for the next event", || api.requests().len() == 3);
    let reply = &api.requests()[1];
    assert_eq!(reply.target, "/2018-06-01/runtime/invocation/a%2Fb/response");
    assert_eq!(reply.header("lambda-runtime-invocation-id"), Some("first"));
    assert_eq!(failed_ids(&serde_json::from_slice(&reply.body).unwrap()), ["m1"]);
    running.stop(Signal::TERM).exits(0).says(&["the function's timeout is near", "410"]);
}

#[test]
fn a_wrong_set_up_is_told_to_lambda() {
    let api = HttpServer::answering(|_| 202);
    let workspace = Workspace::offline().with("AWS_LAMBDA_RUNTIME_API", &api.url);
    for (arguments, phrase) in [
        ("--dry-run", "would delete the messages"),
        ("--from s3://logs/", "reads the events that invoke it"),
        ("--until-drained", "Lambda decides"),
        ("--checkpoint state", "remove `--checkpoint`"),
        ("--from sqs://events --dead-letter sqs://events", "the same queue"),
        ("--plugin missing.wasm", "missing.wasm"),
    ] {
        workspace.run(&format!("lambda --to - {arguments}")).exits(2).says(&[phrase]);
        let told = api.requests().pop().unwrap();
        assert_eq!(told.target, "/2018-06-01/runtime/init/error");
        assert!(String::from_utf8_lossy(&told.body).contains(phrase));
    }
    workspace.run("lambda").exits(2).says(&["there is no destination"]);
    Workspace::offline().run("lambda").exits(2).says(&["use `penstock run`"]);
    workspace.run("run --from lambda://").exits(2).says(&["`penstock lambda`"]);
}
