//! Settings that can't work together, within a pipeline and between pipelines.

use std::collections::HashMap;

use super::pipeline::{OutputConfig, PipelineConfig};
use crate::aws::Sqs;
use crate::error::{Error, Result};
use crate::objects::resolve;
use crate::sink::Destination;
use crate::source::Address;

pub(super) fn check(config: &PipelineConfig) -> Result<()> {
    config.quota.check()?;
    let from = &config.from;
    let outputs = || config.outputs.iter().map(|output| &output.to);
    let letters = config.dead_letter.as_ref().map(|letters| &letters.to);
    let (has_limit, checkpoint) =
        (config.queue.drain.max_messages.is_some(), config.checkpoint.as_ref());
    let may_be_one_object = matches!(from, Address::Prefix(path) if *path != path.as_folder());
    let needs_a_route =
        |output: &OutputConfig| output.routes.as_ref().is_some_and(|routes| !routes.is_match(""));
    let problem = match from {
        _ if config.plugins.is_empty() && config.outputs.iter().any(needs_a_route) => {
            "an output has `routes`, but no record can have a route; give the pipeline a plugin that sets one"
        }
        #[cfg(feature = "sql")]
        Address::Table(_) if !config.reading.rules.is_empty() => {
            "a table says itself how its objects are read; remove `rules`"
        }
        _ if config.snapshot.is_some() && from.table().is_none() => {
            "`--snapshot` needs an Iceberg table as `--from`"
        }
        _ if letters.is_some_and(|letters| outputs().any(|to| lies_within(letters, to))) => {
            "`--dead-letter` lies within `--to`, whose readers would see records that no plugin has redacted; choose another place"
        }
        _ if letters.is_some_and(|letters| letters.table().is_some()) => {
            "dead letters have no table's schema; give a folder, `s3://…` or a queue"
        }
        _ if matches!(letters, Some(Destination::Service(_))) => {
            "dead letters can't be replayed from a log service; give a folder, `s3://…` or a queue"
        }
        Address::Queue(_) if outputs().any(|to| is_source(to, from)) => {
            "`--from` and `--to` are the same queue; choose another"
        }
        Address::Queues(_) if outputs().any(|to| is_source(to, from)) => {
            "`--from` includes the queue of `--to`; choose another"
        }
        Address::Queue(_) if letters.is_some_and(|to| is_source(to, from)) => {
            "`--from` and `--dead-letter` are the same queue, so letters would be read as input; choose another"
        }
        Address::Queues(_) if has_limit => "`--max-messages` needs one queue as `--from`",
        Address::Queue(_) | Address::Queues(_) if checkpoint.is_some() => {
            "a queue remembers itself what is done; remove `--checkpoint`"
        }
        Address::Queue(_) | Address::Queues(_) => return Ok(()),
        _ if letters.is_some_and(|to| is_source(to, from)) => {
            "`--from` and `--dead-letter` are the same folder, so old letters could not be told from new ones; choose another"
        }
        _ if config.bodies && config.reading.replay.is_none() => {
            "`--bodies` needs a queue as `--from`"
        }
        _ if has_limit => "`--max-messages` needs a queue as `--from`",
        Address::Prefix(path) if !config.access.allows(&path.bucket) => {
            "the bucket of `--from` is not among `--allow-buckets`"
        }
        _ if !may_be_one_object && outputs().any(|to| is_source(to, from)) => {
            "`--from` and `--to` are the same folder or table, so the next run would read this one's output; choose another"
        }
        Address::Stdin if checkpoint.is_some() => {
            "standard input can't be read again; remove `--checkpoint`, or give a file as `--from`"
        }
        _ if checkpoint.is_some_and(|place| {
            is_source(place, from) || config.destinations().any(|to| is_seen_in(place, to))
        }) =>
        {
            "`--checkpoint` would mix its files with records; give it a folder of its own, whose name starts with `_` if it lies within a destination"
        }
        _ => return Ok(()),
    };
    Err(Error::Config(problem.into()))
}

fn is_source(place: &Destination, from: &Address) -> bool {
    match (place, from) {
        (Destination::Queue(queue), _) => from.drains(queue),
        (Destination::Folder(to), Address::Path(from)) => resolve(to) == resolve(from),
        (Destination::S3(to), Address::Prefix(from)) => to.as_folder() == from.as_folder(),
        _ => from.table().is_some_and(|from| place.table().as_ref() == Some(from)),
    }
}

/// A folder or an S3 prefix as text that ends in `/`.
fn folder_of(place: &Destination) -> Option<String> {
    let is_folder = matches!(place, Destination::Folder(_) | Destination::S3(_));
    is_folder.then(|| format!("{}/", place.identity().trim_end_matches('/')))
}

fn lies_within(inner: &Destination, outer: &Destination) -> bool {
    folder_of(inner)
        .zip(folder_of(outer))
        .map_or(inner == outer, |(inner, outer)| inner.starts_with(&outer))
}

/// Whether a reader of `outer` would take the files of `inner` for data.
fn is_seen_in(inner: &Destination, outer: &Destination) -> bool {
    let folders = folder_of(inner).zip(folder_of(outer));
    folders.is_some_and(|(inner, outer)| {
        inner.strip_prefix(&outer).is_some_and(|below| !crate::objects::is_hidden(below))
    })
}

/// The position of the first pipeline that can't run beside the others, and why.
pub(super) fn find_clash(pipelines: &[PipelineConfig]) -> Option<(usize, String)> {
    let mut outputs = HashMap::new();
    for pipeline in pipelines {
        outputs.extend(
            pipeline
                .outputs
                .iter()
                .filter_map(|output| Some((folder_of(&output.to)?, &pipeline.name))),
        );
    }
    let checkpoints: Vec<_> =
        pipelines.iter().map(|pipeline| folder_of(pipeline.checkpoint.as_ref()?)).collect();
    let clash_of = |(position, pipeline): (usize, &PipelineConfig)| {
        let earlier = &pipelines[..position];
        let letters = pipeline
            .dead_letter
            .as_ref()
            .and_then(|letters| folder_of(&letters.to))
            .unwrap_or_default();
        let mut above = letters.match_indices('/').map(|(slash, _)| &letters[..=slash]);
        let problem = if let Some(owner) = above.find_map(|folder| outputs.get(folder)) {
            format!(
                "`dead_letter` lies within the `to` of pipeline `{owner}`, whose readers would see records that no plugin has redacted; choose another place"
            )
        } else if pipeline.from == Address::Stdin
            && earlier.iter().any(|other| other.from == Address::Stdin)
        {
            "only one pipeline can read standard input; give this one another `from`".into()
        } else if let Some(other) = earlier.iter().find(|other| share_a_queue(pipeline, other)) {
            format!(
                "pipeline `{}` reads the same queue, and each would delete the messages that the other wants; make them one pipeline with several `outputs`",
                other.name
            )
        } else if checkpoints[position].is_some()
            && checkpoints[..position].contains(&checkpoints[position])
        {
            "another pipeline has the same `checkpoint`; give each its own".into()
        } else {
            return None;
        };
        Some((position, problem))
    };
    pipelines.iter().enumerate().find_map(clash_of)
}

/// A name means another queue in another region or account.
fn share_a_queue(first: &PipelineConfig, second: &PipelineConfig) -> bool {
    let is_one_url = matches!((&first.from, &second.from), (Address::Queue(a), Address::Queue(b)) if a.contains('/') && a == b);
    let overlap = match (&first.from, &second.from) {
        (Address::Queues(a), Address::Queues(b)) => a.starts_with(b) || b.starts_with(a),
        (Address::Queue(queue), _) => !is_letter_queue(second, queue) && second.from.drains(queue),
        (_, Address::Queue(queue)) => !is_letter_queue(first, queue) && first.from.drains(queue),
        _ => false,
    };
    let (a, b) = (&first.identity, &second.identity);
    let account = |role: &Option<String>| {
        role.as_ref().and_then(|arn| arn.split(':').nth(4).map(String::from))
    };
    is_one_url
        || overlap
            && (&a.region, &a.endpoint, &a.profile, &a.keys, account(&a.role))
                == (&b.region, &b.endpoint, &b.profile, &b.keys, account(&b.role))
}

/// A prefix leaves its own dead letters out.
fn is_letter_queue(pipeline: &PipelineConfig, queue: &str) -> bool {
    let letters = pipeline.dead_letter.as_ref().map(|letters| &letters.to);
    matches!(letters, Some(Destination::Queue(letters)) if Sqs::is_same(letters, queue))
}
