//! Runs the schedules of faults, and shows that their checker can fail.

use std::process::Command;

use crate::{Result, build, cargo, copy_tree, root, run, target};

/// Each mutant's name, its file in `host/src`, the text to change, and what to change it to.
const MUTANTS: [[&str; 4]; 4] = [
    [
        "delete-early",
        "source/queue/work.rs",
        "|sent| sent.done",
        "|sent| std::future::ready(!sent.has_failed)",
    ],
    ["ignore-an-output", "ledger/tracker.rs", ".zip(&asked).all(", ".zip(&asked).take(1).all("],
    ["skip-the-sync", "sink/folder.rs", "        file.sync_all()\n", "        Ok(())\n"],
    [
        "key-by-position",
        "source/messages.rs",
        ".map(|(id, job)| intake.once(Some(id),",
        ".enumerate().map(|(at, (_, job))| intake.once(Some(UnitId::of(&[&self.notice(), &at.to_string()])),",
    ],
];

pub fn schedules(args: &[&str]) -> Result {
    let (flags, numbers) = args.split_at(usize::from(args.first() == Some(&"--release")));
    build(flags)?;
    run(Command::new(target().join(if flags.is_empty() { "debug/chaos" } else { "release/chaos" }))
        .args(numbers))
}

/// Checks that the schedules catch the named mutants, or all of them if none is named.
pub fn mutants(names: &[&str]) -> Result {
    let known = MUTANTS.map(|[name, ..]| name);
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        return Err(
            format!("there is no mutant `{unknown}`; choose from {}", known.join(", ")).into()
        );
    }
    build(&[])?;
    // A mutant's build takes the real binary's place.
    let (binary, real) = (target().join("debug/penstock"), target().join("debug/penstock-real"));
    std::fs::rename(&binary, &real)?;
    let mut wanted =
        MUTANTS.into_iter().filter(|[name, ..]| names.is_empty() || names.contains(name));
    let result = wanted.try_for_each(catch);
    std::fs::rename(real, binary)?;
    // Or cargo would go on watching the copy's guest crates, and miss changes to the real ones.
    std::fs::remove_dir_all(target().join("mutant"))?;
    result
}

fn catch([name, file, from, to]: [&str; 4]) -> Result {
    let copy = target().join("mutant");
    drop(std::fs::remove_dir_all(&copy));
    for part in ["Cargo.toml", "Cargo.lock", "README.md", "guest", "host", "tests", "xtask"] {
        copy_tree(&root().join(part), &copy.join(part))?;
    }
    let path = copy.join("host/src").join(file);
    let source = std::fs::read_to_string(&path)?;
    if !source.contains(from) {
        return Err(format!("{file} has no `{from}` to change").into());
    }
    std::fs::write(path, source.replace(from, to))?;
    // The odd setting gives the mutant its own artifacts, while it shares the dependencies.
    let setting = "profile.dev.package.penstock.codegen-units=255";
    let mut command = cargo(&["build", "--workspace", "--bin", "penstock", "--config", setting]);
    run(command
        .arg("--manifest-path")
        .arg(copy.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(target()))?;
    let output = Command::new(target().join("debug/chaos")).args(["8", "0"]).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    if !report.contains("before its commit") {
        return Err(format!("the checker missed the mutant `{name}`").into());
    }
    println!("The checker has caught the mutant `{name}`, as it must.");
    Ok(())
}
