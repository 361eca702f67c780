//! One schedule of faults over a pipeline and its neighbour. Any 52 seeds in a row cover every pair
//! of a source and a first output. The other choices are random.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::faults::{DEADLOCK_TIMEOUT, fault, wait_for};
use super::history::History;
use crate::data::{gzip, id_of, ndjson, record};
use crate::kafka::Kafka;
use crate::outputs::{KINDS, Kind, Output, ServerFaults};
use crate::process::{Running, Signal, Workspace};
use crate::simulator::{Fault, Simulator};
use crate::syncs;

/// Values for `concurrency` and `memory`. The first pair is the smallest that penstock allows.
const POOLS: [(usize, &str); 3] = [(4, "4MiB"), (12, "8MiB"), (256, "512MiB")];
const GROUPS: usize = 3;
const STOP_SECONDS: u64 = 3;
/// Extra time for a stop, since a busy machine can delay the exit.
const STOP_SLACK: Duration = Duration::from_secs(2);
const NEIGHBOUR_RECORDS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Queue,
    Fifo,
    /// Each message names two keys, and a reload changes the bucket that they are read from.
    Classified,
    Checkpointed,
}

struct Schedule {
    random: Rng,
    simulator: Simulator,
    workspace: Workspace,
    source: Source,
    history: Arc<History>,
    server_faults: Arc<ServerFaults>,
    /// Each message's body, and the ids that must be settled before it is deleted.
    messages: Vec<(String, Range<usize>)>,
    sent: usize,
    records_each: usize,
    slots: usize,
    /// The configuration file, with BUCKET and POISON still to be filled in.
    config: String,
    /// The id on which the plugin panics.
    poison: usize,
}

/// The error says which promise was broken.
pub fn run(seed: u64) -> Result<(), String> {
    let source =
        [Source::Queue, Source::Fifo, Source::Classified, Source::Checkpointed][seed as usize % 4];
    let first = KINDS[seed as usize / 4 % KINDS.len()];
    let mut kafka = (first == Kind::Kafka).then(|| Kafka::start("plain")).flatten();
    let first = if first == Kind::Kafka && kafka.is_none() { Kind::Folder } else { first };
    let mut schedule =
        Schedule::new(seed, source, first, kafka.as_ref().map_or("", |kafka| &kafka.brokers));
    let early = schedule.watch_deletes();
    let result = schedule.play(kafka.as_mut());
    let result = early.lock().unwrap().take().map_or(result, Err);
    result.map_err(|broken| format!("{broken} ({source:?} to {first:?})"))
}

impl Schedule {
    fn new(seed: u64, source: Source, first: Kind, brokers: &str) -> Self {
        let (simulator, mut random) = (Simulator::start(seed), Rng::with_seed(seed));
        let (workspace, (slots, memory)) =
            (syncs::watched(simulator.workspace()), POOLS[random.usize(..3)]);
        let is_per_record = matches!(first, Kind::Queue | Kind::FifoQueue);
        // Large objects fill the smallest budget several times over.
        let (count, records_each) = if slots == 4 && !is_per_record {
            (10, 1000)
        } else {
            (random.usize(10..30), if is_per_record { 3 } else { 20 })
        };
        let (mut objects, mut messages) = (HashMap::new(), Vec::new());
        let mut put = |bucket: &str, key: String, number: usize| {
            let ids = number * records_each..(number + 1) * records_each;
            let stored =
                simulator.bucket(bucket, |bucket| bucket.put(&key, gzip(ndjson(ids.clone()))));
            objects.insert(format!("s3://{bucket}/{key}"), ids.clone());
            (crate::simulator::event(bucket, &key, &stored), ids)
        };
        for number in 0..count {
            if source != Source::Classified {
                messages.push(put("logs", format!("in/{number}"), number));
            } else if number % 2 == 1 {
                // In `logs` the second key is denied, so a message can finish only after the reload
                // to the bucket `other`.
                put("logs", format!("in/{number}"), count + number);
                let start = put("other", format!("in/{number}"), number - 1).1.start;
                let end = put("other", format!("denied/{number}"), number).1.end;
                messages.push((format!("fetch in/{number} denied/{number}"), start..end));
            }
        }
        let (server_faults, all) = (Arc::<ServerFaults>::default(), count * records_each);
        let second = [None, Some(Kind::Http), Some(Kind::Http), Some(Kind::S3), Some(Kind::Folder)]
            [random.usize(..5)];
        let kinds = [("first", Some(first)), ("second", second)].into_iter();
        let outputs: Vec<_> = kinds
            .filter_map(|(name, kind)| {
                Some(Output::new(
                    name,
                    kind?,
                    &simulator,
                    &workspace,
                    brokers,
                    &server_faults,
                    random.usize(..all),
                ))
            })
            .collect();
        let from = match source {
            Source::Checkpointed => format!(
                "from = 's3://logs/in/'\ncheckpoint = '{}'",
                ["done", "s3://logs/done/"][random.usize(..2)]
            ),
            Source::Fifo => "from = 'sqs://events.fifo'".into(),
            _ => "from = 'sqs://events'".into(),
        };
        let (linger, deadline) = (random.u32(..300), ["300ms", "300ms", "2m"][random.usize(..3)]);
        let mut config = format!(
            r#"host = {{ concurrency = {slots}, memory = "{memory}", stop_timeout = {STOP_SECONDS} }}
            pipelines.neighbour = {{ from = "sqs://neighbour", to = "neighbour", bodies = true, wait = 0, visibility = 2, linger = 0 }}
            [pipelines.chaos]
            {from}
            dead_letter = "dead"
            linger = "{linger}ms"
            delivery_deadline = "{deadline}"
            wait = 0
            visibility = 2
            plugins = [{{ path = "test-guests/scripted.wasm", config = {{ bucket = "BUCKET", records = {{ '"id":POISON,' = "panic" }} }} }}]"#
        );
        config.extend(
            outputs.iter().map(|output| format!("\n[[pipelines.chaos.outputs]]\n{}", output.keys)),
        );
        simulator.queue("events.fifo", |_| ());
        simulator.queue("neighbour", |queue| {
            (0..NEIGHBOUR_RECORDS).for_each(|id| queue.send(&record(id), None))
        });
        workspace.write("stdout", "");
        let (history, poison) = (
            Arc::new(History { root: workspace.path(""), outputs, objects }),
            random.usize(..2 * all),
        );
        Self {
            random,
            simulator,
            workspace,
            source,
            history,
            server_faults,
            messages,
            sent: 0,
            records_each,
            slots,
            config,
            poison,
        }
    }

    /// The returned slot gets an error if a message is deleted before its records are durable.
    fn watch_deletes(&self) -> Arc<Mutex<Option<String>>> {
        let (early, history, messages) =
            (Arc::new(Mutex::new(None)), self.history.clone(), self.messages.clone());
        let found = early.clone();
        self.simulator.on_delete_with_state(move |body, state| {
            let Some((_, ids)) = messages.iter().find(|(known, _)| known == body) else { return };
            if let Some(unsettled) = history.unsettled(state, ids.clone()) {
                found
                    .lock()
                    .unwrap()
                    .get_or_insert(format!("a message was deleted before its commit: {unsettled}"));
            }
        });
        early
    }

    fn configure(&self, bucket: &str, poison: usize) {
        self.workspace.write(
            "next",
            self.config.replace("BUCKET", bucket).replace("POISON", &poison.to_string()),
        );
        std::fs::rename(self.workspace.path("next"), self.workspace.path("config")).unwrap();
    }

    /// Calls of the operation `hanging` get no answer.
    fn set_faults(&self, chance: f64, hanging: Option<&'static str>) {
        self.simulator.set_faults(move |call, state| {
            match call.resource.starts_with("logs/denied/") {
                true => Some(Fault::Error(403, "AccessDenied")),
                false if hanging == Some(&call.operation) => Some(Fault::Delay(DEADLOCK_TIMEOUT)),
                false => (state.random.f64() < chance).then(|| fault(call, &mut state.random)),
            }
        });
    }

    fn queue(&self) -> &'static str {
        if self.source == Source::Fifo { "events.fifo" } else { "events" }
    }

    fn send(&self, number: usize) {
        let group = (self.source == Source::Fifo).then(|| (number % GROUPS).to_string());
        if self.source != Source::Checkpointed {
            self.simulator.queue(self.queue(), |queue| {
                queue.send(&self.messages[number].0, group.as_deref())
            });
        }
    }

    fn send_more(&mut self, count: usize) {
        let end = self.messages.len().min(self.sent + count);
        (std::mem::replace(&mut self.sent, end)..end).for_each(|number| self.send(number));
    }

    fn expire_leases(&self) {
        [self.queue(), "neighbour"]
            .iter()
            .for_each(|name| self.simulator.queue(name, |queue| queue.expire_all()));
    }

    /// Every run appends to one file, from which a standard-output sink is read back.
    fn spawn(&self, command: &str) -> Running {
        let stdout = File::options().append(true).open(self.workspace.path("stdout")).unwrap();
        self.workspace.start_with(command, |command| command.stdout(stdout))
    }

    /// Returns once penstock has made a call, since by then it handles signals.
    fn start(&self, command: &str) -> Result<Running, String> {
        let first_call = self.simulator.state().calls.len();
        let mut running = self.spawn(command);
        wait_for(&mut running, |running| {
            self.simulator.state().calls.len() > first_call || running.has_ended()
        })?;
        Ok(running)
    }

    fn end(
        &self,
        mut running: Running,
        signal: Option<Signal>,
    ) -> Result<(Option<i32>, String), String> {
        if let Some(signal) = signal.filter(|_| !running.has_ended()) {
            running.signal(signal);
        }
        let signalled_at = Instant::now();
        wait_for(&mut running, Running::has_ended)?;
        let (time, finished) = (signalled_at.elapsed(), running.wait());
        // The summary is missing if the process had to end itself by force.
        let was_forced = finished.status == Some(1)
            && finished.summary.is_null()
            && time > Duration::from_secs(STOP_SECONDS + 1);
        if signal == Some(Signal::TERM)
            && (was_forced || time > Duration::from_secs(STOP_SECONDS) + STOP_SLACK)
        {
            return Err(format!(
                "a stop has missed its deadline, and took {time:.1?}:\n{}",
                finished.stderr
            ));
        }
        // Lets its delayed calls finish, so that they are not counted against the next process.
        std::thread::sleep(Duration::from_millis(350));
        Ok((finished.status, finished.stderr))
    }

    fn run_to_success(&self, command: &str) -> Result<(), String> {
        succeeded(self.end(self.spawn(command), None)?).map_err(|why| format!("`{command}`: {why}"))
    }

    fn play(&mut self, kafka: Option<&mut Kafka>) -> Result<(), String> {
        self.configure("logs", self.poison);
        let chance = self.random.f64() * 0.3;
        self.simulator.state().latency = Duration::from_millis(self.random.u64(..10));
        for _ in 0..self.random.usize(1..3) {
            self.set_faults(chance, None);
            self.run_with_faults()?;
        }
        self.set_faults(chance, None);
        self.recover()?;
        self.check_history()?;
        self.check_replay(kafka)
    }

    /// Runs penstock once under faults, and ends it with SIGTERM or SIGKILL.
    fn run_with_faults(&mut self) -> Result<(), String> {
        let mut running = self.start("run --config config")?;
        for _ in 0..self.random.usize(2..10) {
            let count = self.random.usize(..5);
            self.send_more(count);
            std::thread::sleep(Duration::from_millis(self.random.u64(..300)));
            match self.random.u8(..12) {
                0 | 1 => self.expire_leases(),
                2 | 3 if self.sent > 0 => {
                    let repeated = self.random.usize(..self.sent);
                    self.send(repeated);
                }
                4 | 5 if !running.has_ended() => running.signal(Signal::HUP),
                6 => running.limit_file_size(self.random.u64(..4000)),
                7 | 8 => drop(self.server_faults.is_down.fetch_not(Ordering::Relaxed)),
                _ => {}
            }
        }
        let hanging = [
            "PutObject",
            "DeleteMessageBatch",
            "ChangeMessageVisibilityBatch",
            "ReceiveMessage",
            "GetObject",
        ];
        if let Some(operation) = hanging.get(self.random.usize(..8)) {
            self.set_faults(0.0, Some(operation));
            self.send_more(2);
            std::thread::sleep(Duration::from_millis(300));
        }
        let signal = if self.random.u8(..3) > 0 { Signal::TERM } else { Signal::KILL };
        let result = self.end(running, Some(signal)).map(drop);
        self.server_faults.is_down.store(false, Ordering::Relaxed);
        result
    }

    /// Ends the faults while penstock runs. It must then deliver everything without a restart.
    fn recover(&mut self) -> Result<(), String> {
        self.send_more(usize::MAX / 2);
        self.expire_leases();
        self.server_faults.is_down.store(true, Ordering::Relaxed);
        let (calls, mut running) =
            (self.simulator.calls("GetObject").len(), self.start("run --config config")?);
        let is_busy = || self.simulator.calls("GetObject").len() > calls + 2;
        let start = Instant::now();
        wait_for(&mut running, |_| is_busy() || start.elapsed() > Duration::from_secs(20))?;
        std::thread::sleep(Duration::from_secs(2));
        self.server_faults.is_down.store(false, Ordering::Relaxed);
        self.set_faults(0.0, None);
        self.configure("other", self.poison);
        running.signal(Signal::HUP);
        if self.source == Source::Checkpointed {
            // This run has an end, so an outage or the stop may leave it incomplete.
            self.end(running, Some(Signal::TERM))?;
            self.expire_leases();
            self.run_to_success("run --config config --until-drained")?;
            let fetches = || {
                self.simulator
                    .calls("GetObject")
                    .iter()
                    .filter(|call| call.resource.starts_with("logs/in/"))
                    .count()
            };
            let before = fetches();
            self.run_to_success("run --config config --until-drained")?;
            return if fetches() == before {
                Ok(())
            } else {
                Err("it fetched objects that the checkpoint had as done".into())
            };
        }
        let mut expired_at = Instant::now();
        wait_for(&mut running, |_| {
            // Saves waiting for the redelivery delays.
            if expired_at.elapsed() > Duration::from_secs(5) {
                expired_at = Instant::now();
                self.expire_leases();
            }
            [self.queue(), "neighbour"]
                .iter()
                .all(|name| self.simulator.queue(name, |queue| queue.counts()) == (0, 0))
        })?;
        succeeded(self.end(running, Some(Signal::TERM))?)
    }

    fn all_ids(&self) -> Range<usize> {
        0..self.messages.last().map_or(0, |(_, ids)| ids.end)
    }

    fn check_history(&self) -> Result<(), String> {
        let (state, slots) = (self.simulator.state(), self.slots);
        let lost = self
            .history
            .unsettled(&state, self.all_ids())
            .map(|unsettled| format!("at the end, {unsettled}"));
        let order_violation = (self.source == Source::Fifo)
            .then(|| self.history.order_violation(&state, |id| id / self.records_each % GROUPS));
        let busiest = state.calls.iter().map(|call| call.all_in_flight).max().unwrap_or(0);
        let overrun = (busiest > slots)
            .then(|| format!("{busiest} calls were in flight on a pool of {slots}"));
        let neighbours: BTreeSet<_> =
            self.workspace.lines("neighbour").iter().filter_map(|line| id_of(line)).collect();
        let starved = (neighbours.len() != NEIGHBOUR_RECORDS)
            .then(|| "the neighbour has lost a record".into());
        lost.or(order_violation.flatten()).or(overrun).or(starved).map_or(Ok(()), Err)
    }

    /// Once the plugin and the server accept every record, a replay must complete each output, and
    /// a second replay must add nothing.
    fn check_replay(&self, kafka: Option<&mut Kafka>) -> Result<(), String> {
        self.configure("other", usize::MAX);
        self.server_faults.accepts_all.store(true, Ordering::Relaxed);
        let replay = || {
            self.run_to_success("replay --config config --pipeline chaos")?;
            let state = self.simulator.state();
            Ok::<Vec<_>, String>(
                self.history
                    .outputs
                    .iter()
                    .map(|output| output.ids(&self.history.root, &state))
                    .collect(),
            )
        };
        let stored = replay()?;
        if replay()? != stored {
            return Err("a second replay has sent records again".into());
        }
        let mut in_kafka = kafka.map(|kafka| {
            kafka.consume("out").iter().filter_map(|message| id_of(message[0].as_str()?)).collect()
        });
        for (output, ids) in self.history.outputs.iter().zip(stored) {
            let all = ids.or_else(|| in_kafka.take()).unwrap_or_default();
            let ids = BTreeSet::from_iter(all.iter().copied());
            if matches!(output.kind, Kind::OpenSearch | Kind::Iceberg) && ids.len() < all.len() {
                return Err(format!("the {} output has a record twice", output.name));
            }
            if let Some(id) = self.all_ids().find(|id| !ids.contains(id)) {
                return Err(format!(
                    "after the replay, record {id} is not at the {} output",
                    output.name
                ));
            }
        }
        Ok(())
    }
}

/// For a process that ends after the faults have ended.
fn succeeded((status, stderr): (Option<i32>, String)) -> Result<(), String> {
    match status {
        Some(0) => Ok(()),
        _ => Err(format!("it ends with {status:?} though the faults have ended:\n{stderr}")),
    }
}
