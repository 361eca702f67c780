//! A child process that answers each line of JSON with a line of JSON. It is kept running because
//! it is slow to start.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

pub struct Peer {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Peer {
    /// The program must exit when its standard input closes.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn ask(&mut self, request: impl Into<Value>) -> Result<Value, String> {
        let mut line = String::new();
        writeln!(self.child.stdin.as_ref().unwrap(), "{}", request.into()).unwrap();
        self.output.read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).map_err(|_| format!("it says `{line}`"))?;
        reply["error"].as_str().map(String::from).map_or(Ok(reply), Err)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        drop(self.child.wait());
    }
}
