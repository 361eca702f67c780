//! A process that runs a configuration folder, with its admin API and its metrics.

use serde_json::Value;

use crate::http::{exchange, get};
use crate::process::{Running, Workspace, wait_until};
use crate::servers::free_port;

pub const TOKEN: &str = "dummy-admin-token";

pub struct Platform {
    pub running: Running,
    pub admin_port: u16,
    metrics_port: u16,
}

impl Platform {
    /// Runs the folder `conf`, and returns once it is ready. `host` has further keys of `[host]`.
    pub fn start(workspace: &Workspace, host: &str) -> Self {
        let platform = Self::launch(workspace, host);
        wait_until("it is ready", || platform.ready() == Some(200));
        platform
    }

    /// Like [`start`](Self::start), but does not wait.
    pub fn launch(workspace: &Workspace, host: &str) -> Self {
        let (admin_port, metrics_port) = (free_port(), free_port());
        workspace.write("token", format!("{TOKEN}\n"));
        workspace.write(
            "conf/host.toml",
            format!(
                "[host]\nadmin = '127.0.0.1:{admin_port}'\nadmin_token_file = 'token'\nmetrics = '127.0.0.1:{metrics_port}'\n{host}"
            ),
        );
        Self { running: workspace.start("run --config conf"), admin_port, metrics_port }
    }

    pub fn ready(&self) -> Option<u16> {
        Some(get(self.metrics_port, "/ready")?.0)
    }

    /// `target` is the method, and the path after `/v1/`.
    pub fn call(&self, target: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
        let (target, header) =
            (target.replacen(' ', " /v1/", 1), format!("authorization: Bearer {TOKEN}"));
        let (status, body) = exchange(self.admin_port, &target, &header, body.as_ref()).unwrap();
        (status, serde_json::from_str(&body).unwrap_or_default())
    }

    #[track_caller]
    pub fn expect(&self, status: u16, target: &str, body: impl AsRef<[u8]>) -> Value {
        let (got, reply) = self.call(target, body);
        assert_eq!(got, status, "{target}: {reply}");
        reply
    }

    pub fn status(&self, name: &str) -> Value {
        self.call(&format!("GET pipelines/{name}"), "").1
    }

    pub fn await_state(&self, name: &str, state: &str) {
        wait_until(&format!("{name} is {state}"), || self.status(name)["state"] == state);
    }

    /// The value of a series, such as `up{pipeline="a"}`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let text = get(self.metrics_port, "/metrics")?.1;
        text.lines()
            .find_map(|line| line.strip_prefix(&format!("penstock_{series} "))?.parse().ok())
    }
}
