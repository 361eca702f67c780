//! Mistakes on the command line.

use penstock_tests::process::Workspace;

#[test]
fn wrong_usage_exits_2_and_names_the_cure() {
    let workspace = Workspace::offline();
    for (flags, cure) in [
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
        workspace.run(&format!("run {flags}")).exits(2).says(&[cure]);
    }
}
