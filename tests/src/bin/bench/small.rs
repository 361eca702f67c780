//! Many small objects, beside a Node.js worker.

use std::process::Child;
use std::time::Duration;

use penstock_tests::events::event;
use penstock_tests::process::{Workspace, in_target};
use penstock_tests::simulator::Simulator;

use crate::clock::{draining, with_cpu};
use crate::report::Report;
use crate::workload::{checksum, checksum_of_output};
use crate::{cores, peer};

const OBJECTS: usize = 12_000;
/// They make about 2 KB on average.
const RECORDS_EACH: usize = 2;
/// For 1,000 objects: a GET for each, and a receive and a delete for each ten.
const LEAST_REQUESTS: f64 = 1200.0;

/// Objects a second, processor seconds, and requests for each 1,000 objects.
fn measure<T>(start: impl FnOnce(&Workspace, &Simulator) -> T) -> [f64; 3] {
    let (simulator, mut expected) = (Simulator::start(1), 0_u64);
    simulator.state().latency = Duration::from_millis(20);
    for number in 0..OBJECTS {
        let ids = number * RECORDS_EACH..(number + 1) * RECORDS_EACH;
        let object: String = ids.map(|id| event(id) + "\n").collect();
        expected = expected.wrapping_add(checksum(object.as_bytes()));
        simulator.announce(&number.to_string(), object);
    }
    let workspace = simulator.workspace();
    std::fs::create_dir(workspace.path("out")).unwrap();
    let (seconds, cpu) = with_cpu(|| draining(&simulator, || start(&workspace, &simulator)));
    assert_eq!(checksum_of_output(&workspace), expected);
    let requests = simulator.state().calls.len();
    [OBJECTS as f64 / seconds, cpu, requests as f64 * 1000.0 / OBJECTS as f64]
}

struct Node(Child);

impl Node {
    fn start(workspace: &Workspace, simulator: &Simulator) -> Self {
        let mut node = workspace.program("node");
        node.env("PATH", std::env::var("PATH").unwrap()).env("NODE_NO_WARNINGS", "1");
        node.arg(in_target("tools/node/worker.mjs")).args([&simulator.queue_url("events"), "out"]);
        Self(node.spawn().unwrap())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

pub fn run(report: &mut Report) {
    // Beside its packages.
    std::fs::copy(peer("worker.mjs"), in_target("tools/node/worker.mjs")).unwrap();
    let names = [
        "penstock: objects a second",
        "penstock: CPU seconds",
        "penstock: requests for 1,000 objects",
        "Node.js: objects a second",
        "Node.js: CPU seconds",
        "Node.js: requests for 1,000 objects",
    ];
    let figures = report.measure("12,000 objects", names, 5, || {
        let ours = measure(|workspace, _| workspace.start("run --from sqs://events --to out"));
        let theirs = measure(|workspace, simulator| {
            Vec::from_iter((0..cores()).map(|_| Node::start(workspace, simulator)))
        });
        [ours, theirs].concat().try_into().unwrap()
    });
    let (ours, theirs) = figures.split_at(3);
    report.table("Worker | Objects a second | CPU seconds | Requests for 1,000 objects");
    for (name, row) in [("penstock", ours), ("Node.js", theirs)] {
        report.row(format!("{name} | {:.0} | {:.1} | {:.0}", row[0], row[1], row[2]));
    }
    let [rate, cpu] = [0, 1].map(|figure| ours[figure] / theirs[figure]);
    report.at_least("Rate, over the Node.js worker's", rate, 4.0);
    report.at_most("CPU, over the Node.js worker's", cpu, 0.2);
    report.at_most("Requests, over the least possible", ours[2] / LEAST_REQUESTS, 1.05);
    report.headline(format!(
        "2 KB objects, from SQS through to the delete | {:.0} a second | {rate:.1} times a Node.js worker, on {cpu:.2} of its CPU",
        ours[0]
    ));
}
