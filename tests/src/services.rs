//! Stand-ins for log services, as strict as their protocols, with faults that a test chooses.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::{Map, Value, json};

use crate::data::lines_of;
use crate::http::{HttpServer, Received, Reply};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Bulk,
    Otlp,
    /// With indexer acknowledgement turned on for the token.
    Splunk,
}

/// What a service does with one record.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Store,
    Refuse,
    /// The whole request fails.
    Down,
    /// Bulk: the item gets a 429. OTLP: it is left out of a partial success. Splunk: its request
    /// is taken and never indexed.
    Drop,
}

#[derive(Default)]
struct Store {
    records: Vec<Value>,
    ids: HashSet<String>,
    /// By channel and id: events that are not indexed yet, and whether they have been polled for.
    pending: HashMap<(String, u64), (Vec<Value>, bool)>,
    acks: u64,
}

pub struct LogService {
    pub server: HttpServer,
    /// For `--to`.
    pub to: String,
    store: Arc<Mutex<Store>>,
}

type OutcomeOf<'a> = &'a dyn Fn(&Value) -> Outcome;

impl LogService {
    pub fn start(
        protocol: Protocol,
        outcome: impl Fn(&Value) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::<Mutex<Store>>::default();
        let shared = store.clone();
        let server = HttpServer::serving(move |_, request| {
            let store = &mut shared.lock().unwrap();
            match (protocol, request.target.split('?').next().unwrap()) {
                (Protocol::Bulk, path) if path.ends_with("/_bulk") => store.bulk(request, &outcome),
                (Protocol::Otlp, "/v1/logs") => store.export(request, &outcome),
                (Protocol::Splunk, "/services/collector/event") => store.events(request, &outcome),
                (Protocol::Splunk, "/services/collector/ack") => store.acknowledge(request),
                _ => Reply::new(404, ""),
            }
        });
        let to = match protocol {
            Protocol::Bulk => format!("opensearch+{}/logs", server.url),
            Protocol::Otlp => format!("otlp+{}", server.url),
            Protocol::Splunk => format!("splunk+{}", server.url),
        };
        Self { server, to, store }
    }

    /// The durable records, in the order in which they were stored.
    pub fn records(&self) -> Vec<Value> {
        self.store.lock().unwrap().records.clone()
    }
}

fn json_reply(status: u16, body: Value) -> Reply {
    Reply::new(status, body.to_string())
}

fn json_lines(request: &Received) -> Vec<Value> {
    lines_of(&request.content()).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

impl Store {
    fn bulk(&mut self, request: &Received, outcome: OutcomeOf<'_>) -> Reply {
        let mut items = Vec::new();
        for [action, document] in json_lines(request).as_chunks().0 {
            let id = format!("{} {}", request.target, action["create"]["_id"].as_str().unwrap());
            let (status, kind) = match outcome(document) {
                // The earlier items stay stored, as when a reply is lost.
                Outcome::Down => return Reply::new(503, ""),
                Outcome::Refuse => (400, "mapper_parsing_exception"),
                Outcome::Drop => (429, "rejected_execution_exception"),
                Outcome::Store if !self.ids.insert(id) => {
                    (409, "version_conflict_engine_exception")
                }
                Outcome::Store => (201, ""),
            };
            self.records.extend((status == 201).then(|| document.clone()));
            let mut answer = json!({"status": status});
            if status != 201 {
                answer["error"] = json!({"type": kind, "reason": "the stand-in says so"});
            }
            items.push(json!({"create": answer}));
        }
        json_reply(200, json!({"items": items}))
    }

    fn export(&mut self, request: &Received, outcome: OutcomeOf<'_>) -> Reply {
        let content = request.content();
        let logs = fields(&content, 1).flat_map(|logs| fields(logs, 2));
        let records = logs.flat_map(|scope| fields(scope, 2));
        let bodies: Vec<_> =
            records.map(|record| any_value(fields(record, 5).next().unwrap())).collect();
        let outcomes: Vec<_> = bodies.iter().map(outcome).collect();
        if outcomes.contains(&Outcome::Down) {
            return Reply::new(503, "");
        } else if outcomes.contains(&Outcome::Refuse) {
            return Reply::new(400, &b"\x12\x08bad data"[..]);
        }
        let kept =
            bodies.into_iter().zip(&outcomes).filter(|(_, outcome)| **outcome == Outcome::Store);
        self.records.extend(kept.map(|(body, _)| body));
        match u8::try_from(outcomes.iter().filter(|outcome| **outcome == Outcome::Drop).count())
            .unwrap()
        {
            0 => Reply::new(200, ""),
            dropped => {
                Reply::new(200, [&[0x0a, 11, 0x08, dropped, 0x12, 7], &b"too old"[..]].concat())
            }
        }
    }

    fn events(&mut self, request: &Received, outcome: OutcomeOf<'_>) -> Reply {
        let Some(channel) = request.header("x-splunk-request-channel") else {
            return json_reply(400, json!({"text": "Data channel is missing", "code": 10}));
        };
        if request.header("authorization") != Some("Splunk a-splunk-token") {
            return json_reply(403, json!({"text": "Invalid token", "code": 4}));
        }
        let events: Vec<_> =
            json_lines(request).into_iter().map(|line| line["event"].clone()).collect();
        let outcomes: Vec<_> = events.iter().map(outcome).collect();
        if outcomes.contains(&Outcome::Down) {
            return json_reply(503, json!({"text": "Server is busy", "code": 9}));
        } else if let Some(number) = outcomes.iter().position(|outcome| *outcome == Outcome::Refuse)
        {
            let answer =
                json!({"text": "Invalid data format", "code": 6, "invalid-event-number": number});
            return json_reply(400, answer);
        }
        self.acks += 1;
        if !outcomes.contains(&Outcome::Drop) {
            self.pending.insert((channel.into(), self.acks), (events, false));
        }
        let reply = json_reply(200, json!({"text": "Success", "code": 0, "ackId": self.acks}));
        Reply { headers: vec![("set-cookie", "node=1; Path=/")], ..reply }
    }

    /// Events are indexed by the second poll.
    fn acknowledge(&mut self, request: &Received) -> Reply {
        let channel = request.header("x-splunk-request-channel").unwrap();
        let asked: Value = serde_json::from_slice(&request.body).unwrap();
        let mut acks = Map::new();
        for id in asked["acks"].as_array().unwrap() {
            let key = (channel.to_owned(), id.as_u64().unwrap());
            let is_known = request.header("cookie") == Some("node=1");
            let is_indexed = is_known
                && self
                    .pending
                    .get_mut(&key)
                    .is_some_and(|(_, polled)| std::mem::replace(polled, true));
            if is_indexed {
                self.records.extend(self.pending.remove(&key).unwrap().0);
            }
            acks.insert(id.to_string(), is_indexed.into());
        }
        json_reply(200, json!({"acks": acks}))
    }
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|byte| *byte < 0x80).unwrap() + 1;
    let digits = bytes.split_off(..length).unwrap().iter().rev();
    digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
}

/// The contents of a Protocol Buffers message's fields with this number.
fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let tag = (!message.is_empty()).then(|| varint(&mut message))?;
        let length = match tag & 7 {
            0 => message.iter().position(|byte| *byte < 0x80).unwrap() + 1,
            1 => 8,
            _ => varint(&mut message) as usize,
        };
        Some((tag >> 3, message.split_off(..length).unwrap()))
    });
    all.filter(move |(found, _)| *found == number).map(|(_, content)| content)
}

/// Decodes the kinds of OTLP `AnyValue` that the sample records use: strings, integers and maps.
fn any_value(message: &[u8]) -> Value {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let pair =
        |pair| (text(fields(pair, 1).next().unwrap()), any_value(fields(pair, 2).next().unwrap()));
    (fields(message, 1).map(|string| text(string).into()))
        .chain(fields(message, 3).map(|mut number| varint(&mut number).into()))
        .chain(fields(message, 6).map(|map| fields(map, 1).map(pair).collect()))
        .next()
        .unwrap_or_default()
}
