//! Reads and writes the packed lists of the WIT.

use crate::bindings::penstock::plugin::types::{Labels, Packed};

impl Packed {
    pub(crate) fn empty() -> Self {
        Self { data: Vec::new(), ends: Vec::new() }
    }

    pub(crate) fn get(&self, position: usize) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.data[start as usize..self.ends[position] as usize - 1]
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: &[u8]) {
        self.data.extend_from_slice(item);
        self.end_item();
    }

    #[inline(always)]
    pub(crate) fn end_item(&mut self) {
        self.data.push(b'\n');
        self.ends.push(self.data.len() as u32);
    }
}

impl Labels {
    pub(crate) fn none() -> Self {
        Self { values: Packed::empty(), picks: Vec::new() }
    }

    pub(crate) fn get(&self, position: usize) -> Option<&[u8]> {
        let pick = self.picks.get(position)?.checked_sub(1)?;
        Some(self.values.get(pick as usize))
    }
}
