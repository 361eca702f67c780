//! Scans with S3 Select. Its reply may include rows that don't match, since the whole filter is
//! applied again here. An object that S3 Select can't handle is read locally.

mod request;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
pub(super) use request::{Condition, Literal, describe};

use super::failed;
use super::scan::{Piece, RowSender, Task};
use crate::aws::select::{SelectFormat, SelectRequest, Selected};
use crate::aws::{CallError, FailedCall};
use crate::catalog::Layout;
use crate::error::{Error, Result};
use crate::format::parquet::footer::Hints;
use crate::objects::Location;
use crate::pool::CallKind;
use crate::record::Packed;

/// After this many tries, reading the object locally is more likely to work.
const TRIES_BEFORE_LOCAL: u32 = 3;

/// An expression in S3 Select's own dialect.
#[derive(Clone, Debug)]
pub(crate) struct Raw {
    pub expression: String,
    /// Inferred for each object if not given.
    pub input: Option<SelectFormat>,
    pub output: SelectFormat,
}

enum Failure {
    Call(CallError),
    /// The reply may not mean what a local read would.
    Doubtful,
    Query(Error),
}

/// Makes one batch of the records from a position on, and says how many it has taken.
type Decode = fn(&Task, &Packed, usize) -> Result<(RecordBatch, usize), Failure>;

impl Task {
    /// `None` if the object is to be read locally.
    pub(super) async fn select(&self, row_sender: &mut RowSender) -> Result<Option<Vec<Piece>>> {
        let (store, tables) = (&self.scan.store, &self.scan.tables);
        let request = if let Layout::Parquet { by_position } = self.part.serialization.layout {
            let footer = tables.open_parquet(store, &self.object, Hints::Followed).await?.footer;
            let roots = self.roots(&footer, by_position);
            if self.row_groups(&footer, &roots).is_empty() {
                return Ok(Some(Vec::new()));
            }
            self.parquet_request(&footer, &roots)
                .filter(|_| !by_position && matches!(self.piece, Piece::Whole))
        } else {
            let head = tables.head(store, &self.object).await?;
            let request = self.text_request(&head);
            let bytes = tables
                .options
                .range_bytes
                .filter(|_| request.is_some() && matches!(self.piece, Piece::Whole));
            if let Some(ranges) = bytes
                .filter(|_| self.part.serialization.header_lines == 0)
                .and_then(|bytes| self.ranges(&head, bytes))
            {
                return Ok(Some(ranges));
            }
            request
        };
        let Some(request) = request else { return Ok(None) };
        match self.retrying(&request, Self::decode, TRIES_BEFORE_LOCAL, row_sender).await? {
            None => return Ok(Some(Vec::new())),
            Some(why) if self.scan.has_warned.swap(true, Ordering::Relaxed) => {
                tracing::debug!("{why}")
            }
            Some(why) => tracing::info!("{why}; such objects are read locally"),
        }
        Ok(None)
    }

    pub(super) async fn select_raw(&self, raw: &Raw, row_sender: &mut RowSender) -> Result<()> {
        let input = match &raw.input {
            Some(input) => input.clone(),
            None => self.raw_input().await?,
        };
        let request = SelectRequest {
            expression: raw.expression.clone(),
            input,
            output: raw.output.clone(),
            range: None,
        };
        let decode: Decode = |task, all, _| {
            let records: ArrayRef = Arc::new(BinaryArray::from_iter_values(all.iter()));
            RecordBatch::try_from_iter([("record", records)])
                .map(|batch| (batch, all.len()))
                .map_err(|error| Failure::Query(failed(&task.object, error)))
        };
        self.retrying(&request, decode, u32::MAX, row_sender)
            .await?
            .map_or(Ok(()), |why| Err(Error::Failed(why)))
    }

    /// Returns why Select could not do it, if so.
    async fn retrying(
        &self,
        request: &SelectRequest,
        decode: Decode,
        tries: u32,
        row_sender: &mut RowSender,
    ) -> Result<Option<String>> {
        let (mut attempt, started) = (0, tokio::time::Instant::now());
        loop {
            attempt += 1;
            let error = match self.attempt(request, decode, row_sender).await {
                Ok(()) => return Ok(None),
                Err(Failure::Query(error)) => return Err(error),
                Err(Failure::Doubtful) => {
                    return Ok(Some(
                        failed(&self.object, "S3 Select may read it differently").to_string(),
                    ));
                }
                Err(Failure::Call(error)) => error,
            };
            if matches!(error.status, Some(405 | 501)) {
                return Err(Error::Failed(format!(
                    "{error}; S3 Select is closed to new AWS accounts and missing from many stores, so use `--engine local`"
                )));
            } else if attempt == tries {
                return Ok(Some(error.to_string()));
            } else if let Err(FailedCall { error, .. }) =
                self.scan.store.context.back_off(error, attempt, started).await
            {
                return Ok(Some(error.to_string()));
            }
            row_sender.start_over();
        }
    }

    async fn attempt(
        &self,
        request: &SelectRequest,
        decode: Decode,
        row_sender: &mut RowSender,
    ) -> Result<(), Failure> {
        let Location::S3(path) = &self.object.location else { return Err(Failure::Doubtful) };
        let (store, context) = (&self.scan.store, &self.scan.store.context);
        let mut reservation = store.reads.open();
        // A record has at most 1 MB.
        reservation.resize(3 << 20).await;
        let _slot = context.share.slot(CallKind::Intake).await;
        let mut reply = store.aws.s3().await.select(path, request).await.map_err(Failure::Call)?;
        let quote = request.output.csv.as_ref().map(|csv| {
            csv.quote_character.as_deref().and_then(|quote| quote.bytes().next()).unwrap_or(b'"')
        });
        let mut pending = Vec::new();
        loop {
            let has_ended = match reply.next().await.map_err(Failure::Call)? {
                Selected::Bytes(bytes) => {
                    pending.extend(bytes);
                    false
                }
                Selected::Scanned(bytes) => {
                    context.stats.bytes_read.add(bytes as usize);
                    continue;
                }
                Selected::End => true,
            };
            let mut records = take_records(&mut pending, quote);
            if has_ended && !pending.is_empty() {
                records.push(&pending);
            }
            let (records, mut start) = (Arc::new(records), 0);
            while start < records.len() {
                let (task, records) = (self.clone(), records.clone());
                let (rows, used) =
                    context.share.cpu.run(move || decode(&task, &records, start)).await?;
                row_sender.send(self, rows).await;
                start += used;
            }
            if has_ended {
                return Ok(());
            }
        }
    }

    /// CPU-heavy.
    fn decode(&self, records: &Packed, start: usize) -> Result<(RecordBatch, usize), Failure> {
        let layout = &self.part.serialization.layout;
        if !matches!(layout, Layout::Delimited(_) | Layout::OpenCsv(_)) {
            return self.parse(records, start..records.len(), false).map_err(|_| Failure::Doubtful);
        }
        let mut columns = self.empty_columns();
        let names: Vec<_> =
            self.scan.positions.iter().map(|position| format!("_{}", position + 1)).collect();
        for record in records.iter() {
            let cells: HashMap<&str, Option<String>> =
                serde_json::from_slice(record).map_err(|_| Failure::Doubtful)?;
            for (column, name) in columns.iter_mut().zip(&names) {
                match (cells.get(&**name).and_then(Option::as_ref), layout) {
                    (Some(cell), Layout::Delimited(text)) => text.push(column, cell.as_bytes(), 1),
                    (Some(cell), Layout::OpenCsv(csv))
                        if cell.as_bytes().contains(&csv.escape) || cell.contains('\n') =>
                    {
                        return Err(Failure::Doubtful);
                    }
                    (Some(cell), _) => column.push_text(cell),
                    (None, _) => column.push_null(),
                }
            }
        }
        Ok((self.finish_columns(columns, records.len()).map_err(Failure::Query)?, records.len()))
    }
}

/// Takes the whole records from the front. A newline within quotes does not end a record.
fn take_records(pending: &mut Vec<u8>, quote: Option<u8>) -> Packed {
    let (mut records, mut start, mut is_quoted) = (Packed::default(), 0, false);
    for at in memchr::memchr2_iter(b'\n', quote.unwrap_or(b'\n'), pending) {
        if pending[at] != b'\n' {
            is_quoted = !is_quoted;
        } else if !is_quoted {
            records.push(&pending[start..at]);
            start = at + 1;
        }
    }
    pending.drain(..start);
    records
}
