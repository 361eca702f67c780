//! The `check` command. It touches no network.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;

use super::report::{Report, say};
use crate::error::{Error, Result};
use crate::pipeline::Tenant;
use crate::pipeline::iam::Needs;
use crate::pipeline::settings::file::{self, ConfigFile};

#[derive(Args)]
pub(super) struct CheckArgs {
    /// A configuration file, as `run --config` takes it
    file: PathBuf,
}

pub(super) async fn run(args: CheckArgs) -> Result<u8> {
    let ConfigFile { host, pipelines } = file::read(&args.file, false)?;
    Report::start(&host, None)?;
    let (host, count) = (host.start()?, pipelines.len());
    // By role, and `None` for the process's own identity.
    let mut needs = BTreeMap::from([(None, Needs::default())]);
    for config in pipelines {
        let (remote, local): (Vec<_>, Vec<_>) =
            config.plugins.iter().cloned().partition(|plugin| plugin.is_remote());
        remote.iter().for_each(|plugin| {
            say(format_args!(
                "note: plugin `{}` is not fetched, so it is not checked",
                plugin.shown()
            ))
        });
        config
            .identity
            .role
            .iter()
            .for_each(|role| needs.entry(None).or_default().allow_role(role));
        needs.entry(config.identity.role.clone()).or_default().add(&config);
        let tenant = Tenant::new(&host, config)?;
        tenant.load_plugins(&local).await.map_err(|error| {
            Error::Config(format!("pipeline `{}`: {error}", tenant.config.name))
        })?;
    }
    say(format_args!(
        "{} is valid, with {count} pipeline{}",
        args.file.display(),
        if count == 1 { "" } else { "s" }
    ));
    for (role, needs) in needs {
        needs.notes.iter().for_each(|note| say(format_args!("note: {note}")));
        say(format_args!(
            "the policy for {}, to which SSE-KMS adds its key:",
            role.as_deref().unwrap_or("penstock itself")
        ));
        super::print(format!("{:#}\n", needs.policy()))?;
    }
    Ok(0)
}
