"""A careful Python worker that redacts two fields: a process a core, and a sync before each delete."""

import gzip
import multiprocessing
import os
import sys

import boto3
import orjson


def work(number: int) -> None:
    queue, folder = sys.argv[1:]
    s3, sqs = boto3.client("s3"), boto3.client("sqs")
    with open(f"{folder}/{number}.ndjson", "wb") as output:
        while messages := sqs.receive_message(QueueUrl=queue).get("Messages"):
            event = orjson.loads(messages[0]["Body"])["Records"][0]["s3"]
            body = s3.get_object(Bucket=event["bucket"]["name"], Key=event["object"]["key"])["Body"]
            lines = []
            for line in gzip.decompress(body.read()).splitlines():
                record = orjson.loads(line)
                if "ip" in record.get("client", ()):
                    record["client"]["ip"] = "[REDACTED]"
                if "email" in record.get("user", ()):
                    record["user"]["email"] = "[REDACTED]"
                lines.append(orjson.dumps(record))
            output.write(b"\n".join(lines) + b"\n")
            output.flush()
            os.fsync(output.fileno())
            os.posix_fadvise(output.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            entry = {"Id": "0", "ReceiptHandle": messages[0]["ReceiptHandle"]}
            sqs.delete_message_batch(QueueUrl=queue, Entries=[entry])


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    multiprocessing.Pool(cores).map(work, range(cores))
