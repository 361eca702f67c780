//! librdkafka's mock cluster.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;

use crate::process::Workspace;
use crate::servers::python_command;

pub struct Kafka {
    pub brokers: String,
    /// The folder in which the cluster leaves its certificates.
    pub workspace: Workspace,
    cluster: Child,
    output: BufReader<ChildStdout>,
}

impl Kafka {
    /// `None` if it is not installed. The script says what the modes are.
    pub fn start(mode: &str) -> Option<Self> {
        let workspace = Workspace::offline();
        let mut command = python_command(&workspace, include_str!("../peers/kafka_cluster.py"))?;
        let mut cluster =
            command.arg(mode).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut brokers) =
            (BufReader::new(cluster.stdout.take().unwrap()), String::new());
        output.read_line(&mut brokers).unwrap();
        Some(Self { brokers: brokers.trim().into(), workspace, cluster, output })
    }

    /// Reads these topics back, which ends the cluster.
    pub fn consume(&mut self, topics: &str) -> Vec<Value> {
        self.cluster.stdin.take().unwrap().write_all(topics.as_bytes()).unwrap();
        let messages = (&mut self.output)
            .lines()
            .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
            .collect();
        assert!(self.cluster.wait().unwrap().success());
        messages
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        drop(self.cluster.kill().and_then(|()| self.cluster.wait()));
    }
}
