//! The host's imports run one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use penstock_tests::data::files;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../host/src");

/// The words of each path that starts with `start`, such as `a`, `B` and `C` of `crate::a::{B, C}`.
fn paths<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    text.split(start).skip(1).map(|rest| {
        let length = rest
            .find(|it: char| !(it.is_alphanumeric() || "_:".contains(it)))
            .unwrap_or(rest.len());
        let length = if rest[length..].starts_with('{') { rest.find('}').unwrap() } else { length };
        rest[..length]
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .filter(|word| !word.is_empty())
            .collect()
    })
}

fn without_tests(file: &Path) -> String {
    std::fs::read_to_string(file).unwrap().split("\nmod tests {").next().unwrap().into()
}

#[test]
fn each_module_imports_only_those_in_later_groups() {
    let root = without_tests(&Path::new(SOURCE).join("lib.rs"));
    let mut groups = BTreeMap::new();
    for (group, text) in root.split("\n\n").enumerate() {
        let names = text.lines().filter_map(|line| {
            line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')
        });
        groups.extend(names.map(|name| (name, group)));
    }
    assert!(groups.len() > 20);
    let is_test =
        |file: &PathBuf| file.strip_prefix(SOURCE).unwrap().to_string_lossy().contains("tests");
    for file in files(SOURCE.as_ref()).into_iter().filter(|file| !is_test(file)) {
        let own =
            Path::new(file.strip_prefix(SOURCE).unwrap().iter().next().unwrap()).with_extension("");
        let (own, text) = (own.to_str().unwrap(), without_tests(&file));
        for used in paths(&text, " crate::")
            .map(|words| words[0])
            .filter(|used| *used != own && groups.contains_key(own))
        {
            assert!(groups.get(used) > groups.get(own), "{} imports `{used}`", file.display());
        }
    }
}

#[test]
fn the_files_of_the_delivery_modules_have_no_import_cycle() {
    for folder in [
        "runtime",
        "config",
        "flow",
        "source",
        "source/queue",
        "deadletter",
        "checkpoint",
        "sink",
        "ledger",
        "objects",
    ] {
        let folder = Path::new(SOURCE).join(folder);
        let index = without_tests(&folder.join("mod.rs"));
        let exports: Vec<_> = paths(&index, " use ").filter(|words| !words.is_empty()).collect();
        let file_of = |word: &str| {
            let module = exports
                .iter()
                .find(|words| words[1..].contains(&word))
                .map_or(word, |words| words[0]);
            Some(folder.join(module).with_extension("rs")).filter(|file| file.exists())
        };
        let siblings = files(&folder).into_iter().filter(|file| file.parent() == Some(&folder));
        let mut imports: BTreeMap<PathBuf, BTreeSet<PathBuf>> = BTreeMap::new();
        for file in siblings {
            let text = without_tests(&file);
            let used = paths(&text, "super::")
                .flatten()
                .filter_map(file_of)
                .filter(|used| *used != file)
                .collect();
            imports.insert(file, used);
        }
        assert!(imports.values().any(|used| !used.is_empty()), "{}", folder.display());
        while let Some(leaf) = imports
            .keys()
            .find(|file| imports[*file].iter().all(|used| !imports.contains_key(used)))
            .cloned()
        {
            imports.remove(&leaf);
        }
        assert!(imports.is_empty(), "there is a cycle among {imports:#?}");
    }
}
