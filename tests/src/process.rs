//! Runs the real binary in a scratch folder, with an environment that reaches loopback only.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::data;

pub const ACCESS_KEY: &str = "dummy-access-key";
pub const SECRET_KEY: &str = "dummy-secret-key";
pub const REGION: &str = "us-east-1";
/// Only a hang gets near this.
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

/// `target/debug` or `target/release`, whichever this program was built into.
fn profile_folder() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    program.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap().into()
}

pub fn in_target(path: &str) -> PathBuf {
    profile_folder().parent().unwrap().join(path)
}

fn built(path: PathBuf) -> PathBuf {
    assert!(path.exists(), "{} is missing; run `cargo xtask build`", path.display());
    path
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A scratch folder in which `guests/` and `test-guests/` hold the plugins.
pub struct Workspace {
    folder: Arc<TempDir>,
    environment: Vec<(String, String)>,
    pub binary: PathBuf,
}

pub struct Running {
    pub child: Child,
    /// Holds its output and summary.
    captures: TempDir,
    _folder: Arc<TempDir>,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if it was killed.
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub summary: Value,
}

impl Workspace {
    /// With no AWS settings at all.
    pub fn offline() -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        for plugins in ["guests", "test-guests"] {
            std::os::unix::fs::symlink(built(in_target(plugins)), folder.path().join(plugins))
                .unwrap();
        }
        Self { folder, environment: Vec::new(), binary: built(profile_folder().join("penstock")) }
    }

    pub fn new(endpoint: &str) -> Self {
        (Self::offline().with("AWS_ENDPOINT_URL", endpoint).with("AWS_REGION", REGION))
            .with("AWS_ACCESS_KEY_ID", ACCESS_KEY)
            .with("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    /// The lines of the finished files in a folder.
    pub fn lines(&self, folder: &str) -> Vec<String> {
        data::lines_in(&self.path(folder))
    }

    /// Words are split at spaces, except within single quotes.
    pub fn command(&self, arguments: &str) -> Command {
        let parts = arguments.split('\'').enumerate();
        let words = parts.flat_map(|(position, part)| {
            if position % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
        });
        let mut command = self.program(&self.binary);
        command.args(words);
        command
    }

    /// Any program, in this folder and environment.
    pub fn program(&self, path: impl AsRef<Path>) -> Command {
        let mut command = Command::new(path.as_ref());
        command.current_dir(self.folder.path()).env_clear().stdin(Stdio::null());
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", self.folder.path());
        command
            .env("PENSTOCK_CACHE_DIR", profile_folder().join("plugin-cache"))
            .envs(self.environment.clone());
        command
    }

    pub fn start_with(
        &self,
        arguments: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Running {
        let captures = TempDir::new().unwrap();
        let capture = |name| File::create(captures.path().join(name)).unwrap();
        let mut command = self.command(arguments);
        command.stdout(capture("stdout")).stderr(capture("stderr"));
        if arguments.starts_with("run ") {
            command.arg("--summary").arg(captures.path().join("summary"));
        }
        Running {
            child: adjust(&mut command).spawn().unwrap(),
            captures,
            _folder: self.folder.clone(),
        }
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.start_with(arguments, |command| command)
    }

    pub fn run(&self, arguments: &str) -> Finished {
        self.start(arguments).wait()
    }
}

impl Running {
    /// Its files can grow no larger, as on a full disk.
    pub fn limit_file_size(&self, bytes: u64) {
        let limit = rustix::process::Rlimit { current: Some(bytes), maximum: Some(bytes) };
        let _ = rustix::process::prlimit(
            Some(rustix::process::Pid::from_child(&self.child)),
            rustix::process::Resource::Fsize,
            limit,
        );
    }

    pub fn limit_open_files(&self, count: u64) {
        let limit = rustix::process::Rlimit { current: Some(count), maximum: Some(count) };
        rustix::process::prlimit(
            Some(rustix::process::Pid::from_child(&self.child)),
            rustix::process::Resource::Nofile,
            limit,
        )
        .unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    fn captured(&self, name: &str) -> Vec<u8> {
        fs::read(self.captures.path().join(name)).unwrap_or_default()
    }

    pub fn stdout(&self) -> Vec<u8> {
        self.captured("stdout")
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.captured("stderr")).into()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// A field of `/proc/PID/status` in KiB, such as `VmHWM:`, or 0 once the process has ended.
    pub fn status(&self, name: &str) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0)
    }

    /// Waits for the process to exit, and returns its peak RSS in bytes.
    pub fn peak_rss(&mut self) -> u64 {
        let mut peak = 0;
        wait_until("penstock exits", || {
            peak = peak.max(self.status("VmHWM:"));
            self.has_ended()
        });
        assert!(peak > 0, "it ended before its memory could be read");
        peak << 10
    }

    pub fn wait(mut self) -> Finished {
        wait_until("penstock exits", || self.has_ended());
        let (status, stderr) = (self.child.wait().unwrap().code(), self.stderr());
        assert!(!stderr.contains(SECRET_KEY) && !stderr.contains("thread '"), "{stderr}");
        Finished {
            status,
            stdout: self.stdout(),
            stderr,
            summary: serde_json::from_slice(&self.captured("summary")).unwrap_or_default(),
        }
    }

    pub fn stop(self, signal: Signal) -> Finished {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("penstock's standard error:\n{}", self.stderr());
        }
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "`{phrase}` is not in:\n{}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn counts(self, counters: &[(&str, u64)]) -> Self {
        for (name, count) in counters {
            assert_eq!(self.summary[name], *count, "{name} in {}\n{}", self.summary, self.stderr);
        }
        self
    }

    pub fn lines(&self) -> Vec<String> {
        data::lines_of(&self.stdout)
    }
}
