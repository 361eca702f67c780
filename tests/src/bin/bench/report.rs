//! What one benchmark has measured: each round's figures, its tables and its targets.

use serde_json::{Value, json};

#[derive(Default)]
pub struct Report {
    measurements: Vec<Value>,
    tables: Vec<(String, Vec<String>)>,
    targets: Vec<Value>,
    headlines: Vec<String>,
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

impl Report {
    /// Keeps every round's figures under their `names`, and returns the median of each. Contestants
    /// should take turns within a round, so that a slow spell of the machine meets all.
    pub fn measure<const N: usize>(
        &mut self,
        subject: &str,
        names: [&str; N],
        rounds: usize,
        mut round: impl FnMut() -> [f64; N],
    ) -> [f64; N] {
        let rounds = Vec::from_iter((0..rounds).map(|_| round()));
        std::array::from_fn(|figure| {
            let values = Vec::from_iter(rounds.iter().map(|round| round[figure]));
            self.measurements
                .push(json!({"of": subject, "figure": names[figure], "rounds": values}));
            median(values)
        })
    }

    /// For figures that are measured once.
    pub fn note<const N: usize>(&mut self, subject: &str, names: [&str; N], figures: [f64; N]) {
        self.measure(subject, names, 1, || figures);
    }

    /// Begins a table. Cells have ` | ` between them.
    pub fn table(&mut self, header: &str) {
        self.tables.push((header.into(), Vec::new()));
    }

    pub fn row(&mut self, cells: String) {
        self.tables.last_mut().unwrap().1.push(cells);
    }

    /// A row of the README's table.
    pub fn headline(&mut self, cells: String) {
        self.headlines.push(cells);
    }

    pub fn at_least(&mut self, label: &str, measured: f64, target: f64) {
        self.targets.push(json!({"label": label, "measured": measured, "at_least": target}));
    }

    pub fn at_most(&mut self, label: &str, measured: f64, target: f64) {
        self.targets.push(json!({"label": label, "measured": measured, "at_most": target}));
    }

    pub fn into_json(self, name: &str) -> Value {
        let Self { measurements, tables, targets, headlines } = self;
        let tables = tables.iter().map(|(header, rows)| json!({"header": header, "rows": rows}));
        json!({
            "name": name, "measurements": measurements, "tables": Vec::from_iter(tables),
            "targets": targets, "headlines": headlines,
        })
    }
}
