//! Draws the latest figure for each target into the manual.

use std::collections::BTreeMap;

use penstock_tests::process::in_target;

use crate::Outcome;

const LABELS_WIDTH: f64 = 400.0;
/// Of a bar that just meets its target. Bars end at twice that.
const TARGET_WIDTH: f64 = 120.0;

pub fn update(outcomes: &[Outcome]) {
    let store = in_target("bench-results.json");
    let stored = std::fs::read(&store).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let mut rows: BTreeMap<String, (f64, String)> = stored.unwrap_or_default();
    for outcome in outcomes {
        let figures = format!(
            "{:.2} ({} {})",
            outcome.measured,
            if outcome.is_floor { '≥' } else { '≤' },
            outcome.target
        );
        rows.insert(outcome.label.into(), (outcome.score().min(2.0), figures));
    }
    std::fs::write(store, serde_json::to_vec(&rows).unwrap()).unwrap();
    let (height, line) = (rows.len() * 22 + 40, LABELS_WIDTH + TARGET_WIDTH);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"780\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"780\" height=\"{height}\" fill=\"white\"/>\n<text x=\"{line}\" y=\"16\" text-anchor=\"middle\">target (longer is better)</text>\n"
    );
    for (row, (label, (score, figures))) in rows.iter().enumerate() {
        let (top, color) = (row * 22 + 28, if *score >= 1.0 { "#2a7ab0" } else { "#d9822b" });
        let (width, base) = (score * TARGET_WIDTH, top + 13);
        svg += &format!(
            "<text x=\"8\" y=\"{base}\">{label}</text><rect x=\"{LABELS_WIDTH}\" y=\"{top}\" width=\"{width:.0}\" height=\"16\" fill=\"{color}\"/><text x=\"650\" y=\"{base}\">{figures}</text>\n"
        );
    }
    svg += &format!("<path d=\"M{line} 22V{height}\" stroke=\"black\"/>\n</svg>\n");
    // A few benchmarks on a new machine must not wipe the others out of the manual.
    let (path, count) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg"), |svg: &str| {
            svg.lines().count()
        });
    if std::fs::read_to_string(path).map_or(0, |old| count(&old)) <= count(&svg) {
        std::fs::write(path, svg).unwrap();
    }
}
