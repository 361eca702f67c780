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
