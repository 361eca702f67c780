//! Runs the schedules of faults, and shows that their checker can fail.

use std::process::Command;

use crate::{Result, build, cargo, copy_tree, root, run, target};

/// A receipt of its own in the place of the message's lets the delete go ahead of the write.
const MUTATION: (&str, &str, &str) =
    ("host/src/sink/sender.rs", "receipt: receipt.fork()", "receipt: Receipt::open().0");

pub fn schedules(args: &[&str]) -> Result {
    let (flags, numbers) = args.split_at(usize::from(args.first() == Some(&"--release")));
    build(flags)?;
    run(Command::new(target().join(if flags.is_empty() { "debug/chaos" } else { "release/chaos" }))
        .args(numbers))
}

pub fn mutant() -> Result {
    let (copy, (file, from, to)) = (target().join("mutant"), MUTATION);
    drop(std::fs::remove_dir_all(&copy));
    for part in ["Cargo.toml", "Cargo.lock", "README.md", "guest", "host", "tests", "xtask"] {
        copy_tree(&root().join(part), &copy.join(part))?;
    }
    let source = std::fs::read_to_string(copy.join(file))?;
    if !source.contains(from) {
        return Err(format!("{file} has no `{from}` to change").into());
    }
    std::fs::write(copy.join(file), source.replace(from, to))?;
    // The odd setting gives the mutant files of its own, beside the dependencies that it shares.
    let mut command = cargo(&[
        "build",
        "--workspace",
        "--bin",
        "penstock",
        "--config",
        "profile.dev.package.penstock.codegen-units=255",
    ]);
    run(command
        .arg("--manifest-path")
        .arg(copy.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(target()))?;
    std::fs::rename(target().join("debug/penstock"), copy.join("penstock"))?;
    build(&[])?;
    let output = Command::new(target().join("debug/chaos"))
        .args(["4", "0"])
        .arg(copy.join("penstock"))
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    if report.contains("before its commit") {
        println!("The checker has caught the build that deletes before the commit, as it must.");
        Ok(())
    } else {
        Err("the checker missed a build that deletes before the commit".into())
    }
}
