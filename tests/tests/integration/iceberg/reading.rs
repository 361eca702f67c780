//! Tables as sources. Those with delete files are in `spark`, except for the ones that it can't write.

use penstock_tests::data::files;
use penstock_tests::lake::{CATALOGS, Catalog, ids_in_parquet};
use penstock_tests::process::Workspace;
use penstock_tests::servers::python;

use super::Lake;
use crate::assert_each_once;
use crate::select::select;

/// `t` has the ids 0 to 5, with 0 to 2 in the partition `a`. `finish` prints the address of its metadata.
const TABLE: &str = r#"
import os, uuid, pyarrow as pa, pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import *
from pyiceberg.typedef import Record
from pyiceberg.types import *
catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse="file://" + os.getcwd())
catalog.create_namespace("n")
rows = pa.table({"id": range(6), "part": list("aaabbb"), "name": list("uvwxyz")})
t = catalog.create_table("n.t", rows.schema)
t.update_spec().add_identity("part").commit()
t.append(rows)
def finish(): print("iceberg://" + t.metadata_location.removeprefix("file://"))
def delete(content, columns, part, ids=None, format=FileFormat.PARQUET):
    import pyiceberg.manifest as m
    path = os.path.abspath(f"{uuid.uuid4()}.parquet")
    fields = [pa.field(name, pa.array(values).type, metadata={"PARQUET:field_id": str(id)}) for id, name, values in columns]
    pq.write_table(pa.table([values for _, _, values in columns], schema=pa.schema(fields)), path)
    file = DataFile.from_args(content=content, file_path=path, file_format=format, partition=Record(part),
        record_count=len(columns[0][2]), file_size_in_bytes=os.path.getsize(path), equality_ids=ids)
    # pyiceberg writes no delete manifests by itself.
    m.ManifestWriterV2.content = lambda self: ManifestContent.DELETES
    meta = m.ManifestWriterV2._meta
    m.ManifestWriterV2._meta = property(lambda self: {**meta.fget(self), "content": "deletes"})
    with t.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(file)
    m.ManifestWriterV2.content, m.ManifestWriterV2._meta = lambda self: ManifestContent.DATA, meta
"#;

/// The addresses that the script prints.
fn written(workspace: &Workspace, script: &str) -> Option<Vec<String>> {
    Some(python(workspace, &format!("{TABLE}{script}"))?.lines().map(String::from).collect())
}

fn rows(workspace: &Workspace, table: &str, sql: &str) -> String {
    select(workspace, sql, &format!("--from {table} --output csv")).exits(0).lines().join(" ")
}

#[test]
fn run_and_select_read_a_table_of_each_catalog_and_prune_its_files() {
    for catalog in CATALOGS {
        let lake = Lake::new(catalog);
        for start in [0, 20, 40] {
            lake.announce(start..start + 20);
            lake.drain("--partition-by status").exits(0);
        }
        let (workspace, url) = (&lake.workspace, &lake.table.url);
        assert_each_once(&workspace.run(&format!("run --from {url}")).exits(0).lines(), 60);
        // Reads of local files can't be counted, so the ones that must not be read are removed.
        if catalog == Catalog::Folder {
            let mut others = files(&workspace.path("lake/web/data"));
            others.retain(|file| {
                ids_in_parquet(std::fs::read(file).unwrap().into()).all(|id| id != 48)
            });
            assert_eq!(others.len(), 8);
            others.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        }
        let before = lake.simulator.calls("GetObject").len();
        let sql = "SELECT id FROM s3object WHERE status = 404 AND id > 45 ORDER BY id";
        assert_eq!(rows(workspace, url, sql), "id 48 53 58");
        let mut read = lake.simulator.calls("GetObject").split_off(before);
        read.retain(|call| call.resource.ends_with(".parquet"));
        read.dedup_by_key(|call| call.resource.clone());
        assert_eq!(read.len(), usize::from(catalog != Catalog::Folder));
        if catalog == Catalog::Glue {
            let count = select(workspace, "SELECT count(*) AS n FROM default.web", "").exits(0);
            assert_eq!(count.lines(), ["{\"n\":60}"]);
        }
    }
}

#[test]
fn one_table_is_copied_into_another_once() {
    let lake = Lake::new(Catalog::Glue);
    for start in [0, 10] {
        lake.announce(start..start + 10);
        lake.drain("").exits(0);
        lake.workspace
            .run("run --from glue://default/web --to iceberg://./copy --create-table")
            .exits(0);
    }
    assert_each_once(&lake.workspace.run("run --from iceberg://./copy").exits(0).lines(), 20);
}

#[test]
fn columns_are_found_by_id_and_a_snapshot_can_be_chosen() {
    let workspace = Workspace::offline();
    let script = r#"
t.manage_snapshots().create_tag(t.current_snapshot().snapshot_id, "first").commit()
print(t.current_snapshot().snapshot_id)
t.update_schema().rename_column("name", "label").commit()
t.update_schema().add_column("name", StringType()).commit()
t.append(pa.table({"id": [6], "part": ["c"], "label": ["l"], "name": ["new"]}))
t.delete("id = 1")
pq.write_table(pa.table({"id": [7], "part": ["c"], "label": ["added"]}), "no-ids.parquet")
t.add_files([os.path.abspath("no-ids.parquet")])
finish()"#;
    let Some(printed) = written(&workspace, script) else { return };
    let (sql, table) = ("SELECT * FROM s3object WHERE id IN (0, 1, 6, 7) ORDER BY id", &printed[1]);
    assert_eq!(rows(&workspace, table, sql), "id,part,label,name 0,a,u, 6,c,l,new 7,c,added,");
    for snapshot in ["first", &printed[0]] {
        let table = format!("{table} --snapshot {snapshot}");
        assert_eq!(rows(&workspace, &table, sql), "id,part,name 0,a,u 1,a,v");
    }
    for time in ["2999-01-01", "'2999-01-01 12:00:00'", "2999-01-01T12:00:00+02:00"] {
        let table = format!("{table} --snapshot {time}");
        assert_eq!(rows(&workspace, &table, sql), "id,part,label,name 0,a,u, 6,c,l,new 7,c,added,");
    }
    for snapshot in ["last", "12", "2001-01-01T00:00:00Z"] {
        select(&workspace, sql, &format!("--from {table} --snapshot {snapshot}"))
            .exits(1)
            .says(&["--snapshot"]);
    }
}

#[test]
fn position_and_equality_deletes_apply_to_older_rows_of_their_own_partition() {
    let workspace = Workspace::offline();
    let script = r#"
path = next(task.file.file_path for task in t.scan("part = 'b'").plan_files())
delete(DataFileContent.POSITION_DELETES, [(2147483546, "file_path", [path]), (2147483545, "pos", [1])], "b")
delete(DataFileContent.EQUALITY_DELETES, [(3, "name", ["u", "z"])], "a", [3])
t.append(pa.table({"id": [6], "part": ["a"], "name": ["u"]}))
finish()
delete(DataFileContent.EQUALITY_DELETES, [(1, "id", [2])], "a", [1], FileFormat.ORC)
finish()"#;
    let Some(tables) = written(&workspace, script) else { return };
    for (sql, expected) in [
        ("SELECT id FROM s3object ORDER BY id", "id 1 2 3 5 6"),
        ("SELECT count(*) AS n FROM s3object", "n 5"),
        ("SELECT id FROM s3object WHERE id >= 4 ORDER BY id", "id 5 6"),
    ] {
        assert_eq!(rows(&workspace, &tables[0], sql), expected);
    }
    assert_eq!(workspace.run(&format!("run --from {}", tables[0])).exits(0).lines().len(), 5);
    workspace.run(&format!("run --from {}", tables[1])).exits(1).says(&["format orc"]);
}
