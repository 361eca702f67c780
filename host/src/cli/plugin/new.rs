//! Writes a new project. It gets a copy of the SDK and the WIT, so they need not be in a registry.

use std::path::Path;

use super::Language;
use crate::cli::report::say;
use crate::error::{Error, Result};
use crate::plugin::Hook;

macro_rules! kit {
    ($($part:literal),+) => {
        include_str!(concat!("../../../", $($part),+))
    };
}

macro_rules! copies {
    ($from:literal => $to:literal: $($name:literal),+) => {
        [$((concat!($to, $name), kit!($from, $name))),+]
    };
}

/// In the order of [`Hook`], and then the transform with a lookup.
macro_rules! by_hook {
    ($prefix:literal, $suffix:literal) => {
        [
            kit!($prefix, "transform", $suffix),
            kit!($prefix, "classify", $suffix),
            kit!($prefix, "classify_failure", $suffix),
            kit!($prefix, "drain", $suffix),
            kit!($prefix, "decode", $suffix),
            kit!($prefix, "lookup", $suffix),
        ]
    };
}

fn files(language: Language, template: usize) -> Vec<(&'static str, &'static str)> {
    let wit = copies!("wit/" => "wit/deps/penstock/": "decode.wit", "hooks.wit", "lookup.wit", "types.wit", "worlds.wit");
    let world = [("wit/world.wit", kit!("kit/world.wit"))];

    match language {
        Language::Rust => [
            &[
                ("Cargo.toml", kit!("kit/rust/plugin.toml")),
                (".cargo/config.toml", kit!("kit/rust/config.toml")),
                (".gitignore", "/target\n*.wasm\n"),
                ("src/lib.rs", by_hook!("kit/rust/", ".rs")[template]),
                ("penstock-guest/Cargo.toml", kit!("kit/rust/sdk.toml")),
                ("penstock-guest/json/Cargo.toml", kit!("kit/rust/json.toml")),
            ][..],
            &copies!("kit/json/" => "penstock-guest/json/src/": "blocks.rs", "keys.rs", "lanes.rs", "lib.rs", "plain.rs", "scan.rs"),
            &copies!("wit/" => "penstock-guest/wit/": "decode.wit", "hooks.wit", "lookup.wit", "types.wit", "worlds.wit"),
            &copies!("kit/sdk/" => "penstock-guest/src/": "bindings.rs", "decode.rs", "export.rs", "json/mod.rs", "json/object.rs", "json/paths.rs", "lib.rs", "log.rs", "lookup.rs", "output.rs", "outputs.rs", "packed.rs", "policy.rs", "record.rs", "reject.rs", "testing.rs", "transform.rs"),
        ]
        .concat(),
        Language::Python => [
            &[
                (".gitignore", "__pycache__\n*.wasm\n"),
                ("plugin.py", by_hook!("kit/python/examples/", ".py")[template]),
                ("test_plugin.py", by_hook!("kit/python/tests/", ".py")[template]),
            ][..],
            &copies!("kit/python/" => "": "penstock.py", "component.py", "penstock_imports.py"),
            &wit,
            &world,
        ]
        .concat(),
        Language::Js => [
            &[
                (".gitignore", "node_modules\n*.wasm\n"),
                ("package.json", kit!("kit/js/package.json")),
                ("plugin.js", by_hook!("kit/js/examples/", ".js")[template]),
                ("plugin.test.js", by_hook!("kit/js/tests/", ".js")[template]),
            ][..],
            &copies!("kit/js/" => "": "penstock.js", "component.js"),
            &wit,
            &world,
        ]
        .concat(),
    }
}

pub(super) fn run(folder: &Path, language: Language, hook: Hook, has_lookup: bool) -> Result<()> {
    let is_plain = |name: &&str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let name = folder.file_name().and_then(|name| name.to_str()).filter(is_plain);
    let name = name.ok_or_else(|| {
        Error::Config(
            "a plugin's name starts with a letter, and has only letters, digits, `-` and `_`"
                .into(),
        )
    })?;
    let is_taken = [
        "fearless-simd",
        "penstock-guest",
        "penstock-json",
        "serde",
        "serde-json",
        "simdutf8",
        "wit-bindgen",
    ]
    .contains(&&*name.replace('_', "-"));
    if is_taken && language == Language::Rust {
        return Err(Error::Config(format!(
            "the plugin will depend on a crate named `{name}`; choose another name"
        )));
    } else if folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some()) {
        return Err(Error::Config(format!(
            "{} exists already; choose another name",
            folder.display()
        )));
    }
    let template = if has_lookup { Hook::Decode as usize + 1 } else { hook as usize };
    let events = "{\"id\":1,\"ip\":\"203.0.113.7\"}\n{\"id\":2,\"ip\":\"203.0.113.8\"}\n";
    let (world, sample) = [
        ("transform-hook", events),
        ("classify-message-hook", "{\"bucket\":\"logs\",\"key\":\"a.gz\"}\nsomething else\n"),
        (
            "classify-failure-hook",
            "{\"service\":\"s3\",\"operation\":\"GetObject\",\"code\":\"NoSuchKey\",\"status\":404}\n",
        ),
        ("drain-hook", ""),
        ("decode-hook", "\0\x05hello\0\x05world"),
        ("transform-hook", events),
    ][template];
    let sample_name = if hook == Hook::Decode { "sample.bin" } else { "sample.ndjson" };
    let table = if has_lookup { "network,site\n203.0.113.0/29,office\n" } else { "" };
    for (path, text) in files(language, template)
        .into_iter()
        .chain([(sample_name, sample), ("networks.csv", table)])
        .filter(|(_, text)| !text.is_empty())
    {
        let (path, text) =
            (folder.join(path), text.replace("{{name}}", name).replace("{{world}}", world));
        let written = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(&path, text));
        written.map_err(|error| {
            Error::Failed(format!("{} can't be written: {error}", path.display()))
        })?;
    }
    let (source, tests) = [
        ("src/lib.rs", "cargo test"),
        ("plugin.py", "python3 -m unittest"),
        ("plugin.js", "node --test"),
    ][language as usize];
    let folder = folder.display();
    let mut input =
        if sample.is_empty() { String::new() } else { format!(" {folder}/{sample_name}") };
    if has_lookup {
        input += &format!(" --lookup networks={folder}/networks.csv");
    }
    say(format_args!(
        "The plugin is {folder}/{source}, and `{tests}` there runs its unit test. Next:\n  penstock plugin build {folder}\n  penstock plugin test {folder}/{name}.wasm{input}"
    ));
    Ok(())
}
