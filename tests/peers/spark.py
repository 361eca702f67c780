"""Runs Spark SQL. Each line of standard input is a statement in JSON, and gets one line of JSON.

The catalog `rest` is the one at the given URL, and `folder` is the folder `lake`.
"""

import json
import pathlib
import sys
import sysconfig

from pyspark.sql import SparkSession

CATALOG = "org.apache.iceberg.spark.SparkCatalog"


def main() -> None:
    packages = pathlib.Path(sysconfig.get_path("purelib"))
    settings = {
        "spark.jars": str(next(packages.rglob("iceberg-spark-runtime-3.5_2.12*.jar"))),
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # Allows removing orphan files that are less than a day old.
        "spark.testing": "true",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.rest": CATALOG,
        "spark.sql.catalog.rest.type": "rest",
        "spark.sql.catalog.rest.uri": sys.argv[1],
        "spark.sql.catalog.rest.cache-enabled": "false",
        "spark.sql.catalog.rest.rest-metrics-reporting-enabled": "false",
        "spark.sql.catalog.folder": CATALOG,
        "spark.sql.catalog.folder.type": "hadoop",
        "spark.sql.catalog.folder.warehouse": str(pathlib.Path("lake").absolute()),
        "spark.sql.catalog.folder.cache-enabled": "false",
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    for line in sys.stdin:
        try:
            rows = spark.sql(json.loads(line)).collect()
            reply: object = [" | ".join(str(value) for value in row) for row in rows]
        except Exception as error:  # noqa: BLE001 (the test reports it)
            reply = {"error": str(error)[:2000]}
        print(json.dumps(reply), flush=True)


main()
