//! Writes a ledger from the format that the manual gives, since loading ten million objects would take hours.

use bytes::Bytes;
use serde_json::{Value, json};

/// The sizes of runs, as merging leaves them.
const TIERS: [usize; 4] = [524_288, 65_536, 8_192, 1_024];
const MONTH: u64 = 30 * 86_400;

fn number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn seal(bytes: &mut Vec<u8>, start: usize) {
    let mut sum = flate2::Crc::new();
    sum.update(&bytes[start..]);
    bytes.extend(sum.sum().to_le_bytes());
}

/// Of a whole object with rows.
fn claim(bytes: &mut Vec<u8>, (modified, id): (u64, [u8; 16]), time: u64) {
    number(bytes, modified);
    bytes.extend(id);
    number(bytes, time);
    bytes.extend([1; 9]);
}

fn keys(count: usize, around: u64) -> Vec<(u64, [u8; 16])> {
    let key = |_| (around - MONTH / 2 + fastrand::u64(..MONTH), fastrand::u128(..).to_le_bytes());
    penstock_tests::data::sorted((0..count).map(key).collect())
}

fn run(name: &str, keys: &[(u64, [u8; 16])], time: u64) -> (Value, Bytes) {
    let (mut bytes, mut filter, mut index) = (Vec::new(), vec![0; 2 * keys.len()], Vec::new());
    for block in keys.chunks(4096 / 35) {
        let (start, (modified, id)) = (bytes.len(), block[0]);
        index.extend([&modified.to_le_bytes()[..], &id, &(start as u64).to_le_bytes()].concat());
        for &key in block {
            claim(&mut bytes, key, time);
            let id = u128::from_le_bytes(key.1);
            for probe in 0..11_u64 {
                let bit = (id as u64).wrapping_add(probe.wrapping_mul((id >> 64) as u64));
                let bit = bit as usize % (8 * filter.len());
                filter[bit / 8] |= 1 << (bit % 8);
            }
        }
        seal(&mut bytes, start);
    }
    let (filter_at, index_at) = (bytes.len(), bytes.len() + filter.len());
    bytes.extend([filter, index].concat());
    seal(&mut bytes, filter_at);
    let entry = json!({
        "name": name, "claims": keys.len(), "filter_at": filter_at, "index_at": index_at, "bytes": bytes.len(),
        "modified": [keys[0].0, keys[keys.len() - 1].0], "has_untimed": false, "newest": time,
    });
    (entry, bytes.into())
}

/// Returns a head in the place of `old` that remembers `count` objects, and gives its runs to `store`.
/// Each run spans the time `around`, so none can be passed over for an object of that time.
pub fn made_up(
    old: &[u8],
    mut count: usize,
    around: u64,
    mut store: impl FnMut(&str, Bytes),
) -> Bytes {
    let mut head: Value =
        serde_json::from_slice(old.split(|it| *it == b'\n').next().unwrap()).unwrap();
    let (time, mut runs) = (head["time"].as_u64().unwrap(), Vec::new());
    while let Some(size) = TIERS.into_iter().find(|size| *size <= count) {
        let name = format!("000000000001-{:032x}.run", runs.len());
        let (entry, file) = run(&name, &keys(size, around), time);
        store(&name, file);
        runs.push(entry);
        count -= size;
    }
    head["runs"] = runs.into();
    let mut bytes = format!("{head}\n").into_bytes();
    keys(count, around).into_iter().for_each(|key| claim(&mut bytes, key, time));
    seal(&mut bytes, 0);
    bytes.into()
}
