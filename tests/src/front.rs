//! A TLS terminator in front of a local server.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::process::Workspace;
use crate::servers::python_command;

pub struct TlsFront {
    /// `127.0.0.1:PORT`.
    pub address: String,
    child: Child,
}

impl TlsFront {
    /// `None` if it is not installed. The script says what the modes are, and which files it leaves
    /// in the workspace.
    pub fn start(workspace: &Workspace, mode: &str, server_url: &str) -> Option<Self> {
        let mut command = python_command(workspace, include_str!("../peers/tls_front.py"))?;
        command.args([mode, server_url.rsplit(':').next().unwrap()]);
        let (mut child, mut address) =
            (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut address).unwrap();
        Some(Self { address: address.trim().into(), child })
    }
}

impl Drop for TlsFront {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
