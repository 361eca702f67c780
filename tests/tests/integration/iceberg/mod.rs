//! Iceberg tables, as destinations and as sources.

mod catalogs;
mod health;
mod ledger;
mod once;
mod reading;
mod spark;

use penstock_tests::data::{gzip, ndjson};
use penstock_tests::lake::{Catalog, Table};
use penstock_tests::process::{Finished, Running, Workspace};
use penstock_tests::simulator::Simulator;

use crate::DRAIN;

/// A table `web` that is not made yet.
struct Lake {
    simulator: Simulator,
    workspace: Workspace,
    table: Table,
}

impl Lake {
    fn new(catalog: Catalog) -> Self {
        let simulator = Simulator::start(7);
        let workspace = simulator.workspace();
        Self { table: Table::new(catalog, "web", &simulator, &workspace), simulator, workspace }
    }

    /// Announces the object `in/START` with these ids, and returns its message.
    fn announce(&self, ids: std::ops::Range<usize>) -> String {
        let message = self.simulator.put(&format!("in/{}", ids.start), gzip(ndjson(ids)));
        self.simulator.send(&message);
        message
    }

    fn start(&self, command: &str) -> Running {
        self.workspace.start(&format!("{command} --to {} --create-table", self.table.url))
    }

    fn drain(&self, flags: &str) -> Finished {
        self.start(&format!("{DRAIN} {flags}")).wait()
    }

    /// Loads these lines from a new local file.
    fn load(&self, lines: &str, flags: &str) -> Finished {
        let name = format!("input-{}", fastrand::u64(..));
        self.workspace.write(&name, lines);
        self.start(&format!("run --from {name} {flags}")).wait()
    }

    fn ledger(&self, command: &str) -> Finished {
        self.workspace.run(&format!("ledger {command} {}", self.table.url))
    }

    fn ids(&self) -> Vec<usize> {
        self.table.ids(&self.simulator.state())
    }

    fn metadata(&self) -> iceberg::spec::TableMetadata {
        self.table.metadata(&self.simulator.state()).unwrap()
    }

    /// Changes the JSON of its current metadata in place.
    fn edit(&self, change: impl FnOnce(&mut serde_json::Value)) {
        let mut json = serde_json::to_value(self.metadata()).unwrap();
        change(&mut json);
        let state = &mut self.simulator.state();
        let url = self.table.metadata_url(state).unwrap();
        penstock_tests::lake::replace(state, &url, Some(json.to_string().into()));
    }

    #[track_caller]
    fn has_each_once(&self, count: usize) {
        self.table.assert_each_once(&self.simulator, count);
    }

    /// Asserts that pyiceberg and DuckDB both give the expected rows.
    #[track_caller]
    fn answers(&self, filter: &str, sql: &str, expected: &[&str]) {
        for rows in self.table.query(&self.simulator, filter, sql).into_iter().flatten() {
            assert_eq!(rows, expected, "`{filter}`: {sql}");
        }
    }
}
