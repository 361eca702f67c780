//! What users of AWS expect of credentials, buckets and policies.

use penstock_tests::data::{ndjson, record};
use penstock_tests::front::TlsFront;
use penstock_tests::process::{ACCESS_KEY, REGION, SECRET_KEY, Workspace};
use penstock_tests::simulator::glue::table;
use penstock_tests::simulator::{Fault, Simulator};
use serde_json::{Value, json};

use crate::select::select;
use crate::{DRAIN, assert_each_once, filled, sha256};

fn header(simulator: &Simulator, operation: &str, name: &str) -> Option<String> {
    let call = simulator.calls(operation).pop().unwrap();
    call.headers.get(name).map(|value| value.to_str().unwrap().into())
}

/// With no endpoint of its own, so that the SDK addresses the simulator as it would AWS.
fn as_if_in_aws(simulator: &Simulator) -> Option<(Workspace, TlsFront)> {
    let workspace = (Workspace::offline().with("AWS_REGION", REGION))
        .with("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        .with("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    let proxy = TlsFront::start(&workspace, "proxy", &simulator.endpoint)?;
    let url = format!("http://{}", proxy.address);
    Some((workspace.with("HTTPS_PROXY", &url).with("AWS_CA_BUNDLE", "ca.pem"), proxy))
}

#[test]
fn a_profile_beats_the_keys_of_the_environment_and_must_exist() {
    let simulator = filled(1, 1);
    let workspace = simulator.workspace();
    workspace.write(
        ".aws/credentials",
        "[tenant]\naws_access_key_id = of-tenant\naws_secret_access_key = x",
    );
    let session = "arn:aws:iam::123456789012:user/me";
    workspace.write(
        ".aws/config",
        format!("[profile bare]\nregion = us-east-1\n[profile console]\nlogin_session = {session}"),
    );
    let token = json!({"accessKeyId": "of-login", "secretAccessKey": "x", "sessionToken": "t", "accountId": "123456789012", "expiresAt": "2099-01-01T00:00:00Z"});
    let cached = json!({"accessToken": token, "tokenType": "aws_sigv4", "refreshToken": "r", "idToken": "i", "clientId": "c", "dpopKey": "k"});
    let name = sha256(session.as_bytes());
    workspace.write(&format!(".aws/login/cache/{name}.json"), cached.to_string());
    for (profile, key) in [("tenant", "of-tenant"), ("console", "of-login")] {
        workspace.run(&format!("run --from s3://logs/ --profile {profile}")).exits(0);
        assert!(header(&simulator, "GetObject", "authorization").unwrap().contains(key));
    }
    workspace.run("run --from s3://logs/ --profile typo").exits(2).says(&["no profile `typo`"]);
    workspace.run("run --from s3://logs/ --profile bare").exits(1).says(&["AWS_PROFILE"]);
}

#[test]
fn keys_can_come_from_files() {
    let simulator = filled(1, 1);
    let workspace = simulator.workspace();
    workspace.write("id", "of-a-file\n");
    workspace.run("run --from s3://logs/ --access-key-file id --secret-key-file id").exits(0);
    assert!(header(&simulator, "GetObject", "authorization").unwrap().contains("=of-a-file/"));
}

#[test]
fn the_ca_bundle_is_trusted_and_a_broken_one_is_named() {
    let simulator = filled(1, 2);
    let workspace = simulator.workspace();
    let Some(front) = TlsFront::start(&workspace, "tls", &simulator.endpoint) else { return };
    let command = format!("run --from s3://logs/ --endpoint-url https://{}", front.address);
    workspace.write(".aws/config", "[default]\nca_bundle = ca.pem");
    assert_each_once(&workspace.run(&command).exits(0).lines(), 2);
    workspace.write("broken", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    workspace
        .with("AWS_CA_BUNDLE", "broken")
        .run(&command)
        .exits(1)
        .says(&["correct `AWS_CA_BUNDLE`"]);
}

#[test]
fn a_skewed_clock_gets_another_try_and_is_named_if_that_fails() {
    let simulator = filled(1, 1);
    simulator.set_faults(|call, _| match (&*call.operation, call.number) {
        ("GetObject", 0) => Some(Fault::Error(403, "RequestTimeTooSkewed")),
        ("GetQueueUrl", 0) => Some(Fault::Error(403, "SignatureDoesNotMatch")),
        _ => None,
    });
    simulator.workspace().run(DRAIN).exits(0);
    simulator.fail("ListObjectsV2", Fault::Error(403, "RequestTimeTooSkewed"));
    let run = simulator.workspace().run("run --from s3://logs/").exits(1).says(&["clock"]);
    assert!(!run.stderr.contains("allow"), "{}", run.stderr);
}

#[test]
fn the_parts_of_an_upload_have_the_checksum_that_it_declares() {
    for (setting, declared) in [("when_supported", Some("CRC32")), ("when_required", None)] {
        let simulator = Simulator::start(7);
        let Some((workspace, _proxy)) = as_if_in_aws(&simulator) else { return };
        workspace.write("in", format!("{}\n", "x".repeat(99_999)).repeat(90));
        let workspace = workspace.with("AWS_REQUEST_CHECKSUM_CALCULATION", setting);
        workspace
            .run("run --from in --to s3://logs/out --linger 1m --sse-kms-key alias/a")
            .exits(0);
        let of_upload = |name| header(&simulator, "CreateMultipartUpload", name);
        assert_eq!(of_upload("x-amz-checksum-algorithm").as_deref(), declared);
        assert_eq!(
            header(&simulator, "UploadPart", "x-amz-checksum-crc32").is_some(),
            declared.is_some()
        );
        assert_eq!(of_upload("x-amz-server-side-encryption").unwrap(), "aws:kms");
    }
}

#[test]
fn one_object_needs_no_right_to_list_and_a_public_bucket_no_keys() {
    let simulator = filled(1, 3);
    simulator.fail("ListObjectsV2", Fault::Error(403, "AccessDenied"));
    let workspace = simulator.workspace();
    assert_each_once(&workspace.run("run --from s3://logs/0.gz").exits(0).lines(), 3);
    assert_each_once(
        &select(&workspace, "SELECT id FROM s3object", "--from s3://logs/0.gz").exits(0).lines(),
        3,
    );
    workspace.run("run --from s3://logs/0").exits(1).says(&["s3:ListBucket"]);

    simulator.heal();
    simulator.bucket("open", |bucket| {
        bucket.is_public = true;
        bucket.put("a", ndjson(0..2))
    });
    let keyless = Workspace::offline().with("AWS_ENDPOINT_URL", &simulator.endpoint);
    assert_each_once(&keyless.run("run --from s3://open/ --no-sign-request").exits(0).lines(), 2);
    workspace.run("run --from s3://open/ --no-sign-request --to s3://logs/out --checkpoint s3://logs/done").exits(0);
    let is_signed =
        |call: &penstock_tests::simulator::Call| call.headers.contains_key("authorization");
    assert!(
        simulator
            .state()
            .calls
            .iter()
            .all(|call| is_signed(call) != call.resource.starts_with("open/"))
    );
}

#[test]
fn every_write_names_the_encryption_the_acl_and_a_class_that_fits_it() {
    let simulator = Simulator::start(7);
    simulator.put("in/a", format!("{}\n{{broken\n", record(0)));
    let places = "--to s3://logs/out --dead-letter s3://logs/dead --checkpoint s3://logs/done";
    let flags =
        "--sse-kms-key alias/lake --acl bucket-owner-full-control --storage-class deep_archive";
    simulator.workspace().run(&format!("run --from s3://logs/in/ {places} {flags}")).exits(0);
    let puts = simulator.calls("PutObject");
    assert!(
        ["out", "dead", "done"]
            .iter()
            .all(|place| puts.iter().any(|put| put.resource.contains(place)))
    );
    for put in puts {
        let value = |name: &str| {
            put.headers.get(format!("x-amz-{name}")).map(|value| value.to_str().unwrap())
        };
        let class = put.resource.starts_with("logs/out/").then_some("DEEP_ARCHIVE");
        assert_eq!(
            [
                "server-side-encryption",
                "server-side-encryption-aws-kms-key-id",
                "acl",
                "storage-class"
            ]
            .map(value),
            [Some("aws:kms"), Some("alias/lake"), Some("bucket-owner-full-control"), class]
        );
    }
}

#[test]
fn access_points_and_directory_buckets_are_read_and_written() {
    let simulator = Simulator::start(7);
    let Some((workspace, _proxy)) = as_if_in_aws(&simulator) else { return };
    for (named, bucket) in [
        ("arn:aws:s3:us-east-1:123456789012:accesspoint/lake", "lake-123456789012"),
        ("fast--use1-az4--x-s3", "fast--use1-az4--x-s3"),
    ] {
        for (key, id) in [("in/day-1", 0), ("in/day-10", 1), ("in/other", 2)] {
            simulator.bucket(bucket, |bucket| bucket.put(key, ndjson(id..id + 1)));
        }
        for (key, count) in [("in/day-1", 1), ("in/day", 2), ("in", 3)] {
            assert_each_once(
                &workspace.run(&format!("run --from s3://{named}/{key}")).exits(0).lines(),
                count,
            );
        }
        workspace.run(&format!("run --from s3://{named}/in/ --to s3://{named}/out")).exits(0);
        assert_eq!(simulator.bucket(bucket, |bucket| bucket.under("out/").len()), 1);
    }
}

#[test]
fn a_query_skips_archived_objects_and_says_so_while_a_run_fails_them() {
    let simulator = Simulator::start(7);
    simulator.add_table(table("t", "id int", "", "JsonSerDe", json!({})), Vec::new());
    for (id, class) in
        ["GLACIER", "STANDARD", "INTELLIGENT_TIERING", "DEEP_ARCHIVE"].into_iter().enumerate()
    {
        simulator.put(&format!("t/{id}"), ndjson(id..id + 1));
        if class != "STANDARD" {
            simulator.bucket("logs", |bucket| bucket.archived.insert(format!("t/{id}"), class));
        }
    }
    let workspace = simulator.workspace();
    for flags in ["--table t", "--from s3://logs/t/"] {
        let run = select(&workspace, "SELECT id FROM s3object", flags)
            .exits(0)
            .says(&["3 archived objects"]);
        assert_eq!(run.lines(), [r#"{"id":1}"#]);
    }
    for from in ["glue://default/t", "s3://logs/t/"] {
        workspace
            .run(&format!("run --from {from}"))
            .exits(3)
            .says(&["restore it"])
            .counts(&[("objects_failed", 3)]);
    }
}

#[test]
fn check_prints_the_policy_for_each_destination_in_the_regions_partition() {
    let workspace = Workspace::offline().with("AWS_REGION", "cn-north-1");
    let point = "arn:aws-cn:s3:cn-north-1:123456789012:accesspoint/lake";
    let config = format!(
        r#"[pipelines.p]
        from = "s3://fast--cnn1-az1--x-s3/in/"
        outputs = [
            {{ to = "s3://{point}/out", sse_kms_key = "1234", acl = "private" }},
            {{ to = "glue://db/t", evolve_schema = true }},
            {{ to = "opensearch://search-a.cn-north-1.es.amazonaws.com.cn/logs", sigv4 = true }},
            {{ to = "kafka://b-1.a.kafka.cn-north-1.amazonaws.com.cn:9098/logs", kafka_sasl = "aws-msk-iam" }},
        ]"#
    );
    workspace.write("config", config);
    let policy: Value =
        serde_json::from_slice(&workspace.run("check config").exits(0).stdout).unwrap();
    let has = |list: &Value, item: &str| list.as_array().unwrap().contains(&json!(item));
    for (action, resource) in [
        ("s3express:CreateSession", "arn:aws-cn:s3express:*:*:bucket/fast--cnn1-az1--x-s3"),
        ("s3:PutObjectAcl", &format!("{point}/object/out/*")),
        ("kms:Decrypt", "arn:aws-cn:kms:*:*:key/1234"),
        ("glue:UpdateTable", "arn:aws-cn:glue:*:*:table/db/t"),
        ("es:ESHttpPost", "arn:aws-cn:es:cn-north-1:*:domain/DOMAIN-NAME/logs/_bulk"),
        ("kafka-cluster:WriteData", "arn:aws-cn:kafka:cn-north-1:*:topic/CLUSTER-NAME/*/logs"),
    ] {
        let statements = policy["Statement"].as_array().unwrap();
        assert!(
            statements
                .iter()
                .any(|it| has(&it["Action"], action) && has(&it["Resource"], resource)),
            "{action}: {policy:#}"
        );
    }
    assert!(!policy.to_string().contains("arn:aws:"));
}
