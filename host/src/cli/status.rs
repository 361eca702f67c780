//! The `status` command.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Deserialize;

use crate::config::{self, AdminSettings, Folder, HostSettings};
use crate::error::{Error, Result, printable, with_causes};
use crate::runtime::PipelineStatus;

const HEADER: [&str; 6] = ["PIPELINE", "STATE", "RECORDS/S", "LAG", "BACKLOG", "LAST ERROR"];

#[derive(Args)]
pub(super) struct StatusArgs {
    /// Take the admin API's address and token from the `[host]` section of this configuration file
    /// or folder
    #[arg(long, value_name = "FILE_OR_DIR")]
    config: Option<PathBuf>,
    /// Print the admin API's JSON reply, which also has counters and usage
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: AdminSettings,
}

#[derive(Deserialize)]
struct Reply {
    pipelines: Vec<PipelineStatus>,
}

pub(super) async fn run(args: StatusArgs) -> Result<u8> {
    let host = match &args.config {
        Some(path) if path.is_dir() => Folder::new(path, |_| ()).host()?,
        Some(path) => config::read(path, |_| ())?.host,
        None => HostSettings::default(),
    };
    let (address, token) = args.api.or(host.api).endpoint()?.ok_or_else(|| {
        Error::Config(
            "give the same `--admin` and `--admin-token-file` as you gave `penstock run`, or a `--config` that sets them under `[host]`".into(),
        )
    })?;
    let failed = |why: String| Error::Failed(format!("the admin API at {address} {why}"));
    let ask = async {
        // The token must not pass through a proxy.
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(30));
        let request = client.build()?.get(format!("http://{address}/v1/pipelines"));
        let reply = request.bearer_auth(token.0).send().await?;
        reqwest::Result::Ok((reply.status(), reply.bytes().await?))
    };
    let (status, body) = ask.await.map_err(|error| {
        failed(format!(
            "can't be reached ({}); check that `penstock run` has that `--admin`",
            with_causes(&error.without_url())
        ))
    })?;
    match serde_json::from_slice::<Reply>(&body) {
        Ok(_) if args.json => super::print(body)?,
        Ok(reply) => super::print(table(&reply.pipelines))?,
        Err(_) if status == 401 => {
            return Err(failed("refuses the token; check `--admin-token-file`".into()));
        }
        Err(_) => {
            return Err(failed(format!(
                "answered {status} without a list of pipelines; is that the address of `--metrics`?"
            )));
        }
    }
    Ok(0)
}

/// A duration in one unit, such as `5m` or `3d`.
fn brief(seconds: f64) -> String {
    let units = [(86_400.0, "d"), (3_600.0, "h"), (60.0, "m")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"));
    format!("{:.0}{unit}", seconds.max(0.0) / size)
}

fn row(status: &PipelineStatus) -> [String; 6] {
    let age =
        status.last_error_time.as_deref().and_then(|time| humantime::parse_rfc3339(time).ok());
    let age = age.map_or(0.0, |time| time.elapsed().unwrap_or_default().as_secs_f64());
    let last_error = status.last_error.as_ref().map(|error| format!("{} ago: {error}", brief(age)));
    [
        status.name.clone(),
        format!("{:?}", status.state).to_lowercase(),
        format!("{:.1}", status.records_per_second),
        brief(status.lag_seconds),
        status.backlog_messages.map_or("-".into(), |count| count.to_string()),
        status.config_error.clone().or(last_error).unwrap_or_default(),
    ]
    .map(|cell| printable(&cell))
}

fn table(pipelines: &[PipelineStatus]) -> String {
    let rows: Vec<_> =
        [HEADER.map(String::from)].into_iter().chain(pipelines.iter().map(row)).collect();
    let [a, b, c, d, e] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |[name, state, rate, lag, backlog, error]: &[String; 6]| {
        format!("{name:a$}  {state:b$}  {rate:>c$}  {lag:>d$}  {backlog:>e$}  {error}")
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}
