//! What is peculiar to the bulk API, OTLP and Splunk, beyond the contract.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use penstock_tests::data::{lines_of, ndjson, sorted};
use penstock_tests::http::{HttpServer, Reply};
use penstock_tests::process::{Workspace, wait_until};
use penstock_tests::servers::{Server, python};
use penstock_tests::services::{LogService, Outcome, Protocol};
use serde_json::{Value, json};

use crate::{DRAIN, filled, routing};

const TOKEN: &str = "--splunk-token-env TOKEN";

fn ids(service: &LogService) -> Vec<u64> {
    sorted(service.records().iter().map(|record| record["id"].as_u64().unwrap()).collect())
}

#[test]
fn only_the_throttled_items_of_a_bulk_request_are_sent_again() {
    let seen = AtomicUsize::new(0);
    let service = LogService::start(Protocol::Bulk, move |_| {
        if seen.fetch_add(1, Ordering::Relaxed).is_multiple_of(3) {
            Outcome::Drop
        } else {
            Outcome::Store
        }
    });
    (filled(2, 50)
        .workspace()
        .run(&format!("{DRAIN} --to {} --dead-letter dead", service.to))
        .exits(0))
    .counts(&[("records_written", 100), ("records_already_stored", 0), ("dead_letters", 0)]);
    assert_eq!(ids(&service), Vec::from_iter(0..100));
}

#[test]
fn a_bulk_request_that_never_fits_the_heap_is_sent_in_smaller_ones() {
    let server = HttpServer::serving(|_, request| match request.body.len() {
        2_000_000.. => {
            Reply::new(429, r#"{"error":{"type":"circuit_breaking_exception"},"status":429}"#)
        }
        _ => {
            let items = vec![json!({"create": {"status": 201}}); lines_of(&request.body).len() / 2];
            Reply::new(200, json!({"items": items}).to_string())
        }
    });
    let workspace = Workspace::offline();
    workspace.write("in", format!("{{\"text\":\"{}\"}}\n", "x".repeat(10_000)).repeat(400));
    (workspace
        .run(&format!("run --from in --to opensearch+{}/logs --linger 1m", server.url))
        .exits(0))
    .counts(&[("records_written", 400)]);
    assert_eq!(server.accepted().len(), 2 * 400);
}

#[test]
fn only_a_documents_own_fault_rejects_it() {
    for (is_whole, status, kind, letters) in [
        (true, 400, "x_content_parse_exception", 1),
        (false, 500, "fail_processor_exception", 1),
        (false, 403, "index_create_block_exception", 0),
        (false, 400, "validation_exception", 0),
        (false, 503, "unavailable_shards_exception", 0),
    ] {
        let server = HttpServer::serving(move |number, request| {
            let (lines, failure) =
                (lines_of(&request.body), json!({"status": status, "error": {"type": kind}}));
            // A failure that is not the document's fault ends at the third try.
            let fails =
                |line: &String| line.starts_with(r#"{"id":3,"#) && (letters == 1 || number < 2);
            if is_whole && lines.iter().any(fails) {
                return Reply::new(status, failure.to_string());
            }
            let answer = |line| json!({"create": if fails(line) { failure.clone() } else { json!({"status": 201}) }});
            Reply::new(
                200,
                json!({"items": Value::from_iter(lines.iter().skip(1).step_by(2).map(answer))})
                    .to_string(),
            )
        });
        let command = format!("{DRAIN} --to elasticsearch+{}/logs --dead-letter dead", server.url);
        filled(1, 10)
            .workspace()
            .run(&command)
            .exits(0)
            .counts(&[("records_written", 10 - letters), ("dead_letters", letters)]);
    }
}

#[test]
fn an_object_that_is_read_in_another_way_gets_other_ids() {
    let (service, workspace) =
        (LogService::start(Protocol::Bulk, |_| Outcome::Store), Workspace::offline());
    workspace.write("in.csv", "a,b;c\n1,2;3\n");
    for delimiter in [",", ";", ";"] {
        workspace
            .run(&format!("run --from in.csv --csv-delimiter {delimiter} --to {}", service.to))
            .exits(0);
    }
    assert_eq!(service.records().len(), 2);
}

#[test]
fn a_2xx_that_is_not_the_services_own_is_no_delivery() {
    let server = HttpServer::serving(|_, _| Reply {
        headers: vec![("content-type", "text/html")],
        ..Reply::new(200, "<html>Please sign in</html>")
    });
    for (scheme, rest) in
        [("elasticsearch", "/logs"), ("otlp", ""), ("splunk", " --splunk-token-env TOKEN")]
    {
        let simulator = filled(1, 1);
        let command =
            format!("{DRAIN} --delivery-deadline 200ms --to {scheme}+{}{rest}", server.url);
        simulator.workspace().with("TOKEN", "t").run(&command).exits(3).says(&["check the URL"]);
        assert_eq!(simulator.left(), (1, 0));
    }
}

#[test]
fn two_outputs_into_one_index_keep_their_records_apart() {
    let service = LogService::start(Protocol::Bulk, |_| Outcome::Store);
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..3));
    let output =
        |name| format!("[[pipelines.p.outputs]]\nname = '{name}'\nto = '{}'\n", service.to);
    workspace
        .write("config", format!("[pipelines.p]\nfrom = 'in'\n{}{}", output("a"), output("b")));
    workspace.run("run --config config").exits(0);
    assert_eq!(ids(&service), [0, 0, 1, 1, 2, 2]);
}

#[test]
fn each_way_of_signing_in_to_an_index_sends_what_the_server_expects() {
    let service = LogService::start(Protocol::Bulk, |_| Outcome::Store);
    let workspace =
        filled(1, 1).workspace().with("AWS_SESSION_TOKEN", "a/token+").with("KEY", "id:key");
    workspace.write("in", ndjson(0..1));
    workspace.write("password", "\u{feff}pass word\r\n");
    let send = |flags: &str| {
        workspace
            .run(&format!("run --from in --to {}-é?pipeline=a+b {flags}", service.to))
            .exits(0);
        service.server.requests().pop().unwrap()
    };
    let authorization = |flags| send(flags).header("authorization").unwrap().to_owned();
    assert_eq!(
        authorization("--http-user me --http-password-file password"),
        "Basic bWU6cGFzcyB3b3Jk"
    );
    assert_eq!(authorization("--api-key-env KEY"), "ApiKey aWQ6a2V5");

    let signed = send("--sigv4 --compress gzip");
    workspace.write("body", &signed.body);
    let sign = format!(
        r#"
import hashlib, botocore.auth, botocore.awsrequest, botocore.session, urllib.parse
body, time = open("body", "rb").read(), "{time}"
headers = {{"x-amz-date": time, "x-amz-content-sha256": hashlib.sha256(body).hexdigest(), "x-amz-security-token": "a/token+"}}
url, query = "{url}{target}".split("?")
request = botocore.awsrequest.AWSRequest("POST", url, headers, body, dict(urllib.parse.parse_qsl(query)))
request.context["timestamp"] = time
auth = botocore.auth.SigV4Auth(botocore.session.Session().get_credentials(), "es", "us-east-1")
print(auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request))"#,
        time = signed.header("x-amz-date").unwrap(),
        url = service.server.url,
        target = signed.target,
    );
    let Some(signature) = python(&workspace, &sign) else { return };
    assert!(
        signed
            .header("authorization")
            .unwrap()
            .ends_with(&format!("Signature={}", signature.trim()))
    );
}

const VARIED: &str = r#"{"time":"2026-01-02T03:04:05.678Z","level":"WARN","msg":"disk é","n":{"a":[1,2.5,true,null]},"big":18446744073709551616}
{"at":1767323045,"time":0.25,"log":{"sev":3},"app":"shop"}
"#;

#[test]
fn rotel_reads_each_record_with_its_time_severity_and_source() {
    let next = HttpServer::answering(|_| 200);
    let Some(rotel) = Server::rotel(&next.url) else { return };
    let workspace = Workspace::offline();
    workspace.write("in/a.json", VARIED);
    workspace.write("in/b.txt", "plain text\n");
    let to = format!("--to otlp+{}", rotel.endpoint);
    workspace.run(&format!("run --from in --parallelism 1 {to} --compress gzip")).exits(0);
    let names = "--time-field at --severity-field log.sev --source-field app --service-name web";
    (workspace
        .run(&format!("run --from in/a.json --jq select(.at) {to}/v1/logs {names}"))
        .exits(0));
    // rotel has parsed them, and sends them on. OpenTelemetry's own classes read that.
    let read = r#"
import glob, json
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
def plain(value):
    kind = value.WhichOneof("value")
    if kind == "kvlist_value": return pairs(value.kvlist_value.values)
    if kind == "array_value": return [plain(item) for item in value.array_value.values]
    return kind and getattr(value, kind)
pairs = lambda values: {pair.key: plain(pair.value) for pair in values}
found = []
for file in sorted(glob.glob("request-*")):
    for logs in ExportLogsServiceRequest.FromString(open(file, "rb").read()).resource_logs:
        for record in (record for scope in logs.scope_logs for record in scope.log_records):
            attributes = pairs(record.attributes)
            source = attributes.pop("log.file.path").split("/")[-1]
            assert record.observed_time_unix_nano > 0
            service = pairs(logs.resource.attributes)["service.name"]
            found.append([service, source, record.time_unix_nano, record.severity_number, record.severity_text, plain(record.body), attributes])
print(json.dumps(found))"#;
    let mut found = Vec::new();
    wait_until("rotel has sent all on", || {
        for (number, request) in next.requests().iter().enumerate() {
            workspace.write(&format!("request-{number}"), request.content());
        }
        found = serde_json::from_str::<Vec<Value>>(&python(&workspace, read).unwrap()).unwrap();
        found.len() >= 4
    });
    let second = json!({"at": 1767323045, "time": 0.25, "log": {"sev": 3}, "app": "shop"});
    let rest = json!({"time": "2026-01-02T03:04:05.678Z", "level": "WARN", "n": {"a": [1, 2.5, true, null]}, "big": "18446744073709551616"});
    let expected = [
        json!(["penstock", "a.json", 1767323045678000000_u64, 13, "WARN", "disk é", rest]),
        json!(["penstock", "a.json", 0, 0, "", second, {}]),
        json!(["penstock", "b.txt", 0, 0, "", "plain text", {}]),
        json!(["web", "shop", 1767323045000000000_u64, 17, "3", second, {}]),
    ];
    assert!(found.len() == 4 && expected.iter().all(|record| found.contains(record)), "{found:#?}");
}

#[test]
fn a_partial_success_is_neither_counted_nor_sent_again() {
    for (flags, exit, left) in [("", 3, 1), ("--dead-letter dead", 0, 0)] {
        let service = LogService::start(Protocol::Otlp, |record| {
            if record["id"] == 3 { Outcome::Drop } else { Outcome::Store }
        });
        let simulator = filled(1, 10);
        let run =
            simulator.workspace().run(&format!("{DRAIN} --to {} {flags}", service.to)).exits(exit);
        run.says(&["1 of the request's 10 records", "too old"])
            .counts(&[("records_written", 0), ("dead_letters", 10 * (1 - left))]);
        assert_eq!((service.server.requests().len(), simulator.left().0), (1, left as usize));
    }
}

#[test]
fn a_partial_success_over_many_objects_is_no_sign_of_a_wrong_set_up() {
    let service = LogService::start(Protocol::Otlp, |record| {
        if record["id"] == 3 { Outcome::Drop } else { Outcome::Store }
    });
    let command =
        format!("run --from s3://logs/ --to {} --linger 1m --dead-letter dead", service.to);
    filled(60, 1).workspace().run(&command).exits(0).counts(&[("dead_letters", 60)]);
}

#[test]
fn events_that_splunk_never_acknowledges_are_sent_again() {
    let has_lost = AtomicBool::new(false);
    let service = LogService::start(Protocol::Splunk, move |_| {
        if has_lost.swap(true, Ordering::Relaxed) { Outcome::Store } else { Outcome::Drop }
    });
    let simulator = filled(1, 10);
    let workspace = simulator.workspace().with("TOKEN", "a-splunk-token");
    let run = workspace.run(&format!("{DRAIN} --to {} {TOKEN} --delivery-deadline 8s", service.to));
    run.exits(0).counts(&[("retries", 1)]);
    assert_eq!((ids(&service), simulator.left()), (Vec::from_iter(0..10), (0, 0)));
}

#[test]
fn splunk_gets_an_envelope_for_each_record_and_a_wrong_token_or_index_is_named() {
    let server = HttpServer::serving(|_, request| match String::from_utf8_lossy(&request.body) {
        _ if request.header("authorization") != Some("Splunk right-token") => {
            Reply::new(403, r#"{"text":"Invalid token wrong-token","code":4}"#)
        }
        body if body.contains("s500") => {
            Reply::new(400, r#"{"text":"Incorrect index","code":7,"invalid-event-number":1}"#)
        }
        body if body.contains("s404") => {
            Reply::new(200, r#"{"text":"HEC queue is approaching its capacity limit","code":24}"#)
        }
        _ => Reply::new(200, r#"{"text":"Success","code":0}"#),
    });
    let workspace = Workspace::offline().with("TOKEN", "right-token").with("WRONG", "wrong-token");
    workspace.write("a.json", VARIED.lines().next().unwrap().replace("18446744073709551616", "1"));
    let to = format!("--to splunk+{}/services/collector/event", server.url);
    workspace
        .run(&format!(
            "run --from a.json {to} {TOKEN} --splunk-index main --splunk-sourcetype _json"
        ))
        .exits(0);
    let mut sent: Value = serde_json::from_str(&server.accepted()[0]).unwrap();
    assert!(
        sent["source"].take().as_str().unwrap().ends_with("/a.json")
            && sent["event"].take()["msg"] == "disk é"
    );
    let rest = json!({"index": "main", "sourcetype": "_json", "time": 1767323045.678, "fields": {"severity": "WARN"}, "source": null, "event": null});
    assert_eq!((sent, &*server.requests()[0].target), (rest, "/services/collector/event"));

    let run = workspace.run(&format!("run --from a.json {to} --splunk-token-env WRONG")).exits(1);
    assert!(!run.says(&["check the token"]).stderr.contains("wrong-token"));
    workspace
        .run(&format!("run --from a.json {to} {TOKEN} --splunk-index s500"))
        .exits(1)
        .says(&["allow it for the token"]);
    workspace.write("in", ndjson(0..10));
    let routed =
        format!("{} --allow-indexes s* --dead-letter dead", routing(r#"{"route":"s{status}"}"#));
    (workspace.run(&format!("run --from in {to} {TOKEN} {routed}")).exits(0))
        .counts(&[("records_written", 8), ("dead_letters", 2)]);
}
