//! One try of SelectObjectContent.

use std::ops::Range;
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::select_object_content::SelectObjectContentOutput;
use aws_sdk_s3::types::{
    CsvInput, CsvOutput, ExpressionType, InputSerialization, JsonInput, JsonOutput,
    OutputSerialization, ParquetInput, ScanRange, SelectObjectContentEventStream as Event,
};
use aws_smithy_types::event_stream::RawMessage;
use serde::Deserialize;

use super::{S3, S3Path, TIMEOUT};
use crate::aws::{Call, CallError};
use crate::error::with_causes;

/// S3 sends keep-alive events while it scans, and the SDK has no timeout for this stream.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The API's `InputSerialization` or `OutputSerialization`, as users of its other clients spell it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SelectFormat {
    #[serde(rename = "CSV")]
    pub csv: Option<SelectCsv>,
    #[serde(rename = "JSON")]
    pub json: Option<SelectJson>,
    #[serde(rename = "Parquet")]
    pub parquet: Option<serde_json::Value>,
    #[serde(rename = "CompressionType")]
    pub compression: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(crate) struct SelectCsv {
    pub file_header_info: Option<String>,
    pub comments: Option<String>,
    pub quote_escape_character: Option<String>,
    pub record_delimiter: Option<String>,
    pub field_delimiter: Option<String>,
    pub quote_character: Option<String>,
    pub allow_quoted_record_delimiter: Option<bool>,
    pub quote_fields: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(crate) struct SelectJson {
    pub r#type: Option<String>,
    pub record_delimiter: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct SelectRequest {
    pub expression: String,
    pub input: SelectFormat,
    pub output: SelectFormat,
    pub range: Option<Range<u64>>,
}

pub(crate) enum Selected {
    /// A chunk of the result. It may begin and end within a record.
    Bytes(Vec<u8>),
    Scanned(u64),
    End,
}

pub(crate) struct SelectReply {
    call: Call,
    reply: SelectObjectContentOutput,
}

impl SelectFormat {
    pub fn json(kind: Option<&str>) -> Self {
        let json = SelectJson { r#type: kind.map(String::from), record_delimiter: None };
        Self { json: Some(json), ..Self::default() }
    }

    pub fn parquet() -> Self {
        Self { parquet: Some(serde_json::Value::Null), ..Self::default() }
    }

    fn to_input(&self) -> InputSerialization {
        let csv = self.csv.clone().map(|csv| {
            CsvInput::builder()
                .set_file_header_info(csv.file_header_info.as_deref().map(Into::into))
                .set_comments(csv.comments)
                .set_quote_escape_character(csv.quote_escape_character)
                .set_record_delimiter(csv.record_delimiter)
                .set_field_delimiter(csv.field_delimiter)
                .set_quote_character(csv.quote_character)
                .set_allow_quoted_record_delimiter(csv.allow_quoted_record_delimiter)
                .build()
        });
        let json = self.json.as_ref().map(|json| {
            JsonInput::builder().set_type(json.r#type.as_deref().map(Into::into)).build()
        });
        InputSerialization::builder()
            .set_csv(csv)
            .set_json(json)
            .set_parquet(self.parquet.as_ref().map(|_| ParquetInput::builder().build()))
            .set_compression_type(self.compression.as_deref().map(Into::into))
            .build()
    }

    fn to_output(&self) -> OutputSerialization {
        let csv = self.csv.clone().map(|csv| {
            CsvOutput::builder()
                .set_quote_fields(csv.quote_fields.as_deref().map(Into::into))
                .set_quote_escape_character(csv.quote_escape_character)
                .set_field_delimiter(csv.field_delimiter)
                .set_quote_character(csv.quote_character)
                .record_delimiter("\n")
                .build()
        });
        let json = csv.is_none().then(|| JsonOutput::builder().record_delimiter("\n").build());
        OutputSerialization::builder().set_csv(csv).set_json(json).build()
    }
}

impl S3 {
    /// Each record of the reply ends in a newline.
    pub async fn select(
        &self,
        path: &S3Path,
        request: &SelectRequest,
    ) -> Result<SelectReply, CallError> {
        let call = path.call("SelectObjectContent", "s3:GetObject");
        let range = request.range.as_ref();
        let range = range.map(|range| {
            ScanRange::builder().start(range.start as i64).end(range.end as i64 - 1).build()
        });
        let send = |client: Client| {
            let select = client.select_object_content().bucket(&path.bucket).key(&path.key);
            let select = with_key!(select, self.access)
                .set_expected_bucket_owner(self.access.expected_owner.clone())
                .expression(&request.expression)
                .expression_type(ExpressionType::Sql)
                .input_serialization(request.input.to_input())
                .output_serialization(request.output.to_output())
                .set_scan_range(range.clone());
            // The API has no field for this, but the service reads the header.
            let pays = self.access.requester_pays;
            let select = select.customize().mutate_request(move |request| {
                if pays {
                    request.headers_mut().insert("x-amz-request-payer", "requester");
                }
            });
            call.send(TIMEOUT, select.send())
        };
        let reply = self.in_region(path, super::RequestKind::Read { region: None }, send).await?;
        Ok(SelectReply { call, reply })
    }
}

impl SelectReply {
    /// A stream that stops without its End event is an error.
    pub async fn next(&mut self) -> Result<Selected, CallError> {
        loop {
            let event = tokio::time::timeout(IDLE_TIMEOUT, self.reply.payload.recv()).await;
            let event =
                event.map_err(|_| self.call.transport_error("timeout", "the reply stalled"))?;
            return match event {
                Ok(Some(Event::Records(records))) => Ok(Selected::Bytes(
                    records.payload.map(|bytes| bytes.into_inner()).unwrap_or_default(),
                )),
                Ok(Some(Event::Stats(stats))) => {
                    let scanned = stats.details.and_then(|details| details.bytes_scanned);
                    Ok(Selected::Scanned(scanned.unwrap_or(0).max(0) as u64))
                }
                Ok(Some(Event::End(_))) => Ok(Selected::End),
                Ok(Some(_)) => continue,
                Ok(None) => Err(self.call.transport_error("body", "the reply has no End event")),
                Err(error) => Err(self.frame_error(&error)),
            };
        }
    }

    /// The SDK does not know the `error` frames in which Select reports its failures.
    fn frame_error<E>(&self, error: &SdkError<E, RawMessage>) -> CallError
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let header = |name: &str| match error.raw_response()? {
            RawMessage::Decoded(frame) => {
                let header =
                    frame.headers().iter().find(|header| header.name().as_str() == name)?;
                Some(header.value().as_string().ok()?.as_str())
            }
            _ => None,
        };
        match header(":error-code").or(error.code()) {
            Some(code) => self.call.coded_error(code, header(":error-message").unwrap_or_default()),
            None => self.call.transport_error("body", with_causes(error)),
        }
    }
}
