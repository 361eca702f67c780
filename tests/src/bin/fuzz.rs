//! One of the host's checks under libFuzzer. `cargo xtask fuzz` builds and starts it.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use penstock::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET names the check");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a check")
});

fn start() {
    let corpus =
        PathBuf::from(std::env::var_os("FUZZ_CORPUS").expect("FUZZ_CORPUS names a folder"));
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
    // libFuzzer's own hook would abort at a panic that the host catches.
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !penstock::fuzz::is_caught() {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| (TARGET.check)(input));
