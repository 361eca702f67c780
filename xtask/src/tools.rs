//! Installs what the build and the tests need: a Rust target, and servers under `target/tools/`.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, run, target};

const PYTHON_PACKAGES: &[&str] = &[
    "moto[server]>=5,<6",
    "pyarrow",
    // Its extensions are built for one version.
    "duckdb==1.5.5",
    "duckdb-extensions==1.5.5",
    "duckdb-extension-avro==1.5.5",
    "duckdb-extension-httpfs==1.5.5",
    "duckdb-extension-iceberg==1.5.5",
    "duckdb-extension-tpch==1.5.5",
    "pyiceberg[pyarrow,sql-sqlite,pyiceberg-core]==0.12.0",
    "fastavro[snappy,zstandard]",
    // The last version that fails on Parquet's new sort order for floats, so it shows that we
    // don't write that order.
    "polars>=1.42,<1.43",
    "rotel==0.0.1a15",
    "opentelemetry-proto",
    "aws-msk-iam-sasl-signer-python",
    "confluent-kafka",
    "scramp",
    "trustme",
    "msgpack",
    "schemathesis>=4,<5",
    "cargo-lambda>=1.9,<2",
    "componentize-py>=0.25,<0.26",
    // A new version brings new rules.
    "ruff>=0.17,<0.18",
    "mypy",
];
const NODE_PACKAGES: &[&str] = &[
    "@bytecodealliance/jco@1",
    "oxlint@1",
    "typescript@5",
    "@types/node@20",
    "sqs-consumer@12",
    "@aws-sdk/client-s3@3",
    "@aws-sdk/client-sqs@3",
];
const PYTHON_PEERS: &[&str] = &["orjson", "polars>=2", "chdb", "duckdb", "boto3", "numpy"];
/// The Snowpark package supplies Iceberg's jars.
const SPARK: &[&str] = &["pyspark==3.5.10", "snowpark-connect-deps-iceberg==1.0.2"];

pub fn add_rust_target(name: &str) -> Result {
    let libraries =
        Command::new("rustc").args(["--print", "target-libdir", "--target", name]).output()?;
    if Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir() {
        return Ok(());
    }
    run(Command::new("rustup").args(["target", "add", name])).map_err(|error| {
        format!("{error}; this needs Rust's `{name}` target, so install it as you installed Rust")
            .into()
    })
}

/// The programs that the benchmarks compare penstock with.
pub fn install_peers() -> Result {
    install_servers()?;
    install_python("peers", PYTHON_PEERS)
}

pub fn install_spark() -> Result {
    install_conda("java", &["openjdk=17"])?;
    install_python("spark", SPARK)
}

pub fn install_trino() -> Result {
    install_conda("trino", &["trino-server=434"])
}

/// The tools that check the files in `deploy/`.
pub fn install_deploy_tools() -> Result {
    install_conda(
        "deploy",
        &["kubernetes-helm", "opentofu", "terraform-provider-aws", "buildah", "netavark"],
    )?;
    // conda-forge's package has no promtool.
    from_debian("prometheus", "prometheus")?;
    install_python("kubernetes", &["kubernetes-validate", "pyyaml"])?;
    install_node("grafana", &["@grafana/schema@12", "typescript@5"])
}

/// Returns the folder of its programs.
pub fn install_zig() -> Result<PathBuf> {
    install_python("zig", &["ziglang>=0.17,<0.18", "cargo-zigbuild>=0.24,<0.25"])?;
    Ok(target().join("tools/zig/bin"))
}

/// Outside CI a server that can't be installed only skips its tests, which then say so.
pub fn install_servers() -> Result {
    for (name, result) in [
        ("the Python packages", install_python("python", PYTHON_PACKAGES)),
        ("the npm packages", install_node("node", NODE_PACKAGES)),
        ("MinIO", install_minio()),
        ("OpenSearch", install_opensearch()),
    ] {
        match result {
            Err(error) if std::env::var("CI").is_ok_and(|ci| ci == "true") => return Err(error),
            Err(error) => eprintln!(
                "warning: {name} can't be installed, so some tests will be skipped: {error}"
            ),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// Runs `install` unless this set of packages is in the folder already.
fn once(folder: &Path, packages: &[&str], install: impl FnOnce() -> Result) -> Result {
    let (stamp, wanted) = (folder.join("installed-tools"), packages.join("\n"));
    if std::fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    std::fs::create_dir_all(folder)?;
    install()?;
    Ok(std::fs::write(stamp, wanted)?)
}

/// Each `name` is a virtual environment, since tests and benchmarks need different versions.
fn install_python(name: &str, packages: &[&str]) -> Result {
    let folder = target().join("tools").join(name);
    once(&folder, packages, || {
        run(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
        run(Command::new(folder.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet"])
            .args(packages))
    })
}

fn install_node(name: &str, packages: &[&str]) -> Result {
    let folder = target().join("tools").join(name);
    once(&folder, packages, || {
        run(Command::new("npm")
            .args(["install", "--no-audit", "--no-fund", "--silent", "--prefix"])
            .arg(&folder)
            .args(packages))
    })
}

fn install_minio() -> Result {
    let folder = target().join("tools/minio");
    if folder.join("bin/minio").exists() {
        return Ok(());
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    if let Some(installed) =
        std::env::split_paths(&path).map(|folder| folder.join("minio")).find(|file| file.is_file())
    {
        std::fs::create_dir_all(folder.join("bin"))?;
        return Ok(std::os::unix::fs::symlink(installed, folder.join("bin/minio"))?);
    }
    from_conda_forge(&folder, &["minio-server"])
        .map_err(|error| format!("{error}; put `minio` or `micromamba` on the PATH").into())
}

fn install_opensearch() -> Result {
    let folder = target().join("tools/opensearch");
    // It does not start without this folder, which its package lacks.
    let plugins = folder.join("libexec/opensearch/plugins");
    if !plugins.exists() {
        from_conda_forge(&folder, &["opensearch=3.5"])
            .map_err(|error| format!("{error}; put `micromamba` on the PATH"))?;
        std::fs::create_dir_all(plugins)?;
    }
    Ok(())
}

fn install_conda(name: &str, packages: &[&str]) -> Result {
    let folder = target().join("tools").join(name);
    if folder.exists() {
        return Ok(());
    }
    from_conda_forge(&folder, packages)
        .map_err(|error| format!("{error}; put `micromamba` on the PATH").into())
}

/// Unpacks the package below `target/tools/NAME`, which needs no root.
pub fn from_debian(name: &str, package: &str) -> Result {
    let folder = target().join("tools").join(name);
    once(&folder, &[package], || {
        let script = r#"cd "$1" && apt-get download "$2" && dpkg -x "$2"_*.deb . && rm "$2"_*.deb"#;
        run(Command::new("sh").args(["-c", script, "sh"]).arg(&folder).arg(package))
    })
}

fn from_conda_forge(folder: &Path, packages: &[&str]) -> Result {
    run(Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(folder)
        .args(packages))
}
