//! What a message announces. Shapes are told apart message by message, and one that is not
//! understood in full is rejected, never skipped.

use std::borrow::Cow;

use penstock_guest::{MessageAction, Object};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// Topics can feed topics, but not without end.
const MAX_ENVELOPES: usize = 4;

type Reading = Result<MessageAction, String>;

pub(crate) fn classify(body: &str) -> MessageAction {
    read(body, 0).unwrap_or_else(MessageAction::Reject)
}

fn read(body: &str, envelopes: usize) -> Reading {
    let body = body.trim_start_matches('\u{feff}').trim();
    let json: Value =
        serde_json::from_str(body).map_err(|error| unknown(&format!("not JSON ({error})")))?;
    if json["Type"] == "Notification" {
        let inner = json["Message"].as_str().ok_or("the SNS envelope has no `Message`")?;
        if envelopes == MAX_ENVELOPES {
            return Err(format!("more than {MAX_ENVELOPES} SNS envelopes"));
        }
        read(inner, envelopes + 1)
    } else if json["Event"] == "s3:TestEvent" {
        skip("test event")
    } else if let Some(records) = json["Records"].as_array() {
        direct(records)
    } else {
        Err(unknown("JSON of an unknown shape"))
    }
}

fn unknown(what: &str) -> String {
    format!(
        "the message is no S3 notification but {what}; if bodies are the records use `--bodies`, \
         else add a plugin that classifies it"
    )
}

fn skip(reason: &str) -> Reading {
    Ok(MessageAction::Skip(reason.into()))
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}

fn required(value: &Value, name: &str) -> Result<String, String> {
    text(value).ok_or_else(|| format!("the notification has no `{name}`"))
}

/// Buckets without versioning, or with it suspended, report the version as `null`.
fn version(value: &Value) -> Option<String> {
    text(value).filter(|version| version != "null")
}

/// `+` is a space, then `%XX` is a byte of UTF-8.
fn form_decode(key: &str) -> Option<String> {
    percent_decode_str(&key.replace('+', " ")).decode_utf8().ok().map(Cow::into_owned)
}

/// S3's own notifications, and MinIO's.
fn direct(records: &[Value]) -> Reading {
    if records.is_empty() || records.iter().any(|record| !record["s3"].is_object()) {
        return Err(unknown("a `Records` list of something else"));
    }
    let mut objects = Vec::new();
    for record in records {
        if let Some(version) = text(&record["eventVersion"])
            && version.split('.').next() != Some("2")
        {
            return Err(format!("`eventVersion` {version:?} is not known; 2.x is"));
        }
        let name = required(&record["eventName"], "eventName")?;
        if !name.strip_prefix("s3:").unwrap_or(&name).starts_with("ObjectCreated") {
            continue;
        }
        let object = &record["s3"]["object"];
        let bucket = required(&record["s3"]["bucket"]["name"], "s3.bucket.name")?;
        let key = form_decode(&required(&object["key"], "s3.object.key")?)
            .ok_or("`s3.object.key` does not decode to UTF-8")?;
        objects.push(Object {
            version: version(&object["versionId"]),
            etag: text(&object["eTag"]),
            size: object["size"].as_u64(),
            region: text(&record["awsRegion"]),
            event_time: text(&record["eventTime"]),
            sequencer: text(&object["sequencer"]),
            ..Object::new(bucket, key)
        });
    }
    if objects.is_empty() { skip("not a creation") } else { Ok(MessageAction::Objects(objects)) }
}
