//! Third-party servers, started on free loopback ports, and SDK clients for them.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::config::Credentials;
use serde_json::json;
use tempfile::TempDir;

use crate::process::{ACCESS_KEY, REGION, SECRET_KEY, Workspace, in_target, wait_until};

pub struct Server {
    pub endpoint: String,
    pub port: u16,
    child: Child,
    _data: TempDir,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A program under `target/tools/`. If it is missing the test is skipped, or fails in CI.
pub fn tool(path: &str) -> Option<PathBuf> {
    let program = in_target("tools").join(path);
    if !program.exists() {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        let complaint =
            format!("{test} needs {}, which `cargo xtask test` installs", program.display());
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{complaint}");
        // Straight to the stream, since the harness hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "SKIPPED: {complaint}");
    }
    program.exists().then_some(program)
}

/// Runs a script in the workspace with the installed packages, and returns what it prints.
pub fn python(workspace: &Workspace, script: &str) -> Option<String> {
    let output = python_command(workspace, script)?.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}

pub async fn config(endpoint: &str) -> SdkConfig {
    (aws_config::defaults(BehaviorVersion::latest())
        .endpoint_url(endpoint)
        .region(Region::new(REGION)))
    .credentials_provider(Credentials::new(ACCESS_KEY, SECRET_KEY, None, None, "tests"))
    // MinIO listens a moment before it is ready.
    .retry_config(aws_config::retry::RetryConfig::standard().with_max_attempts(10))
    .load()
    .await
}

/// A Python program with the installed packages, and the workspace's AWS settings.
pub fn python_command(workspace: &Workspace, script: &str) -> Option<Command> {
    let mut command = workspace.program(tool("python/bin/python")?);
    command.args(["-c", script]).env("AWS_DEFAULT_REGION", REGION);
    Some(command)
}

impl Server {
    pub fn moto() -> Option<Self> {
        let (mut command, port) = (Command::new(tool("python/bin/moto_server")?), free_port());
        Some(Self::start(command.args(["-H", "127.0.0.1", "-p", &port.to_string()]), port))
    }

    pub fn minio() -> Option<Self> {
        let (mut command, port) = (Command::new(tool("minio/bin/minio")?), free_port());
        command.args(["server", "--address", &format!("127.0.0.1:{port}"), "data"]);
        command.env("MINIO_ROOT_USER", ACCESS_KEY).env("MINIO_ROOT_PASSWORD", SECRET_KEY);
        command
            .env("MINIO_UPDATE", "off")
            .env("MINIO_BROWSER", "off")
            .env("MINIO_API_SELECT_PARQUET", "on");
        Some(Self::start(&mut command, port))
    }

    /// An OTLP collector that forwards its logs to `next`.
    pub fn rotel(next: &str) -> Option<Self> {
        let package = python(&Workspace::offline(), "import rotel; print(rotel.__path__[0])")?;
        let (mut command, port) =
            (Command::new(format!("{}/rotel-agent", package.trim())), free_port());
        command.args(["start", "--otlp-grpc-endpoint", "127.0.0.1:0"]);
        command.args(["--otlp-http-endpoint", &format!("127.0.0.1:{port}")]);
        command.args([
            "--exporter",
            "otlp",
            "--otlp-exporter-protocol",
            "http",
            "--otlp-exporter-endpoint",
            next,
        ]);
        Some(Self::start(&mut command, port))
    }

    pub fn opensearch() -> Option<Self> {
        let (prefix, port, data) = (tool("opensearch")?, free_port(), TempDir::new().unwrap());
        let (home, folder) = (prefix.join("libexec/opensearch"), data.path());
        let settings = format!(
            "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: 0\n\
             cluster.routing.allocation.disk.threshold_enabled: false\npath.data: {0}/data\npath.logs: {0}/logs\n",
            folder.display()
        );
        // The default options would write logs into the installation.
        let options = fs::read_to_string(home.join("config/jvm.options")).unwrap();
        let options: Vec<_> = options.lines().filter(|line| !line.contains("logs/")).collect();
        fs::write(folder.join("opensearch.yml"), settings).unwrap();
        fs::write(folder.join("jvm.options"), options.join("\n")).unwrap();
        fs::copy(home.join("config/log4j2.properties"), folder.join("log4j2.properties")).unwrap();
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        let mut command = Command::new("env");
        if rustix::process::geteuid().is_root() {
            // It refuses to run as root. Another user must still be able to read its files.
            command.args(["setpriv", "--reuid=nobody", "--securebits=+no_setuid_fixup"]);
            command.args(["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]);
        }
        (command.arg(home.join("bin/opensearch")).env("OPENSEARCH_PATH_CONF", folder))
            .env("OPENSEARCH_TMPDIR", folder)
            .env("OPENSEARCH_JAVA_HOME", prefix.join("lib/jvm"))
            .env("OPENSEARCH_JAVA_OPTS", "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1");
        let server = Self::start_in(data, &mut command, port);
        wait_until("OpenSearch is ready", || {
            crate::http::get(port, "/_cluster/health?wait_for_status=green")
                .is_some_and(|(status, _)| status == 200)
        });
        Some(server)
    }

    /// Its catalog `hive` has the tables of the Glue and S3 at `aws`.
    pub fn trino(aws: &str) -> Option<Self> {
        let (prefix, port, data) = (tool("trino")?, free_port(), TempDir::new().unwrap());
        let (home, folder) = (prefix.join("opt/trino-server"), data.path());
        let settings = format!(
            "node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\n\
             http-server.http.port={port}\ndiscovery.uri=http://127.0.0.1:{port}\n"
        );
        let catalog = format!(
            "connector.name=hive\nhive.metastore=glue\nhive.metastore.glue.region={REGION}\n\
             hive.metastore.glue.endpoint-url={aws}\nhive.s3.endpoint={aws}\nhive.s3.path-style-access=true\n"
        );
        for inner in ["etc/catalog", "plugin"] {
            fs::create_dir_all(folder.join(inner)).unwrap();
        }
        fs::write(folder.join("etc/config.properties"), settings).unwrap();
        fs::write(folder.join("etc/catalog/hive.properties"), catalog).unwrap();
        std::os::unix::fs::symlink(home.join("plugin/hive"), folder.join("plugin/hive")).unwrap();
        let mut command = Command::new(prefix.join("lib/jvm/bin/java"));
        (command.args(["-Xmx3g", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]))
            .args(["-Dconfig=etc/config.properties", "-cp"])
            .args([home.join("lib/*").as_os_str(), "io.trino.server.TrinoServer".as_ref()])
            .envs([
                ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
                ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
                ("AWS_REGION", REGION),
            ]);
        Some(Self::start_in(data, &mut command, port))
    }

    /// Lambda's runtime API below `/.rt`, and its Invoke call for the function `_`.
    pub fn cargo_lambda() -> Option<Self> {
        let (mut command, port) = (Command::new(tool("python/bin/cargo-lambda")?), free_port());
        // It starts only in a crate, though it builds nothing.
        let data = TempDir::new().unwrap();
        let manifest =
            "[package]\nname = 'function'\n[[bin]]\nname = 'function'\npath = 'main.rs'\n";
        fs::write(data.path().join("Cargo.toml"), manifest).unwrap();
        fs::write(data.path().join("main.rs"), "").unwrap();
        command.args(["lambda", "watch", "--only-lambda-apis", "-A", "127.0.0.1"]);
        command.args(["-P", &port.to_string()]).env("CARGO", env!("CARGO"));
        Some(Self::start_in(data, &mut command, port))
    }

    /// It scrapes the port `target` every second.
    pub fn prometheus(target: u16, rules: &Path) -> Option<Self> {
        let (mut command, port) =
            (Command::new(tool("prometheus/usr/bin/prometheus")?), free_port());
        let data = TempDir::new().unwrap();
        let job = json!({"job_name": "penstock", "static_configs": [{"targets": [format!("127.0.0.1:{target}")]}]});
        let settings = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": [job],
        });
        fs::write(data.path().join("prometheus.yml"), settings.to_string()).unwrap();
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        Some(Self::start_in(data, &mut command, port))
    }

    fn start(command: &mut Command, port: u16) -> Self {
        Self::start_in(TempDir::new().unwrap(), command, port)
    }

    fn start_in(data: TempDir, command: &mut Command, port: u16) -> Self {
        command
            .current_dir(data.path())
            .env("HOME", data.path())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut server =
            Self { endpoint: format!("http://127.0.0.1:{port}"), port, child, _data: data };
        wait_until("the server listens", || {
            assert!(server.child.try_wait().unwrap().is_none(), "{command:?} has exited");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    }

    pub async fn config(&self) -> SdkConfig {
        config(&self.endpoint).await
    }

    pub async fn s3(&self) -> aws_sdk_s3::Client {
        aws_sdk_s3::Client::from_conf(
            aws_sdk_s3::config::Builder::from(&self.config().await).force_path_style(true).build(),
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
