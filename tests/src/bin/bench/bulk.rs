//! Gigabytes of gzip NDJSON, passed through or redacted, beside inflating alone and a Python worker.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use penstock_tests::data::usual_gzip;
use penstock_tests::process::Workspace;
use penstock_tests::servers::tool;
use penstock_tests::simulator::Simulator;

use crate::clock::{draining, timed};
use crate::report::Report;
use crate::workload::{self, REDACT, checksum, checksum_of_output, redacted};
use crate::{cores, peer};

const OBJECTS: usize = 128;

/// The seconds that `work` returns. It must leave `expected` in `out` for each object.
fn measure(
    packed: &Bytes,
    expected: &[u8],
    work: impl FnOnce(&Workspace, &Simulator) -> f64,
) -> f64 {
    let simulator = Simulator::start(1);
    (0..OBJECTS).for_each(|object| simulator.announce(&format!("{object}.gz"), packed.clone()));
    let workspace = simulator.workspace();
    std::fs::create_dir(workspace.path("out")).unwrap();
    let seconds = work(&workspace, &simulator);
    assert_eq!(checksum_of_output(&workspace), checksum(expected).wrapping_mul(OBJECTS as u64));
    seconds
}

fn penstock(flags: &str) -> impl FnOnce(&Workspace, &Simulator) -> f64 {
    let command = format!("run --from sqs://events --to out {flags}");
    move |workspace, simulator| draining(simulator, || workspace.start(&command))
}

fn python(workspace: &Workspace, simulator: &Simulator) -> f64 {
    let mut python = workspace.program(tool("peers/bin/python").unwrap());
    python.env("AWS_DEFAULT_REGION", "us-east-1").arg(peer("worker.py"));
    python.args([&simulator.queue_url("events"), "out"]);
    draining(simulator, || assert!(python.status().unwrap().success()))
}

/// With four threads for each core, so that no core idles during a sync. Where fresh pages are slow
/// to get, it is quicker to reuse those of the page cache.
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

        timed(|| std::thread::scope(|scope| (0..4 * cores()).for_each(|_| drop(scope.spawn(work)))))
            .1
    }
}

pub fn run(report: &mut Report) {
    let plain = workload::object();
    let (packed, redacted) = (Bytes::from(usual_gzip(&plain)), redacted(&plain));
    let names = [
        "Inflating and writing alone",
        "The same, dropping written files from the page cache",
        "penstock",
        "penstock with `--format text`, which checks no JSON",
        "penstock with `redact`",
        "Python, redacting",
    ];
    let rates @ [cached, dropped, through, _, ours, theirs] =
        report.measure("MiB a second", names, 5, || {
            [
                measure(&packed, &plain, inflate_alone(&packed, false)),
                measure(&packed, &plain, inflate_alone(&packed, true)),
                measure(&packed, &plain, penstock("")),
                measure(&packed, &plain, penstock("--format text")),
                measure(&packed, &redacted, penstock(REDACT)),
                measure(&packed, &redacted, python),
            ]
            .map(|seconds| (OBJECTS * plain.len()) as f64 / f64::from(1 << 20) / seconds)
        });
    report.table("Worker | MiB a second");
    names.iter().zip(rates).for_each(|(name, rate)| report.row(format!("{name} | {rate:.0}")));
    let limit = cached.max(dropped);
    report.at_least("Passing through, over inflating alone", through / limit, 0.85);
    report.at_least("Redacting, over inflating alone", ours / limit, 0.6);
    report.at_least("Redacting, over the Python worker", ours / theirs, 3.0);
    report.headline(format!(
        "gzip NDJSON to synced files | {through:.0} MiB a second | {:.2} of the rate of only inflating and writing it",
        through / limit
    ));
    report.headline(format!(
        "The same, with two nested fields redacted by a plugin | {ours:.0} MiB a second | {:.1} times a Python worker",
        ours / theirs
    ));
}
