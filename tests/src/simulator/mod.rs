//! SQS, S3, Glue and a REST catalog on a loopback port, with seeded latency and faults. It speaks the wire
//! protocols to the real SDK, and is as strict as the real services where emulators are lax.

mod expression;
pub mod glue;
mod queue;
mod rest;
mod s3;
mod select;
mod sqs;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::process::{Resource, Rlimit};
use serde_json::{Value, json};

pub use queue::Queue;
pub use rest::RestCatalog;
pub use s3::{Bucket, Stored};

use crate::process::{REGION, Workspace};

/// A call as the server saw it.
#[derive(Clone, Debug)]
pub struct Call {
    pub operation: String,
    /// A queue's name, or `bucket/key`.
    pub resource: String,
    pub headers: HeaderMap,
    /// How many calls of this operation came before it.
    pub number: usize,
    /// Calls of the same operation in flight when it arrived, itself included.
    pub alike_in_flight: usize,
    /// The same for all operations.
    pub all_in_flight: usize,
    pub arrived: Instant,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Refuses the call with this status and code.
    Error(u16, &'static str),
    /// Carries the call out, then drops the connection.
    LoseReply,
    /// Drops the connection, but still carries out the catalog call after this delay.
    LandLate(Duration),
    Delay(Duration),
    /// Drops the connection after this many bytes of the body.
    CutBody(usize),
    /// Spreads the body over about this long.
    SlowBody(Duration),
    /// Ends a Select's stream after this many events, with an error's code or with nothing.
    StopEvents(usize, Option<&'static str>),
    /// Fails each entry of a batch with this probability.
    FailEntries {
        chance: f64,
        code: &'static str,
        sender_fault: bool,
    },
}

type Faults = Box<dyn FnMut(&Call, &mut State) -> Option<Fault> + Send>;
type DeleteObserver = Box<dyn FnMut(&str, &State) + Send>;

pub struct State {
    pub queues: HashMap<String, Queue>,
    pub buckets: HashMap<String, Bucket>,
    /// Glue's tables by name, each with its partitions.
    pub tables: HashMap<String, (Value, Vec<Value>)>,
    /// The partition filters that Glue has received.
    pub expressions: Vec<String>,
    pub rest: RestCatalog,
    /// Limits the speed of each reply's body.
    pub bytes_per_second: Option<f64>,
    pub random: fastrand::Rng,
    /// The mean latency. Delays are log-normal, with the 99th percentile near five times the mean.
    pub latency: Duration,
    pub calls: Vec<Call>,
    /// For each operation: calls so far, and calls in flight.
    call_counts: HashMap<String, (usize, usize)>,
    faults: Option<Faults>,
    on_delete: Option<DeleteObserver>,
}

pub struct Simulator {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
    _runtime: tokio::runtime::Runtime,
}

impl Simulator {
    /// Starts with the queue `events` and the bucket `logs`.
    pub fn start(seed: u64) -> Self {
        let state = Arc::new(Mutex::new(State {
            queues: HashMap::from([("events".into(), Queue::default())]),
            buckets: HashMap::from([("logs".into(), Bucket::default())]),
            tables: HashMap::new(),
            expressions: Vec::new(),
            rest: RestCatalog::default(),
            bytes_per_second: None,
            random: fastrand::Rng::with_seed(seed),
            latency: Duration::ZERO,
            calls: Vec::new(),
            call_counts: HashMap::new(),
            faults: None,
            on_delete: None,
        }));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        // A thousand tenants connect at once, and each keeps a socket.
        let files = rustix::process::getrlimit(Resource::Nofile);
        _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit { current: files.maximum, ..files },
        );
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = runtime.block_on(async { socket.listen(4096) }).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(wire::serve(listener, state.clone()));
        Self { endpoint, state, _runtime: runtime }
    }

    pub fn workspace(&self) -> Workspace {
        Workspace::new(&self.endpoint)
    }

    pub fn queue_url(&self, name: &str) -> String {
        format!("{}/123456789012/{name}", self.endpoint)
    }

    /// A builder for the library's host that sends its AWS calls here.
    pub async fn host(&self) -> penstock::HostBuilder {
        let cache = crate::process::in_target("debug/plugin-cache");
        penstock::Host::builder()
            .aws_config(crate::servers::config(&self.endpoint).await)
            .cache_folder(cache)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Makes the queue if need be. A name that ends in `.fifo` makes a FIFO queue.
    pub fn queue<T>(&self, name: &str, action: impl FnOnce(&mut Queue) -> T) -> T {
        action(self.state().queues.entry(name.into()).or_insert_with(|| Queue::new(name)))
    }

    /// Makes the bucket if need be.
    pub fn bucket<T>(&self, name: &str, action: impl FnOnce(&mut Bucket) -> T) -> T {
        action(self.state().buckets.entry(name.into()).or_default())
    }

    /// Stores an object in `logs`, and returns the event that S3 would send.
    pub fn put(&self, key: &str, content: impl Into<Bytes>) -> String {
        event("logs", key, &self.bucket("logs", |bucket| bucket.put(key, content)))
    }

    /// Sends to `events`.
    pub fn send(&self, body: &str) {
        self.queue("events", |queue| queue.send(body, None));
    }

    /// Stores an object in `logs`, and sends its event to `events`.
    pub fn announce(&self, key: &str, content: impl Into<Bytes>) {
        self.send(&self.put(key, content));
    }

    /// How many messages `events` still has: (visible, in flight).
    pub fn left(&self) -> (usize, usize) {
        self.queue("events", Queue::counts)
    }

    pub fn calls(&self, operation: &str) -> Vec<Call> {
        self.state().calls.iter().filter(|call| call.operation == operation).cloned().collect()
    }

    /// `faults` sees each call as it arrives.
    pub fn set_faults(
        &self,
        faults: impl FnMut(&Call, &mut State) -> Option<Fault> + Send + 'static,
    ) {
        self.state().faults = Some(Box::new(faults));
    }

    /// Replaces all faults by one for every call of an operation.
    pub fn fail(&self, operation: &'static str, fault: Fault) {
        self.set_faults(move |call, _| (call.operation == operation).then(|| fault.clone()));
    }

    /// Removes all faults.
    pub fn heal(&self) {
        self.state().faults = None;
    }

    /// `observer` sees the body of each message at the moment of its delete.
    pub fn on_delete(&self, mut observer: impl FnMut(&str) + Send + 'static) {
        self.on_delete_with_state(move |body, _| observer(body));
    }

    pub fn on_delete_with_state(&self, observer: impl FnMut(&str, &State) + Send + 'static) {
        self.state().on_delete = Some(Box::new(observer));
    }
}

/// As S3 encodes keys in events and listings.
fn form_encode(key: &str) -> String {
    const ENCODED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b' ');
    utf8_percent_encode(key, ENCODED).to_string().replace(' ', "+")
}

/// S3's own notification of a new object.
pub fn event(bucket: &str, key: &str, stored: &Stored) -> String {
    let object = json!({
        "key": form_encode(key),
        "size": stored.content.len(),
        "eTag": stored.etag,
        "versionId": stored.version,
        "sequencer": format!("{:018X}", stored.sequence),
    });
    let record = json!({
        "eventVersion": "2.5",
        "eventSource": "aws:s3",
        "awsRegion": REGION,
        "eventTime": "2026-01-02T03:04:05.678Z",
        "eventName": "ObjectCreated:Put",
        "s3": {"s3SchemaVersion": "1.0", "bucket": {"name": bucket}, "object": object},
    });
    json!({"Records": [record]}).to_string()
}

pub fn in_sns_envelope(message: &str) -> String {
    json!({"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:123456789012:events", "Message": message}).to_string()
}
