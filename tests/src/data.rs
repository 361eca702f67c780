//! Sample records, and ways to read what a run has written.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use flate2::Compression;

/// A web server's log line of about 200 bytes.
pub fn record(id: usize) -> String {
    let mut random = fastrand::Rng::with_seed(id as u64);
    let (ip, status) = (format!("203.0.113.{}", random.u8(..)), [200, 200, 200, 404, 500][id % 5]);
    let (item, bytes, trace) = (random.u32(..100_000), random.u16(..), random.u64(..));
    format!(
        r#"{{"id":{id},"time":"2026-01-02T03:{:02}:{:02}Z","ip":"{ip}","method":"GET","path":"/shop/items/{item}","status":{status},"bytes":{bytes},"agent":"curl/8.5.0","trace":"{trace:016x}"}}"#,
        id / 60 % 60,
        id % 60,
    )
}

pub fn ndjson(ids: Range<usize>) -> Vec<u8> {
    ids.flat_map(|id| (record(id) + "\n").into_bytes()).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    gzip_at(Compression::fast(), bytes.as_ref())
}

/// At the level that most producers use, which is slower and compresses harder than [`gzip`].
pub fn usual_gzip(bytes: &[u8]) -> Vec<u8> {
    gzip_at(Compression::default(), bytes)
}

fn gzip_at(level: Compression, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The `id` of each line. Panics on a line that has none.
pub fn ids(lines: &[String]) -> Vec<usize> {
    let id = |line: &String| serde_json::from_str::<serde_json::Value>(line).ok()?["id"].as_u64();
    lines
        .iter()
        .map(|line| id(line).unwrap_or_else(|| panic!("a torn line: {line}")) as usize)
        .collect()
}

/// The id of a line that is one whole [`record`]. It is far quicker than parsing.
pub fn id_of(line: &str) -> Option<usize> {
    let (id, rest) = line.strip_prefix(r#"{"id":"#)?.split_once(',')?;
    id.parse().ok().filter(|_| rest.ends_with('}') && !rest.contains('{'))
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// The finished files in a folder and below it, in the order of their paths.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    files_named(folder, |name| !name.starts_with(['.', '_']))
}

/// The same with hidden files, such as those that are still being written.
pub fn all_files(folder: &Path) -> Vec<PathBuf> {
    files_named(folder, |_| true)
}

fn files_named(folder: &Path, is_wanted: fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap());
    let wanted = entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    let below =
        |path: PathBuf| if path.is_dir() { files_named(&path, is_wanted) } else { vec![path] };
    sorted(wanted.flat_map(|entry| below(entry.path())).collect())
}

/// The lines of a whole file. Panics if the last line has no newline.
pub fn lines_of(content: &[u8]) -> Vec<String> {
    assert!(content.is_empty() || content.ends_with(b"\n"), "a torn file");
    String::from_utf8_lossy(content).split_terminator('\n').map(String::from).collect()
}

pub fn lines_in(folder: &Path) -> Vec<String> {
    files(folder).iter().flat_map(|file| lines_of(&std::fs::read(file).unwrap())).collect()
}
