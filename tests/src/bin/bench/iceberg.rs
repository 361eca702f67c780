//! What exactly once costs: in rate, between replicas, and as the ledger grows.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_tests::data::{files, ndjson};
use penstock_tests::events::event;
use penstock_tests::lake::{Catalog, Table, read, replace};
use penstock_tests::process::{Signal, Workspace, wait_until};
use penstock_tests::simulator::Simulator;

use crate::clock::timed;
use crate::report::Report;
use crate::{ledger, workload};

const LATENCY: Duration = Duration::from_millis(20);
const REPLICAS: usize = 8;
const CONTEST: Duration = Duration::from_secs(60);
const COMMITS: usize = 60;
/// When the simulator says that objects were modified.
const MODIFIED: u64 = 1_767_323_040;

fn rows_in(workspace: &Workspace, from: &str) -> Vec<String> {
    let sql = "SELECT count(*), sum(id), sum(http.bytes), max(trace_id), sum(cardinality(spans)) FROM s3object";
    workspace.run(&format!("select '{sql}' --from {from} --output csv")).exits(0).lines()
}

fn rate(report: &mut Report) {
    let workspace = Workspace::offline();
    let count = workload::fill(&workspace, event);
    let outputs =
        ["--to out/plain --to-format parquet", "--to iceberg://./out/table --create-table"];
    let [plain, table] = report.measure("Seconds for 1 GiB", ["Parquet", "Iceberg"], 5, || {
        drop(std::fs::remove_dir_all(workspace.path("out")));
        outputs.map(|to| {
            timed(|| workspace.run(&format!("run --from in --compress zstd {to}")).exits(0)).1
        })
    });
    let sums = rows_in(&workspace, "out/plain");
    assert!(sums[1].starts_with(&format!("{count},{},", count * (count - 1) / 2)), "{sums:?}");
    assert_eq!(sums, rows_in(&workspace, "iceberg://./out/table"));
    report.table("Output | MiB a second | Files");
    for (name, time, folder) in
        [("Parquet", plain, "out/plain"), ("Iceberg", table, "out/table/data")]
    {
        let files = files(&workspace.path(folder)).len();
        report.row(format!("{name} | {:.0} | {files}", 1024.0 / time));
    }
    report.at_least("Rate, over that of plain Parquet", plain / table, 0.85);
    report.headline(format!(
        "gzip NDJSON into an Iceberg table, exactly once | {:.0} MiB a second | {:.2} of the rate of plain Parquet files",
        1024.0 / table,
        plain / table
    ));
}

fn lake() -> (Simulator, Workspace, Table) {
    let simulator = Simulator::start(1);
    let workspace = simulator.workspace();
    let table = Table::new(Catalog::Glue, "web", &simulator, &workspace);
    workspace.write("first", ndjson(0..1));
    workspace.run(&format!("run --from first --to {} --create-table", table.url)).exits(0);
    simulator.state().latency = LATENCY;
    (simulator, workspace, table)
}

/// Each replica has a queue of its own, which gets an object as soon as the last is committed.
fn fairness(report: &mut Report) {
    let (simulator, workspace, table) = lake();
    let replicas = Vec::from_iter((0..REPLICAS).map(|number| {
        simulator.queue(&format!("q{number}"), |_| ());
        workspace.start(&format!("run --from sqs://q{number} --to {} --linger 0", table.url))
    }));
    let (start, mut count) = (Instant::now(), 1);
    let (mut sent, mut longest) = ([(0, start); REPLICAS], Duration::ZERO);
    let is_empty =
        |number| simulator.queue(&format!("q{number}"), |queue| queue.counts()) == (0, 0);
    while start.elapsed() < CONTEST {
        for (number, (commits, since)) in sent.iter_mut().enumerate() {
            longest = longest.max(since.elapsed());
            if is_empty(number) {
                let message = simulator.put(&format!("in/{count}"), ndjson(count..count + 10));
                simulator.queue(&format!("q{number}"), |queue| queue.send(&message, None));
                (*commits, *since, count) = (*commits + 1, Instant::now(), count + 10);
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    wait_until("all is committed", || (0..REPLICAS).all(is_empty));
    replicas.into_iter().for_each(|replica| drop(replica.stop(Signal::TERM).exits(0)));
    assert_eq!(table.ids(&simulator.state()), Vec::from_iter(0..count));
    let commits = sent.map(|(commits, _)| commits);
    report.note("Commits", ["of a replica"; REPLICAS], commits.map(|count| count as f64));
    let (least, most) = (commits.iter().min().unwrap(), commits.iter().max().unwrap());
    report.table("Replicas | Commits of each in a minute | The longest wait for a commit");
    report.row(format!("{REPLICAS} | {least} to {most} | {:.1} s", longest.as_secs_f64()));
    let share = (least * REPLICAS) as f64 / commits.iter().sum::<usize>() as f64;
    report.at_least("The fewest commits of a replica, over the mean", share, 0.5);
}

/// The mean milliseconds from a message to its delete, and the peak of memory in MiB.
fn commit_cost(remembered: usize) -> [f64; 2] {
    let (simulator, workspace, table) = lake();
    {
        let state = &mut simulator.state();
        let url = table.head(state);
        let (old, folder) = (read(state, &url), url.rsplit_once('/').unwrap().0);
        let store = |name: &str, file| replace(state, &format!("{folder}/{name}"), Some(file));
        let head = ledger::made_up(&old, remembered, MODIFIED, store);
        replace(state, &url, Some(head));
    }
    let shown = workspace.run(&format!("ledger show {}", table.url)).exits(0).lines();
    assert!(shown.iter().any(|line| line.replace(',', "").ends_with(&format!(" {remembered}"))));
    let deletes = Arc::new(Mutex::new(0));
    let counted = deletes.clone();
    simulator.on_delete(move |_| *counted.lock().unwrap() += 1);
    let running =
        workspace.start(&format!("run --from sqs://events --to {} --linger 0", table.url));
    wait_until("it is ready", || !simulator.calls("ReceiveMessage").is_empty());
    let commit = |id: usize| {
        // Past the pause that a winner leaves to others.
        std::thread::sleep(Duration::from_millis(500));
        simulator.announce(&format!("in/{id}"), ndjson(id..id + 1));
        timed(|| wait_until("it is committed", || *deletes.lock().unwrap() == id)).1
    };
    let time = (1..=COMMITS).map(commit).sum::<f64>() / COMMITS as f64;
    assert_eq!(table.ids(&simulator.state()), Vec::from_iter(0..=COMMITS));
    [time * 1e3, running.status("VmHWM:") as f64 / 1024.0]
}

pub fn run(report: &mut Report) {
    rate(report);
    fairness(report);
    report.table("Remembered objects | From a message to its delete, mean | Peak RSS");
    let [few, many] = [("1,000", 1_000), ("10,000,000", 10_000_000)].map(|(name, remembered)| {
        let cost @ [time, memory] = commit_cost(remembered);
        report.note(name, ["mean milliseconds", "peak RSS in MiB"], cost);
        report.row(format!("{name} | {time:.0} ms | {memory:.0} MiB"));
        cost
    });
    report.at_most("A commit at 10,000,000 objects, over one at 1,000", many[0] / few[0], 2.0);
    report.at_most("More MiB at 10,000,000 objects", many[1] - few[1], 100.0);
}
