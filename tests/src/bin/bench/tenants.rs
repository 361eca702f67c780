//! A thousand tenants in one process: idle, beside bad neighbours, and sharing a lookup table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_tests::data::{gzip, ids, lines_of, ndjson, sorted};
use penstock_tests::platform::Platform;
use penstock_tests::process::{Workspace, wait_until};
use penstock_tests::simulator::{Fault, Simulator};

use crate::clock::timed;
use crate::report::{Report, median};

const TENANTS: usize = 1_000;
const MESSAGES: usize = 1_200;
const REDACT: &str = "plugins = [{ name = 'redact', config = { fields = ['ip'] } }]";
/// Longer than an idle instance is kept.
const SETTLING: Duration = Duration::from_secs(15);

struct Bench {
    platform: Platform,
    workspace: Workspace,
    simulator: Simulator,
    /// When each message was deleted, by its body.
    deleted: Arc<Mutex<HashMap<String, Instant>>>,
    seconds_to_start: f64,
}

fn script(word: &str, action: &str) -> String {
    format!(
        "plugins = [{{ path = 'test-guests/scripted.wasm', config = {{ records = {{ {word} = {action} }} }} }}]"
    )
}

impl Bench {
    /// `keys` gives each tenant its plugin. They deliver at once, or the linger would hide all else.
    fn start(
        tenants: usize,
        keys: impl Fn(usize) -> String,
        prepare: impl FnOnce(&Workspace),
    ) -> Self {
        let simulator = Simulator::start(1);
        let (workspace, deleted) = (simulator.workspace(), Arc::<Mutex<HashMap<_, _>>>::default());
        let log = deleted.clone();
        simulator.state().latency = Duration::from_millis(20);
        simulator
            .on_delete(move |body| _ = log.lock().unwrap().insert(body.to_owned(), Instant::now()));
        for number in 0..tenants {
            simulator.queue(&format!("t{number}"), |_| ());
            let own =
                format!("from = 'sqs://t{number}'\nto = 's3://logs/out/t{number}'\nlinger = 0\n");
            workspace.write(&format!("conf/t{number}.toml"), own + &keys(number));
        }
        prepare(&workspace);
        let (platform, seconds_to_start) = timed(|| Platform::start(&workspace, ""));
        std::thread::sleep(SETTLING);
        Self { platform, workspace, simulator, deleted, seconds_to_start }
    }

    fn mebibytes(&self, name: &str) -> f64 {
        self.platform.running.status(name) as f64 / 1024.0
    }

    /// Announces an object of these records. Returns the message, and when it was sent.
    fn send(&self, queue: &str, records: std::ops::Range<usize>) -> (String, Instant) {
        let event = self.simulator.put(&format!("in/{queue}/{}", records.start), ndjson(records));
        self.simulator.queue(queue, |queue| queue.send(&event, None));
        (event, Instant::now())
    }

    /// From each message's sending to its delete, in milliseconds and in rising order.
    fn latencies(&self, sent: &[(String, Instant)]) -> Vec<f64> {
        let deleted = || self.deleted.lock().unwrap();
        wait_until("all are deleted", || {
            sent.iter().all(|(event, _)| deleted().contains_key(event))
        });
        let times = sorted(sent.iter().map(|(event, at)| deleted()[event] - *at).collect());
        times.into_iter().map(|time| time.as_secs_f64() * 1e3).collect()
    }

    /// The most RSS in a minute, and the SQS calls of each tenant in it. Prometheus scrapes meanwhile.
    fn idle(&self) -> (f64, f64) {
        let (start, before, mut most) = (Instant::now(), self.simulator.state().calls.len(), 0_f64);
        for second in 0..60 {
            if second % 15 == 0 {
                assert_eq!(self.platform.metric("up{pipeline=\"t0\"}"), Some(1.0));
            }
            most = most.max(self.mebibytes("VmRSS:"));
            std::thread::sleep(
                (start + Duration::from_secs(second + 1)).saturating_duration_since(Instant::now()),
            );
        }
        (most, (self.simulator.state().calls.len() - before) as f64 / TENANTS as f64)
    }

    /// The median latency of single messages, each to the next of the tenants.
    fn wake(&self, tenants: usize) -> f64 {
        let one = |id: usize| {
            std::thread::sleep(Duration::from_millis(50));
            self.latencies(&[self.send(&format!("t{}", id * 7 % tenants), id..id + 1)])[0]
        };
        median((0..100).map(one).collect())
    }

    fn add(&self, name: &str, keys: &str) {
        self.simulator.queue(name, |_| ());
        self.workspace
            .write(&format!("conf/{name}.toml"), format!("from = 'sqs://{name}'\n{keys}"));
    }

    fn start_the_added(&self, last: &str) {
        self.platform.running.signal(penstock_tests::process::Signal::HUP);
        self.platform.await_state(last, "running");
        std::thread::sleep(Duration::from_secs(3));
    }

    /// Two of each kind, all with far more input than they can finish.
    fn add_bad_neighbours(&self) {
        let flood = self.simulator.put("flood", gzip(ndjson(0..2000))).replace("sequencer", "none");
        let mixed = self.simulator.put("mixed", "fine\nevil\n").replace("sequencer", "none");
        self.simulator.set_faults(|call, _| {
            call.resource
                .starts_with("logs/stalled")
                .then_some(Fault::Delay(Duration::from_secs(3600)))
        });
        for copy in 0..2 {
            for (kind, keys, message) in [
                ("looping", script("evil", "'loop'"), &mixed),
                ("hogging", script("evil", "{ hold = [240, 5000] }"), &mixed),
                ("trapping", script("evil", "'panic'"), &mixed),
                ("flooding", REDACT.into(), &flood),
                ("stalled", REDACT.into(), &flood),
            ] {
                let name = format!("{kind}{copy}");
                let to = if kind == "stalled" {
                    format!("s3://logs/{name}")
                } else {
                    format!("bad/{name}")
                };
                self.add(&name, &format!("to = '{to}'\ndead_letter = 'dead/{name}'\n{keys}"));
                self.simulator
                    .queue(&name, |queue| (0..100_000).for_each(|_| queue.send(message, None)));
            }
        }
        self.start_the_added("trapping1");
    }

    /// One tenant gets 40 messages a second, and another, with the default linger, 10 larger ones.
    /// Returns the first's p99, and the mean size of the second's files.
    fn steady(&self, report: &mut Report, label: &str, quick: &str, lingering: &str) -> (f64, f64) {
        let (start, mut small, mut large) = (Instant::now(), Vec::new(), Vec::new());
        for id in 0..MESSAGES {
            std::thread::sleep(
                (start + id as u32 * Duration::from_millis(25))
                    .saturating_duration_since(Instant::now()),
            );
            small.push(self.send(quick, id..id + 1));
            large.extend((id % 4 == 0).then(|| self.send(lingering, id * 50..id * 50 + 200)));
        }
        let (latencies, _) = (self.latencies(&small), self.latencies(&large));
        let [_, files] = [(quick, MESSAGES), (lingering, MESSAGES * 50)].map(|(name, records)| {
            let files =
                self.simulator.bucket("logs", |bucket| bucket.under(&format!("out/{name}/")));
            let lines: Vec<_> = files.iter().flat_map(|(_, file)| lines_of(file)).collect();
            assert!(sorted(ids(&lines)).into_iter().eq(0..records));
            files
        });
        let mean_bytes =
            files.iter().map(|(_, file)| file.len()).sum::<usize>() as f64 / files.len() as f64;
        let [median, tail] = [50, 99].map(|percent| latencies[MESSAGES * percent / 100]);
        let (count, peak) = (files.len(), self.mebibytes("VmHWM:"));
        let names =
            ["median milliseconds", "p99 milliseconds", "mean bytes of a file", "peak RSS in MiB"];
        report.note(label, names, [median, tail, mean_bytes, peak]);
        let size = mean_bytes / 1e6;
        report.row(format!(
            "{label} | {median:.0} ms | {tail:.0} ms | {count} of {size:.2} MB | {peak:.0} MiB"
        ));
        (tail, mean_bytes)
    }

    /// Shows that the neighbours were as bad as they were meant to be.
    fn check_the_neighbours(&self) {
        let [looping, hogging, trapping, flooding, stalled] =
            ["looping0", "hogging0", "trapping0", "flooding0", "stalled0"]
                .map(|name| self.platform.status(name));
        let number = |value: &serde_json::Value| value.as_f64().unwrap();
        assert!(number(&looping["usage"]["plugin_cpu_seconds"]) > 1.0);
        assert!(number(&hogging["usage"]["plugin_memory_byte_seconds"]) > 1e9);
        assert!(number(&trapping["counters"]["records_rejected"]) > 100.0);
        assert!(number(&flooding["counters"]["objects_read"]) > 100.0);
        assert!(
            number(&stalled["counters"]["objects_read"]) > 10.0
                && stalled["counters"]["records_written"] == 0
        );
    }
}

/// The RSS of the thousand, when so many of them look addresses up in one table of 20 MB.
fn with_table(users: usize) -> f64 {
    let enrich = "lookup = 'net=net.csv'\nplugins = [{ name = 'enrich', config = { table = 'net', field = 'ip' } }]";
    let row = |row: u32| {
        format!(
            "{}/24,AS{row},Network number {row} of the test\n",
            std::net::Ipv4Addr::from(row << 8)
        )
    };
    let table = (0..400_000).map(row).collect::<String>();
    assert!(table.len() > 20_000_000);
    let prepare =
        |workspace: &Workspace| workspace.write("net.csv", format!("network,asn,name\n{table}"));
    let bench = Bench::start(
        TENANTS,
        |number| if number < users { enrich } else { REDACT }.into(),
        prepare,
    );
    assert_eq!(bench.platform.status(&format!("t{}", users - 1))["state"], "running");
    bench.mebibytes("VmRSS:")
}

pub fn run(report: &mut Report) {
    let single = Bench::start(1, |_| REDACT.into(), |_| ());
    let (single_rss, alone) = (single.mebibytes("VmRSS:"), single.wake(1));
    drop(single);
    let plain = Bench::start(TENANTS, |_| REDACT.into(), |_| ()).mebibytes("VmRSS:");
    let [one_user, many_users] = [1, 50].map(|users| with_table(users) - plain);
    assert!(one_user > 0.0 && many_users > 0.0);

    let bench = Bench::start(TENANTS, |_| REDACT.into(), |_| ());
    let ((rss, calls), among_many) = (bench.idle(), bench.wake(TENANTS));
    let start = bench.seconds_to_start;
    report.note("One tenant", ["RSS in MiB", "median milliseconds"], [single_rss, alone]);
    report.note(
        "1,000 tenants",
        ["RSS in MiB", "median milliseconds", "seconds to start"],
        [rss, among_many, start],
    );
    report.note("MiB that a lookup table adds", ["for 1 user", "for 50"], [one_user, many_users]);
    report.table("Among 1,000 idle tenants | Measured");
    report.row(format!("Start-up | {start:.1} s"));
    report.row(format!(
        "The highest RSS in a minute | {rss:.0} MiB, where one tenant alone takes {single_rss:.0}"
    ));
    report.row(format!(
        "The median latency of a message | {among_many:.0} ms, and {alone:.0} with one tenant alone"
    ));
    report.row(format!("RSS that a lookup table of 20 MB adds | {many_users:.0} MiB for 50 users, and {one_user:.0} for one"));

    for name in ["before", "beside"] {
        bench.add(name, &format!("to = 's3://logs/out/{name}'\n{REDACT}"));
    }
    bench.start_the_added("beside");
    report.table("The good tenants | Median | p99 | Files | The process's peak RSS");
    let before = bench.steady(report, "Among idle tenants", "t998", "before");
    bench.add_bad_neighbours();
    let beside = bench.steady(report, "Beside ten bad neighbours", "t999", "beside");
    bench.check_the_neighbours();
    report.at_most("RSS for 1,000 idle tenants, in MiB", rss, 400.0);
    report.at_most("SQS calls of an idle tenant in a minute", calls, 4.0);
    report.at_most("Latency of an idle tenant, over that of one alone", among_many / alone, 2.0);
    report.at_most("p99 beside bad neighbours, over without", beside.0 / before.0, 1.5);
    report.at_least("File size beside them, over without", beside.1 / before.1, 1.0);
    report.at_most("RSS of a lookup table for 50 users, over one", many_users / one_user, 1.5);
}
