//! The least IAM policy that pipelines need, as far as their settings say.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::pipeline::PipelineConfig;
use crate::aws::{S3Path, TableName};
use crate::sink::Destination;
use crate::source::Address;

const CONSUME: &[&str] = &[
    "sqs:ChangeMessageVisibility",
    "sqs:DeleteMessage",
    "sqs:GetQueueAttributes",
    "sqs:ReceiveMessage",
];
const WRITE: &[&str] = &["s3:AbortMultipartUpload", "s3:PutObject"];

#[derive(Default)]
pub(crate) struct Needs {
    /// By action.
    resources: BTreeMap<&'static str, BTreeSet<String>>,
    /// What the settings leave open.
    pub notes: BTreeSet<String>,
}

impl Needs {
    fn allow(&mut self, actions: &[&'static str], resource: String) {
        for action in actions {
            self.resources.entry(action).or_default().insert(resource.clone());
        }
    }

    pub fn allow_role(&mut self, role: &str) {
        self.allow(&["sts:AssumeRole"], role.into());
    }

    pub fn add(&mut self, config: &PipelineConfig) {
        let region = config.identity.region.as_deref().unwrap_or("*");
        match &config.from {
            Address::Queue(queue) => self.allow_queue(CONSUME, queue, region),
            Address::Queues(prefix) => {
                self.allow(CONSUME, format!("arn:aws:sqs:{region}:*:{prefix}*"));
                self.allow(&["sqs:ListQueues"], format!("arn:aws:sqs:{region}:*:*"));
            }
            Address::Prefix(path) => {
                self.allow(&["s3:ListBucket"], format!("arn:aws:s3:::{}", path.bucket));
                self.allow(&["s3:GetObject"], objects(path) + "*");
            }
            #[cfg(feature = "sql")]
            Address::Table(name) => {
                self.allow_table(&["glue:GetPartitions", "glue:GetTable"], name, region);
                self.allow_reading(config, &["s3:GetObject"]);
            }
            Address::Path(_) | Address::Stdin | Address::Custom(_) => {}
        }
        if config.from.is_queue() && !config.bodies || config.reading.replay.is_some() {
            self.allow_reading(config, &["s3:GetObject", "s3:GetObjectVersion"]);
        }
        for path in config.all_plugins().filter_map(|plugin| S3Path::parse(&plugin.source)) {
            self.allow(&["s3:GetObject"], objects(&path));
        }
        if let Some(Destination::S3(path)) = &config.checkpoint {
            self.allow(
                &["s3:DeleteObject", "s3:GetObject", "s3:PutObject"],
                objects(&path.as_folder()) + "*",
            );
            self.allow(&["s3:ListBucket"], format!("arn:aws:s3:::{}", path.bucket));
        }
        for to in config.destinations() {
            match to {
                Destination::S3(path) => self.allow(WRITE, objects(&path.as_folder()) + "*"),
                Destination::Queue(queue) => {
                    self.allow_queue(&["sqs:GetQueueAttributes", "sqs:SendMessage"], queue, region)
                }
                Destination::Glue(name) => {
                    self.allow_table(
                        &["glue:CreatePartition", "glue:GetPartition", "glue:GetTable"],
                        name,
                        region,
                    );
                    self.allow(WRITE, "arn:aws:s3:::TABLE-LOCATION/*".into());
                    self.notes.insert(format!(
                        "put the location of {name} in the place of TABLE-LOCATION"
                    ));
                }
                _ => {}
            }
        }
    }

    /// Without the right to list, S3 reports a missing object as denied, and it is never dead-lettered.
    fn allow_reading(&mut self, config: &PipelineConfig, actions: &[&'static str]) {
        let any = vec!["*".to_owned()];
        let buckets = config.access.allowed_buckets.as_ref().map_or(&any, |(buckets, _)| buckets);
        if *buckets == any {
            self.notes.insert(format!(
                "pipeline `{}` may read any bucket; narrow that with `allow_buckets`",
                config.name
            ));
        }
        for bucket in buckets {
            self.allow(actions, format!("arn:aws:s3:::{bucket}/*"));
            self.allow(&["s3:ListBucket"], format!("arn:aws:s3:::{bucket}"));
        }
    }

    fn allow_queue(&mut self, actions: &[&'static str], queue: &str, region: &str) {
        let mut parts = queue.trim_end_matches('/').rsplit('/');
        let (name, account) = (parts.next().unwrap_or_default(), parts.next());
        let resource = format!(
            "arn:aws:sqs:{}:{}:{name}",
            if account.is_some() { "*" } else { region },
            account.unwrap_or("*")
        );
        if account.is_none() {
            self.allow(&["sqs:GetQueueUrl"], resource.clone());
        }
        self.allow(actions, resource);
    }

    fn allow_table(
        &mut self,
        actions: &[&'static str],
        TableName { database, table, .. }: &TableName,
        region: &str,
    ) {
        for resource in
            ["catalog".into(), format!("database/{database}"), format!("table/{database}/{table}")]
        {
            self.allow(actions, format!("arn:aws:glue:{region}:*:{resource}"));
        }
    }

    pub fn policy(&self) -> Value {
        let mut actions = BTreeMap::<_, Vec<_>>::new();
        self.resources
            .iter()
            .for_each(|(action, resources)| actions.entry(resources).or_default().push(action));
        let statements = actions.into_iter().map(|(resources, actions)| json!({"Effect": "Allow", "Action": actions, "Resource": resources}));
        json!({"Version": "2012-10-17", "Statement": statements.collect::<Vec<_>>()})
    }
}

fn objects(path: &S3Path) -> String {
    format!("arn:aws:s3:::{}/{}", path.bucket, path.key)
}
