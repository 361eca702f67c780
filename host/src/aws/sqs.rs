//! The SQS calls for one queue. Those on an open queue make one attempt, and the caller retries.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
    DeleteMessageBatchRequestEntry, MessageSystemAttributeName, QueueAttributeName,
    SendMessageBatchRequestEntry,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Aws, AwsContext, Call, CallError, Paging};
use crate::error::Result;
use crate::policy::Message;
use crate::pool::CallKind;
use crate::stats::Stats;

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Sqs {
    client: Client,
    stats: Arc<Stats>,
    pub url: String,
    pub name: String,
    resource: Arc<str>,
}

#[derive(Clone, Copy)]
pub(crate) struct QueueInfo {
    pub visibility: Duration,
    pub is_fifo: bool,
    pub has_redrive: bool,
    /// Approximate, and up to a minute old.
    pub visible: u64,
    pub in_flight: u64,
    pub max_message_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Outgoing {
    pub body: String,
    pub group: Option<String>,
    pub deduplication_id: Option<String>,
}

impl QueueInfo {
    /// The length of a lease. Nothing could be held under a visibility timeout of 0.
    pub fn lease(&self) -> Duration {
        if self.visibility.is_zero() { Duration::from_secs(30) } else { self.visibility }
    }
}

#[derive(Clone)]
pub(crate) struct Receive {
    pub max_messages: u32,
    pub wait_seconds: u32,
    pub visibility: Duration,
    /// On a FIFO queue, repeating this id fetches the messages of a reply that was lost.
    pub attempt_id: Option<String>,
}

pub(crate) struct Delivered {
    pub message: Message,
    pub handle: String,
    pub receive_count: u32,
}

pub(crate) type EntryResult = Result<(), CallError>;

impl Sqs {
    pub const MAX_BATCH_ENTRIES: usize = 10;
    pub const MAX_BATCH_BYTES: usize = 1 << 20;

    /// Turns `sqs://NAME` or a queue's URL into the name or URL that [`connect`](Self::connect)
    /// takes.
    pub fn parse(text: &str) -> Option<&str> {
        let is_name = |name: &str| {
            let stem = name.strip_suffix(".fifo").unwrap_or(name);
            !stem.is_empty()
                && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match text.split_once("://")? {
            ("sqs", name) => is_name(name).then_some(name),
            ("http" | "https", _) => {
                let url = url::Url::parse(text).ok()?;
                url.path()
                    .trim_end_matches('/')
                    .rsplit('/')
                    .next()
                    .is_some_and(is_name)
                    .then_some(text)
            }
            _ => None,
        }
    }

    /// Whether a URL is that of a queue in AWS itself.
    pub fn is_aws_url(url: &url::Url) -> bool {
        url.host_str().and_then(region_of).is_some()
    }

    /// The region in a queue's URL. `None` for a bare name, or a URL outside AWS.
    pub fn region_of(queue: &str) -> Option<String> {
        region_of(url::Url::parse(queue).ok()?.host_str()?).map(String::from)
    }

    /// `queue` is a name or a URL.
    pub fn name_of(queue: &str) -> &str {
        queue.trim_end_matches('/').rsplit('/').next().unwrap_or(queue)
    }

    /// Whether two names or two URLs are equal. A name never equals a URL, since the name does not
    /// say which account it is in.
    pub fn is_same(first: &str, second: &str) -> bool {
        first.trim_end_matches('/') == second.trim_end_matches('/')
    }

    /// `queue` is a name or a URL, which ends in the account and the name.
    pub fn has_arn(queue: &str, arn: &str) -> bool {
        let from_its_end = queue.trim_end_matches('/').rsplit('/').take(2);
        from_its_end.zip(arn.rsplit(':')).all(|(part, of_arn)| part == of_arn)
    }

    /// `queue` is a name or a URL.
    pub async fn connect(aws: &Aws, context: &AwsContext, queue: &str) -> Result<Self> {
        let url = url::Url::parse(queue).ok();
        let name = Self::name_of(queue);
        let client = aws.sqs(url.as_ref().and_then(url::Url::host_str).and_then(region_of)).await?;
        let mut sqs = Self {
            client,
            stats: aws.stats.clone(),
            url: queue.into(),
            name: name.into(),
            resource: format!("sqs://{name}").into(),
        };
        if url.is_none() {
            let call = sqs.call("GetQueueUrl", "sqs:GetQueueUrl");
            let reply = context
                .call(CallKind::Intake, || {
                    call.send(TIMEOUT, sqs.request().get_queue_url().queue_name(name).send())
                })
                .await?;
            sqs.url = reply.queue_url.unwrap_or_default();
        }
        Ok(sqs)
    }

    /// The URLs of all queues whose names start with `prefix`.
    pub async fn list(aws: &Aws, context: &AwsContext, prefix: &str) -> Result<Vec<String>> {
        let client = aws.sqs(None).await?;
        let call = Call {
            service: "sqs",
            operation: "ListQueues",
            resource: format!("sqs://{prefix}*").into(),
            action: "sqs:ListQueues",
        };
        let (mut urls, mut paging) = (Vec::new(), Paging::default());
        loop {
            let request = client
                .list_queues()
                .queue_name_prefix(prefix)
                .max_results(1000)
                .set_next_token(paging.token().map(String::from));
            let send = || {
                aws.stats.count_request(call.service);
                call.send(TIMEOUT, request.clone().send())
            };
            let page = context.call(CallKind::Intake, send).await?;
            paging.turn(
                &call.resource,
                page.queue_urls().first(),
                page.next_token.clone().filter(|token| !token.is_empty()),
            )?;
            urls.extend(page.queue_urls.unwrap_or_default());
            if !paging.has_more() {
                return Ok(urls);
            }
        }
    }

    /// Counts one request, and returns the client to make it with.
    fn request(&self) -> &Client {
        self.stats.count_request("sqs");
        &self.client
    }

    fn call(&self, operation: &'static str, action: &'static str) -> Call {
        Call { service: "sqs", operation, resource: self.resource.clone(), action }
    }

    pub async fn info(&self) -> Result<QueueInfo, CallError> {
        let request = self
            .request()
            .get_queue_attributes()
            .queue_url(&self.url)
            .attribute_names(QueueAttributeName::All);
        let reply = self
            .call("GetQueueAttributes", "sqs:GetQueueAttributes")
            .send(TIMEOUT, request.send())
            .await?;
        let attributes = reply.attributes.unwrap_or_default();
        let number = |name| attributes.get(&name).and_then(|value| value.parse().ok()).unwrap_or(0);
        Ok(QueueInfo {
            visibility: Duration::from_secs(number(QueueAttributeName::VisibilityTimeout)),
            is_fifo: self.name.ends_with(".fifo"),
            has_redrive: attributes
                .get(&QueueAttributeName::RedrivePolicy)
                .is_some_and(|policy| !policy.is_empty()),
            visible: number(QueueAttributeName::ApproximateNumberOfMessages),
            in_flight: number(QueueAttributeName::ApproximateNumberOfMessagesNotVisible),
            max_message_bytes: Some(number(QueueAttributeName::MaximumMessageSize) as usize)
                .filter(|&bytes| bytes > 0)
                .unwrap_or(Self::MAX_BATCH_BYTES),
        })
    }

    pub async fn receive(&self, receive: &Receive) -> Result<Vec<Delivered>, CallError> {
        let request = (self.request().receive_message().queue_url(&self.url))
            .max_number_of_messages(receive.max_messages as i32)
            .wait_time_seconds(receive.wait_seconds as i32)
            .visibility_timeout(receive.visibility.as_secs() as i32)
            .set_receive_request_attempt_id(receive.attempt_id.clone())
            .message_system_attribute_names(MessageSystemAttributeName::All)
            .message_attribute_names("All");
        let timeout = TIMEOUT + Duration::from_secs(receive.wait_seconds.into());
        let reply =
            self.call("ReceiveMessage", "sqs:ReceiveMessage").send(timeout, request.send()).await?;
        Ok(reply
            .messages
            .unwrap_or_default()
            .into_iter()
            .map(|message| self.delivered(message))
            .collect())
    }

    fn delivered(&self, message: aws_sdk_sqs::types::Message) -> Delivered {
        let system = message.attributes.unwrap_or_default();
        let count = system.get(&MessageSystemAttributeName::ApproximateReceiveCount);
        let message_attributes =
            message.message_attributes.unwrap_or_default().into_iter().map(|(name, value)| {
                let binary = value.binary_value.map(|bytes| BASE64_STANDARD.encode(bytes));
                (name, value.string_value.or(binary).unwrap_or_default())
            });
        Delivered {
            receive_count: count.and_then(|count| count.parse().ok()).unwrap_or(1),
            handle: message.receipt_handle.unwrap_or_default(),
            message: Message {
                id: message.message_id.unwrap_or_default(),
                queue: self.name.clone(),
                body: message.body.unwrap_or_default(),
                group: system.get(&MessageSystemAttributeName::MessageGroupId).cloned(),
                message_attributes: message_attributes.collect(),
                attributes: system
                    .into_iter()
                    .map(|(name, value)| (name.as_str().into(), value))
                    .collect(),
            },
        }
    }

    /// Entry ids are positions, since one message id can arrive twice.
    pub async fn delete(&self, handles: &[&str]) -> Result<Vec<EntryResult>, CallError> {
        let call = self.call("DeleteMessageBatch", "sqs:DeleteMessage");
        let entries = handles.iter().enumerate().flat_map(|(id, &handle)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(id.to_string())
                .receipt_handle(handle)
                .build()
        });
        let request = self
            .request()
            .delete_message_batch()
            .queue_url(&self.url)
            .set_entries(Some(entries.collect()));
        let reply = call.send(TIMEOUT, request.send()).await?;
        Ok(entry_results(
            &call,
            handles.len(),
            reply.successful.iter().map(|entry| entry.id()),
            &reply.failed,
        ))
    }

    pub async fn send(&self, messages: Vec<Outgoing>) -> Result<Vec<EntryResult>, CallError> {
        let (call, count) = (self.call("SendMessageBatch", "sqs:SendMessage"), messages.len());
        let entries = messages.into_iter().enumerate().flat_map(|(id, message)| {
            (SendMessageBatchRequestEntry::builder().id(id.to_string()).message_body(message.body))
                .set_message_group_id(message.group)
                .set_message_deduplication_id(message.deduplication_id)
                .build()
        });
        let request = self
            .request()
            .send_message_batch()
            .queue_url(&self.url)
            .set_entries(Some(entries.collect()));
        let reply = call.send(TIMEOUT, request.send()).await?;
        Ok(entry_results(
            &call,
            count,
            reply.successful.iter().map(|entry| entry.id()),
            &reply.failed,
        ))
    }

    pub async fn change_visibility(
        &self,
        changes: &[(&str, Duration)],
        timeout: Duration,
    ) -> Result<Vec<EntryResult>, CallError> {
        let call = self.call("ChangeMessageVisibilityBatch", "sqs:ChangeMessageVisibility");
        let entries = changes.iter().enumerate().flat_map(|(id, &(handle, hidden))| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id.to_string());
            entry.receipt_handle(handle).visibility_timeout(hidden.as_secs() as i32).build()
        });
        let request = self
            .request()
            .change_message_visibility_batch()
            .queue_url(&self.url)
            .set_entries(Some(entries.collect()));
        let reply = call.send(timeout.min(TIMEOUT), request.send()).await?;
        Ok(entry_results(
            &call,
            changes.len(),
            reply.successful.iter().map(|entry| entry.id()),
            &reply.failed,
        ))
    }
}

/// An entry that the reply does not mention has not succeeded.
fn entry_results<'a>(
    call: &Call,
    count: usize,
    successful: impl Iterator<Item = &'a str>,
    failed: &[BatchResultErrorEntry],
) -> Vec<EntryResult> {
    let successful: Vec<usize> = successful.filter_map(|id| id.parse().ok()).collect();
    let result = |id| match failed.iter().find(|entry| entry.id.parse() == Ok(id)) {
        Some(entry) => Err(call.entry_error(
            &entry.code,
            entry.message().unwrap_or_default(),
            entry.sender_fault,
        )),
        None if successful.contains(&id) => Ok(()),
        None => Err(call
            .transport_error("response", "the reply has no result for one message of the batch")),
    };
    (0..count).map(result).collect()
}

fn region_of(host: &str) -> Option<&str> {
    let labels: Vec<_> = host.split('.').collect();
    match labels[..] {
        [.., "sqs" | "sqs-fips", region, "amazonaws" | "vpce" | "api", _]
        | [.., "sqs", region, "amazonaws" | "vpce", _, _]
        | [region, "queue", "amazonaws", ..] => Some(region),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_queue_url_names_its_region() {
        for (host, region) in [
            ("sqs.eu-north-1.amazonaws.com", Some("eu-north-1")),
            ("sqs.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("vpce-1.sqs.us-east-2.vpce.amazonaws.com", Some("us-east-2")),
            ("eu-west-1.queue.amazonaws.com", Some("eu-west-1")),
            ("127.0.0.1", None),
        ] {
            assert_eq!(super::region_of(host), region, "{host}");
        }
    }
}
