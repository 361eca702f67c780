//! The batches that a CloudWatch Logs subscription sends.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::scan::write_line;
use crate::format::Decoded;

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Batch<'a> {
    message_type: &'a str,
    #[serde(borrow)]
    owner: Option<&'a RawValue>,
    log_group: &'a RawValue,
    log_stream: &'a RawValue,
    log_events: Vec<&'a RawValue>,
}

/// Makes a record of each event. Returns false if the value is no such batch.
pub(super) fn unpack(
    value: &[u8],
    max_record_bytes: usize,
    shares_an_index: bool,
    output: &mut Decoded,
) -> bool {
    let first = output.next_index;
    let Ok(batch) = serde_json::from_slice::<Batch<'_>>(value) else { return false };
    let is_event = |event: &&RawValue| {
        serde_json::from_str::<HashMap<&str, &RawValue>>(event.get())
            .is_ok_and(|members| members.contains_key("message"))
    };
    if batch.message_type != "DATA_MESSAGE" || !batch.log_events.iter().all(is_event) {
        let is_control = batch.message_type == "CONTROL_MESSAGE";
        output.next_index += u64::from(is_control && shares_an_index);
        return is_control;
    }
    let mut context =
        format!(r#","logGroup":{},"logStream":{}"#, batch.log_group, batch.log_stream);
    context.extend(batch.owner.map(|owner| format!(r#","owner":{owner}"#)));
    for event in batch.log_events {
        if shares_an_index {
            output.next_index = first;
        }
        output.push_within(max_record_bytes, |line| {
            write_line(line, event.get().as_bytes());
            line.pop();
            write_line(line, context.as_bytes());
            line.push(b'}');
        });
    }
    if shares_an_index {
        output.next_index = first + 1;
    }
    true
}
