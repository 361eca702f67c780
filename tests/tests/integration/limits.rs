//! One bad key, route, row, query or file fails alone.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_sdk_s3::config::SharedCredentialsProvider;
use penstock_tests::data::{ids, lines_of, ndjson, record, sorted};
use penstock_tests::http::HttpServer;
use penstock_tests::process::{ACCESS_KEY, SECRET_KEY, Workspace};
use penstock_tests::servers::{self, Server};
use penstock_tests::simulator::{Fault, Simulator, glue};
use serde_json::{Value, json};

use crate::dead_letters::letters;
use crate::{DRAIN, assert_each_once, block_on, filled, scripted};

#[test]
fn a_name_that_s3_could_not_have_becomes_a_letter_and_its_neighbours_go_on() {
    let simulator = filled(5, 10);
    let good: Value = serde_json::from_str(&simulator.put("good", ndjson(50..60))).unwrap();
    let mut records = vec![good["Records"][0].clone(); 4];
    for (record, path) in
        records.iter_mut().zip(["/s3/object/key", "/s3/object/versionId", "/s3/bucket/name"])
    {
        *record.pointer_mut(path).unwrap() = "x".repeat(70_000).into();
    }
    simulator.send(&json!({"Records": records}).to_string());
    let workspace = simulator.workspace();
    let run = workspace.run(&format!("{DRAIN} --dead-letter dead")).exits(0);
    assert_each_once(
        &run.says(&["key has 70000 bytes", "version has 70000", "name has 70000", "1 to 1024"])
            .lines(),
        60,
    );
    assert_eq!((letters(&workspace, "dead").len(), simulator.left()), (3, (0, 0)));
}

#[test]
fn a_message_that_would_expand_to_far_more_than_its_size_is_rejected() {
    let simulator = filled(1, 10);
    for (bucket, keys) in [("b".repeat(400_000), 1000), ("logs".into(), 200_000)] {
        simulator.send(&json!({"s3Bucket": bucket, "s3ObjectKey": vec!["k"; keys]}).to_string());
    }
    let workspace = simulator.workspace();
    let run = workspace
        .run(&format!("{DRAIN} --dead-letter dead"))
        .exits(0)
        .says(&["255 bytes", "20000 keys"]);
    assert_each_once(&run.lines(), 10);
    assert_eq!(letters(&workspace, "dead").len(), 2);
}

fn routed(route: &str) -> String {
    let routes = json!({"records": {"\"id\":3,": {"route": route}, "\"id\":7,": {"route": route}}});
    format!("{} --dead-letter dead", scripted(&routes.to_string()))
}

#[track_caller]
fn assert_two_letters_name_the_route(workspace: &Workspace, route: &str) {
    let reasons: Vec<_> =
        letters(workspace, "dead").iter().map(|letter| letter["reason"].to_string()).collect();
    assert!(
        reasons.len() == 2 && reasons.iter().all(|it| it.contains(&format!("route `{route}`"))),
        "{reasons:?}"
    );
}

#[tokio::test]
async fn a_route_that_minio_can_not_take_rejects_its_records() {
    let Some(minio) = Server::minio() else { return };
    minio.s3().await.create_bucket().bucket("lake").send().await.unwrap();
    let workspace = Workspace::new(&minio.endpoint);
    workspace.write("in", ndjson(0..10));
    workspace
        .run(&format!("run --from in --to s3://lake/out/ {}", routed(" ..")))
        .exits(0)
        .counts(&[("records_written", 8)]);
    assert_two_letters_name_the_route(&workspace, " ..");
}

#[test]
fn a_route_whose_folder_is_a_file_rejects_its_records() {
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..10));
    workspace.write("out/taken", "");
    workspace.run(&format!("run --from in --to out {}", routed("taken/below"))).exits(0);
    assert_eq!(ids(&workspace.lines("out")), [0, 1, 2, 4, 5, 6, 8, 9]);
    assert_two_letters_name_the_route(&workspace, "taken/below");
}

#[test]
fn a_destination_that_refuses_its_own_prefix_makes_no_letters() {
    let simulator = filled(1, 10);
    simulator.fail("PutObject", Fault::Error(400, "KeyTooLongError"));
    let workspace = simulator.workspace();
    workspace.run(&format!("{DRAIN} --to s3://logs/out/ --dead-letter dead")).exits(1);
    assert_eq!((letters(&workspace, "dead").len(), simulator.left()), (0, (1, 0)));
}

fn chain(count: usize, term: &str, operator: &str) -> String {
    (0..count)
        .map(|number| term.replace('#', &(2 * number).to_string()))
        .collect::<Vec<_>>()
        .join(operator)
}

/// Through the library, since an embedding program's threads have small stacks.
#[test]
fn a_long_query_is_answered_or_refused_by_name() {
    let workspace = Workspace::offline();
    workspace.write("in", [ndjson(0..100), "{\"id\":null}\n".into()].concat());
    let count = |condition: String| format!("SELECT count(*) AS n FROM s3object WHERE {condition}");
    let queries = [
        (count(chain(5000, "id = #", " OR ")), Ok(50)),
        (count(format!("NOT ({})", chain(100, "id = #", " OR "))), Ok(50)),
        (count(chain(400, "id + 1 <> #", " AND ")), Ok(50)),
        (count(format!("id < {}", chain(480, "id", " + "))), Ok(99)),
        (
            format!("SELECT count(*) AS n FROM ({})", chain(200, "SELECT # AS a", " UNION ALL ")),
            Ok(200),
        ),
        (count(chain(5000, "id <> #", " AND ")), Err("more than 500 operators")),
        (count(chain(60_000, "1", "+")), Err("more than 500 operators")),
        (count(format!("id{}", "::int".repeat(20_000))), Err("more than 500 operators")),
        (count(format!("id::int{} = 1", "[]".repeat(20_000))), Err("deeper than 32")),
        (count(format!("{}id{}", "(".repeat(9000), ")".repeat(9000))), Err("50 parentheses")),
        (chain(5000, "SELECT #", " UNION "), Err("more than 500 joins")),
        (count(chain(50_000, "id = #", " OR ")), Err("longer than 256 KiB")),
    ];
    let (host, input) = (penstock::Host::builder().build().unwrap(), workspace.path("in"));
    let table = std::sync::Arc::new(host.table(input.to_str().unwrap()).unwrap());
    for (sql, expected) in queries {
        let (table, shown) = (table.clone(), format!("{sql:.80}"));
        println!("{shown}");
        let answer = async move {
            let mut events = table.select(&sql).await?;
            while let Some(event) = futures::TryStreamExt::try_next(&mut events).await? {
                if let penstock::SelectEvent::Rows(rows) = event {
                    return Ok(serde_json::from_str::<Value>(rows.iter().next().unwrap()).unwrap()
                        ["n"]
                        .as_u64());
                }
            }
            Ok::<_, penstock::Error>(None)
        };
        match (block_on(async { tokio::spawn(answer).await.unwrap() }), expected) {
            (Ok(found), Ok(expected)) => assert_eq!(found, Some(expected), "{shown}"),
            (Err(error), Err(words)) => {
                assert!(error.to_string().contains(words), "{shown}: {error}")
            }
            (found, _) => panic!("{shown}: {found:?}"),
        }
    }
}

#[test]
fn five_thousand_ors_are_answered() {
    let workspace = Workspace::offline();
    workspace.write("in", ndjson(0..100));
    let run = workspace.run(&format!(
        "select 'SELECT id FROM s3object WHERE {}' --from in",
        chain(5000, "id = #", " OR ")
    ));
    assert_eq!(ids(&run.exits(0).lines()), Vec::from_iter((0..100).step_by(2)));
}

#[test]
fn a_low_limit_on_open_files_is_raised_or_lived_with() {
    // The longer delay gives even a busy machine the time to start more than 100 calls.
    for (option, warns, millis) in [("-Sn", false, 4000), ("-n", true, 300)] {
        let simulator = filled(300, 1);
        simulator.fail("GetObject", Fault::Delay(Duration::from_millis(millis)));
        let workspace = simulator.workspace();
        let script = format!("ulimit {option} 100 && exec \"$0\" run --from s3://logs/");
        let output = workspace
            .program("/bin/sh")
            .args(["-c", &script])
            .arg(&workspace.binary)
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && log.contains("ulimit -Hn") == warns, "{log}");
        assert_each_once(&lines_of(&output.stdout), 300);
        let busiest = simulator.calls("GetObject").iter().map(|call| call.alike_in_flight).max();
        assert_eq!(busiest > Some(100), !warns, "{busiest:?}");
    }
}

#[test]
fn a_repeated_page_token_is_an_error() {
    let key = "<Contents><Key>_hidden</Key><Size>1</Size></Contents>";
    let listing = |key| {
        format!(
            "<ListBucketResult>{key}<NextContinuationToken>t</NextContinuationToken></ListBucketResult>"
        )
    };
    let table = glue::table("t", "id int", "day string", "JsonSerDe", json!({}));
    let replies = [
        (listing(""), "run --from s3://logs/"),
        (listing(key), "run --from s3://logs/"),
        (listing(key), "select 'SELECT * FROM s3object' --from s3://logs/"),
        (json!({"QueueUrls": [], "NextToken": "t"}).to_string(), "run --from sqs://a*"),
        (
            json!({"Table": table, "Partitions": [], "NextToken": "t"}).to_string(),
            "run --from glue://default/t",
        ),
    ];
    for (reply, command) in replies {
        let server = HttpServer::start(reply.into(), |_, _| (200, Duration::ZERO));
        Workspace::new(&server.url)
            .run(command)
            .exits(1)
            .says(&["would never end", "given before"]);
    }
}

#[test]
fn special_files_in_a_folder_are_skipped_and_logged() {
    let workspace = Workspace::offline();
    workspace.write("in/data", ndjson(0..10));
    rustix::fs::mkfifoat(rustix::fs::CWD, workspace.path("in/pipe"), rustix::fs::Mode::RWXU)
        .unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(workspace.path("in/socket")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", workspace.path("in/device")).unwrap();
    let run = workspace.run("run --from in").exits(0).counts(&[("objects_skipped", 3)]);
    assert_each_once(&run.says(&["in/pipe is a pipe", "in/socket", "in/device"]).lines(), 10);
}

#[test]
fn standard_streams_that_do_not_block_are_waited_for() {
    let [(mut input, their_input), (mut output, their_output)] =
        [(); 2].map(|()| UnixStream::pair().unwrap());
    [&their_input, &their_output].iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let running = Workspace::offline().start_with("run --from -", |command| {
        command.stdin(OwnedFd::from(their_input)).stdout(OwnedFd::from(their_output))
    });
    std::thread::sleep(Duration::from_millis(500));
    input.write_all(&ndjson(0..20_000)).unwrap();
    drop(input);
    std::thread::sleep(Duration::from_secs(1));
    let mut all = Vec::new();
    output.read_to_end(&mut all).unwrap();
    running.wait().exits(0);
    assert_each_once(&lines_of(&all), 20_000);
}

#[test]
fn a_bad_row_or_object_of_a_table_fails_alone() {
    let simulator = Simulator::start(1);
    simulator.add_table(glue::table("t", "id int", "", "JsonSerDe", json!({})), Vec::new());
    let bad_rows = "{\"id\":\"text\"}\n{\"id\":\n";
    simulator.put("t/a", [ndjson(0..50), bad_rows.into(), ndjson(50..100)].concat());
    simulator.put("t/b", &b"\x1f\x8bbroken"[..]);
    simulator.put("t/c", [&b"{\"id\":7,\"text\":\"\xff\"}\n"[..], &ndjson(100..110)].concat());
    let workspace = simulator.workspace();
    let run = workspace
        .run("run --from glue://default/t --dead-letter dead")
        .exits(3)
        .says(&["s3://logs/t/b"]);
    assert_each_once(&run.counts(&[("records_rejected", 3), ("objects_failed", 1)]).lines(), 110);
    let texts = letters(&workspace, "dead")
        .iter()
        .filter_map(|letter| Some(letter["text"].as_str()?.into()))
        .collect();
    assert_eq!(sorted::<String>(texts), sorted(lines_of(bad_rows.as_bytes())));
}

#[test]
fn a_parquet_row_that_does_not_fit_its_table_is_rejected_alone() {
    let simulator = Simulator::start(1);
    let workspace = simulator.workspace();
    let script = "import pyarrow as a, pyarrow.parquet as p
p.write_table(a.table({'id': range(500), 'l': [[2**40 if id == 250 else 1] for id in range(500)]}), 'file')";
    let Some(_) = servers::python(&workspace, script) else { return };
    simulator.add_table(
        glue::table("t", "id int, l array<int>", "", "ParquetHiveSerDe", json!({})),
        Vec::new(),
    );
    simulator.put("t/a", std::fs::read(workspace.path("file")).unwrap());
    let run = workspace.run("run --from glue://default/t --dead-letter dead").exits(0);
    assert!(ids(&run.lines()).into_iter().eq((0..500).filter(|id| *id != 250)));
    assert_eq!(letters(&workspace, "dead")[0]["text"], r#"{"id":250,"l":[1099511627776]}"#);
}

#[test]
fn a_row_with_more_cells_than_memory_holds_is_refused_by_name() {
    let workspace = Workspace::offline();
    let members: Value = (0..500).map(|number| (format!("m{number}"), json!(1))).collect();
    let rows = [json!({"l": [members]}), json!({"l": vec![json!({}); 20_000]})];
    workspace.write("in", rows.map(|row| format!("{row}\n")).concat());
    workspace.run("select 'SELECT * FROM s3object' --from in").exits(1).says(&["4000000 values"]);
    workspace.write("in", (0..20_000).map(|id| format!("{{\"k{id}\":1}}\n")).collect::<String>());
    workspace
        .run("select 'SELECT * FROM s3object' --from in")
        .exits(1)
        .says(&["10000 distinct fields"]);
}

#[test]
fn keys_that_are_data_make_a_map_also_where_each_file_has_few() {
    let workspace = Workspace::offline();
    for file in 0..16 {
        let rows = (file * 900..(file + 1) * 900)
            .map(|id| format!("{{\"id\":{id},\"m\":{{\"k{id}\":1}}}}\n"));
        workspace.write(&format!("in/{file}"), rows.collect::<String>());
    }
    let run = workspace.run("select 'SELECT * FROM s3object WHERE m.k901 = 1' --from in");
    assert_eq!(run.exits(0).lines(), [r#"{"id":901,"m":{"k901":1}}"#]);
}

#[test]
fn a_panic_within_a_call_costs_one_try() {
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    let simulator = Simulator::start(1);
    simulator.put("a", record(0));
    let workspace = simulator.workspace();
    let summary = block_on(async {
        let credentials = provide_credentials_fn(|| async {
            assert!(HAS_PANICKED.swap(true, Ordering::Relaxed), "this panic is meant");
            Ok(Credentials::new(ACCESS_KEY, SECRET_KEY, None, None, "tests"))
        });
        let aws = servers::config(&simulator.endpoint).await.into_builder();
        let aws = aws.credentials_provider(SharedCredentialsProvider::new(credentials)).build();
        let host = penstock::Host::builder().aws_config(aws).build().unwrap();
        let pipeline =
            penstock::Pipeline::new("p", "s3://logs/a").set("to", workspace.path("out").display());
        host.add(pipeline).await.unwrap().wait().await.unwrap()
    });
    assert_eq!(summary.counter("retries"), Some(1));
    assert_each_once(&workspace.lines("out"), 1);
}
