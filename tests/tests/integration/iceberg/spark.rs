//! Tables that are shared with Spark. It is large and slow, so `cargo xtask interop` runs these.

use std::time::UNIX_EPOCH;

use penstock_tests::lake::Catalog;
use penstock_tests::peer::Peer;
use penstock_tests::process::{Signal, wait_until};
use penstock_tests::servers::tool;

use super::Lake;
use crate::select::select;

struct Spark(Peer);

impl Spark {
    fn start(lake: &Lake) -> Self {
        let python = tool("spark/bin/python").unwrap();
        let mut command = lake.workspace.program(&python);
        command.args(["-c", include_str!("../../../peers/spark.py")]);
        (command.arg(format!("{}/rest", lake.simulator.endpoint)).env("PYSPARK_PYTHON", python))
            .envs([("PATH", "/usr/bin:/bin"), ("SPARK_LOCAL_IP", "127.0.0.1")])
            .env("JAVA_HOME", tool("java/lib/jvm").unwrap());
        Self(Peer::start(&mut command))
    }

    #[track_caller]
    fn sql(&mut self, statement: &str) -> Vec<String> {
        serde_json::from_value(self.0.ask(statement).unwrap()).unwrap()
    }
}

#[test]
#[ignore = "it needs Spark"]
fn spark_appends_compacts_expires_and_removes_orphans_in_mid_run() {
    let lake = Lake::new(Catalog::Rest);
    let (mut spark, folder) = (Spark::start(&lake), lake.workspace.path("lake/web"));
    let flags =
        format!("--table-location {} --partition-by status --linger 300ms", folder.display());
    let replicas =
        [(); 3].map(|()| lake.start(&format!("run --from sqs://events --wait 1 {flags}")));
    let (mut messages, mut count) = (Vec::new(), 0);
    for _ in 0..3 {
        // No commit is in progress now, so any older file that the table lacks is an orphan.
        wait_until("the queue is empty", || lake.simulator.left() == (0, 0));
        let quiet_time = spark.sql("SELECT string(now() - INTERVAL 1 SECOND)").remove(0);
        std::fs::create_dir_all(folder.join("data")).unwrap();
        let orphan = std::fs::File::create(folder.join("data/orphan.parquet")).unwrap();
        orphan.set_modified(UNIX_EPOCH).unwrap();
        let statements = [
            format!("INSERT INTO rest.default.web (id, time, ip, method, path, status, bytes, agent, trace) VALUES ({count}, '', '', '', '', 200, 0, '', '')"),
            "CALL rest.system.rewrite_data_files(table => 'default.web', options => map('min-input-files', '2'))".into(),
            "CALL rest.system.rewrite_manifests('default.web')".into(),
            "CALL rest.system.expire_snapshots('default.web', TIMESTAMP '2100-01-01', 10)".into(),
            format!("CALL rest.system.remove_orphan_files('default.web', TIMESTAMP '{quiet_time}')"),
        ];
        count += 1;
        let mut feed = || {
            messages.push(lake.announce(count..count + 50));
            lake.simulator.send(fastrand::choice(&messages).unwrap());
            count += 50;
            std::thread::sleep(std::time::Duration::from_millis(1500));
        };
        feed();
        wait_until("the table is made", || !lake.ids().is_empty());
        std::thread::scope(|scope| {
            let upkeep = scope.spawn(|| {
                for statement in &statements {
                    // It may lose against our commits, as against any writer's.
                    let mut tries = (0..5).map(|_| {
                        spark.0.ask(&**statement).inspect_err(|error| eprintln!("{error}"))
                    });
                    assert!(tries.any(|reply| reply.is_ok()), "{statement}");
                }
            });
            while !upkeep.is_finished() {
                feed();
            }
        });
        assert!(!folder.join("data/orphan.parquet").exists());
    }
    messages.iter().for_each(|message| lake.simulator.send(message));
    wait_until("the queue is empty", || lake.simulator.left() == (0, 0));
    replicas.into_iter().for_each(|replica| drop(replica.stop(Signal::TERM).exits(0)));
    lake.has_each_once(count);
    let counts = spark.sql("SELECT count(*), count(DISTINCT id) FROM rest.default.web");
    assert_eq!(counts, [format!("{count} | {count}")]);
    assert!(lake.metadata().snapshots().len() < messages.len());
}

#[test]
#[ignore = "it needs Spark"]
fn a_table_of_sparks_is_read_with_its_deletes_and_renamed_columns_and_written_to() {
    let lake = Lake::new(Catalog::Folder);
    let mut spark = Spark::start(&lake);
    for statement in [
        "CREATE TABLE folder.web (id int NOT NULL, name string, ts timestamp, who struct<city:string>) USING iceberg \
         PARTITIONED BY (days(ts), bucket(2, id)) TBLPROPERTIES ('write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read')",
        "INSERT INTO folder.web SELECT id, 'n' || id, timestamp_seconds(id * 40), struct('c' || id % 7) FROM range(5000)",
        "DELETE FROM folder.web WHERE id % 3 = 0",
        "ALTER TABLE folder.web RENAME COLUMN name TO label",
        "ALTER TABLE folder.web RENAME COLUMN who.city TO town",
        "ALTER TABLE folder.web ADD COLUMN name string",
        "ALTER TABLE folder.web ALTER COLUMN id TYPE bigint",
        "ALTER TABLE folder.web ADD PARTITION FIELD truncate(2, label)",
        "UPDATE folder.web SET name = 'changed' WHERE id % 5 = 0",
    ] {
        spark.sql(statement);
    }
    assert_ne!(spark.sql("SELECT count(*) FROM folder.web.delete_files"), ["0"]);
    let row = r#"{"id":9000,"label":"ours","ts":"2026-01-02T03:04:05Z","who":{"town":"Oslo"}}"#;
    lake.load(&format!("{row}\n{{\"label\":\"no id\"}}\n"), "--dead-letter dead")
        .exits(0)
        .counts(&[("dead_letters", 1)]);
    for filter in
        ["true", "id = 9000", "id = 4000", "label = 'n25'", "ts >= '1970-01-03T00:00:00Z'"]
    {
        let sql = format!(
            "SELECT id, label, coalesce(name, '-') AS name, who.town FROM s3object WHERE {filter} ORDER BY id"
        );
        let theirs = spark.sql(&sql.replace("s3object", "folder.web"));
        let ours =
            select(&lake.workspace, &sql, &format!("--from {} --output csv", lake.table.url));
        let ours = Vec::from_iter(
            ours.exits(0).lines().iter().skip(1).map(|line| line.replace(',', " | ")),
        );
        assert!(!theirs.is_empty() && ours == theirs, "{filter}");
    }
    spark.sql("ALTER TABLE folder.web SET TBLPROPERTIES ('format-version' = '3')");
    spark.sql("DELETE FROM folder.web WHERE id = 7");
    lake.workspace
        .run(&format!("run --from {}", lake.table.url))
        .exits(1)
        .says(&["deletion vector"]);
}
