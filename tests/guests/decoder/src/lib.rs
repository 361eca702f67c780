//! A decoder of words that end in `;`. Some words make it misbehave.

use penstock_guest::{Decode, Input, Records, Reject};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Words {
    /// Treats `bad`, `broken` and `panic` as ordinary words.
    lenient: bool,
    /// Does not wait for the `;`, so its output depends on where the input is cut.
    splits_words: bool,
}

impl Decode for Words {
    /// The number of words so far.
    type State = u32;

    fn decode(
        &mut self,
        input: &Input<'_>,
        count: &mut u32,
        records: &mut Records,
    ) -> Result<usize, Reject> {
        let bytes = input.bytes();
        let end = bytes.iter().position(|&byte| byte == b';');
        let Some(end) = end.or(self.splits_words.then_some(bytes.len() - 1)) else { return Ok(0) };
        *count += 1;
        match &*String::from_utf8_lossy(&bytes[..end]) {
            "bad" if !self.lenient => records.reject("bad", "it says so"),
            "broken" if !self.lenient => return Err(Reject::new("it says so")),
            "panic" if !self.lenient => panic!("it says so"),
            "many" => (0..200_000).for_each(|copy| records.emit(format!("copy {copy}"))),
            word => records.emit(format!("{count} {word}")),
        }
        Ok(end + 1)
    }

    fn finish(&mut self, count: u32, records: &mut Records) -> Result<(), Reject> {
        records.emit(format!("{count} words"));
        Ok(())
    }
}

penstock_guest::export!(Words: Decode);
