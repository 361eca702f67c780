//! What the standard policy makes of each kind of message.

use serde_json::{Value, json};

use super::Both;
use crate::policy::{MessageAction, Object};

fn direct(name: &str, object: Value) -> Value {
    json!({
        "eventVersion": "2.5", "eventSource": "aws:s3", "awsRegion": "eu-west-1", "eventTime": "2026-01-02T03:04:05.678Z",
        "eventName": name, "s3": {"bucket": {"name": "logs"}, "object": object}, "fieldOfTomorrow": true,
    })
}

fn created(key: &str) -> String {
    json!({"Records": [direct("ObjectCreated:Put", json!({"key": key}))]}).to_string()
}

fn wrapped(message: &str) -> String {
    json!({"Type": "Notification", "TopicArn": "arn:aws:sns:eu-west-1:1:topic", "Message": message})
        .to_string()
}

impl Both {
    /// The keys, `skip` or `reject`. An SNS envelope must make no difference.
    async fn gist(&self, body: &str) -> String {
        let action = self.action(body).await;
        assert_eq!(action, self.action(&wrapped(body)).await);
        match action {
            MessageAction::Objects(objects) => objects
                .iter()
                .map(|object| format!("{}/{}", object.bucket, object.key))
                .collect::<Vec<_>>()
                .join(" | "),
            MessageAction::Skip(_) => "skip".into(),
            MessageAction::Reject(_) => "reject".into(),
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn a_direct_event_gives_all_that_it_knows() {
    let object =
        json!({"key": "a", "size": 12, "eTag": "abc", "versionId": "v1", "sequencer": "0A"});
    let body = json!({"Records": [direct("ObjectCreated:CompleteMultipartUpload", object)]});
    let expected = Object {
        version: Some("v1".into()),
        etag: Some("abc".into()),
        size: Some(12),
        region: Some("eu-west-1".into()),
        event_time: Some("2026-01-02T03:04:05.678Z".into()),
        sequencer: Some("0A".into()),
        ..Object::new("logs", "a")
    };
    assert_eq!(
        Both::load().await.action(&body.to_string()).await,
        MessageAction::Objects(vec![expected])
    );
}

#[tokio::test]
async fn keys_are_decoded_exactly_once() {
    let both = Both::load().await;
    for (sent, key) in [
        ("a+b%2Bc", "a b+c"),
        ("100%25", "100%"),
        ("%252B", "%2B"),
        ("dt%3D1%2Fx", "dt=1/x"),
        ("%E6%97%A5", "日"),
        ("50%", "50%"),
    ] {
        assert_eq!(both.gist(&created(sent)).await, format!("logs/{key}"));
    }
}

#[tokio::test]
async fn what_announces_no_data_is_skipped() {
    let both = Both::load().await;
    let removed = direct("ObjectRemoved:Delete", json!({"key": "gone"}));
    assert_eq!(both.gist(r#"{"Service":"Amazon S3","Event":"s3:TestEvent"}"#).await, "skip");
    assert_eq!(both.gist(&json!({"Records": [removed]}).to_string()).await, "skip");
    let mixed = [
        direct("ObjectCreated:Put", json!({"key": "a"})),
        removed,
        direct("ObjectCreated:Copy", json!({"key": "b"})),
    ];
    assert_eq!(both.gist(&json!({"Records": mixed}).to_string()).await, "logs/a | logs/b");
}

#[tokio::test]
async fn what_is_not_understood_in_full_is_rejected() {
    let both = Both::load().await;
    let half_known =
        json!({"Records": [direct("ObjectCreated:Put", json!({"key": "a"})), {"kinesis": {}}]})
            .to_string();
    let (newer, keyless) =
        (created("a").replace("2.5", "3.0"), created("a").replace("\"key\"", "\"yek\""));
    for body in [
        "",
        "hello",
        "{}",
        "[]",
        r#"{"Records":[]}"#,
        r#"{"Type":"Notification"}"#,
        &half_known,
        &newer,
        &keyless,
        &created("%FF"),
    ] {
        assert_eq!(both.gist(body).await, "reject", "{body}");
    }
}

#[tokio::test]
async fn notices_of_config_and_of_api_calls_name_their_objects() {
    let both = Both::load().await;
    let history = json!({"messageType": "ConfigurationHistoryDeliveryCompleted", "s3Bucket": "logs", "s3ObjectKey": "h_AWS::S3+1.gz"});
    let call = |name: &str, error: Option<&str>| {
        let detail = json!({"eventName": name, "errorCode": error, "requestParameters": {"bucketName": "logs", "key": "a+b"}});
        json!({"source": "aws.s3", "detail-type": "AWS API Call via CloudTrail", "detail": detail})
    };
    for (body, expected) in [
        (json!({"source": "aws.config", "detail": history}), "logs/h_AWS::S3+1.gz"),
        (history, "logs/h_AWS::S3+1.gz"),
        (
            json!({"messageType": "OversizedConfigurationItemChangeNotification", "s3DeliverySummary": {"s3BucketLocation": "logs/a/b"}}),
            "logs/a/b",
        ),
        (json!({"messageType": "ConfigurationSnapshotDeliveryStarted"}), "skip"),
        (json!({"messageType": "ConfigurationSnapshotDeliveryFailed"}), "reject"),
        (call("PutObject", None), "logs/a+b"),
        (call("CompleteMultipartUpload", None), "logs/a+b"),
        (call("PutObject", Some("AccessDenied")), "skip"),
        (call("UploadPart", None), "skip"),
    ] {
        assert_eq!(both.gist(&body.to_string()).await, expected, "{body}");
    }
}

#[tokio::test]
async fn a_jobs_bookkeeping_is_skipped_and_other_names_with_an_underscore_are_not() {
    let both = Both::load().await;
    for key in [
        "out/_temporary/0/part-0",
        "out/_SUCCESS",
        "out/.part-0.crc",
        "out/.spark-staging-1/part-0",
        "out/_committed_42",
    ] {
        assert_eq!(both.gist(&created(key)).await, "skip", "{key}");
    }
    for key in ["_raw/a", "out/_part-0", "my_temporary/a", "_SUCCESS/a", "out/_committed_orders"] {
        assert_eq!(both.gist(&created(key)).await, format!("logs/{key}"));
    }
}

fn bridged(kind: Option<&str>, object: Value) -> String {
    let mut event = json!({
        "source": "aws.s3", "time": "2026-01-02T03:04:05Z", "region": "eu-west-1",
        "detail": {"bucket": {"name": "logs"}, "object": object},
    });
    if let Some(kind) = kind {
        event["detail-type"] = kind.into();
    }
    event.to_string()
}

fn shapes() -> Vec<(String, &'static str)> {
    let files =
        json!([{"path": "a+1.gz", "size": 5}, {"path": "_SUCCESS", "size": 0}, {"path": "b.gz"}]);
    let minio = created("a%2Fb+c").replace("aws:s3", "minio:s3").replace("ObjectC", "s3:ObjectC");
    let empty = direct("ObjectCreated:Put", json!({"key": "a", "size": 0}));
    vec![
        (minio, "logs/a/b c"),
        (bridged(Some("Object Created"), json!({"key": "a+b%20c"})), "logs/a+b%20c"),
        (bridged(None, json!({"key": "day=1/a.parquet", "size": 9})), "logs/day=1/a.parquet"),
        (bridged(Some("Object Deleted"), json!({"key": "a"})), "skip"),
        (bridged(Some("AWS API Call via CloudTrail"), json!({"key": "a"})), "reject"),
        (bridged(Some("Object Created"), json!({})), "reject"),
        (
            json!({"s3Bucket": "trail", "s3ObjectKey": ["a+%20", "b"]}).to_string(),
            "trail/a+%20 | trail/b",
        ),
        (json!({"s3Bucket": "trail", "s3ObjectKey": ["a", 1]}).to_string(), "reject"),
        ("CloudTrail validation message.".into(), "skip"),
        (
            json!({"bucket": "fdr", "fileCount": 3, "files": files}).to_string(),
            "fdr/a+1.gz | fdr/b.gz",
        ),
        (json!({"bucket": "fdr", "fileCount": 4, "files": files}).to_string(), "reject"),
        (json!({"bucket": "fdr", "files": []}).to_string(), "reject"),
        (json!({"Records": [empty]}).to_string(), "skip"),
        (created("folder/"), "skip"),
        (created("folder_%24folder%24"), "skip"),
    ]
}

#[tokio::test]
async fn each_shape_is_told_from_the_others() {
    let both = Both::load().await;
    for (body, gist) in shapes() {
        assert_eq!(both.gist(&body).await, gist, "{body}");
    }
}

#[tokio::test]
async fn a_mutated_message_gets_the_same_answer_from_both_builds_and_no_trap() {
    let (both, mut random) = (Both::load().await, fastrand::Rng::with_seed(3));
    for (body, _) in shapes() {
        for body in [wrapped(&body), body] {
            for _ in 0..40 {
                let mutated = crate::format::tests::mutated(body.as_bytes(), &mut random);
                assert_ne!(
                    both.action(&String::from_utf8_lossy(&mutated)).await,
                    MessageAction::NoOpinion
                );
            }
        }
    }
    assert_eq!(both.gist(&"[".repeat(100_000)).await, "reject");
}
