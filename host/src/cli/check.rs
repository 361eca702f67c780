//! The `check` command. It touches no network.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;

use super::report::{Report, say};
use crate::config::file::{self, ConfigFile};
use crate::config::iam::Needs;
use crate::error::{Error, Result, printable};
use crate::runtime::{Host, Tenant};

#[derive(Args)]
pub(super) struct CheckArgs {
    /// A configuration file, as `run --config` takes it
    file: PathBuf,
}

pub(super) async fn run(args: CheckArgs) -> Result<u8> {
    let ConfigFile { host, pipelines } = file::read(&args.file, |settings| {
        for missing in settings.excuse_this_machine() {
            say(printable(&format!(
                "note: {missing} is not on this machine, and the pipeline will need it"
            )));
        }
    })?;
    Report::start(&host, None)?;
    let (host, count) = (Host::start(&host)?, pipelines.len());
    // By role, and `None` for the process's own identity.
    let mut needs = BTreeMap::from([(None, Needs::default())]);
    for (_, mut config) in pipelines {
        config.all_plugins().filter(|plugin| plugin.is_remote()).for_each(|plugin| {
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
        for chain in
            config.outputs.iter_mut().map(|output| &mut output.plugins).chain([&mut config.plugins])
        {
            chain.retain(|plugin| !plugin.is_remote());
        }
        let tenant = Tenant::new(&host, config);
        tenant.load_plugins(&tenant.config).await.map_err(|error| {
            Error::Config(format!("pipeline `{}`: {error}", tenant.config.name))
        })?;
    }
    say(format_args!(
        "{} is valid, with {count} pipeline{}",
        args.file.display(),
        if count == 1 { "" } else { "s" }
    ));
    say(match needs.values().all(Needs::is_empty) {
        true => "note: it needs no rights in AWS",
        false => {
            "note: a bucket or a queue with a KMS key of its own also needs `kms:Decrypt` on that key, and `kms:GenerateDataKey` too for writing"
        }
    });
    for (role, needs) in needs {
        needs.notes.iter().for_each(|note| say(format_args!("note: {note}")));
        say(format_args!("the policy for {}:", role.as_deref().unwrap_or("penstock itself")));
        super::print(format!("{:#}\n", needs.policy()))?;
    }
    Ok(0)
}
