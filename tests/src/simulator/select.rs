//! The event stream of SelectObjectContent. It evaluates no SQL: it returns the lines of the scan
//! range, in events that cut them anywhere.

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::Bytes;

use super::Fault;

const EVENT_BYTES: usize = 777;

pub(super) fn events(object: &Bytes, request: &[u8], fault: Option<&Fault>) -> Bytes {
    let request = String::from_utf8_lossy(request);
    let bound =
        |name| request.split_once(&format!("<{name}>"))?.1.split('<').next()?.parse::<usize>().ok();
    let (range, mut offset) = (bound("Start").unwrap_or(0)..=bound("End").unwrap_or(usize::MAX), 0);
    let lines = object.split_inclusive(|&byte| byte == b'\n').filter(|line| {
        offset += line.len();
        range.contains(&(offset - line.len()))
    });
    let (records, mut body) = (lines.collect::<Vec<_>>().concat(), Vec::new());
    let mut write = |headers: [(&'static str, &'static str); 2], payload: &[u8]| {
        let content =
            (!payload.is_empty()).then_some((":content-type", "application/octet-stream"));
        let headers = headers.into_iter().chain(content);
        let headers =
            headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
        write_message_to(&Message::new_from_parts(headers.collect(), payload.to_vec()), &mut body)
            .unwrap();
    };
    let count = if let Some(Fault::StopEvents(count, _)) = fault { *count } else { usize::MAX };
    for piece in records.chunks(EVENT_BYTES).take(count) {
        write([(":message-type", "event"), (":event-type", "Records")], piece);
    }
    match fault {
        Some(Fault::StopEvents(_, Some(code))) => {
            write([(":message-type", "error"), (":error-code", code)], b"")
        }
        Some(Fault::StopEvents(_, None)) => {}
        _ => write([(":message-type", "event"), (":event-type", "End")], b""),
    }
    body.into()
}
