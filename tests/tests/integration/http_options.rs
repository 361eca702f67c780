//! TLS, secrets from files, and the plain HTTP sink's forms.

use penstock_tests::data::{ndjson, record};
use penstock_tests::front::TlsFront;
use penstock_tests::http::{HttpServer, Reply};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::services::{LogService, Outcome, Protocol};
use penstock_tests::simulator::Simulator;

use crate::{DRAIN, filled};

#[test]
fn each_http_sink_takes_a_private_authority_and_a_client_certificate() {
    let plain = HttpServer::answering(|_| 200);
    let [bulk, otlp, splunk] = [Protocol::Bulk, Protocol::Otlp, Protocol::Splunk]
        .map(|protocol| LogService::start(protocol, |_| Outcome::Store));
    for (server, scheme, rest) in [
        (&plain, "https", ""),
        (&bulk.server, "opensearch", "/logs"),
        (&otlp.server, "otlp", ""),
        (&splunk.server, "splunk", " --splunk-token-env TOKEN"),
    ] {
        let workspace = Workspace::offline().with("TOKEN", "a-splunk-token");
        let Some(front) = TlsFront::start(&workspace, "mutual", &server.url) else { return };
        workspace.write("in", ndjson(0..3));
        let run = |flags: &str| {
            workspace.run(&format!("run --from in --to {scheme}://{}{rest} {flags}", front.address))
        };
        let client = "--http-cert client.pem --http-key client.key";
        run(&format!("--http-ca other.pem {client} --delivery-deadline 0"))
            .exits(1)
            .says(&["--http-ca"]);
        run("--http-ca ca.pem --delivery-deadline 0").exits(1);
        run("--http-ca ca.pem --http-cert client.pem --http-key other.key")
            .exits(2)
            .says(&["--http-key"]);
        run("--http-ca client.key").exits(2).says(&["no certificate"]);
        assert!(server.requests().is_empty());
        run(&format!("--http-ca ca.pem {client}")).exits(0).counts(&[("records_written", 3)]);
    }
}

#[test]
fn a_reload_reads_a_secret_from_its_file_again() {
    let (server, simulator) = (HttpServer::answering(|_| 200), Simulator::start(7));
    let workspace = simulator.workspace();
    workspace.write("token", "first\n");
    let flags = format!("--to {} --http-header-file X-Key=token", server.url);
    let running = workspace.start(&format!("run --from sqs://events --wait 1 {flags}"));
    let deliver = |key: &str| {
        simulator.announce(key, ndjson(0..1));
        wait_until("it is delivered", || simulator.left() == (0, 0));
        server.requests().pop().unwrap().header("x-key").unwrap().to_owned()
    };
    assert_eq!(deliver("a"), "first");
    workspace.write("token", "second");
    running.signal(Signal::HUP);
    wait_until("it has reloaded", || running.stderr().contains("reloaded"));
    assert_eq!(deliver("b"), "second");
    running.stop(Signal::TERM).exits(0);
}

#[test]
fn one_outputs_password_never_goes_to_an_output_that_signs_in_by_a_header() {
    let [first, second] = [(); 2].map(|()| HttpServer::answering(|_| 200));
    let workspace = Workspace::offline().with("PASSWORD", "p").with("TOKEN", "Bearer t");
    workspace.write("in", ndjson(0..1));
    let flags = "--http-user me --http-password-env PASSWORD --http-header-env Authorization=TOKEN";
    workspace
        .run(&format!("run --from in --to {} --to {} {flags}", first.url, second.url))
        .exits(2)
        .says(&["only one way"]);
    let outputs = format!(
        "[{{ to = '{}' }}, {{ to = '{}', http_header_env = ['authorization=TOKEN'] }}]",
        first.url, second.url
    );
    workspace.write("config", format!("[pipelines.p]\nfrom = 'in'\nhttp_user = 'me'\nhttp_password_env = 'PASSWORD'\noutputs = {outputs}"));
    workspace.run("run --config config").exits(0);
    let login =
        |server: HttpServer| server.requests()[0].header("authorization").unwrap().to_owned();
    assert_eq!([first, second].map(login), ["Basic bWU6cA==", "Bearer t"]);
}

#[test]
fn a_batch_can_be_one_json_array() {
    let (server, workspace) = (HttpServer::answering(|_| 200), Workspace::offline());
    workspace.write("in", format!("{}\nsay \"hi\"\n", record(0)));
    workspace
        .run(&format!("run --from in --format text --to {} --http-body json-array", server.url))
        .exits(0);
    let request = server.requests().pop().unwrap();
    assert_eq!(request.header("content-type"), Some("application/json"));
    assert_eq!(request.body, format!(r#"[{},"say \"hi\""]"#, record(0)));
}

#[test]
fn a_field_of_a_2xx_reply_can_mean_failure() {
    for (path, field, reply, is_failure) in [
        ("", "--http-failure-field errors", r#"{"errors":["full"]}"#, true),
        ("", "--http-failure-field errors", r#"{"errors": [ ]}"#, false),
        ("", "--http-failure-field result.failed", r#"{"result":{"failed":2}}"#, true),
        ("", "--http-failure-field result.failed", r#"{"result":{"failed":0}}"#, false),
        ("", "--http-failure-field ok=false", r#"{"ok":false}"#, true),
        ("", "--http-failure-field ok=false", r#"{"ok":true}"#, false),
        ("/logs/_bulk?refresh", "", r#"{"took":3,"errors":true,"items":[]}"#, true),
        ("/_bulk", "", r#"{"took":3,"errors":false,"items":[]}"#, false),
        ("/other", "", r#"{"errors":true}"#, false),
    ] {
        let (server, simulator) =
            (HttpServer::serving(move |_, _| Reply::new(200, reply)), filled(1, 1));
        let command =
            format!("{DRAIN} --to {}{path} {field} --delivery-deadline 100ms", server.url);
        simulator.workspace().run(&command).exits(if is_failure { 3 } else { 0 });
        assert_eq!(simulator.left().0, usize::from(is_failure), "{reply}");
    }
}
