//! A plugin with every hook, which does whatever its configuration says, good or bad.

use std::collections::HashMap;

use penstock_guest::{
    ClassifyFailure, ClassifyMessage, Drain, DrainDecision, DrainEvent, DrainSnapshot, DrainStep,
    Failure, FailureClass, Message, MessageAction, Object, Output, Queue, ReceivePlan, Record,
    Reject, Transform, Verdict,
};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scripted {
    /// Maps a text to the action for the records that contain it.
    records: HashMap<String, Action>,
    /// Maps an error code to `retry`, `reject` or `fatal`. Any other value panics.
    failures: HashMap<String, String>,
    /// The bucket for messages such as `fetch KEY`. Without it, no message is classified.
    bucket: Option<String>,
    drain: Option<DrainPolicy>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Drop,
    Reject,
    Twice,
    Copies(usize),
    Append(String),
    Prefix(String),
    Route(String),
    /// Replaces the record with its origin, key and route.
    Describe,
    Panic,
    Loop,
    Sleep,
    /// Allocates 1 GiB.
    Hog,
    /// Emits a record of 8 MiB.
    Flood,
    /// Overflows the stack.
    Recurse,
    /// Logs 5,000 warnings.
    Chatter,
    /// Writes to standard output and standard error.
    Print,
    /// Keeps this many MiB for this many milliseconds.
    Hold(usize, u64),
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum DrainPolicy {
    /// Starts no receive until all in flight have returned.
    Waves,
    /// Asks for far more than the settings allow, and ends after this many messages.
    Greedy(u64),
    /// Asks for short polls without pause.
    Restless,
    Panic,
}

fn recurse(depth: u64) -> u64 {
    if std::hint::black_box(true) { std::hint::black_box(recurse(depth + 1)) + 1 } else { depth }
}

impl Transform for Scripted {
    fn transform(&mut self, record: &Record<'_>, output: &mut Output) -> Result<Verdict, Reject> {
        let text = record.text()?;
        let Some((_, action)) = self.records.iter().find(|(wanted, _)| text.contains(*wanted))
        else {
            return Ok(Verdict::Keep);
        };
        match action {
            Action::Drop => return Ok(Verdict::Drop),
            Action::Reject => return Err(Reject::new("the script says so")),
            Action::Twice => drop(output.emit(text)),
            Action::Copies(count) => (1..*count).for_each(|_| _ = output.emit(text)),
            Action::Append(suffix) => return Ok(output.emit(format!("{text}{suffix}"))),
            Action::Prefix(prefix) => drop(output.replace(0..0, prefix)),
            Action::Route(route) => drop(output.route(route)),
            Action::Describe => {
                let (origin, key) = (record.origin(), record.key().map(String::from_utf8_lossy));
                let (source, format, index) = (&origin.source, &origin.format, record.index());
                return Ok(output.emit(format!(
                    "{source} {format} {index} {:?} {key:?} {:?}",
                    origin.version,
                    record.route()
                )));
            }
            Action::Panic => panic!("the script says so"),
            Action::Loop => loop {
                std::hint::black_box(text);
            },
            Action::Sleep => std::thread::sleep(std::time::Duration::from_secs(3600)),
            Action::Hog => drop(std::hint::black_box(vec![1_u8; 1 << 30])),
            Action::Recurse => return Ok(output.emit(recurse(0).to_string())),
            Action::Chatter => (0..5000).for_each(penstock_guest::log::warn),
            Action::Print => {
                println!("out {text}");
                eprint!("err {text}");
            }
            Action::Hold(mebibytes, millis) => {
                let held = std::hint::black_box(vec![1_u8; mebibytes << 20]);
                std::thread::sleep(std::time::Duration::from_millis(*millis));
                drop(held);
            }
            Action::Flood => drop(output.emit(vec![b'x'; 8 << 20])),
        }
        Ok(Verdict::Keep)
    }
}

impl ClassifyFailure for Scripted {
    fn classify_failure(&mut self, failure: &Failure) -> Option<FailureClass> {
        Some(match self.failures.get(failure.code.as_ref()?)?.as_str() {
            "retry" => FailureClass::Retry,
            "reject" => FailureClass::Reject,
            "fatal" => FailureClass::Fatal,
            other => panic!("no class {other}"),
        })
    }
}

impl ClassifyMessage for Scripted {
    fn classify_message(&mut self, message: &Message) -> MessageAction {
        let Some(bucket) = &self.bucket else { return MessageAction::NoOpinion };
        match message.body.split_once(' ') {
            Some(("fetch", keys)) => MessageAction::Objects(
                keys.split_whitespace().map(|key| Object::new(bucket, key)).collect(),
            ),
            Some(("record", _)) => MessageAction::Body,
            Some(("skip", reason)) => MessageAction::Skip(reason.into()),
            Some(("panic", _)) => panic!("the script says so"),
            _ => MessageAction::NoOpinion,
        }
    }
}

impl Drain for Scripted {
    fn drain(
        &mut self,
        _: DrainEvent,
        _: &Queue,
        _: &[u8],
        snapshot: &DrainSnapshot,
    ) -> Option<DrainDecision> {
        let receive = |in_flight| {
            DrainStep::Receive(ReceivePlan {
                in_flight,
                wait_seconds: snapshot.settings.wait_seconds,
            })
        };
        let step = match *self.drain.as_ref()? {
            DrainPolicy::Waves if snapshot.empties > 0 => return None,
            DrainPolicy::Waves if snapshot.in_flight > 0 => DrainStep::Pause(60_000),
            DrainPolicy::Waves => receive(snapshot.settings.parallelism),
            DrainPolicy::Greedy(enough) if snapshot.total_messages >= enough => {
                DrainStep::End("enough".into())
            }
            DrainPolicy::Greedy(_) => receive(u32::MAX),
            DrainPolicy::Restless => {
                DrainStep::Receive(ReceivePlan { in_flight: u32::MAX, wait_seconds: 0 })
            }
            DrainPolicy::Panic => panic!("the script says so"),
        };
        Some(step.into())
    }
}

penstock_guest::export!(Scripted: Transform, ClassifyFailure, ClassifyMessage, Drain);
