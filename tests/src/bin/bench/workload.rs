//! The input that several benchmarks share, and what must come of it.

use penstock_tests::data::usual_gzip;
use penstock_tests::events::event;
use penstock_tests::process::Workspace;

const OBJECT_BYTES: usize = 16 << 20;
pub const REDACT: &str =
    r#"--plugin redact --plugin-config '{"fields":["client.ip","user.email"]}'"#;

/// One object's worth of records.
pub fn object() -> Vec<u8> {
    lines(&mut (0..), event)
}

/// Lines for the next of `ids`, until they fill an object.
pub fn lines(ids: &mut impl Iterator<Item = usize>, record: fn(usize) -> String) -> Vec<u8> {
    let mut lines = Vec::new();
    while lines.len() < OBJECT_BYTES {
        lines.extend(ids.next().map(record).unwrap().bytes().chain(*b"\n"));
    }
    lines
}

/// Writes 1 GiB into `in`, and returns the number of records. Each file has its own, since repeats
/// would flatter a dictionary.
pub fn fill(workspace: &Workspace, record: fn(usize) -> String) -> usize {
    let mut ids = 0..;
    for number in 0..(1 << 30) / OBJECT_BYTES {
        workspace.write(&format!("in/{number:02}.ndjson.gz"), usual_gzip(&lines(&mut ids, record)));
    }
    ids.start
}

/// What [`REDACT`] must make of these records.
pub fn redacted(records: &[u8]) -> Vec<u8> {
    let redact = |records: String, key: &str| {
        let mut parts = records.split(key);
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |all, part| all + key + "[REDACTED]" + &part[part.find('"').unwrap()..])
    };
    [r#""ip":""#, r#""email":""#]
        .into_iter()
        .fold(str::from_utf8(records).unwrap().into(), redact)
        .into()
}

/// The same for any order of the same lines.
pub fn checksum(text: &[u8]) -> u64 {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.fold(0, |sum, line| sum.wrapping_add(murmur2::murmur64a(line, 0)))
}

/// The checksum of the finished files in `out`.
pub fn checksum_of_output(workspace: &Workspace) -> u64 {
    let files = penstock_tests::data::files(&workspace.path("out"));
    files.iter().fold(0, |sum, file| sum.wrapping_add(checksum(&std::fs::read(file).unwrap())))
}

/// Calls differ in their members, as CloudTrail's do.
pub fn cloudtrail_event(id: usize) -> String {
    let mut random = fastrand::Rng::with_seed(id as u64);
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
