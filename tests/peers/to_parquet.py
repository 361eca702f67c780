"""`duckdb` or `polars` turns the files in `in` into one zstd Parquet file in a folder of its name,
and prints the CPU seconds that this took. `sum FOLDER` prints a checksum of a folder's rows.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

# The level that penstock uses.
ZSTD_LEVEL = 1


def with_duckdb() -> Callable[[], object]:
    import duckdb

    # Text stays text, as with the other two, and no order is kept, which spares it work.
    duckdb.sql("SET preserve_insertion_order = false")
    rows = "read_ndjson('in/*.gz', timestampformat = 'none', dateformat = 'none')"
    options = f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL {ZSTD_LEVEL}"
    return lambda: duckdb.sql(f"COPY (FROM {rows}) TO 'duckdb/all.parquet' ({options})")


def with_polars() -> Callable[[], object]:
    import polars

    return lambda: polars.scan_ndjson("in/*.gz", infer_schema_length=1000).sink_parquet(
        "polars/all.parquet", compression="zstd", compression_level=ZSTD_LEVEL
    )


def checksum(folder: str, columns: str) -> object:
    import duckdb

    return duckdb.sql(f"SELECT count(*), sum(hash({columns})) FROM '{folder}/*.parquet'").fetchall()


def main(command: str, *arguments: str) -> None:
    if command == "sum":
        print(checksum(*arguments))
        return
    Path(command).mkdir(exist_ok=True)
    convert = {"duckdb": with_duckdb, "polars": with_polars}[command]()
    start = time.process_time()
    convert()
    print(time.process_time() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
