//! A failed call: what it was, what the service said, and what to change.

use std::error::Error as _;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use crate::error::{printable, with_causes};
use crate::policy::Failure;
use crate::sync::caught;

/// Marks where the reply's body starts in an error message. The body may quote a record.
pub(crate) const REPLY_MARK: &str = "; the reply begins: ";
const REPLY_CHARS: usize = 300;

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub service: &'static str,
    pub operation: &'static str,
    /// The queue, object or folder, as the user knows it.
    pub resource: Arc<str>,
    /// The IAM action that the call needs.
    pub action: &'static str,
}

#[derive(Clone, Debug)]
pub(crate) struct CallError(Box<Details>);

#[derive(Clone, Debug)]
pub(crate) struct Details {
    pub call: Call,
    pub code: Option<String>,
    pub status: Option<u16>,
    /// The kind of transport failure, as the plugin interface in `wit/` lists them.
    pub transport: Option<&'static str>,
    pub message: String,
    /// Where S3 says that the bucket is.
    pub bucket_region: Option<String>,
    /// Set for one entry of a batch call.
    pub sender_fault: Option<bool>,
    pub retry_after: Option<Duration>,
    /// The start of an HTTP reply's body.
    reply: String,
}

impl std::ops::Deref for CallError {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Call {
    fn error(&self, message: impl Into<String>, fill: impl FnOnce(&mut Details)) -> CallError {
        let (call, message) = (self.clone(), message.into());
        let mut details = Details {
            call,
            code: None,
            status: None,
            transport: None,
            message,
            bucket_region: None,
            sender_fault: None,
            retry_after: None,
            reply: String::new(),
        };
        fill(&mut details);
        CallError(Box::new(details))
    }

    pub fn transport_error(&self, kind: &'static str, message: impl Into<String>) -> CallError {
        self.error(message, |details| details.transport = Some(kind))
    }

    pub fn coded_error(&self, code: &str, message: impl Into<String>) -> CallError {
        self.error(message, |details| details.code = Some(code.into()))
    }

    pub fn entry_error(&self, code: &str, message: &str, sender_fault: bool) -> CallError {
        self.error(message, |details| {
            (details.code, details.sender_fault) = (Some(code.into()), Some(sender_fault))
        })
    }

    pub fn status_error(&self, status: u16, retry_after: Option<Duration>) -> CallError {
        self.error("", |details| {
            (details.status, details.retry_after) = (Some(status), retry_after)
        })
    }

    pub fn io_error(&self, error: &std::io::Error) -> CallError {
        self.coded_error(&format!("{:?}", error.kind()), error.to_string())
    }

    /// Awaits an SDK call for at most `timeout`.
    pub fn send<T, E>(
        &self,
        timeout: Duration,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> impl Future<Output = Result<T, CallError>>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        // Boxed before the block, or every future around this one would have room for it too.
        let request = Box::pin(request);
        async move {
            match tokio::time::timeout(timeout, caught(request)).await {
                Ok(Some(reply)) => reply.map_err(|error| self.sdk_error(&error)),
                Ok(None) => Err(self.transport_error("io", "the AWS client has panicked")),
                Err(_) => {
                    let late = format!("no reply within {} s", timeout.as_secs());
                    Err(self.transport_error("timeout", late))
                }
            }
        }
    }

    fn sdk_error<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        error: &SdkError<E, HttpResponse>,
    ) -> CallError {
        if let SdkError::ServiceError(service) = error {
            return self.error(error.message().unwrap_or_default(), |details| {
                details.code = error.code().map(String::from);
                details.status = Some(service.raw().status().as_u16());
                details.bucket_region =
                    service.raw().headers().get("x-amz-bucket-region").map(String::from);
            });
        }
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let text = error.source().map_or_else(|| error.to_string(), with_causes);
        let kind = match error {
            _ if causes.any(|cause| {
                matches!(
                    cause.downcast_ref(),
                    Some(
                        CredentialsError::CredentialsNotLoaded(_)
                            | CredentialsError::InvalidConfiguration(_)
                    )
                )
            }) =>
            {
                "credentials"
            }
            SdkError::ConstructionFailure(_) => "request",
            SdkError::TimeoutError(_) => "timeout",
            // The only timeout that the SDK's connector has is the one for connecting.
            SdkError::DispatchFailure(failure)
                if failure.is_timeout() || text.contains("(Connect)") =>
            {
                "connect"
            }
            SdkError::DispatchFailure(_) => "io",
            _ => "response",
        };
        self.transport_error(kind, text)
    }
}

impl CallError {
    pub fn failure(&self, attempt: u32) -> Failure {
        Failure {
            service: self.call.service.into(),
            operation: self.call.operation.into(),
            code: self.code.clone(),
            status: self.status,
            transport: self.transport.map(String::from),
            attempt,
            attributes: self
                .sender_fault
                .map(|fault| ("sender-fault".into(), fault.to_string()))
                .into_iter()
                .collect(),
        }
    }

    /// `body` must hold no secret.
    pub fn with_reply(mut self, body: &str) -> Self {
        let text = body.split_whitespace().collect::<Vec<_>>().join(" ");
        let (start, rest) =
            text.split_at(text.char_indices().nth(REPLY_CHARS).map_or(text.len(), |(at, _)| at));
        self.0.reply = printable(start) + if rest.is_empty() { "" } else { "…" };
        self
    }

    /// An empty `code` clears the code.
    pub fn with_code(mut self, code: &str) -> Self {
        self.0.code = Some(code.to_owned()).filter(|code| !code.is_empty());
        self
    }

    pub fn without_reply(&self) -> Self {
        self.clone().with_reply("")
    }

    pub fn has_code(&self, codes: &[&str]) -> bool {
        self.code.as_deref().is_some_and(|code| codes.contains(&code))
    }

    /// Whether a store refuses an object's name, whatever the object holds.
    pub fn is_about_the_key(&self) -> bool {
        self.has_code(&[
            "KeyTooLongError",
            "InvalidURI",
            "InvalidObjectName",
            "XMinioInvalidObjectName",
            "XMinioInvalidResourceName",
            "XMinioObjectExistsAsDirectory",
            "XMinioParentIsObject",
        ])
    }

    pub fn is_unreachable(&self) -> bool {
        self.transport == Some("connect")
    }

    fn http_cure(&self) -> Option<String> {
        let (service, says) =
            (self.call.service, |text| self.message.to_lowercase().contains(text));
        let cure = match (self.code.as_deref(), self.status, self.transport) {
            _ if says("certificaterequired") || says("unknownca") => "check `--http-cert`",
            _ if says("certificate") => {
                "check the host's name, and give its CA certificate with `--http-ca`"
            }
            _ if says("corrupt message") && service != "http" => {
                "if the server has no TLS, add `+http` to the scheme"
            }
            (_, _, Some("connect" | "timeout")) => "check the address and the network",
            (Some("cluster_block_exception" | "index_create_block_exception"), ..) => {
                "free disk space, or lift the block"
            }
            (Some("index_closed_exception"), ..) => "open the index",
            (Some("index_not_found_exception"), ..) => "create the index",
            (Some("IncorrectIndex"), ..) => "create the index, and allow it for the token",
            (_, Some(401 | 403), _) => match service {
                "opensearch" => {
                    "check `--http-user`, the API key or `--sigv4`, and allow writing to the index"
                }
                "splunk" => "check the token",
                _ => {
                    "check the credentials of `--http-header-env`, `--http-header-file` or `--http-user`"
                }
            },
            (_, Some(300..=399 | 404 | 405), _) => "check the URL; redirects are not followed",
            _ => return None,
        };
        Some(cure.into())
    }

    fn catalog_cure(&self) -> Option<&'static str> {
        Some(match (self.status, self.transport) {
            _ if self.message.contains("certificate") => {
                "check the host's name, and give its CA certificate with `--catalog-ca`"
            }
            _ if self.message.contains("corrupt message") => {
                "if the catalog has no TLS, use `iceberg+http://`"
            }
            (_, Some("connect" | "timeout")) => "check the address and the network",
            (Some(401 | 403), _) => {
                "check `--catalog-token-file` or `--catalog-credential-file`, and their permissions in the catalog"
            }
            (Some(300..=399 | 404 | 405), _) => {
                "check the catalog's URL, its `?warehouse=` and the namespace"
            }
            _ => return None,
        })
    }

    fn cure(&self) -> Option<String> {
        let Call { action, service, .. } = self.call;
        let code = self.code.as_deref().unwrap_or_default();
        let has = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
        Some(match self.transport {
            Some("credentials") => "set `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or `AWS_PROFILE`, or attach a role".into(),
            _ if service == "kafka" && self.message.contains("certificate") => "check the brokers' names, and the files of `--kafka-ca` and `--kafka-cert`".into(),
            Some("connect" | "timeout") if service == "kafka" => "check the address and the network".into(),
            _ if matches!(service, "http" | "opensearch" | "otlp" | "splunk") => return self.http_cure(),
            _ if service == "iceberg" => return self.catalog_cure().map(String::from),
            _ if has(&["ClusterAuthorization", "UnsupportedFeature"]) && service == "kafka" => "allow idempotent writes on the cluster, or give `--no-kafka-idempotence`".into(),
            _ if has(&["UnknownTopic"]) => "create the topic".into(),
            _ if has(&["Sasl", "Authorization"]) && service == "kafka" => "check the SASL settings, and allow writing to the topic".into(),
            Some("connect" | "timeout") => "check the network, the region and `AWS_ENDPOINT_URL`".into(),
            _ if has(&["Throttl", "SlowDown"]) => "lower `--parallelism` or `--concurrency`".into(),
            _ if has(&["KMS", "Kms"]) => "check that the KMS key is enabled, and allow `kms:Decrypt` on it, and `kms:GenerateDataKey` too to write".into(),
            _ if has(&["NonExistentQueue", "QueueDoesNotExist"]) => "check the queue's name, region and account, or create it".into(),
            _ if has(&["EntityNotFound"]) => "check the database, the table's name, the region and the account".into(),
            _ if has(&["NoSuchBucket"]) => "check the bucket's name, or create it".into(),
            _ if has(&["InvalidObjectState"]) => "the object is archived, so restore it first".into(),
            _ if has(&["Skewed", "RequestExpired"]) => "set this machine's clock right".into(),
            _ if has(&["Token", "Signature", "InvalidAccessKeyId", "UnrecognizedClient", "InvalidSecurity"]) => "check the AWS credentials and the clock".into(),
            _ if has(&["StorageFull", "QuotaExceeded"]) => "free some space".into(),
            _ if self.message.contains("Too many open files") => "raise the limit on open files (`ulimit -n`), or lower `--concurrency`".into(),
            _ if has(&["BrokenPipe"]) => "the reader has closed the pipe".into(),
            _ if has(&["PermissionDenied", "ReadOnly"]) && service == "file" => "check the permissions".into(),
            _ if self.status == Some(403) && action == "s3:PutObject" => "allow `s3:PutObject` on it, and give the `--sse-kms-key`, `--acl` or `--storage-class` that the bucket's policy may demand".into(),
            _ if has(&["AccessDenied"]) || self.status == Some(403) && !has(&["OverLimit"]) => format!("allow `{action}` on it"),
            _ => return None,
        })
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // No call has failed: the table itself is at fault.
        if self.call.operation.is_empty() {
            return formatter
                .write_str(&printable(&format!("{}: {}", self.call.resource, self.message)));
        }
        write!(formatter, "{} failed for {}", self.call.operation, printable(&self.call.resource))?;
        match (&self.code, self.status) {
            _ if self.call.service == "file" => {}
            (Some(code), Some(status)) if self.call.service == "opensearch" => {
                write!(formatter, ": {status} {}", printable(code))?
            }
            (Some(code), _) => write!(formatter, ": {}", printable(code))?,
            (None, Some(status)) => write!(formatter, ": HTTP {status}")?,
            (None, None) => {}
        }
        // The messages of batch entries and signature errors may quote a receipt handle or a signed
        // request.
        let may_hold_secrets = self.sender_fault.is_some()
            || self.code.as_deref().is_some_and(|code| code.contains("Signature"));
        if !self.message.is_empty() && !may_hold_secrets {
            write!(formatter, ": {}", printable(self.message.trim_end_matches('.')))?;
        }
        self.cure().map_or(Ok(()), |cure| write!(formatter, "; {cure}"))?;
        if self.reply.is_empty() {
            Ok(())
        } else {
            write!(formatter, "{REPLY_MARK}`{}`", self.reply)
        }
    }
}
