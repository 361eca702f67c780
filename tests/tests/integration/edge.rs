//! The archives of `cargo xtask dist --minimal`. `cargo xtask interop edge` builds and runs them.

use std::os::unix::fs::PermissionsExt;

use penstock_tests::process::in_target;
use penstock_tests::servers::tool;

use crate::{assert_each_once, filled};

/// Unpacks the archive outside the checkout, and runs the main job with its own plugins.
fn check(architecture: &str) {
    let simulator = filled(20, 50);
    let mut workspace = simulator.workspace().with("PENSTOCK_CACHE_DIR", "/dev/null/none");
    let name = format!("penstock-{}-{architecture}-linux-minimal", env!("CARGO_PKG_VERSION"));
    let archive = in_target(&format!("dist/{name}.tar.gz"));
    assert!(workspace.program("/bin/tar").arg("-xf").arg(archive).status().unwrap().success());
    workspace.binary = workspace.path(name).join("penstock");
    let binary = std::fs::read(&workspace.binary).unwrap();
    assert!(!asks_for_a_loader(&binary), "the binary is not static");
    assert!(binary.len() <= 32 << 20, "the binary has {} bytes, over 32 MiB", binary.len());
    if architecture != std::env::consts::ARCH {
        let qemu = tool(&format!("qemu/usr/bin/qemu-{architecture}-static")).unwrap();
        let script = format!("#!/bin/sh\nexec {qemu:?} {:?} \"$@\"\n", workspace.binary);
        workspace.write("emulated", script);
        workspace.binary = workspace.path("emulated");
        std::fs::set_permissions(&workspace.binary, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let redact = r#"--plugin redact --plugin-config '{"fields":["ip"]}'"#;
    let run = workspace.run(&format!(
        "run --from sqs://events {redact} --to out --to s3://logs/out/ --compress zstd --until-drained"
    ));
    run.exits(0).counts(&[("messages_deleted", 20), ("records_written", 2000)]);
    assert_eq!(simulator.left(), (0, 0));

    workspace.run("run --from out --to parquet --to-format parquet").exits(0);
    let lines = workspace.run("run --from parquet").exits(0).lines();
    assert_each_once(&lines, 1000);
    assert!(lines.iter().all(|line| line.contains(r#""ip":"[REDACTED]""#)), "{}", lines[0]);
}

/// Whether a 64-bit ELF file has a program header of the type `PT_INTERP`.
fn asks_for_a_loader(elf: &[u8]) -> bool {
    let number = |at: usize, bytes: usize| {
        elf[at..at + bytes].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
    };
    let (first, size, count) = (number(32, 8), number(54, 2), number(56, 2));
    (0..count).any(|header| number(first + header * size, 4) == 3)
}

#[test]
#[ignore = "it needs the minimal archive"]
fn the_x86_binary_runs_the_main_job() {
    assert!(asks_for_a_loader(&std::fs::read("/bin/sh").unwrap()));
    check("x86_64");
}

#[test]
#[ignore = "it needs the minimal archive, and qemu"]
fn the_arm_binary_runs_the_main_job() {
    check("aarch64");
}
