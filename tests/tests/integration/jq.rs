//! `--jq`, through the binary and beside jq itself.

use penstock_tests::data::sorted;
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::simulator::Simulator;
use serde_json::{Value, json};

use crate::DRAIN;

/// What each program gives for its input, as an array, or else its error's message. The programs
/// are joined into one, since a run for each would be slow.
fn answers(workspace: &Workspace, cases: &[(&str, &str)]) -> Vec<String> {
    let branches = cases
        .iter()
        .enumerate()
        .map(|(number, (_, program))| format!("if .[0] == {number} then .[1] | [{program}]\nel"));
    workspace.write(
        "all.jq",
        format!("try ({}se 0 end) catch {{error: .}}", branches.collect::<String>()),
    );
    let inputs =
        cases.iter().enumerate().map(|(number, (input, _))| format!("[{number},{input}]\n"));
    workspace.write("inputs", inputs.collect::<String>());
    workspace.run("run --from inputs --format ndjson --jq-file all.jq").exits(0).lines()
}

#[test]
fn it_agrees_with_jq() {
    let (workspace, mut input, mut cases) = (Workspace::offline(), "", Vec::new());
    for line in include_str!("../data/jq-programs.txt").lines().skip(1) {
        match line.strip_prefix("> ") {
            Some(next) => input = next,
            None => cases.push((input, line)),
        }
    }
    let ours: Vec<_> = cases.chunks(100).flat_map(|some| answers(&workspace, some)).collect();
    assert!(ours.len() == cases.len() && cases.len() >= 200);
    for ((input, program), ours) in cases.iter().zip(ours) {
        let mut jq = workspace.program("jq");
        let jq = jq
            .args(["-cn", &format!("{input} | [{program}]")])
            .output()
            .expect("this test needs `jq`");
        let [output, error] = [jq.stdout, jq.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let theirs = error.split_once("): ").map_or(output.trim_end().into(), |(_, message)| {
            json!({"error": message.trim_end()}).to_string()
        });
        assert_eq!(ours, theirs, "{program}");
    }
}

fn check(cases: &[(&str, &str, &str)]) {
    let questions: Vec<_> = cases.iter().map(|(input, program, _)| (*input, *program)).collect();
    let answers = answers(&Workspace::offline(), &questions);
    assert_eq!(answers.len(), cases.len());
    cases
        .iter()
        .zip(answers)
        .for_each(|((_, program, expected), answer)| assert_eq!(answer, *expected, "{program}"));
}

/// The manual lists these.
#[test]
fn where_it_differs_from_jq_it_does_as_the_manual_says() {
    let record = r#"{"z":18446744073709551615,"b":1.10,"a":9007199254740993,"y":1e400}"#;
    check(&[
        (
            record,
            "del(.b) | .c = 1",
            r#"[{"z":18446744073709551615,"a":9007199254740993,"y":1e400,"c":1}]"#,
        ),
        (
            record,
            ".b, .b + 0, .a + 2, .z - 1, .z == 18446744073709551614",
            "[1.10,1.1,9007199254740995,18446744073709551614,false]",
        ),
        ("{}", r#".a = .b // "x""#, r#"[{"a":"x"}]"#),
        ("null", "(1, 2) + (10, 20)", "[11,21,12,22]"),
        ("[1,2,3,4]", "(.[] |= select(. > 2)), .[1.5]", "[[3,4],2]"),
        (r#""é,b""#, r#"index(","), reverse, ("ab" | gsub("^"; ">"))"#, r#"[1,"b,é",">ab"]"#),
        ("[1]", "first(.[]) |= 2", r#"{"error":"invalid path expression with input array ([1])"}"#),
        ("null", "$ENV, env", "[{},{}]"),
        (
            r#"{"a":{"b":1,"c":2}}"#,
            r#"pick(.a.c), (" a " | trim), (-1 | abs), add(1, 2)"#,
            r#"[{"a":{"c":2}},"a",1,3]"#,
        ),
        (
            r#"" a ""#,
            r#"ltrim, rtrim, ("true" | toboolean), if . == 1 then 2 end"#,
            r#"["a "," a",true," a "]"#,
        ),
        (r#""abc""#, "@base32 | ., @base32d", r#"["MFRGG===","abc"]"#),
        ("0", r#"localtime == gmtime, strflocaltime("%H")"#, r#"[true,"00"]"#),
        (r#""03:04""#, r#"try strptime("%H:%M") catch "fails""#, r#"["fails"]"#),
        (r#""a""#, r#"try test("a"; "l") catch "refused""#, r#"["refused"]"#),
        ("1", "error(null)", r#"{"error":null}"#),
    ]);
}

#[test]
fn it_has_what_logs_need() {
    check(&[
        (
            r#""level=warn msg=\"a \\\"b\\\" c\" url=/a?x=1 empty= cached tag=a tag=b""#,
            "parse_kv",
            r#"[{"level":"warn","msg":"a \"b\" c","url":"/a?x=1","empty":"","cached":true,"tag":["a","b"]}]"#,
        ),
        (r#"["Starting on port 80","a = 1"]"#, ".[] | parse_kv? // 0", "[0,0]"),
        (r#"["not a url","example.com:443"]"#, ".[] | parse_url? // 0", "[0,0]"),
        (
            r#"["a.example:80 10.0.0.1 - -","a.example:80 ::1 - al","10.0.0.1, 10.0.0.2 - -"]"#,
            r#".[] + " [02/Jan/2026:03:04:05 +0000] \"-\" 408 0" | parse_access_log? // 0"#,
            "[0,0,0]",
        ),
        (
            r#""<165>1 2026-01-02T03:04:05Z h a - - [e a=\"1\" a=\"2\"] m""#,
            "parse_syslog | .structured_data",
            r#"[{"e":{"a":["1","2"]}}]"#,
        ),
        (r#""a: 1; b: 'x; y'""#, r#"parse_kv(";"; ":")"#, r#"[{"a":"1","b":"x; y"}]"#),
        (
            r#""<165>1 2026-01-02T04:04:05.003+01:00 web shop 71 ID47 [origin ip=\"10.0.0.1\"] paid""#,
            "parse_syslog",
            r#"[{"time":"2026-01-02T03:04:05.003Z","facility":"local4","severity":"notice","host":"web","app":"shop","pid":"71","message_id":"ID47","structured_data":{"origin":{"ip":"10.0.0.1"}},"message":"paid"}]"#,
        ),
        (
            r#""Jan  2 03:04:05 web sshd[71]: hello""#,
            "parse_syslog | .time[4:], .app, .message",
            r#"["-01-02T03:04:05Z","sshd","hello"]"#,
        ),
        (r#""hello""#, "parse_syslog", r#"{"error":"string (\"hello\") is not a line of syslog"}"#),
        (
            r#""HTTPS://al:pw@Shop.example:8443/a%20b?q=x+y%21&t=1&t=2&e#top""#,
            "parse_url",
            r#"[{"scheme":"https","user":"al","host":"shop.example","port":8443,"path":"/a%20b","query":{"q":"x y!","t":["1","2"],"e":""},"fragment":"top"}]"#,
        ),
        (r#""/a?b=c=d""#, "parse_url | .host, .path, .query", r#"[null,"/a",{"b":"c=d"}]"#),
        (
            r#""10.0.0.1 - al [02/Jan/2026:04:04:05 +0100] \"GET /a?b HTTP/1.1\" 200 - \"-\" \"say \\\"hi\\\"\"""#,
            "parse_access_log",
            r#"[{"client":"10.0.0.1","ident":null,"user":"al","time":"2026-01-02T03:04:05Z","request":"GET /a?b HTTP/1.1","status":200,"bytes":null,"referer":null,"user_agent":"say \"hi\"","extra":null,"method":"GET","url":"/a?b","protocol":"HTTP/1.1"}]"#,
        ),
        (
            r#""::1 - - [02/Jan/2026:03:04:05 +0000] \"-\" 408 0""#,
            "parse_access_log | .status, .method",
            "[408,null]",
        ),
        (
            r#""hello""#,
            "parse_access_log",
            r#"{"error":"the line is not in the common or combined log format"}"#,
        ),
        (
            "1767323045123456789",
            r#"to_rfc3339, to_epoch, to_epoch("ms"), (to_rfc3339 | to_epoch("ns"))"#,
            r#"["2026-01-02T03:04:05.123456789Z",1767323045,1767323045123,1767323045123456789]"#,
        ),
        // From FIPS 180 and RFC 4231.
        (
            r#""abc""#,
            "sha256",
            r#"["ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"]"#,
        ),
        (
            r#""what do ya want for nothing?""#,
            r#"hmac_sha256("Jefe")"#,
            r#"["5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"]"#,
        ),
        (
            r#"["10.1.2.3","10.1.2.3:443","::ffff:10.0.0.1","2001:db8::1","11.0.0.1","-",null]"#,
            r#".[] | in_cidr(["10.0.0.0/8", "2001:db8::/32"])"#,
            "[true,true,true,true,false,false,false]",
        ),
        (
            r#""10.0.0.1""#,
            r#"in_cidr("10/8")"#,
            r#"{"error":"string (\"10/8\") is not a range such as \"10.0.0.0/8\""}"#,
        ),
    ]);
}

#[test]
fn the_first_job_needs_no_build() {
    let simulator = Simulator::start(7);
    simulator.announce(
        "a.json",
        "{\"path\":\"/health\"}\n{\"path\":\"/pay\",\"msg\":\"to al@a.example\",\"ms\":5}\n",
    );
    let program = r#"select(.path != "/health") | .message = (.msg | gsub("\\S+@\\S+"; "[email]")) | del(.msg) | . + {$source, key: $origin.key, line: $origin.index}"#;
    let run = simulator.workspace().run(&format!("{DRAIN} --jq '{program}'")).exits(0);
    let expected = r#"{"path":"/pay","ms":5,"message":"to [email]","source":"s3://logs/a.json","key":"a.json","line":1}"#;
    assert_eq!(run.counts(&[("records_dropped", 1), ("messages_deleted", 1)]).lines(), [expected]);
}

#[test]
fn a_record_fans_out_whole_or_is_rejected_alone() {
    let workspace = Workspace::offline();
    workspace.write(
        "a.json",
        "{\"n\":[1,2]}\n{\"n\":[3,\"x\"]}\n{\"n\":\"deep\"}\n{\"n\":\"stop\"}\n{\"n\":[4]}\n",
    );
    let program = r#"def deep: [deep]; .n | if . == "deep" then deep elif . == "stop" then halt else .[] + 1 end"#;
    let run =
        workspace.run(&format!("run --from a.json --dead-letter dead --jq '{program}'")).exits(0);
    assert_eq!(
        run.counts(&[("records_rejected", 2), ("records_dropped", 1)]).lines(),
        ["2", "3", "5"]
    );
    let letter: Value = serde_json::from_str(&workspace.lines("dead")[0]).unwrap();
    assert_eq!(
        (&letter["stage"], &letter["reason"]),
        (&json!("transform:jq"), &json!("string (\"x\") and number (1) cannot be added"))
    );
}

#[test]
fn a_line_is_a_string_until_a_plugin_has_made_an_object_of_it() {
    let workspace = Workspace::offline();
    workspace.write("a.log", "a=1\n{\"b\":2}\n3\n");
    let lines =
        |flags| workspace.run(&format!("run --from a.log --format text {flags}")).exits(0).lines();
    assert_eq!(lines("--jq type"), ["string"; 3]);
    assert_eq!(lines("--jq ."), ["a=1", r#"{"b":2}"#, "3"]);
    assert_eq!(lines("--jq {line:.} --jq .line|length"), ["3", "7", "1"]);
    assert_eq!(lines("--jq {line:.} --plugin-only *.csv --jq type"), ["string"; 3]);
}

#[test]
fn a_route_holds_for_the_rest_of_its_pipe_and_outputs_have_programs_of_their_own() {
    let workspace = Workspace::offline();
    workspace.write("a.log", "level=error id=1\nlevel=info id=2\n");
    workspace.write("short.jq", "\u{feff}# Only the id.\r{id}\r\n");
    let config = r#"
        [pipelines.logs]
        from = "a.log"
        jq = 'parse_kv | (select(.level == "error") | route("errors") | key(.id) | .copy = true), .'
        outputs = [{ to = "errors", routes = "errors", jq_file = "short.jq" }, { to = "all" }]
    "#;
    workspace.write("penstock.toml", config);
    workspace.run("run --config penstock.toml").exits(0);
    assert_eq!(workspace.lines("errors"), [r#"{"id":"1"}"#]);
    assert_eq!(workspace.lines("all/errors"), [r#"{"level":"error","id":"1","copy":true}"#]);
    assert_eq!(workspace.lines("all").len(), 3);
    workspace
        .run(r#"plugin test jq a.log --plugin-config '{"program":"key(.[-1:])"}'"#)
        .exits(0)
        .says(&["record 2: key `2`"]);
}

#[test]
fn a_program_that_does_not_compile_stops_the_run_before_anything_is_read() {
    let simulator = Simulator::start(7);
    simulator.announce("a.json", "{}");
    let workspace = simulator.workspace();
    workspace.write("bad.jq", ".a\n| \"hush\" | nosuch(1)");
    workspace
        .write("penstock.toml", "[pipelines.a]\nfrom = \"sqs://events\"\njq_file = \"bad.jq\"\n");
    for (command, words) in [
        (
            format!("{DRAIN} --jq '.a | '"),
            "the jq program: line 1, column 6: expected an expression",
        ),
        (format!("{DRAIN} --jq '{{é: 1}}'"), "line 1, column 2"),
        (format!("{DRAIN} --jq-file bad.jq"), "bad.jq: line 2, column 12: nosuch/1 is not defined"),
        (format!("{DRAIN} --jq-file missing.jq"), "missing.jq can't be read"),
        (format!("{DRAIN} --jq [inputs]"), "one record at a time"),
        (format!("{DRAIN} --jq 'import \"a\" as $a; .'"), "can't read files"),
        (format!("{DRAIN} --jq '. as [$a] ?// $a | $a'"), "line 1, column"),
        (format!("{DRAIN} --jq $__loc__"), "is not defined"),
        (format!("{DRAIN} --jq builtins"), "is not defined"),
        (format!("{DRAIN} --jq 'format(\"csv\")'"), "is not defined"),
        ("run --config penstock.toml".into(), "line 2, column 12"),
        ("check penstock.toml".into(), "line 2, column 12"),
    ] {
        assert!(!workspace.run(&command).exits(2).says(&[words]).stderr.contains("hush"));
    }
    assert!(simulator.calls("ReceiveMessage").is_empty());
}

#[test]
fn a_common_mistake_gets_a_hint() {
    let workspace = Workspace::offline();
    workspace.write("a.json", "{}");
    for (program, hint) in [
        ("select(.s == '500')", "double quotes"),
        (".a && .b", "`and`"),
        (".user-agent", r#"`."user-agent"`"#),
        (r#"test("\w")"#, "each backslash"),
        (r#"gsub("a", "b")"#, "takes 2 or 3 arguments"),
        ("short.jq", "`--jq-file`"),
        ("selct(.a)", "`select`"),
        ("$sorce", "`$source`"),
    ] {
        workspace.write("a.jq", program);
        workspace.run("run --from a.json --jq-file a.jq").exits(2).says(&[hint]);
    }
}

#[test]
fn a_hangup_reads_the_programs_file_again() {
    let simulator = Simulator::start(7);
    let workspace = simulator.workspace();
    workspace.write("a.jq", r#""old""#);
    let running = workspace.start("run --from sqs://events --wait 1 --jq-file a.jq");
    simulator.announce("1", "line");
    wait_until("the first is deleted", || simulator.left() == (0, 0));
    workspace.write("a.jq", r#""new""#);
    running.signal(Signal::HUP);
    wait_until("it has reloaded", || running.stderr().contains("reloaded"));
    simulator.announce("2", "line");
    wait_until("the second is deleted", || simulator.left() == (0, 0));
    assert_eq!(sorted(running.stop(Signal::TERM).exits(0).lines()), ["new", "old"]);
}
