//! The promises that a schedule's history must keep.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;

use serde_json::Value;

use crate::outputs::Output;
use crate::simulator::State;
use crate::syncs::durable_lines;

pub struct History {
    /// Of the workspace.
    pub root: PathBuf,
    pub outputs: Vec<Output>,
    /// The ids in each object, by its URL.
    pub objects: HashMap<String, Range<usize>>,
}

impl History {
    /// The ids that durable letters hold for that output.
    fn lettered(&self, output: &Output) -> BTreeSet<usize> {
        let letters = durable_lines(&self.root, "dead")
            .into_iter()
            .map(|line| serde_json::from_str::<Value>(&line).unwrap());
        let letters = letters.filter(|letter| {
            letter["kind"] == "record"
                && (letter["output"].is_null() || letter["output"] == output.name)
        });
        let id = |letter: Value| {
            self.objects[letter["origin"]["source"].as_str().unwrap()].start
                + letter["origin"]["index"].as_u64().unwrap() as usize
        };
        letters.map(id).collect()
    }

    /// The first of these ids that some output has neither stored nor dead-lettered.
    pub fn unsettled(&self, state: &State, ids: Range<usize>) -> Option<String> {
        self.outputs.iter().find_map(|output| {
            let mut settled = self.lettered(output);
            settled.extend(output.ids(&self.root, state)?);
            ids.clone()
                .find(|id| !settled.contains(id))
                .map(|id| format!("record {id} is not at the {} output", output.name))
        })
    }

    /// A record may come twice, but its first arrival must follow those of all before it in its group.
    pub fn disorder(&self, state: &State, group_of: impl Fn(usize) -> usize) -> Option<String> {
        self.outputs.iter().filter(|output| output.shows_order()).find_map(|output| {
            // A letter takes its record out of the order.
            let (mut seen, mut latest) = (self.lettered(output), HashMap::new());
            output.ids(&self.root, state)?.into_iter().filter(|&id| seen.insert(id)).find_map(
                |id| {
                    let before = latest.insert(group_of(id), id).filter(|&before| before > id)?;
                    Some(format!(
                        "record {before} has overtaken {id} at the {} output",
                        output.name
                    ))
                },
            )
        })
    }
}
