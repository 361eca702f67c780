//! Checks what a schedule's outputs hold: no record is lost, and FIFO groups stay in order.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;

use serde_json::Value;

use crate::outputs::Output;
use crate::simulator::State;
use crate::syncs::durable_lines;

pub struct History {
    /// The workspace's folder.
    pub root: PathBuf,
    pub outputs: Vec<Output>,
    /// The ids in each object, by its URL.
    pub objects: HashMap<String, Range<usize>>,
}

impl History {
    /// The ids of the durable dead letters that apply to this output.
    fn dead_lettered(&self, output: &Output) -> BTreeSet<usize> {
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

    /// Describes the first of these ids that some output has neither stored nor dead-dead_lettered.
    pub fn unsettled(&self, state: &State, ids: Range<usize>) -> Option<String> {
        self.outputs.iter().find_map(|output| {
            let mut settled = self.dead_lettered(output);
            settled.extend(output.ids(&self.root, state)?);
            ids.clone()
                .find(|id| !settled.contains(id))
                .map(|id| format!("record {id} is not at the {} output", output.name))
        })
    }

    /// A record may arrive twice, but the first arrivals within a group must be in order.
    pub fn order_violation(
        &self,
        state: &State,
        group_of: impl Fn(usize) -> usize,
    ) -> Option<String> {
        self.outputs.iter().filter(|output| output.shows_order()).find_map(|output| {
            // A dead-lettered record may arrive at any time.
            let (mut seen, mut latest) = (self.dead_lettered(output), HashMap::new());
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
