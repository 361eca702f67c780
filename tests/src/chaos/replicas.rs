//! One schedule in which three replicas load one Iceberg table. Even seeds use Glue, and odd ones a
//! REST catalog.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::faults::{fault, wait_for};
use crate::data::{gzip, ndjson};
use crate::lake::{Catalog, Table};
use crate::process::{Running, Signal, Workspace};
use crate::simulator::Simulator;

const REPLICAS: usize = 3;
const OBJECTS: usize = 16;

struct Schedule {
    random: Rng,
    simulator: Simulator,
    workspace: Workspace,
    table: Table,
    /// The flags that choose the table and its partitions.
    flags: String,
    /// The id that some replicas turn into a dead letter.
    poison: usize,
    messages: Arc<Mutex<Vec<Message>>>,
    records: usize,
}

/// A message's body, and the ids of the records in its object.
type Message = (String, Range<usize>);

/// The error says which promise was broken.
pub fn run(seed: u64) -> Result<(), String> {
    let (simulator, mut random) = (Simulator::start(seed), Rng::with_seed(seed));
    let (workspace, catalog) =
        (simulator.workspace(), [Catalog::Glue, Catalog::Rest][seed as usize % 2]);
    let table = Table::new(catalog, "web", &simulator, &workspace);
    let partitions = ["", "--partition-by status", "--partition-by day(time),bucket(2,id)"];
    let flags = format!("--to {} --create-table {}", table.url, partitions[random.usize(..3)]);
    let (poison, messages) = (random.usize(..400), Arc::default());
    let mut schedule =
        Schedule { random, simulator, workspace, table, flags, poison, messages, records: 0 };
    let early = schedule.watch_deletes();
    let result = schedule.play();
    let result = early.lock().unwrap().take().map_or(result, Err);
    result.map_err(|broken| format!("{broken} ({catalog:?})"))
}

impl Schedule {
    /// The returned slot gets an error if a message is deleted before its rows are committed.
    fn watch_deletes(&self) -> Arc<Mutex<Option<String>>> {
        let early = Arc::new(Mutex::new(None));
        let (found, messages, table) = (early.clone(), self.messages.clone(), self.table.clone());
        let (poison, mut stored) = (self.poison, Vec::new());
        self.simulator.on_delete_with_state(move |body, state| {
            let ids = messages.lock().unwrap().iter().find(|it| it.0 == body).unwrap().1.clone();
            let lacking = |stored: &[usize]| {
                ids.clone().find(|id| *id != poison && stored.binary_search(id).is_err())
            };
            if lacking(&stored).is_some() {
                stored = table.ids(state);
            }
            if let Some(id) = lacking(&stored) {
                let broken = format!("a message was deleted before its commit: record {id}");
                found.lock().unwrap().get_or_insert(broken);
            }
        });
        early
    }

    /// Each process gets its own linger and batch size, so that two split one object differently.
    fn start(&mut self, source: &str) -> Running {
        let (random, flags) = (&mut self.random, &self.flags);
        let pool = ["--concurrency 4 --memory 8MiB", "--concurrency 12", ""][random.usize(..3)];
        let pace = format!(
            "--linger {}ms --batch-size {}KiB --delivery-deadline {}",
            random.u32(..300),
            random.u32(8..64),
            ["300ms", "2m"][random.usize(..2)]
        );
        let config = format!(r#"{{"records":{{"\"id\":{},":"panic"}}}}"#, self.poison);
        let plugin = format!("--plugin test-guests/scripted.wasm --plugin-config '{config}'");
        let plugin = if random.bool() { &plugin } else { "" };
        self.workspace.start(&format!(
            "run {source} {flags} {pool} {pace} {plugin} --dead-letter dead --stop-timeout 2"
        ))
    }

    fn replica(&mut self) -> Running {
        self.start("--from sqs://events --wait 1 --visibility 2")
    }

    /// Stores and announces the next object, or returns false if there is none left. Some objects
    /// overwrite an earlier key; the bucket keeps every version.
    fn announce(&mut self) -> bool {
        let number = self.messages.lock().unwrap().len();
        if number == OBJECTS {
            return false;
        }
        let size = [1, 30, 30, 1500][self.random.usize(..4)];
        let ids = self.records..self.records + size;
        let key = if self.random.u8(..6) == 0 { self.random.usize(..=number) } else { number };
        let body = self.simulator.put(&format!("in/{key}"), gzip(ndjson(ids.clone())));
        self.records = ids.end;
        self.messages.lock().unwrap().push((body.clone(), ids));
        self.simulator.send(&body);
        true
    }

    fn expire_leases(&self) {
        self.simulator.queue("events", |queue| queue.expire_all());
    }

    fn play(&mut self) -> Result<(), String> {
        self.simulator.bucket("logs", |bucket| bucket.is_versioned = true);
        self.simulator.state().latency = Duration::from_millis(self.random.u64(..15));
        let chance = self.random.f64() * 0.15;
        self.simulator.set_faults(move |call, state| {
            let chance = if call.operation == "UpdateTable" { 0.4 } else { chance };
            (state.random.f64() < chance).then(|| fault(call, &mut state.random))
        });
        let mut replicas: Vec<_> = (0..REPLICAS).map(|_| self.replica()).collect();
        let mut backfill = None;
        while self.announce() {
            self.wait_for_a_commit();
            let victim = self.random.usize(..REPLICAS);
            match self.random.u8(..12) {
                0..3 => replicas[victim] = self.replica(),
                3..5 => self.expire_leases(),
                5..8 => {
                    let repeated = self.random.choice(self.messages.lock().unwrap().clone());
                    self.simulator.send(&repeated.unwrap().0);
                }
                8 => backfill = Some(self.start("--from s3://logs/in/")),
                // It keeps its staged files, and resumes after others have committed.
                9 if !replicas[victim].has_ended() => {
                    replicas[victim].signal(Signal::STOP);
                    self.expire_leases();
                    self.wait_for_a_commit();
                    replicas[victim].signal(Signal::CONT);
                }
                _ => {}
            }
        }
        self.simulator.heal();
        self.drain(replicas)?;
        drop(backfill);
        self.check()
    }

    /// Waits at most a second, so that the next fault often hits a commit in progress.
    fn wait_for_a_commit(&mut self) {
        let commits = || self.simulator.calls("UpdateTable").len();
        let (before, start) = (commits(), Instant::now());
        while commits() == before && start.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(5));
        }
        std::thread::sleep(Duration::from_millis(self.random.u64(..30)));
    }

    fn drain(&mut self, mut replicas: Vec<Running>) -> Result<(), String> {
        let mut expired_at = Instant::now();
        wait_for(&mut replicas[0], |_| {
            // Saves waiting for the redelivery delays.
            if expired_at.elapsed() > Duration::from_secs(5) {
                expired_at = Instant::now();
                self.expire_leases();
            }
            self.simulator.left() == (0, 0)
        })?;
        for mut replica in replicas {
            if replica.has_ended() {
                return Err(format!("a replica has given up:\n{}", replica.stderr()));
            }
            replica.stop(Signal::KILL);
        }
        Ok(())
    }

    /// A replay must complete the table, and a last backfill must add nothing to it.
    fn check(&self) -> Result<(), String> {
        let has_letters = !self.workspace.lines("dead").is_empty();
        let replay = has_letters.then_some("run --from dead --format dead-letter");
        for command in replay.into_iter().chain(["run --from s3://logs/in/"]) {
            let run = self.workspace.run(&format!("{command} {}", self.flags));
            let ids = self.table.ids(&self.simulator.state());
            if run.status != Some(0) {
                return Err(format!("`{command}` ends with {:?}:\n{}", run.status, run.stderr));
            } else if let Some([id, _]) = ids.array_windows().find(|[a, b]| a == b) {
                return Err(format!("after `{command}`, the table has record {id} twice"));
            } else if ids.len() != self.records {
                return Err(format!("after `{command}`, it has {} of {}", ids.len(), self.records));
            }
        }
        self.table.assert_each_once(&self.simulator, self.records);
        Ok(())
    }
}
