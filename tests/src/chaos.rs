//! One seeded schedule of faults over a whole pipeline, and the check of its history.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::data::{gzip, ids, lines_in, lines_of, ndjson};
use crate::process::{Running, Signal, Workspace};
use crate::simulator::{Bucket, Call, Fault, Simulator};

const RECORDS_EACH: usize = 20;
const DEADLOCK: Duration = Duration::from_secs(120);
/// The sizes of the pool, the first being the smallest there is.
const POOLS: [(usize, &str); 3] = [(4, "4MiB"), (12, "8MiB"), (256, "512MiB")];

fn fault(call: &Call, random: &mut Rng) -> Fault {
    let pause = Duration::from_millis(random.u64(..300));
    match (call.operation.as_str(), random.u8(..6)) {
        ("GetObject", 0) => Fault::CutBody(random.usize(..400)),
        ("GetObject", 1) => Fault::SlowBody(pause),
        ("DeleteMessageBatch" | "ChangeMessageVisibilityBatch", 0 | 1) => {
            Fault::FailEntries { chance: 0.5, code: "InternalError", sender_fault: false }
        }
        (_, 2) => Fault::LoseReply,
        // It reorders replies too.
        (_, 3) => Fault::Delay(pause),
        (_, 4) => Fault::Error(503, "SlowDown"),
        _ => Fault::Error(500, "InternalError"),
    }
}

/// The ids that are at the sink or in a dead letter. A torn file panics.
fn settled(folder: &Path, buckets: &HashMap<String, Bucket>) -> BTreeSet<usize> {
    let mut lines = lines_in(&folder.join("out"));
    lines.extend(buckets["logs"].under("out/").iter().flat_map(|(_, file)| lines_of(file)));
    let text = |letter: &String| {
        serde_json::from_str::<Value>(letter).ok()?["text"].as_str().map(String::from)
    };
    lines.extend(lines_in(&folder.join("dead")).iter().filter_map(text));
    ids(&lines).into_iter().collect()
}

/// The error says which promise was broken. `binary` stands in for the usual one.
pub fn run(seed: u64, binary: Option<PathBuf>) -> Result<(), String> {
    let (simulator, mut random) = (Simulator::start(seed), Rng::with_seed(seed));
    let mut workspace = simulator.workspace();
    workspace.binary = binary.unwrap_or(workspace.binary);
    let (objects, (slots, memory)) = (random.usize(10..40), POOLS[random.usize(..3)]);
    let events: Vec<_> = (0..objects)
        .map(|object| {
            simulator.put(
                &object.to_string(),
                gzip(ndjson(object * RECORDS_EACH..(object + 1) * RECORDS_EACH)),
            )
        })
        .collect();
    let (to, linger, poison) = (
        ["out", "s3://logs/out/"][random.usize(..2)],
        random.u32(..300),
        random.usize(..2 * objects * RECORDS_EACH),
    );
    workspace.write("config", format!(r#"
        host = {{ concurrency = {slots}, memory = "{memory}" }}
        [pipelines.chaos]
        from = "sqs://events"
        to = "{to}"
        dead_letter = "dead"
        linger = "{linger}ms"
        wait = 0
        visibility = 2
        plugins = [{{ path = "test-guests/scripted.wasm", config.records = {{ '"id":{poison},' = "panic" }} }}]"#));

    let (early, folder) = (Arc::new(Mutex::new(None)), workspace.path(""));
    let (found, known) = (early.clone(), events.clone());
    simulator.on_delete_with_buckets(move |body, buckets| {
        let (object, settled) =
            (known.iter().position(|event| event == body).unwrap(), settled(&folder, buckets));
        if !(object * RECORDS_EACH..(object + 1) * RECORDS_EACH).all(|id| settled.contains(&id)) {
            *found.lock().unwrap() =
                Some(format!("the message of object {object} was deleted before its commit"));
        }
    });
    let chance = random.f64() * 0.3;
    simulator.state().latency = Duration::from_millis(random.u64(..10));
    simulator.set_faults(move |call, state| {
        (state.random.f64() < chance).then(|| fault(call, &mut state.random))
    });

    let mut unsent = events.iter();
    for _ in 0..random.usize(1..4) {
        let first_call = simulator.state().calls.len();
        let mut running = workspace.start("run --config config");
        await_that(&mut running, |_| simulator.state().calls.len() > first_call)?;
        for _ in 0..random.usize(2..10) {
            unsent.by_ref().take(random.usize(..8)).for_each(|event| simulator.send(event));
            std::thread::sleep(Duration::from_millis(random.u64(..200)));
            match random.u8(..10) {
                0 | 1 => simulator.queue("events", |queue| queue.expire_all()),
                2 | 3 => simulator.send(&events[random.usize(..objects)]),
                4 | 5 if !running.has_ended() => running.signal(Signal::HUP),
                6 => running.limit_file_size(random.u64(..4000)),
                _ => {}
            }
        }
        if !running.has_ended() {
            running.signal(if random.bool() { Signal::TERM } else { Signal::KILL });
        }
        await_that(&mut running, Running::has_ended)?;
        running.wait();
        // The calls of a killed process are not the next one's.
        std::thread::sleep(Duration::from_millis(350));
    }
    unsent.for_each(|event| simulator.send(event));
    finish(&simulator, &workspace)?;

    let state = simulator.state();
    let (busiest, settled) = (
        state.calls.iter().map(|call| call.all_in_flight).max().unwrap_or(0),
        settled(&workspace.path(""), &state.buckets),
    );
    let lost = (0..objects * RECORDS_EACH)
        .find(|id| !settled.contains(id))
        .map(|id| format!("record {id} is lost"));
    let overrun =
        (busiest > slots).then(|| format!("{busiest} calls were in flight on a pool of {slots}"));
    early.lock().unwrap().take().or(lost).or(overrun).map_or(Ok(()), Err)
}

/// The faults go on through the first try.
fn finish(simulator: &Simulator, workspace: &Workspace) -> Result<(), String> {
    for _ in 0..3 {
        simulator.queue("events", |queue| queue.expire_all());
        let mut running = workspace.start("run --config config --until-drained");
        await_that(&mut running, Running::has_ended)?;
        running.wait();
        simulator.heal();
        if simulator.left() == (0, 0) {
            return Ok(());
        }
    }
    Err(format!("{:?} messages are left after the faults have ended", simulator.left()))
}

fn await_that(
    running: &mut Running,
    condition: impl Fn(&mut Running) -> bool,
) -> Result<(), String> {
    let start = Instant::now();
    while !condition(running) {
        if start.elapsed() > DEADLOCK {
            return Err(format!("it hangs:\n{}", running.stderr()));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
