//! The manual's links and figures, and the short help.

use std::path::Path;

use penstock_tests::data::files;
use penstock_tests::figures;
use penstock_tests::process::Workspace;

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
}

#[test]
fn each_link_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = files(&root.join("docs")).into_iter().chain([root.join("README.md")]);
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            let (path, wanted) = target.split_once('#').unwrap_or((target, ""));
            let file = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_heading = || {
                let text = std::fs::read_to_string(&file).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !(file.exists() && (wanted.is_empty() || has_heading())) {
                broken.push(format!("{}: {target}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_chart_and_tables_are_those_of_the_stored_run() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let results = std::fs::read(root.join(figures::RESULTS)).unwrap();
    for (path, expected) in figures::pages(&root, &serde_json::from_slice(&results).unwrap()) {
        let page = std::fs::read_to_string(&path).unwrap();
        assert!(page == expected, "only `cargo xtask bench` may change the figures in {path:?}");
    }
}

#[test]
fn the_short_help_fits_a_screen() {
    for command in ["run", "lambda"] {
        let help = |flag| Workspace::offline().run(&format!("{command} {flag}")).exits(0).lines();
        let (short, long) = (help("-h"), help("--help"));
        assert!(
            short.len() <= 24 && short.iter().all(|line| line.chars().count() <= 100),
            "{short:#?}"
        );
        assert!(short.concat().contains("--jq") && !short.concat().contains("--linger"));
        assert!(long.concat().contains("--linger"));
        assert_eq!(long.iter().any(|line| line.trim().starts_with("--dry-run")), command == "run");
    }
}
