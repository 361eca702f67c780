//! The `enqueue` command.

use std::path::PathBuf;

use clap::{ArgMatches, Args};
use futures::{StreamExt, TryStreamExt};

use super::report::Report;
use super::{FAILED, signals};
use crate::error::{Error, Result};
use crate::objects::list_prefix;
use crate::pipeline::settings::{AwsArgs, HostArgs, KeyArgs, PipelineArgs};
use crate::pipeline::{Source, Tenant, feeds};
use crate::sink::Destination;

#[derive(Args)]
#[command(mut_args(|flag| { let is_unused = ["metrics", "format_rule"].contains(&flag.get_id().as_str()); flag.hide(is_unused) }))]
pub(super) struct EnqueueArgs {
    /// `s3://bucket/prefix` or `glue://db/table`
    #[arg(long, value_name = "SOURCE")]
    from: Source,
    /// `sqs://NAME`, or a queue's URL
    #[arg(long, value_name = "QUEUE")]
    to: String,
    /// Write the counters to this file as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    aws: AwsArgs,
    #[command(flatten)]
    host: HostArgs,
}

pub(super) async fn run(args: EnqueueArgs, matches: &ArgMatches) -> Result<u8> {
    let queue = crate::aws::Sqs::parse(&args.to)
        .ok_or_else(|| Error::Config("`--to` must be a queue, as in `sqs://NAME`".into()))?;
    let pipeline = PipelineArgs {
        from: Some(args.from),
        keys: args.keys,
        aws: args.aws,
        ..PipelineArgs::defaults()
    };
    let mut config = pipeline.config("enqueue", matches)?;
    config.to = Destination::Queue(queue.into());
    let report = Report::start(&args.host, args.summary.as_deref())?;
    let tenant = Tenant::new(&args.host.start()?, config)?;
    let objects = match &tenant.config.from {
        Source::Prefix(path) => list_prefix(&tenant.store, path).await?.err_into().boxed(),
        #[cfg(feature = "sql")]
        Source::Table(name) => tenant.config.tables(name).objects(&tenant.store).await?,
        _ => {
            return Err(Error::Config(
                "only objects in S3 can be announced; give `s3://…` or `glue://…` as `--from`"
                    .into(),
            ));
        }
    };
    let (config, stopped) = (tenant.config.clone(), tenant.clone());
    signals::on_stop(async move { stopped.stop() })?;
    let wanted = objects
        .try_filter(move |object| std::future::ready(config.reading.wants(&object.location)));
    let work = tenant.run_once(tenant.config.clone(), Some(feeds::notifications(wanted.boxed())));
    let result = report.with_progress(|| vec![tenant.clone()], work).await;
    if result.is_ok() && tenant.stats().records_read.get() == 0 {
        tracing::warn!(
            "no object was found to announce; check `--from`, `--include` and `--exclude`"
        );
    }
    report.finish(std::slice::from_ref(&tenant), false, &result)?;
    Ok(if result?.is_complete { 0 } else { FAILED })
}
