//! `--jq` beside `zcat | jq -c`, on the same files with the same programs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use penstock_tests::data::ndjson;
use penstock_tests::process::Workspace;

use crate::bulk::checksum;
use crate::small::start_once;
use crate::{Outcome, in_turns, with_cpu};

const OBJECTS: usize = 128;
const OBJECT_BYTES: usize = 16 << 20;

/// Calls differ in their members, as CloudTrail's do.
pub fn event(id: u64) -> String {
    let mut random = fastrand::Rng::with_seed(id);
    let (user, address, request, event) =
        (random.u16(..500), random.u8(..), random.u64(..), random.u128(..));
    let (name, is_read) =
        [("GetObject", true), ("PutObject", false), ("CopyObject", false)][random.usize(..3)];
    let error = if random.u8(..10) == 0 {
        r#""errorCode":"AccessDenied","errorMessage":"Access \"denied\"","#
    } else {
        ""
    };
    let response = if is_read {
        "null".into()
    } else {
        format!(
            r#"{{"x-amz-server-side-encryption":"AES256","x-amz-version-id":"{:x}"}}"#,
            random.u64(..)
        )
    };
    format!(
        concat!(
            r#"{{"eventVersion":"1.09","userIdentity":{{"type":"AssumedRole","principalId":"AROAEXAMPLE:user-{user}","#,
            r#""arn":"arn:aws:sts::111122223333:assumed-role/app/user-{user}","accountId":"111122223333","sessionContext":{{"#,
            r#""sessionIssuer":{{"type":"Role","arn":"arn:aws:iam::111122223333:role/app","userName":"app"}},"#,
            r#""attributes":{{"creationDate":"2026-01-02T03:04:05Z","mfaAuthenticated":"false"}}}}}},"#,
            r#""eventTime":"2026-01-02T03:04:{second:02}Z","eventSource":"s3.amazonaws.com","eventName":"{name}","awsRegion":"eu-west-1","#,
            r#""sourceIPAddress":"203.0.113.{address}","userAgent":"[aws-sdk-java/2.29 Linux/6.1 (OpenJDK, 21)]",{error}"#,
            r#""requestParameters":{{"bucketName":"media","key":"photos/{id}.jpg"}},"responseElements":{response},"#,
            r#""additionalEventData":{{"SignatureVersion":"SigV4","bytesTransferredIn":{id},"bytesTransferredOut":0}},"#,
            r#""requestID":"{request:016X}","eventID":"{event:032x}","readOnly":{is_read},"#,
            r#""resources":[{{"type":"AWS::S3::Object","ARN":"arn:aws:s3:::media/photos/{id}.jpg"}},{{"type":"AWS::S3::Bucket","ARN":"arn:aws:s3:::media"}}],"#,
            r#""eventType":"AwsApiCall","managementEvent":false,"recipientAccountId":"111122223333"}}"#,
            "\n"
        ),
        user = user,
        second = id % 60,
        name = name,
        address = address,
        error = error,
        id = id,
        response = response,
        request = request,
        event = event,
        is_read = is_read
    )
}

/// The checksum of what it prints, and its CPU seconds.
fn measure(command: &mut Command) -> (u64, f64) {
    with_cpu(|| {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::with_capacity(1 << 20, child.stdout.take().unwrap()).split(b'\n');
        let sum = lines.fold(0_u64, |sum, line| sum.wrapping_add(checksum(&line.unwrap())));
        assert!(child.wait().unwrap().success() && sum != 0);
        sum
    })
}

/// Our CPU over theirs.
fn compare(name: &str, object: &[u8], program: &str) -> f64 {
    let (workspace, mut encoder) = (
        Workspace::offline(),
        flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()),
    );
    encoder.write_all(object).unwrap();
    let packed = encoder.finish().unwrap();
    (0..OBJECTS).for_each(|number| workspace.write(&format!("in/{number}.gz"), &packed));
    let (our_sum, ours) = measure(workspace.command("run --from in --jq").arg(program));
    let (their_sum, theirs) = measure(workspace.program("bash").args([
        "-c",
        r#"set -o pipefail; zcat in/* | jq -c "$0""#,
        program,
    ]));
    assert_eq!(our_sum, their_sum);
    println!("| {name} | {ours:.1} | {theirs:.1} | {:.2} |", ours / theirs);
    ours / theirs
}

pub fn run() -> Vec<Outcome> {
    let start = || [start_once(&None, "--jq '.env = 1'").0];
    // This fills the cache of compiled plugins.
    start();
    let [millis] = in_turns(7, start);
    let (mut events, mut ids) = (Vec::new(), 0..);
    while events.len() < OBJECT_BYTES {
        events.extend(ids.next().map(event).unwrap().bytes());
    }
    println!("| Program | penstock, CPU seconds | `zcat` and `jq` | Ratio |\n|---|---|---|---|");
    let set = compare("Set one field", &ndjson(0..92_000), r#".env = "prod""#);
    let rename = r#"select(.readOnly == false and .userIdentity.type == "AssumedRole") | .actor = .userIdentity.arn | del(.userIdentity.arn)"#;
    let filter = compare("Filter and rename", &events, rename);
    vec![
        Outcome::at_most("jq: CPU to set a field, over jq's", set, 0.5),
        Outcome::at_most("jq: CPU to filter and rename, over jq's", filter, 0.5),
        Outcome::at_most("jq: to the first record, in ms", millis, 200.0),
    ]
}
