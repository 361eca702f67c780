//! The binary against third-party servers, in case the simulator shares our mistakes.

use aws_sdk_s3::types::{Event, NotificationConfiguration, QueueConfiguration};
use aws_sdk_sqs::types::QueueAttributeName;
use penstock_tests::data::{gzip, ids, lines_of, ndjson, record};
use penstock_tests::process::Workspace;
use penstock_tests::servers::Server;

use crate::{REDACT, assert_each_once, assert_none_lost};

const KEYS: [&str; 4] = ["plain.gz", "with space/a+b.gz", "dt=2026-01-02/100%.gz", "日本語/é.gz"];

async fn put_all(s3: &aws_sdk_s3::Client) {
    for (position, key) in KEYS.into_iter().enumerate() {
        let body = gzip(ndjson(position * 50..position * 50 + 50));
        s3.put_object().bucket("logs").key(key).body(body.into()).send().await.unwrap();
    }
}

#[tokio::test]
async fn the_main_job_runs_on_motos_own_notifications() {
    let Some(moto) = Server::moto() else { return };
    let (s3, sqs) = (moto.s3().await, aws_sdk_sqs::Client::new(&moto.config().await));
    let url = sqs.create_queue().queue_name("events").send().await.unwrap().queue_url.unwrap();
    s3.create_bucket().bucket("logs").send().await.unwrap();
    let target = QueueConfiguration::builder()
        .queue_arn("arn:aws:sqs:us-east-1:123456789012:events")
        .events(Event::S3ObjectCreated);
    let notifications =
        NotificationConfiguration::builder().queue_configurations(target.build().unwrap()).build();
    s3.put_bucket_notification_configuration()
        .bucket("logs")
        .notification_configuration(notifications)
        .send()
        .await
        .unwrap();
    put_all(&s3).await;

    let workspace = Workspace::new(&moto.endpoint);
    workspace
        .run(&format!("run --from sqs://events {REDACT} --to out/ --until-drained"))
        .exits(0)
        .counts(&[("messages_skipped", 1)]);
    // moto may hand one message to two parallel receives.
    assert_none_lost(&workspace.lines("out"), 200);
    let request =
        sqs.get_queue_attributes().queue_url(url).attribute_names(QueueAttributeName::All);
    let attributes = request.send().await.unwrap().attributes.unwrap();
    assert_eq!(attributes[&QueueAttributeName::ApproximateNumberOfMessages], "0");
    assert_eq!(attributes[&QueueAttributeName::ApproximateNumberOfMessagesNotVisible], "0");
    workspace.run("run --from sqs://missing").exits(1).says(&["sqs://missing", "NonExistentQueue"]);
}

#[tokio::test]
async fn a_fifo_queue_on_moto_keeps_its_order() {
    let Some(moto) = Server::moto() else { return };
    let sqs = aws_sdk_sqs::Client::new(&moto.config().await);
    let request = sqs
        .create_queue()
        .queue_name("ordered.fifo")
        .attributes(QueueAttributeName::FifoQueue, "true");
    let url = request.send().await.unwrap().queue_url.unwrap();
    for id in 0..25 {
        let message = sqs.send_message().queue_url(&url).message_body(record(id));
        message
            .message_group_id("only")
            .message_deduplication_id(id.to_string())
            .send()
            .await
            .unwrap();
    }
    let run = Workspace::new(&moto.endpoint)
        .run("run --from sqs://ordered.fifo --bodies --until-drained --wait 0 --parallelism 1");
    assert!(ids(&run.exits(0).lines()).into_iter().eq(0..25));
}

#[tokio::test]
async fn a_prefix_on_minio_is_copied_to_another_bucket() {
    let Some(minio) = Server::minio() else { return };
    let s3 = minio.s3().await;
    for bucket in ["logs", "lake"] {
        s3.create_bucket().bucket(bucket).send().await.unwrap();
    }
    put_all(&s3).await;
    // A host name, for which the SDK would not choose path-style addresses by itself.
    let endpoint = minio.endpoint.replace("127.0.0.1", "localhost");
    let workspace = Workspace::new("http://127.0.0.1:1").with("AWS_ENDPOINT_URL_S3", &endpoint);
    workspace.run(&format!("run --from s3://logs --to s3://lake/clean/ {REDACT}")).exits(0);
    let mut lines = Vec::new();
    for object in
        s3.list_objects_v2().bucket("lake").prefix("clean/").send().await.unwrap().contents()
    {
        let reply = s3.get_object().bucket("lake").key(object.key().unwrap()).send().await.unwrap();
        lines.extend(lines_of(&reply.body.collect().await.unwrap().to_vec()));
    }
    assert_each_once(&lines, 200);
    workspace
        .run("run --from s3://logs --to s3://missing/")
        .exits(1)
        .says(&["s3://missing/", "NoSuchBucket"]);
}
