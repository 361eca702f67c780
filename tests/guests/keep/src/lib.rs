//! Keeps every record.

use penstock_guest::{Output, Record, Reject, Transform, Verdict};

#[derive(serde::Deserialize)]
struct Keep;

impl Transform for Keep {
    fn transform(&mut self, _: &Record<'_>, _: &mut Output) -> Result<Verdict, Reject> {
        Ok(Verdict::Keep)
    }
}

penstock_guest::export!(Keep: Transform);
