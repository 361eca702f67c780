//! Makes the manual's chart and tables from the results of one run of the benchmarks.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// Relative to the checkout.
pub const RESULTS: &str = "docs/performance.json";
const END: &str = "<!-- end of figures -->";

/// Each file of the manual that has figures, and what it must hold.
pub fn pages(checkout: &Path, results: &Value) -> Vec<(PathBuf, String)> {
    let [readme, page, chart] =
        ["README.md", "docs/performance.md", "docs/performance.svg"].map(|it| checkout.join(it));
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    let benchmarks = list(&results["benchmarks"]);
    let headlines = benchmarks.iter().flat_map(|benchmark| list(&benchmark["headlines"]));
    let headlines = table("Job | penstock | Compared with others", headlines.map(text));
    let mut content = fill(&read(&page), "machine", &machine(results));
    for benchmark in benchmarks {
        content = fill(&content, text(&benchmark["name"]), &tables(benchmark));
    }
    let targets = Vec::from_iter(benchmarks.iter().flat_map(|benchmark| {
        list(&benchmark["targets"]).iter().map(|target| (text(&benchmark["name"]), target))
    }));
    let front = fill(&read(&readme), "headlines", &headlines);
    vec![(readme, front), (page, content), (chart, bars(&targets))]
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Replaces what is between the two marks.
fn fill(page: &str, name: &str, figures: &str) -> String {
    let mark = format!("<!-- figures: {name} -->");
    let (before, rest) =
        page.split_once(&mark).unwrap_or_else(|| panic!("no `{mark}` in the manual"));
    format!("{before}{mark}\n{figures}\n{END}{}", rest.split_once(END).unwrap().1)
}

fn machine(results: &Value) -> String {
    let [date, processor] = ["date", "processor"].map(|key| text(&results[key]));
    let (cores, memory) = (&results["cores"], &results["memory_gib"]);
    format!(
        "The run was on {date}, on Linux with {cores} cores of an {processor} and {memory} GiB of memory.\n"
    )
}

fn table(header: &str, rows: impl Iterator<Item = impl AsRef<str>>) -> String {
    let rows: String = rows.map(|row| format!("| {} |\n", row.as_ref())).collect();
    format!("| {header} |\n{}|\n{rows}", "|---".repeat(header.split('|').count()))
}

/// One benchmark's tables, and then its targets.
pub fn tables(benchmark: &Value) -> String {
    let own = list(&benchmark["tables"])
        .iter()
        .map(|it| table(text(&it["header"]), list(&it["rows"]).iter().map(text)));
    let targets = Some(list(&benchmark["targets"])).filter(|targets| !targets.is_empty());
    let row = |target: &Value| {
        let verdict = if score(target) >= 1.0 { "Holds" } else { "**Missed**" };
        format!("{} | {} | {} | {verdict}", text(&target["label"]), measured(target), bound(target))
    };
    let targets =
        targets.map(|it| table("Figure | Measured | Target | Result", it.iter().map(row)));
    Vec::from_iter(own.chain(targets)).join("\n")
}

/// 1 at the target, and more where it is beaten.
pub fn score(target: &Value) -> f64 {
    let measured = target["measured"].as_f64().unwrap();
    match target["at_least"].as_f64() {
        Some(least) => measured / least,
        None => target["at_most"].as_f64().unwrap() / measured.max(0.0),
    }
}

fn measured(target: &Value) -> String {
    let figure = target["measured"].as_f64().unwrap();
    format!("{figure:.*}", if figure.abs() < 20.0 { 2 } else { 0 })
}

fn bound(target: &Value) -> String {
    match target["at_least"].as_f64() {
        Some(least) => format!("≥ {least}"),
        None => format!("≤ {}", target["at_most"].as_f64().unwrap()),
    }
}

/// A bar for each target, with the name of its benchmark.
fn bars(targets: &[(&str, &Value)]) -> String {
    const LABELS_WIDTH: f64 = 480.0;
    /// Of a bar that just meets its target. Bars end at twice that.
    const TARGET_WIDTH: f64 = 120.0;
    let (height, line) = (targets.len() * 22 + 40, LABELS_WIDTH + TARGET_WIDTH);
    let figures_at = line + TARGET_WIDTH + 10.0;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"860\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"860\" height=\"{height}\" fill=\"white\"/>\n\
         <text x=\"{line}\" y=\"16\" text-anchor=\"middle\">target (longer is better)</text>\n"
    );
    for (row, (name, target)) in targets.iter().enumerate() {
        let (top, score, label) = (row * 22 + 28, score(target), text(&target["label"]));
        let (width, base) = (score.min(2.0) * TARGET_WIDTH, top + 13);
        let color = if score >= 1.0 { "#2a7ab0" } else { "#d9822b" };
        svg += &format!(
            "<text x=\"8\" y=\"{base}\">{name}: {label}</text>\
             <rect x=\"{LABELS_WIDTH}\" y=\"{top}\" width=\"{width:.0}\" height=\"16\" fill=\"{color}\"/>\
             <text x=\"{figures_at}\" y=\"{base}\">{} ({})</text>\n",
            measured(target),
            bound(target)
        );
    }
    svg + &format!("<path d=\"M{line} 22V{height}\" stroke=\"black\"/>\n</svg>\n")
}
