"""`fill` stores the tables. `chdb` or `polars` runs one query, and prints its seconds and answer."""

import gzip
import io
import os
import sys
import time
from collections.abc import Callable

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
KEYS = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]


def fill() -> None:
    import boto3
    import numpy
    import polars

    s3, random, rows = boto3.client("s3"), numpy.random.default_rng(1), 250_000
    s3.create_bucket(Bucket="lake")
    for number in range(32):
        frame = polars.DataFrame(
            {
                "id": numpy.arange(number * rows, (number + 1) * rows),
                "status": random.choice([200, 200, 200, 404, 500], rows),
                "bytes": random.integers(0, 65_536, rows),
                "path": numpy.char.add("/shop/items/", random.integers(0, 1000, rows).astype(str)),
            }
        )
        file = io.BytesIO()
        frame.write_parquet(file, compression="snappy", row_group_size=125_000)
        key = f"events/day={number // 4}/{number}.parquet"
        s3.put_object(Bucket="lake", Key=key, Body=file.getvalue())
        if number < 8:
            lines = gzip.compress(frame.write_ndjson().encode(), 3)
            s3.put_object(Bucket="lake", Key=f"logs/{number}.json.gz", Body=lines)


def with_chdb(sql: str, table: str) -> Callable[[], object]:
    import chdb

    files, kind = ("*/*.parquet", "Parquet") if table == "events" else ("*.gz", "JSONEachRow")
    source = f"s3('{ENDPOINT}/lake/{table}/{files}', '{KEYS[0]}', '{KEYS[1]}', '{kind}')"
    sql = sql.replace("s3object", source) + " SETTINGS use_hive_partitioning = 1"
    return lambda: str(chdb.query(sql, "CSV")).strip()


def with_polars(sql: str, table: str) -> Callable[[], object]:
    import polars

    options = {"aws_endpoint_url": ENDPOINT, "aws_allow_http": "true", "aws_region": "us-east-1"}
    options |= {"aws_access_key_id": KEYS[0], "aws_secret_access_key": KEYS[1]}

    def run() -> object:
        if table == "events":
            frame = polars.scan_parquet(
                "s3://lake/events/", storage_options=options, credential_provider=None
            )
        else:
            frame = polars.scan_ndjson(
                "s3://lake/logs/*.gz", storage_options=options, credential_provider=None
            )
        return polars.SQLContext(s3object=frame).execute(sql).collect().item()

    return run


if __name__ == "__main__":
    if sys.argv[1] == "fill":
        fill()
    else:
        query = {"chdb": with_chdb, "polars": with_polars}[sys.argv[1]](*sys.argv[2:])
        start = time.perf_counter()
        answer = query()
        print(time.perf_counter() - start, answer)
