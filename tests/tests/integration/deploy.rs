//! Each file of `deploy/`, with its own tool. `cargo xtask interop deploy` installs those.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use penstock_tests::data::{files, gzip, ndjson};
use penstock_tests::http;
use penstock_tests::process::{Signal, Workspace, in_target, wait_until};
use penstock_tests::servers::{Server, free_port, python, tool};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{assert_each_once, assert_none_lost, filled};

const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

fn deploy(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}

fn text(path: &str) -> String {
    std::fs::read_to_string(deploy(path)).unwrap()
}

fn installed(workspace: &Workspace, path: &str) -> Command {
    let mut command = workspace.program(tool(path).unwrap());
    command.env("PATH", PATH);
    command
}

/// The standard output, or on failure both streams.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let [printed, complaint] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(printed) } else { Err(complaint + &printed) }
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    outcome(command).unwrap_or_else(|complaint| panic!("{command:?}\n{complaint}"))
}

/// The base images can't be fetched here. So a folder stands in for the stage that compiles, and this
/// machine's libraries for the base.
#[test]
#[ignore = "it needs buildah"]
fn the_image_runs_the_main_job() {
    let simulator = filled(3, 10);
    let workspace = simulator.workspace();
    let stand_ins = r#"mkdir -p stage/out base/tmp && chmod 1777 base/tmp && chmod 755 .
        cp -L /etc/ssl/certs/ca-certificates.crt stage/out && cp -RL guests stage/out
        strip -o stage/out/penstock "$0" && cp -L --parents $(ldd "$0" | grep -o '/[^ ]*') base"#;
    let mut shell = workspace.program("/bin/sh");
    succeeds(shell.env("PATH", PATH).args(["-ec", stand_ins]).arg(&workspace.binary));
    workspace.write("base/Containerfile", "FROM scratch\nCOPY . /");
    workspace.write(
        ".config/containers/policy.json",
        r#"{"default":[{"type":"insecureAcceptAnything"}]}"#,
    );
    let buildah = |arguments: &str| {
        let mut command = installed(&workspace, "deploy/bin/buildah");
        // It looks for netavark, though a chroot uses the host's network.
        command.env("CONTAINERS_HELPER_BINARY_DIR", in_target("tools/deploy/lib/podman"));
        command.env("BUILDAH_ISOLATION", "chroot").args(["--storage-driver", "vfs"]);
        command.arg("--root").arg(workspace.path("images"));
        command.arg("--runroot").arg(workspace.path("state")).args(arguments.split(' '));
        command
    };
    succeeds(&mut buildah("build --pull=never -t base base"));
    let build = "build --pull=never -t penstock --build-arg BASE=localhost/base --build-context build=stage -f";
    succeeds(buildah(build).arg(deploy("Containerfile")).arg("stage"));
    let image: Value = serde_json::from_str(&succeeds(&mut buildah("inspect penstock"))).unwrap();
    let entry = image["OCIv1"]["config"]["Entrypoint"][0].as_str().unwrap();

    succeeds(&mut buildah(
        "from --pull=never --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --name pod penstock",
    ));
    let mut run = buildah("run");
    for (name, value) in workspace.program("").get_envs() {
        let (name, value) = (name.to_str().unwrap(), value.unwrap().to_str().unwrap());
        run.args(name.starts_with("AWS_").then(|| format!("--env={name}={value}")));
    }
    run.args([
        "pod",
        "--",
        entry,
        "run",
        "--from=sqs://events",
        "--until-drained",
        "--plugin=redact",
    ]);
    let printed = succeeds(run.arg(r#"--plugin-config={"fields":["ip"]}"#));
    assert_each_once(&Vec::from_iter(printed.lines().map(String::from)), 30);
    assert_eq!(simulator.left(), (0, 0));
}

#[test]
#[ignore = "it needs systemd-analyze"]
fn systemd_has_no_complaint_about_the_unit() {
    let workspace = Workspace::offline();
    let binary = workspace.binary.to_str().unwrap();
    workspace.write(
        "penstock.service",
        text("penstock.service").replace("/opt/penstock/penstock", binary),
    );
    let mut verify = workspace.program("/usr/bin/systemd-analyze");
    let output = verify.args(["verify", "./penstock.service"]).output().unwrap();
    // A key that it does not know is only a warning.
    let complaints = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !complaints.contains("penstock"), "{complaints}");
}

#[test]
#[ignore = "it needs Helm"]
fn the_chart_is_valid_and_its_pod_runs_the_main_job() {
    let simulator = filled(3, 10);
    let workspace = simulator.workspace();
    workspace.write(
        "given.toml",
        "[pipelines.web]\nfrom = 'sqs://events'\nto = \"out\"\nlinger = '1s'\n",
    );
    let url = simulator.queue_url("events");
    let helm = |command: &str, values: &str| {
        let mut helm = installed(&workspace, "deploy/bin/helm");
        helm.args(command.split(' ')).arg(deploy("helm")).args([
            "--set-file=config=given.toml",
            "--set",
            values,
        ]);
        outcome(&mut helm)
    };
    assert!(helm("template web", "region=us-east-1").unwrap_err().contains("--set image="));
    let least = "region=us-east-1,image=penstock:1";
    let all = format!("{least},roleArn=arn:aws:iam::1:role/r,secretName=s,scaling.queueUrl={url}");
    for wrong in ["scaling.queueURL=x", "scaling.backlogPerReplica=1k", "replicas=12", "roleARN=x"]
    {
        assert!(helm("template web", &format!("{all},{wrong}")).is_err(), "{wrong}");
    }
    let [fixed, scaled] = [least, &all].map(|values| {
        helm("lint --strict", values).unwrap();
        workspace.write("all.yaml", helm("template web", values).unwrap());
        // It has no schema for KEDA's kinds, and only warns of them.
        succeeds(installed(&workspace, "kubernetes/bin/kubernetes-validate").args(["--strict", "all.yaml"]));
        let script = "import json, yaml; print(json.dumps({it['kind']: it for it in yaml.safe_load_all(open('all.yaml'))}))";
        let by_kind = succeeds(installed(&workspace, "kubernetes/bin/python").args(["-c", script]));
        serde_json::from_str::<Value>(&by_kind).unwrap()
    });
    assert!(fixed["Deployment"]["spec"]["replicas"] == 1 && fixed["ScaledObject"].is_null());
    assert!(scaled["Deployment"]["spec"]["replicas"].is_null());
    let trigger = &scaled["ScaledObject"]["spec"]["triggers"][0]["metadata"];
    assert_eq!([&trigger["queueURL"], &trigger["queueLength"]], [&url, "1000"]);

    workspace
        .write("penstock.toml", scaled["ConfigMap"]["data"]["penstock.toml"].as_str().unwrap());
    let (container, port) =
        (&scaled["Deployment"]["spec"]["template"]["spec"]["containers"][0], free_port());
    let words: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
    let arguments = (words.join(" ").replace("/etc/penstock/", ""))
        .replace("0.0.0.0:9090", &format!("127.0.0.1:{port}"));
    let pod = workspace.start(&arguments);
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = container[probe]["httpGet"]["path"].as_str().unwrap();
        wait_until(probe, || http::get(port, path).is_some_and(|(status, _)| status == 200));
    }
    wait_until("all is deleted", || simulator.left() == (0, 0));
    pod.stop(Signal::TERM).exits(0);
    assert_each_once(&workspace.lines("out"), 30);
}

fn actions(policy: &str) -> BTreeSet<String> {
    let policy: Value = serde_json::from_str(policy).unwrap();
    let statements = policy["Statement"].as_array().unwrap().iter();
    let actions = statements.flat_map(|statement| statement["Action"].as_array().unwrap());
    actions.map(|action| action.as_str().unwrap().into()).collect()
}

#[test]
#[ignore = "it needs OpenTofu"]
fn the_module_makes_a_queue_that_the_main_job_drains() {
    let moto = Server::moto().unwrap();
    let workspace = Workspace::new(&moto.endpoint);
    let boto = |lines: &str| {
        let start =
            "import boto3, json\ns3, iam, functions = map(boto3.client, ['s3', 'iam', 'lambda'])\n";
        python(&workspace, &format!("{start}{lines}")).unwrap()
    };
    boto(
        "for name in ['logs', 'lake']: s3.create_bucket(Bucket=name)\n\
         role = iam.create_role(RoleName='web', AssumeRolePolicyDocument='{}')['Role']['Arn']\n\
         functions.create_function(FunctionName='web', Role=role, Runtime='provided.al2023', Handler='none', Code={'ZipFile': b'none'})",
    );
    let is_provider = |file: &PathBuf| {
        file.extension().is_some() && file.to_string_lossy().contains("provider-aws_v")
    };
    let provider = files(&in_target("tools/deploy/plugins")).into_iter().find(is_provider).unwrap();
    let overrides = format!(r#""hashicorp/aws" = {:?}"#, provider.parent().unwrap());
    workspace.write(
        ".tofurc",
        format!("provider_installation {{\ndev_overrides {{\n{overrides}\n}}\n}}"),
    );
    for file in ["main.tf", "variables.tf"] {
        workspace.write(file, text(&format!("tofu/{file}")));
    }
    workspace.write("provider.tf", "provider \"aws\" {\n  s3_use_path_style = true\n}\n");
    let tofu = |arguments: &str| {
        outcome(
            installed(&workspace, "deploy/bin/tofu").args(arguments.split(' ')).arg("-no-color"),
        )
    };
    let apply = |more: Value| {
        let mut values = json!({"name": "events", "bucket": "logs", "prefix": "web/", "write_to": ["s3://lake/web/"]});
        values.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        workspace.write("terraform.tfvars.json", values.to_string());
        tofu("apply -auto-approve")
    };
    tofu("fmt -check -diff").unwrap();
    apply(json!({})).unwrap();
    assert!(apply(json!({"write_to": ["s3://logs/web/out/"]})).unwrap_err().contains("overlaps"));

    workspace.write("0.gz", gzip(ndjson(0..10)));
    boto("for key in ['web/0.gz', 'other/0.gz']: s3.upload_file('0.gz', 'logs', key)");
    let pipeline = "from = 'sqs://events'\nallow_buckets = ['logs']\nto = 's3://lake/web/'";
    workspace.write("web.toml", pipeline);
    let run = workspace.run("run --config web.toml --until-drained").exits(0);
    assert!(!run.counts(&[("objects_read", 1)]).stderr.contains("no redrive policy"));
    assert_none_lost(&workspace.run("run --from s3://lake/web/").exits(0).lines(), 10);

    let granted = boto(
        "policy = iam.list_policies(Scope='Local')['Policies'][0]\n\
         version = iam.get_policy_version(PolicyArn=policy['Arn'], VersionId=policy['DefaultVersionId'])\n\
         print(json.dumps(version['PolicyVersion']['Document']))",
    );
    let needed = workspace.run("check web.toml").exits(0).lines().concat();
    assert_eq!(actions(&granted), actions(&needed));

    apply(json!({"lambda": {"function_name": "web", "role_name": "web", "timeout": 60}})).unwrap();
    let triggers = boto("print(functions.list_event_source_mappings(FunctionName='web'))");
    assert!(triggers.contains("ReportBatchItemFailures"), "{triggers}");
}

#[test]
#[ignore = "it needs Prometheus"]
fn each_alert_fires_for_its_trouble_and_not_for_health() {
    let workspace = Workspace::offline();
    workspace.write("alerts.yml", text("alerts.yml"));
    let promtool = |words: [&str; 3]| {
        succeeds(installed(&workspace, "prometheus/usr/bin/promtool").args(words))
    };
    promtool(["check", "rules", "alerts.yml"]);
    // Each alert, its metric, and an hour of healthy and of unhealthy values.
    let cases = [
        ("PenstockGone", "tasks", "9x60", "9x5"),
        ("PenstockPipelineDown", "up", "1x58 0 0", "0x60"),
        ("PenstockStalled", "oldest_held_seconds", "30x60", "0+60x60"),
        ("PenstockFallingBehind", "lag_seconds", "5x60", "0+60x60"),
        ("PenstockMessagesFailing", "messages_failed_total", "0x50 1x9", "0+1x60"),
        ("PenstockDeadLetters", "dead_letters_total", "3x60", "0x50 1x9"),
        ("PenstockConfigInvalid", "config_invalid", "0x60", "1x60"),
    ];
    assert_eq!(cases.len(), text("alerts.yml").matches("- alert:").count());
    let test = |alert: &str, metric: &str, values: &str, fires: bool| {
        let expression = format!("count(ALERTS{{alertname='{alert}',alertstate='firing'}})");
        let expected = Vec::from_iter(fires.then(|| json!({"labels": "{}", "value": 1})));
        json!({
            "interval": "1m",
            "input_series": [{"series": format!("penstock_{metric}{{pipeline='web'}}"), "values": values}],
            "promql_expr_test": [{"expr": expression, "eval_time": "1h", "exp_samples": expected}],
        })
    };
    let tests = cases.iter().flat_map(|(alert, metric, health, trouble)| {
        [test(alert, metric, health, false), test(alert, metric, trouble, true)]
    });
    workspace.write(
        "tests.yml",
        json!({"rule_files": ["alerts.yml"], "tests": Vec::from_iter(tests)}).to_string(),
    );
    promtool(["test", "rules", "tests.yml"]);
}

#[test]
#[ignore = "it needs Prometheus"]
fn prometheus_has_data_for_each_alert_and_each_panel() {
    let (simulator, port) = (filled(3, 10), free_port());
    let workspace = simulator.workspace();
    let _running =
        workspace.start(&format!("run --from sqs://events --to out --metrics 127.0.0.1:{port}"));
    let prometheus = Server::prometheus(port, &deploy("alerts.yml")).unwrap();
    let dashboard: Value = serde_json::from_str(&text("dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap()).map(|target| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$pipeline", ".*")
            .replace("$__rate_interval", "1m")
    });
    let alerts = text("alerts.yml");
    let words = alerts.split(|it: char| !it.is_alphanumeric() && it != '_');
    for query in queries.chain(words.filter(|word| word.starts_with("penstock_")).map(String::from))
    {
        let path = format!("/api/v1/query?query={}", utf8_percent_encode(&query, NON_ALPHANUMERIC));
        wait_until(&query, || {
            http::get(prometheus.port, &path).is_some_and(|(_, reply)| reply.contains("\"value\""))
        });
    }
}

#[test]
#[ignore = "it needs Grafana's schema"]
fn the_dashboard_fits_grafanas_schema() {
    let folder = tool("grafana").unwrap();
    // JSON has strings and numbers where the schema has enums.
    let source = format!(
        "import type {{ Dashboard }} from '@grafana/schema';\n\
         type Plain<T> = T extends string ? `${{T}}` : T extends object ? {{ [K in keyof T]: Plain<T[K]> }} : T;\n\
         export const dashboard: Plain<Dashboard> = {};",
        text("dashboard.json")
    );
    std::fs::write(folder.join("dashboard.ts"), source).unwrap();
    let mut tsc = Command::new(folder.join("node_modules/.bin/tsc"));
    tsc.args(["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "dashboard.ts"]);
    succeeds(tsc.current_dir(folder));
}
