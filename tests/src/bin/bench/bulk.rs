//! Gigabytes of NDJSON: beside inflating alone, beside a Python worker, and beside one GET.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use penstock_tests::data::{files, ndjson};
use penstock_tests::process::Workspace;
use penstock_tests::servers::{config, tool};
use penstock_tests::simulator::Simulator;

use crate::small::seconds_on;
use crate::{Outcome, in_turns, peer, timed};

const OBJECTS: usize = 128;
/// They make 16 MiB.
const RECORDS_EACH: usize = 92_000;
const MIB: f64 = (1 << 20) as f64;

/// The same for any order of the same lines.
pub fn checksum(text: &[u8]) -> u64 {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.fold(0, |sum, line| sum.wrapping_add(murmur2::murmur64a(line, 0)))
}

struct Objects {
    plain: Vec<u8>,
    packed: Bytes,
}

impl Objects {
    fn new() -> Self {
        let (plain, mut encoder) = (
            ndjson(0..RECORDS_EACH),
            flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()),
        );
        encoder.write_all(&plain).unwrap();
        Self { plain, packed: encoder.finish().unwrap().into() }
    }

    /// MiB a second. `work` returns its seconds, and must leave `expected` for each object in `out`.
    fn measure(&self, expected: &[u8], work: impl FnOnce(&Workspace, &Simulator) -> f64) -> f64 {
        let simulator = Simulator::start(1);
        simulator.queue("events", |queue| queue.visibility *= 100);
        (0..OBJECTS)
            .for_each(|object| simulator.announce(&format!("{object}.gz"), self.packed.clone()));
        let workspace = simulator.workspace();
        std::fs::create_dir(workspace.path("out")).unwrap();
        let rate = (OBJECTS * self.plain.len()) as f64 / MIB / work(&workspace, &simulator);
        let sum = files(&workspace.path("out"))
            .iter()
            .fold(0_u64, |sum, file| sum.wrapping_add(checksum(&std::fs::read(file).unwrap())));
        assert_eq!(sum, checksum(expected).wrapping_mul(OBJECTS as u64));
        rate
    }
}

fn through(plugin: &str) -> impl FnOnce(&Workspace, &Simulator) -> f64 {
    move |workspace, simulator| {
        workspace
            .run(&format!("run --from sqs://events --to out --until-drained --wait 0 {plugin}"))
            .exits(0);
        seconds_on(simulator)
    }
}

/// On every core. Where fresh pages are slow to get, it is quicker to reuse those of the page cache.
fn inflate_alone(packed: &[u8], drops_cache: bool) -> impl FnOnce(&Workspace, &Simulator) -> f64 {
    move |workspace, _| {
        let next = AtomicUsize::new(0);
        let work = || {
            while let object @ ..OBJECTS = next.fetch_add(1, Ordering::Relaxed) {
                let file = File::create(workspace.path(format!("out/{object}"))).unwrap();
                let (mut decoder, mut buffer) =
                    (flate2::bufread::GzDecoder::new(packed), vec![0; 256 << 10]);
                while let count @ 1.. = decoder.read(&mut buffer).unwrap() {
                    (&file).write_all(&buffer[..count]).unwrap();
                }
                file.sync_all().unwrap();
                if drops_cache {
                    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
                }
            }
        };
        let cores = std::thread::available_parallelism().unwrap().get();
        timed(|| std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))))).1
    }
}

fn print(names: &[&str], rates: &[f64]) {
    println!("| Worker | MiB a second |\n|---|---|");
    names.iter().zip(rates).for_each(|(name, rate)| println!("| {name} | {rate:.0} |"));
}

pub fn inflate() -> Vec<Outcome> {
    let (objects, keep) = (Objects::new(), "--plugin test-guests/keep.wasm");
    let rates @ [plain, alone, ours, _] = in_turns(3, || {
        [
            objects.measure(&objects.plain, inflate_alone(&objects.packed, false)),
            objects.measure(&objects.plain, inflate_alone(&objects.packed, true)),
            objects.measure(&objects.plain, through(keep)),
            objects.measure(&objects.plain, through(&format!("{keep} --format text"))),
        ]
    });
    let names = [
        "Inflating and writing alone",
        "The same, dropping written files from the page cache",
        "penstock",
        "penstock with `--format text`, which checks no JSON",
    ];
    print(&names, &rates);
    vec![Outcome::at_least(
        "inflate: rate, over inflating and writing alone",
        ours / alone.max(plain),
        0.7,
    )]
}

pub fn redact() -> Vec<Outcome> {
    let objects = Objects::new();
    let redacted = |line: &str| {
        let (before, rest) = line.split_once("203.0.113.").unwrap();
        format!("{before}[REDACTED]{}\n", rest.trim_start_matches(char::is_numeric))
    };
    let expected: String = String::from_utf8_lossy(&objects.plain).lines().map(redacted).collect();
    let python = |workspace: &Workspace, simulator: &Simulator| {
        let mut python = workspace.program(tool("peers/bin/python").unwrap());
        python
            .env("AWS_DEFAULT_REGION", "us-east-1")
            .arg(peer("worker.py"))
            .args([&simulator.queue_url("events"), "out"]);
        assert!(python.status().unwrap().success());
        seconds_on(simulator)
    };
    let redact = r#"--plugin guests/redact.wasm --plugin-config '{"fields":["ip"]}'"#;
    let rates @ [ours, theirs] = in_turns(3, || {
        [
            objects.measure(expected.as_bytes(), through(redact)),
            objects.measure(expected.as_bytes(), python),
        ]
    });
    print(&["penstock", "Python"], &rates);
    vec![Outcome::at_least("redact: rate, over a Python worker's", ours / theirs, 3.0)]
}

pub fn ranges() -> Vec<Outcome> {
    let (simulator, block) = (Simulator::start(1), ndjson(0..5000));
    let object = Bytes::from(block.repeat((1_usize << 30).div_ceil(block.len())));
    simulator.put("large", object.clone());
    simulator.state().bytes_per_second = Some(50e6);
    let get = async {
        let config = aws_sdk_s3::config::Builder::from(&config(&simulator.endpoint).await)
            .force_path_style(true)
            .build();
        let (mut body, mut bytes) = (
            aws_sdk_s3::Client::from_conf(config)
                .get_object()
                .bucket("logs")
                .key("large")
                .send()
                .await
                .unwrap()
                .body,
            0,
        );
        while let Some(chunk) = body.try_next().await.unwrap() {
            bytes += chunk.len();
        }
        assert_eq!(bytes, object.len());
    };
    let ((), plain) = timed(|| tokio::runtime::Runtime::new().unwrap().block_on(get));
    let (rss, ours) = timed(|| {
        let mut running = simulator
            .workspace()
            .start_with("run --from s3://logs/large", |command| command.stdout(Stdio::piped()));
        let (mut pipe, mut read) = (running.child.stdout.take().unwrap(), vec![0; block.len()]);
        let rss = std::thread::scope(|scope| {
            scope.spawn(|| {
                object.chunks(block.len()).for_each(|expected| {
                    assert!(pipe.read_exact(&mut read).is_ok() && read == expected)
                })
            });
            running.peak_rss()
        });
        running.wait().exits(0);
        rss >> 20
    });
    let [plain_rate, our_rate] = [plain, ours].map(|seconds| object.len() as f64 / 1e6 / seconds);
    println!(
        "| Reader | MB a second |\n|---|---|\n| One GET | {plain_rate:.0} |\n| penstock, with a peak RSS of {rss} MiB | {our_rate:.0} |"
    );
    assert!(rss < 512);
    vec![Outcome::at_least("ranges: rate, over one GET's", plain / ours, 4.0)]
}
