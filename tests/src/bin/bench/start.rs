//! How soon a process delivers its first record, and how much memory it then idles in.

use std::env::consts::ARCH;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use penstock_tests::events::event;
use penstock_tests::process::in_target;
use penstock_tests::simulator::Simulator;

use crate::clock::timed;
use crate::report::Report;
use crate::workload::REDACT;

/// Milliseconds to the first record, and idle RSS in MiB, with the plugin in the cache.
pub fn measure(
    report: &mut Report,
    subject: &str,
    binary: Option<&Path>,
    plugin: &str,
) -> [f64; 2] {
    let once = || {
        let simulator = Simulator::start(1);
        simulator.announce("key", event(0));
        let mut workspace = simulator.workspace();
        workspace.binary = binary.map_or(workspace.binary, Path::to_path_buf);
        let command = &format!("run --from sqs://events {plugin}");
        let (running, seconds) = timed(|| {
            let mut running = workspace.start_with(command, |it| it.stdout(Stdio::piped()));
            running.child.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
            running
        });
        std::thread::sleep(Duration::from_millis(500));
        [seconds * 1e3, running.status("VmRSS:") as f64 / 1024.0]
    };
    // This fills the cache.
    once();
    report.measure(subject, ["milliseconds to the first record", "idle RSS in MiB"], 7, once)
}

pub fn run(report: &mut Report) {
    report.table("Build | To the first record | Idle RSS | Binary");
    let mut build = |name, binary: &Path| {
        let figures @ [millis, rss] = measure(report, name, Some(binary), REDACT);
        let size = binary.metadata().unwrap().len() as f64 / f64::from(1 << 20);
        report.row(format!("{name} | {millis:.0} ms | {rss:.0} MiB | {size:.1} MiB"));
        figures
    };
    let [millis, _] = build("Full", &in_target("release/penstock"));
    // `cargo xtask dist --minimal` leaves it.
    let mut builds =
        in_target("dist").read_dir().into_iter().flatten().map(|it| it.unwrap().path());
    let minimal =
        builds.find(|path| path.to_string_lossy().ends_with(&format!("{ARCH}-linux-minimal")));
    let minimal = minimal.map(|folder| build("Minimal", &folder.join("penstock")));
    report.at_most("Milliseconds to the first record", millis, 100.0);
    if let Some([_, rss]) = minimal {
        report.at_most("Idle RSS of the minimal build, in MiB", rss, 25.0);
    }
}
