//! The `check` command. It touches no network.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::report::{Report, fail, say};
use crate::config::iam::Needs;
use crate::config::{self, ConfigFile, Definition, PipelineConfig};
use crate::error::{Error, Result, printable};
use crate::plugin::PluginConfig;
use crate::runtime::{Host, Tenant};

#[derive(Args)]
pub(super) struct CheckArgs {
    /// The configuration file or folder to check, as for `run --config`
    #[arg(required_unless_present = "config")]
    file: Option<PathBuf>,
    /// The same, spelled as for the other commands
    #[arg(long, value_name = "FILE_OR_DIR", conflicts_with = "file")]
    config: Option<PathBuf>,
}

pub(super) async fn run(args: CheckArgs) -> Result<u8> {
    let file = args.file.or(args.config).unwrap_or_default();
    let ConfigFile { host, pipelines } = config::read(&file, |settings| {
        for missing in settings.skip_local_checks() {
            say(printable(&format!(
                "note: {missing} is not on this machine, and the pipeline will need it"
            )));
        }
    })?;
    Report::start(&host, None)?;
    let (host, count) = (Host::start(&host)?, pipelines.len());
    // The rights that each role needs. `None` stands for the process's own identity.
    let mut needs = BTreeMap::from([(None, Needs::default())]);
    // The tenants are kept, so that each plugin is compiled once.
    let (mut errors, mut tenants) = (Vec::new(), Vec::new());
    for (_, definition) in pipelines {
        let checked = async {
            let Definition { config, .. } = definition?;
            config
                .identity
                .role
                .iter()
                .for_each(|role| needs.entry(None).or_default().allow_role(role));
            needs.entry(config.identity.role.clone()).or_default().add(&config);
            load_local_plugins(&host, config).await
        };
        checked.await.map_or_else(|error| errors.push(error), |tenant| tenants.push(tenant));
    }
    if let Some(last) = errors.pop() {
        errors.iter().for_each(fail);
        return Err(last);
    }
    say(format_args!(
        "{} is valid, with {count} pipeline{}",
        file.display(),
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

async fn load_local_plugins(host: &Arc<Host>, mut config: PipelineConfig) -> Result<Arc<Tenant>> {
    let is_local = |plugin: &PluginConfig| {
        let why = if plugin.is_remote() {
            "is not fetched"
        } else if plugin.lookups.values().any(|file| file.starts_with("s3://")) {
            "has a lookup table in S3"
        } else {
            return true;
        };
        say(format_args!(
            "note: plugin `{}` {why}, so it is not checked",
            plugin.redacted_source()
        ));
        false
    };
    config.plugins.retain(is_local);
    config.outputs.iter_mut().for_each(|output| output.plugins.retain(is_local));
    let tenant = Tenant::new(host, config);
    // This tenant never polls, so it must not count towards the warning about long polls.
    tenant.store.context.share.polls.set_queues(0);
    let loaded = tenant.load_plugins(&tenant.config).await;
    loaded.map_err(|error| Error::Config(format!("pipeline `{}`: {error}", tenant.config.name)))?;
    Ok(tenant)
}
