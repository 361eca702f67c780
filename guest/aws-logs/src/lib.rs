//! Turns lines of ALB, S3 access and VPC flow logs into JSON, telling them apart line by line.
//! `-` is null, counts are numbers, and fields that AWS adds later are kept in `extra`.
//!
//! Configuration: none, or `{"flow_fields": "srcaddr dstaddr bytes"}` for a custom flow format.

use penstock_guest::{Output, Record, Reject, Transform, Verdict};
use serde_json::Value;

/// A `#` marks a number.
const ALB: &str = "type time elb client target #request_processing_time #target_processing_time \
    #response_processing_time #elb_status_code #target_status_code #received_bytes #sent_bytes request \
    user_agent ssl_cipher ssl_protocol target_group_arn trace_id domain_name chosen_cert_arn \
    #matched_rule_priority request_creation_time actions_executed redirect_url error_reason \
    target_port_list target_status_code_list classification classification_reason conn_trace_id";
const S3_ACCESS: &str = "bucket_owner bucket time remote_ip requester request_id operation key request_uri \
    #http_status error_code #bytes_sent #object_size #total_time #turn_around_time referer user_agent \
    version_id host_id signature_version cipher_suite authentication_type host_header tls_version \
    access_point_arn acl_required";
const FLOW: &str = "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes \
    start end action log-status";
const FLOW_NUMBERS: [&str; 9] =
    ["version", "srcport", "dstport", "protocol", "packets", "bytes", "start", "end", "tcp-flags"];
/// The oldest forms of both have about this many.
const FEWEST_ACCESS_FIELDS: usize = 17;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwsLogs {
    flow_fields: Option<String>,
}

/// The last quoted field of an S3 access log, in which quotes are not escaped.
const S3_USER_AGENT: usize = 16;

fn is_s3_access(line: &str) -> bool {
    line.split(' ').nth(2).is_some_and(|time| time.starts_with('['))
}

/// Spaces separate, except within quotes or square brackets.
fn tokens(line: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), line.trim());
    while !rest.is_empty() {
        // Clients put bare quotes into their user agents, so only one before a space closes.
        let closes = |&at: &usize, body: &str| {
            matches!(body.as_bytes().get(at + 1), None | Some(b' '))
                && (!body[..at].ends_with('\\') || body[..at].ends_with("\\\\"))
        };
        let enclosed = [('"', '"'), ('[', ']')].into_iter().find_map(|(open, close)| {
            let body = rest.strip_prefix(open)?;
            let end = if tokens.len() == S3_USER_AGENT && is_s3_access(line) {
                body.rfind(close)
            } else {
                body.match_indices(close).map(|(at, _)| at).find(|at| closes(at, body))
            }?;
            Some((&body[..end], &body[end + 1..]))
        });
        let (token, after) = enclosed.or_else(|| rest.split_once(' ')).unwrap_or((rest, ""));
        tokens.push(token);
        rest = after.trim_start();
    }
    tokens
}

fn object<'a>(kind: &str, names: impl Iterator<Item = (&'a str, bool)>, tokens: &[&str]) -> String {
    let (mut json, mut tokens) = (format!(r#"{{"log_type":"{kind}""#), tokens.iter());
    for ((name, is_number), &token) in names.zip(&mut tokens) {
        let value = match token {
            "-" => Value::Null.to_string(),
            _ if is_number && token.parse::<serde_json::Number>().is_ok() => token.into(),
            _ => Value::from(token).to_string(),
        };
        json += &format!(",{}:{value}", Value::from(name.replace('-', "_")));
    }
    if tokens.len() > 0 {
        json += &format!(r#","extra":{}"#, tokens.copied().collect::<Value>());
    }
    json + "}"
}

impl Transform for AwsLogs {
    fn transform(&mut self, record: &Record<'_>, output: &mut Output) -> Result<Verdict, Reject> {
        let line = String::from_utf8_lossy(record.body());
        let tokens = tokens(&line);
        let marked = |names: &'static str| {
            names.split(' ').map(|name| (name.trim_start_matches('#'), name.starts_with('#')))
        };
        let flow = self
            .flow_fields
            .as_deref()
            .unwrap_or(FLOW)
            .split_whitespace()
            .map(|name| name.trim_matches(['$', '{', '}']));
        let is_access = tokens.len() >= FEWEST_ACCESS_FIELDS;
        let json = if is_access
            && ["http", "https", "h2", "grpcs", "ws", "wss"].contains(&tokens[0])
        {
            object("alb", marked(ALB), &tokens)
        } else if is_access && is_s3_access(&line) {
            object("s3_access", marked(S3_ACCESS), &tokens)
        } else if flow.clone().eq(tokens.iter().copied()) {
            return Ok(Verdict::Drop);
        } else if flow.clone().count() == tokens.len()
            && (self.flow_fields.is_some() || tokens[0] == "2")
            && flow.clone().zip(&tokens).all(|(name, token)| {
                !FLOW_NUMBERS.contains(&name) || *token == "-" || token.parse::<u64>().is_ok()
            })
        {
            object("vpc_flow", flow.map(|name| (name, FLOW_NUMBERS.contains(&name))), &tokens)
        } else {
            return Err(Reject::new(
                "it is no line of an ALB, S3 access or VPC flow log; for a custom flow format set `flow_fields`",
            ));
        };
        Ok(output.emit(json))
    }
}

penstock_guest::export!(AwsLogs: Transform);

#[cfg(test)]
mod tests {
    use penstock_guest::testing::{configure, transform};
    use serde_json::{Value, json};

    use super::{AwsLogs, FLOW};

    #[test]
    fn each_log_is_told_from_the_others() {
        let lines = [
            r#"https 2026-01-02T03:04:05.6Z app/web/1 203.0.113.7:2817 - 0.001 -1 -1 503 - 34 366 "GET https://a.example:443/ HTTP/1.1" "say \"hi\" 1.0" AES TLSv1.3 arn "Root=1" "-""#,
            r#"owner logs [02/Jan/2026:03:04:05 +0000] 203.0.113.7 - ID REST.GET.OBJECT a.gz "GET /a.gz HTTP/1.1" 200 - 113 113 7 - "-" "a "b" c" - host SigV4 AES AuthHeader h TLSv1.3 - - new"#,
            FLOW,
            "2 012345678901 eni-1 10.0.0.1 10.0.0.2 443 49152 6 20 4249 1767323045 1767323105 ACCEPT OK",
            "something else",
        ];
        let result = transform(&mut configure::<AwsLogs>("{}").unwrap(), &lines);
        let records: Vec<Value> =
            result.records.iter().map(|record| serde_json::from_str(record).unwrap()).collect();
        let pick =
            |record: usize, names: [&str; 4]| json!(names.map(|name| &records[record][name]));
        assert_eq!(
            pick(0, ["elb_status_code", "target", "user_agent", "trace_id"]),
            json!([503, null, r#"say \"hi\" 1.0"#, "Root=1"])
        );
        assert_eq!(
            pick(1, ["time", "http_status", "user_agent", "extra"]),
            json!(["02/Jan/2026:03:04:05 +0000", 200, "a \"b\" c", ["new"]])
        );
        assert_eq!(
            pick(2, ["log_type", "account_id", "bytes", "log_status"]),
            json!(["vpc_flow", "012345678901", 4249, "OK"])
        );
        assert_eq!((records.len(), result.rejects.len()), (3, 1));
        let custom = transform(
            &mut configure::<AwsLogs>(r#"{"flow_fields":"${srcaddr} ${bytes}"}"#).unwrap(),
            &["srcaddr bytes", "::1 5", "hello world"],
        );
        assert_eq!(custom.records, [r#"{"log_type":"vpc_flow","srcaddr":"::1","bytes":5}"#]);
    }
}
