//! Mistakes on the command line.

use penstock_tests::process::Workspace;

#[test]
fn wrong_usage_exits_2_and_names_the_fix() {
    let workspace = Workspace::offline();
    for (flags, hint) in [
        ("", "--from"),
        ("--from ftp://host/file", "sqs://NAME"),
        ("--from sqs://a/b", "letters, digits"),
        ("--from arn:aws:sqs:us-east-1:1:events", "not by its ARN"),
        ("--from - --to gs://bucket", "s3://bucket/prefix/"),
        ("--from - --bodies", "needs a queue"),
        ("--from - --wait 21s", "0 to 20"),
        ("--from - --visibility 500ms", "whole seconds"),
        ("--from - --linger soon", "250ms"),
        ("--from - --linger 9999999999999999999s", "250ms"),
        ("--from - --memory lots", "512MiB"),
        ("--from - --memory 512", "at least 4.0 MiB"),
        ("--from - --concurrency 3", "at least 4"),
        ("--from - --parallelism 0", "1..=10000"),
        ("--from - --to opensearch://127.0.0.1:9", "HOST:PORT/INDEX"),
        ("--from - --to elasticsearch://127.0.0.1:9/Logs", "lower case"),
        ("--from - --to otlp:/127.0.0.1", "`otlp://`"),
        ("--from - --to arn:aws:s3:::lake", "not an ARN alone"),
        ("--from - --to splunk://127.0.0.1:9", "needs a token"),
        ("--from - --to splunk://127.0.0.1:9 --splunk-token-file missing", "can't be read"),
        ("--from - --to otlp+http://127.0.0.1:9 --sigv4", "no effect"),
        ("--from - --to opensearch://127.0.0.1:9/a --sigv4 --api-key-env HOME", "only one"),
        ("--from - --dead-letter otlp://127.0.0.1:9", "can't be replayed"),
        ("--from - --to-format parquet", "no effect on standard output"),
        ("--from - --to out --to-format parquet --drop-unknown-fields", "`--schema`"),
        ("--from - --to out --acl private", "nothing is written to S3"),
        ("--from - --to s3://a/ --storage-class COLD", "STANDARD_IA"),
        ("--from - --sse-c-key-env UNSET", "environment variable"),
        ("--from - --to https://user:secret@ --compress gzip", "names no destination"),
        ("--from - --compress lz4", "can't take that `--compress`"),
        ("--from - --plugin https://127.0.0.1/a.wasm", "SHA-256"),
        ("--from sqs://a --to sqs://a", "same queue"),
        ("--from - --to out --kafka-tls", "`--kafka-tls` has no effect on out"),
        ("--from - --drop-unknown-fields", "has no effect on standard output"),
        ("--config a.toml --linger 1s", "set it in the file"),
        ("--from s3://logs --allow-buckets other", "--allow-buckets"),
    ] {
        workspace.run(&format!("run {flags}")).exits(2).says(&[hint]);
    }
}
