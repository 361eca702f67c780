//! SQS's JSON protocol.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::{HeaderMap, Response};
use serde_json::{Value, json};

use super::{Fault, State};

/// How often a long poll looks again, while its queue has messages and while it has none.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const EMPTY_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Request<'a> {
    pub operation: &'a str,
    pub queue: String,
    input: Value,
}

type Refusal = (u16, &'static str);

/// `code` is spelled as in the `x-amzn-query-error` header, which the SDK prefers to the body's.
pub(super) fn error(status: u16, code: &str) -> Response<Bytes> {
    let kind = code
        .trim_start_matches("AWS.SimpleQueueService.")
        .replace("NonExistentQueue", "QueueDoesNotExist");
    let body =
        json!({"__type": format!("com.amazonaws.sqs#{kind}"), "message": "The simulator refuses."});
    let fault = if status >= 500 { "Receiver" } else { "Sender" };
    Response::builder()
        .status(status)
        .header("x-amzn-query-error", format!("{code};{fault}"))
        .body(body.to_string().into())
        .unwrap()
}

impl<'a> Request<'a> {
    pub fn new(operation: &'a str, body: &[u8]) -> Self {
        let input: Value = serde_json::from_slice(body).unwrap_or_default();
        let named = input["QueueUrl"].as_str().or(input["QueueName"].as_str()).unwrap_or_default();
        Self { operation, queue: named.rsplit('/').next().unwrap().into(), input }
    }

    pub async fn answer(
        &self,
        state: &Mutex<State>,
        headers: &HeaderMap,
        fault: Option<&Fault>,
    ) -> Response<Bytes> {
        let url = |name: &str| {
            format!("http://{}/123456789012/{name}", headers["host"].to_str().unwrap())
        };
        let output = match self.operation {
            "ListQueues" => Ok(self.list(&state.lock().unwrap(), url)),
            _ if !state.lock().unwrap().queues.contains_key(&self.queue) => {
                Err((400, "AWS.SimpleQueueService.NonExistentQueue"))
            }
            "GetQueueUrl" => Ok(json!({"QueueUrl": url(&self.queue)})),
            "GetQueueAttributes" => Ok(self.attributes(&mut state.lock().unwrap())),
            "ReceiveMessage" => self.receive(state).await,
            "DeleteMessageBatch" | "ChangeMessageVisibilityBatch" | "SendMessageBatch" => {
                self.batch(&mut state.lock().unwrap(), fault)
            }
            _ => Err((400, "AWS.SimpleQueueService.UnsupportedOperation")),
        };
        match output {
            Ok(output) => Response::builder()
                .header("content-type", "application/x-amz-json-1.0")
                .body(output.to_string().into())
                .unwrap(),
            Err((status, code)) => error(status, code),
        }
    }

    fn list(&self, state: &State, url: impl Fn(&str) -> String) -> Value {
        let text = |name: &str| self.input[name].as_str().unwrap_or_default();
        let names = state.queues.keys().filter(|name| {
            name.starts_with(text("QueueNamePrefix")) && name.as_str() > text("NextToken")
        });
        let names = crate::data::sorted(names.collect());
        let page: Vec<_> = names.iter().take(1000).map(|name| url(name)).collect();
        json!({"QueueUrls": page, "NextToken": names.get(1000).map(|_| names[999])})
    }

    fn attributes(&self, state: &mut State) -> Value {
        let queue = state.queues.get_mut(&self.queue).unwrap();
        let (visible, in_flight) = queue.counts();
        let mut attributes = json!({
            "VisibilityTimeout": queue.visibility.as_secs().to_string(),
            "ApproximateNumberOfMessages": visible.to_string(),
            "ApproximateNumberOfMessagesNotVisible": in_flight.to_string(),
        });
        if queue.has_redrive {
            attributes["RedrivePolicy"] = r#"{"deadLetterTargetArn":"arn:aws:sqs:us-east-1:123456789012:dead","maxReceiveCount":1000}"#.into();
        }
        json!({"Attributes": attributes})
    }

    async fn receive(&self, state: &Mutex<State>) -> Result<Value, Refusal> {
        let number =
            |name: &str, valid: std::ops::RangeInclusive<i64>| match self.input[name].as_i64() {
                Some(number) if !valid.contains(&number) => Err((400, "InvalidParameterValue")),
                number => Ok(number.map(|number| number as u64)),
            };
        let max = number("MaxNumberOfMessages", 1..=10)?.unwrap_or(1) as usize;
        let wait = Duration::from_secs(number("WaitTimeSeconds", 0..=20)?.unwrap_or(0));
        let visibility = number("VisibilityTimeout", 0..=43_200)?.map(Duration::from_secs);
        let start = Instant::now();
        let deliveries = loop {
            let (arrival, interval) = {
                let mut state = state.lock().unwrap();
                let queue = state
                    .queues
                    .get_mut(&self.queue)
                    .ok_or((400, "AWS.SimpleQueueService.NonExistentQueue"))?;
                // Long polls and FIFO queues just look empty at the cap.
                if wait.is_zero() && !queue.is_fifo && queue.is_at_cap() {
                    return Err((403, "OverLimit"));
                }
                let attempt =
                    self.input["ReceiveRequestAttemptId"].as_str().filter(|_| queue.is_fifo);
                let deliveries =
                    queue.receive(max, visibility.unwrap_or(queue.visibility), attempt);
                if !deliveries.is_empty() || start.elapsed() >= wait {
                    break deliveries;
                }
                let interval =
                    if queue.counts() == (0, 0) { EMPTY_POLL_INTERVAL } else { POLL_INTERVAL };
                (queue.arrivals.clone().notified_owned(), interval)
            };
            _ = tokio::time::timeout(interval.min(wait.saturating_sub(start.elapsed())), arrival)
                .await;
        };
        let messages = deliveries.into_iter().map(|delivery| {
            let mut message = json!({"MessageId": format!("message-{}", delivery.id), "ReceiptHandle": delivery.handle(), "Body": delivery.body});
            if self.input["MessageSystemAttributeNames"].is_array() {
                message["Attributes"] = json!({"ApproximateReceiveCount": delivery.receive_count.to_string()});
                if let Some(group) = delivery.group {
                    message["Attributes"]["MessageGroupId"] = group.into();
                }
            }
            message
        });
        Ok(json!({"Messages": messages.collect::<Vec<_>>()}))
    }

    fn batch(&self, state: &mut State, fault: Option<&Fault>) -> Result<Value, Refusal> {
        let entries = self.input["Entries"].as_array().map_or(&[][..], Vec::as_slice);
        let ids: HashSet<_> = entries.iter().filter_map(|entry| entry["Id"].as_str()).collect();
        match entries.len() {
            0 => return Err((400, "AWS.SimpleQueueService.EmptyBatchRequest")),
            11.. => return Err((400, "AWS.SimpleQueueService.TooManyEntriesInBatchRequest")),
            _ if entries
                .iter()
                .filter_map(|entry| entry["MessageBody"].as_str())
                .map(str::len)
                .sum::<usize>()
                > 1 << 20 =>
            {
                return Err((400, "AWS.SimpleQueueService.BatchRequestTooLong"));
            }
            count if count != ids.len() => {
                return Err((400, "AWS.SimpleQueueService.BatchEntryIdsNotDistinct"));
            }
            _ => {}
        }
        let (mut successful, mut failed) = (Vec::new(), Vec::new());
        for entry in entries {
            let (queue, handle) = (
                state.queues.get_mut(&self.queue).unwrap(),
                entry["ReceiptHandle"].as_str().unwrap_or_default(),
            );
            let result = match fault {
                Some(&Fault::FailEntries { chance, code, sender_fault })
                    if state.random.f64() < chance =>
                {
                    Err((code, sender_fault))
                }
                _ if let Some(body) = entry["MessageBody"].as_str() => {
                    queue.send_once(
                        body,
                        entry["MessageGroupId"].as_str(),
                        entry["MessageDeduplicationId"].as_str(),
                    );
                    Ok(())
                }
                _ if self.operation == "DeleteMessageBatch" => {
                    let deleted = queue.delete(handle);
                    let observe = |body: Option<String>| {
                        if let Some(body) = body
                            && let Some(mut observer) = state.on_delete.take()
                        {
                            observer(&body, state);
                            state.on_delete = Some(observer);
                        }
                    };
                    deleted.map(observe).map_err(|code| (code, true))
                }
                _ => {
                    let visibility =
                        Duration::from_secs(entry["VisibilityTimeout"].as_u64().unwrap_or(0));
                    queue.change_visibility(handle, visibility).map_err(|code| (code, true))
                }
            };
            match result {
                Ok(()) => successful.push(json!({"Id": entry["Id"]})),
                Err((code, sender_fault)) => {
                    failed.push(json!({"Id": entry["Id"], "Code": code, "SenderFault": sender_fault, "Message": format!("Value {handle} is refused.")}));
                }
            }
        }
        Ok(json!({"Successful": successful, "Failed": failed}))
    }
}
