//! The `run` command.

use std::path::PathBuf;
use std::sync::Arc;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use tokio::signal::unix::SignalKind;

use super::report::Report;
use super::{INCOMPLETE, metrics, signals};
use crate::config::file::{self, ConfigFile};
use crate::config::{self, HostSettings, PipelineSettings, PluginFlags};
use crate::error::{Error, Result};
use crate::runtime::{Fleet, Host, Status};
use crate::source::Ending;

#[derive(Args)]
pub(super) struct RunArgs {
    /// A TOML file of pipelines, with these options in snake case. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write the run's counters to this file as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    pipeline: PipelineSettings,
    #[command(flatten)]
    plugins: PluginFlags,
    #[command(flatten)]
    host: HostSettings,
}

impl RunArgs {
    fn load(&self, matches: &ArgMatches) -> Result<ConfigFile> {
        let mut loaded = match &self.config {
            None => {
                let settings = PipelineSettings {
                    plugins: self.plugins.entries(matches)?,
                    ..self.pipeline.clone()
                };
                let config = settings.config("default")?;
                ConfigFile { host: HostSettings::default(), pipelines: vec![(settings, config)] }
            }
            Some(path) => {
                let flags = PluginFlags::augment_args(config::command::<PipelineSettings>());
                let is_given = |id: &&str| {
                    !["until_drained", "dry_run"].contains(id)
                        && matches.value_source(id) == Some(ValueSource::CommandLine)
                };
                if let Some(key) =
                    flags.get_arguments().map(|flag| flag.get_id().as_str()).find(is_given)
                {
                    return Err(Error::Config(format!(
                        "`--{}` can't go with `--config`; set it in the file",
                        key.replace('_', "-")
                    )));
                }
                file::read(path, |settings| {
                    settings.queue.until_drained |= self.pipeline.queue.until_drained;
                    settings.dry_run |= self.pipeline.dry_run;
                })?
            }
        };
        loaded.host = self.host.or(loaded.host);
        for (_, config) in &mut loaded.pipelines {
            config.queue.watches_backlog = loaded.host.metrics.is_some();
        }
        Ok(loaded)
    }
}

/// Returns the exit status.
pub(super) async fn run(args: RunArgs, matches: &ArgMatches) -> Result<u8> {
    let ConfigFile { host, pipelines } = args.load(matches)?;
    let mut report = Report::start(&host, args.summary.as_deref())?;
    for (_, config) in &pipelines {
        report.make_way_for(config);
        if config.follow_interval.is_some() && config.checkpoint.is_none() {
            tracing::warn!(
                "pipeline `{}` has no `--checkpoint`, so its next start delivers everything again",
                config.name
            );
        }
    }
    let listener = metrics::listen(host.metrics.as_ref().map(|address| address.0.as_str())).await?;
    let mut hangups = signals::listen(SignalKind::hangup())?;
    let fleet = Arc::new(Fleet::start(Host::start(&host)?, pipelines, args.config.is_some()));
    let stopped = fleet.clone();
    signals::on_stop(host.stop_timeout(), move || stopped.stop())?;
    listener.map(|listener| tokio::spawn(metrics::serve(listener, fleet.clone())));

    let reload = async {
        while hangups.recv().await.is_some() {
            match args.load(matches) {
                Err(error) => tracing::error!("the configuration stays as it was: {error}"),
                Ok(loaded) => {
                    if loaded.host != host {
                        tracing::warn!("changes to `[host]` take effect only at the next start");
                    }
                    fleet.reload(loaded.pipelines).await;
                }
            }
        }
        std::future::pending().await
    };
    let work = async {
        tokio::select! {
            ended = fleet.ended() => ended,
            never = reload => never,
        }
    };
    let ended = report.with_progress(|| fleet.tenants(), work).await;
    let result = ended.and_then(|()| overall(&fleet));
    report.removed = fleet.removed();
    report.finish(&fleet.tenants(), args.config.is_some(), &result)?;
    Ok(if result?.is_complete && !fleet.has_left_input() { 0 } else { INCOMPLETE })
}

/// The first failure, or else an ending that speaks for all.
fn overall(fleet: &Fleet) -> Result<Ending> {
    let mut all: Option<Ending> = None;
    for tenant in fleet.tenants() {
        let Status::Ended(result) = tenant.status.borrow().clone() else { continue };
        let (ending, before) = (result?, all.take());
        let is_complete =
            ending.is_complete && before.as_ref().is_none_or(|before| before.is_complete);
        let reason = before
            .map(|before| before.reason)
            .filter(|reason| reason == "stopped" || ending.reason == "finished");
        all = Some(Ending { reason: reason.unwrap_or(ending.reason), is_complete });
    }
    Ok(all.unwrap_or(Ending::finished(true)))
}
