//! What cargo can't do alone. It has no dependencies, so that it starts at once.

mod chaos;
mod dist;
mod fuzz;
mod interop;
mod lint;
mod tools;
mod wrapper;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const USAGE: &str = "\
usage: cargo xtask COMMAND
  demo               build, and run the main job against the simulator
  build [--release]  leave the binary in target/ and the plugins in target/guests/
  test [FILTER]      install the test servers and run the tests
  lint               check formatting, and run each language's linter and type checker
  bench [NAME]...    run benchmarks on a release build
  interop [NAME]...  install large tools, and run the tests that need them: spark, athena, deploy, edge
  chaos [--release] [--replicas] [COUNT [FIRST_SEED]]
                     run seeded schedules of faults; with --replicas, on an Iceberg table
  chaos --mutant [NAME]...
                     show that the schedules catch builds that were broken on purpose
  fuzz [SECONDS] [TARGET]...
                     search for input that breaks a parser, for 600 seconds each
  dist               leave an archive in target/dist/
  dist --minimal [--target aarch64]
                     the same with a small, static binary that has no SQL, Kafka or Iceberg";

/// The folders of guest crates, and where in `target/` their components go.
const GUESTS: [(&str, &str); 2] = [("guest", "guests"), ("tests/guests", "test-guests")];
const GUEST_TARGET: &str = "wasm32-wasip2";

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    if let Some(code) = wrapper::compile() {
        return code;
    }
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let result = match args[..] {
        ["demo"] => build(&[]).and_then(|()| run(&mut Command::new(target().join("debug/demo")))),
        ["build"] | ["build", "--release"] => build(&args[1..]),
        ["test", ..] => test(&args[1..]),
        ["interop", ..] => interop::run(&args[1..]),
        ["lint"] => lint::all(),
        ["chaos", "--mutant", ..] => chaos::mutants(&args[2..]),
        ["chaos", ..] => chaos::schedules(&args[1..]),
        ["dist", ..] => dist::make(&args[1..]),
        ["fuzz", ..] => fuzz::all(&args[1..]),
        ["bench", ..] => bench(&args[1..]),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn root() -> PathBuf {
    // Read at run time, so that a moved checkout needs no rebuild.
    let xtask = std::env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    xtask.parent().map_or_else(PathBuf::new, Path::to_path_buf)
}

fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn run(command: &mut Command) -> Result {
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    let line = words.join(" ");
    let status = command
        .current_dir(root())
        .status()
        .map_err(|error| format!("`{line}` can't be started: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("`{line}` failed ({status})").into()) }
}

fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Some build scripts watch these, and would rebuild whenever xtask and plain cargo take turns.
    let is_set_for_xtask =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_set_for_xtask))
    {
        command.env_remove(name);
    }
    command.args(args);
    command
}

/// Always the whole workspace, since any other set of features would rebuild the dependencies.
fn build(flags: &[&str]) -> Result {
    build_guests()?;
    run(cargo(&["build", "--workspace"]).args(flags))
}

/// Each guest's name, and the folder for its component.
fn guests() -> Result<Vec<(String, PathBuf)>> {
    let mut guests = Vec::new();
    for (sources, components) in GUESTS {
        for entry in std::fs::read_dir(root().join(sources))? {
            let path = entry?.path();
            if std::fs::read_to_string(path.join("Cargo.toml"))
                .is_ok_and(|manifest| manifest.contains("cdylib"))
            {
                guests.push((
                    path.file_name().unwrap_or_default().to_string_lossy().into(),
                    target().join(components),
                ));
            }
        }
    }
    Ok(guests)
}

fn cargo_for_guests(subcommand: &str) -> Result<Command> {
    tools::add_rust_target(GUEST_TARGET)?;
    let mut command = cargo(&[subcommand, "--target", GUEST_TARGET, "--profile", "guest"]);
    command.args(guests()?.iter().map(|(name, _)| format!("--package=penstock-{name}")));
    Ok(command)
}

fn build_guests() -> Result {
    run(&mut cargo_for_guests("build")?)?;
    for (name, folder) in guests()? {
        std::fs::create_dir_all(&folder)?;
        let built =
            target().join(format!("{GUEST_TARGET}/guest/penstock_{}.wasm", name.replace('-', "_")));
        std::fs::copy(built, folder.join(format!("{name}.wasm")))?;
    }
    // A binary looks for stock plugins beside itself.
    for link in ["debug/guests", "release/guests"].map(|link| target().join(link)) {
        if link.symlink_metadata().is_err() {
            link.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            std::os::unix::fs::symlink("../guests", link)?;
        }
    }
    Ok(())
}

fn test(filters: &[&str]) -> Result {
    tools::install_servers()?;
    build(&[])?;
    let mut command = cargo(&["test", "--workspace", "--no-fail-fast", "--"]);
    // The tests mostly wait, so more of them than cores can run at once.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = std::env::var("RUST_TEST_THREADS").unwrap_or_else(|_| (cores * 2).to_string());
    run(command.args(filters).env("RUST_TEST_THREADS", threads))
}

/// Copies a file or a folder, following symbolic links.
fn copy_tree(from: &Path, to: &Path) -> Result {
    if from.is_dir() {
        return from.read_dir()?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))
        });
    }
    to.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    Ok(std::fs::copy(from, to).map(drop)?)
}

fn bench(names: &[&str]) -> Result {
    tools::install_peers()?;
    build(&["--release"])?;
    run(Command::new(target().join("release/bench")).args(names))
}
