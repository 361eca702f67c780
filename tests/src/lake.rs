//! An Iceberg table in any of the catalogs, and ways to read it without penstock.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use bytes::Bytes;
use iceberg::spec::{DataFile, FormatVersion, Manifest, ManifestFile, ManifestList, TableMetadata};
use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use parquet::record::reader::RowIter;
use serde_json::{from_value, json};

use crate::data::sorted;
use crate::peer::Peer;
use crate::process::{Workspace, in_target};
use crate::servers::python_command;
use crate::simulator::{Simulator, State};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Catalog {
    Folder,
    Glue,
    Rest,
}

pub const CATALOGS: [Catalog; 3] = [Catalog::Folder, Catalog::Glue, Catalog::Rest];

#[derive(Clone)]
pub struct Table {
    /// For `--to` or `--from`.
    pub url: String,
    catalog: Catalog,
    name: String,
    folder: PathBuf,
    endpoint: String,
}

/// Reads an object in the bucket `logs`, or a local file.
pub fn read(state: &State, url: &str) -> Bytes {
    match url.strip_prefix("s3://logs/") {
        Some(key) => state.buckets["logs"].objects[key].last().unwrap().content.clone(),
        None => std::fs::read(url.trim_start_matches("file:")).unwrap().into(),
    }
}

/// Overwrites the object or file at `url`, or deletes it if `content` is `None`.
pub fn replace(state: &mut State, url: &str, content: Option<Bytes>) {
    let (bucket, path) = (state.buckets.get_mut("logs").unwrap(), url.trim_start_matches("file:"));
    match (url.strip_prefix("s3://logs/"), content) {
        (Some(key), Some(content)) => drop(bucket.put(key, content)),
        (Some(key), None) => drop(bucket.objects.remove(key)),
        (None, Some(content)) => std::fs::write(path, content).unwrap(),
        (None, None) => std::fs::remove_file(path).unwrap(),
    }
}

impl Table {
    pub fn new(catalog: Catalog, name: &str, simulator: &Simulator, workspace: &Workspace) -> Self {
        let (folder, endpoint) = (workspace.path("lake").join(name), simulator.endpoint.clone());
        let url = match catalog {
            Catalog::Folder => format!("iceberg://{}", folder.display()),
            Catalog::Glue => format!("glue://default/{name}"),
            Catalog::Rest => format!("iceberg+{endpoint}/rest/default/{name}"),
        };
        Self { url, catalog, name: name.into(), folder, endpoint }
    }

    /// `None` if the table does not exist yet.
    pub fn metadata_url(&self, state: &State) -> Option<String> {
        match self.catalog {
            Catalog::Folder => {
                let file = |number| self.folder.join(format!("metadata/v{number}.metadata.json"));
                let last = (1..).map(file).take_while(|file| Path::exists(file)).last();
                last.map(|file| file.display().to_string())
            }
            Catalog::Glue => {
                let url = &state.tables.get(&self.name)?.0["Parameters"]["metadata_location"];
                url.as_str().map(String::from)
            }
            Catalog::Rest => Some(state.rest.tables.get(&self.name)?.0.clone()),
        }
    }

    pub fn metadata(&self, state: &State) -> Option<TableMetadata> {
        Some(serde_json::from_slice(&read(state, &self.metadata_url(state)?)).unwrap())
    }

    /// The URL of its ledger's head.
    pub fn head(&self, state: &State) -> String {
        self.metadata(state).unwrap().properties()["penstock.ledger"].clone()
    }

    pub fn manifests(&self, state: &State) -> Vec<ManifestFile> {
        let snapshot = self.metadata(state).and_then(|it| it.current_snapshot().cloned());
        let list = snapshot.map(|snapshot| read(state, snapshot.manifest_list()));
        let list = list.map(|list| ManifestList::parse_with_version(&list, FormatVersion::V2));
        list.into_iter().flat_map(|list| list.unwrap().consume_entries()).collect()
    }

    pub fn files(&self, state: &State) -> Vec<DataFile> {
        let entries = |manifest: ManifestFile| {
            Manifest::parse_avro(&read(state, &manifest.manifest_path)).unwrap().into_parts().0
        };
        let entries = self.manifests(state).into_iter().flat_map(entries);
        entries.filter(|entry| entry.is_alive()).map(|entry| entry.data_file.clone()).collect()
    }

    /// The ids of the table's rows, sorted. Delete files are not applied.
    pub fn ids(&self, state: &State) -> Vec<usize> {
        let files = self.files(state).into_iter().map(|file| read(state, file.file_path()));
        sorted(files.flat_map(ids_in_parquet).collect())
    }

    /// Runs `sql` on `t`, the rows that match `filter`, as read by pyiceberg and by DuckDB. `None`
    /// if those are not installed.
    #[track_caller]
    pub fn query(
        &self,
        simulator: &Simulator,
        filter: &str,
        sql: &str,
    ) -> Option<[Vec<String>; 2]> {
        static READER: LazyLock<Option<Mutex<Peer>>> = LazyLock::new(|| {
            let script = include_str!("../peers/lake_reader.py");
            let (mut command, home) =
                (python_command(&Workspace::offline(), script)?, in_target("tools"));
            Some(Peer::start(command.current_dir(&home).env("HOME", home)).into())
        });
        let metadata = self.metadata_url(&simulator.state());
        let request =
            json!({"metadata": metadata, "endpoint": self.endpoint, "filter": filter, "sql": sql});
        let reply = READER.as_ref()?.lock().unwrap().ask(request);
        Some(from_value(reply.unwrap()).unwrap())
    }

    /// Both engines find each id below `count` once, and no other.
    #[track_caller]
    pub fn assert_each_once(&self, simulator: &Simulator, count: usize) {
        assert_eq!(self.ids(&simulator.state()), Vec::from_iter(0..count), "{}", self.url);
        let sql = "select count(*), count(distinct id) as ids, max(id) + 1 from t";
        for rows in self.query(simulator, "true", sql).into_iter().flatten() {
            assert_eq!(rows, [format!("{count} | {count} | {count}")]);
        }
    }
}

/// The values of the column `id`.
pub fn ids_in_parquet(file: Bytes) -> impl Iterator<Item = usize> {
    let rows = RowIter::from_file_into(Box::new(SerializedFileReader::new(file).unwrap()));
    rows.map(|row| match row.unwrap().get_column_iter().find(|(name, _)| *name == "id") {
        Some((_, Field::Long(id))) => *id as usize,
        other => panic!("{other:?} is no id"),
    })
}
