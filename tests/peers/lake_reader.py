"""Answers queries on an Iceberg table twice: with pyiceberg, and with DuckDB's own reader.

Each line of standard input is a request, and gets one line of JSON.
"""

import json
import sys

import duckdb
import duckdb_extensions
from pyiceberg.table import StaticTable


def rows(database: duckdb.DuckDBPyConnection, sql: str) -> list[str]:
    result = database.sql(sql).select("coalesce(columns(*)::varchar, 'null')")
    return [" | ".join(row) for row in result.fetchall()]


def answer(database: duckdb.DuckDBPyConnection, request: dict[str, str]) -> list[list[str]]:
    metadata, endpoint, sql = request["metadata"], request["endpoint"], request["sql"]
    settings = {
        "s3.endpoint": endpoint,
        "s3.region": "us-east-1",
        "s3.access-key-id": "dummy",
        "s3.secret-access-key": "dummy",
    }
    table = StaticTable.from_metadata(metadata, settings)
    # With a filter it prunes by partitions and bounds, which shows whether those are right.
    database.register("scanned", table.scan(request["filter"]).to_arrow())
    database.execute("create or replace temp view t as from scanned")
    first = rows(database, sql)
    database.execute(
        "create or replace secret (type s3, key_id 'dummy', secret 'dummy', region 'us-east-1',"
        f" url_style 'path', use_ssl false, endpoint '{endpoint.removeprefix('http://')}')"
    )
    scan = f"from iceberg_scan('{metadata}') where {request['filter']}"
    database.execute(f"create or replace temp view t as {scan}")
    return [first, rows(database, sql)]


def main() -> None:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("set timezone = 'UTC'; set enable_external_file_cache = false")
    for name in ["httpfs", "avro", "iceberg"]:
        duckdb_extensions.import_extension(name, con=database)
        database.load_extension(name)
    for line in sys.stdin:
        try:
            reply: object = answer(database, json.loads(line))
        except Exception as error:  # noqa: BLE001 (the test reports it)
            reply = {"error": repr(error)}
        print(json.dumps(reply), flush=True)


main()
