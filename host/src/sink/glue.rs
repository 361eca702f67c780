//! Parquet files in a Glue table's schema. A partition is registered before its file is written.

use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{Fields, Schema};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use lru::LruCache;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use super::contract::{Blame, Profile, Sink, Written};
use super::delivery::Delivery;
use super::lines::Compression;
use super::options::SinkOptions;
use super::uploads::{PART_BYTES, Uploads};
use crate::aws::{Aws, AwsContext, CallError, Glue, S3Path, TableName};
use crate::catalog::{
    BATCH_CELLS, Column, JsonKeys, Layout, NULL_PARTITION, Table, escape_value, rows_at_once,
    unescape_value,
};
use crate::error::{Error, Result};
use crate::pool::Cpu;
use crate::record::{Batch, Labels};
use crate::sync::lock;

/// S3 allows 1,024 bytes for a key.
const MAX_ROUTE_BYTES: usize = 600;
const ROWS_AT_ONCE: usize = 4096;

pub(super) struct GlueTable {
    glue: Glue,
    uploads: Uploads,
    cpu: Cpu,
    table: Table,
    /// The columns, then the keys.
    fields: Fields,
    drops_unknown_fields: bool,
    codec: Codec,
    /// By route.
    locations: Mutex<LruCache<Arc<str>, S3Path>>,
}

fn is_parquet(layout: &Layout) -> bool {
    matches!(layout, Layout::Parquet { .. })
}

/// Takes as many records as make one batch, and returns their number.
fn arrays_of<'a>(
    fields: &Fields,
    keys: &JsonKeys,
    records: impl Iterator<Item = &'a [u8]>,
) -> Result<(Vec<ArrayRef>, usize), String> {
    let mut columns: Vec<_> =
        fields.iter().map(|field| Column::new(field, &Arc::default())).collect();
    let (mut rows, mut items) = (0, 0);
    for record in records.take(rows_at_once(fields).min(ROWS_AT_ONCE)) {
        let pushed = str::from_utf8(record)
            .ok()
            .and_then(|record| keys.push_row(&mut columns, rows, record));
        items += pushed.ok_or("it is no JSON object")?.map_err(|misfit| misfit.to_string())?;
        rows += 1;
        if items > BATCH_CELLS {
            break;
        }
    }
    let arrays =
        columns.into_iter().map(|column| column.finish().map_err(|misfit| misfit.to_string()));
    Ok((arrays.collect::<Result<_, _>>()?, rows))
}

impl GlueTable {
    pub async fn open(
        name: &TableName,
        aws: &Aws,
        context: &AwsContext,
        options: &SinkOptions,
    ) -> Result<Self> {
        let glue = aws.glue().await?;
        let table = Table::load(&glue, context, name).await?;
        if !is_parquet(&table.serialization.layout) || table.projection.is_some() {
            return Err(Error::Failed(format!(
                "{name} can't be written to; use a Parquet table without partition projection, or write to its location with `--to s3://…`"
            )));
        }
        Ok(Self {
            glue,
            uploads: Uploads::new(aws.s3().await),
            cpu: context.share.cpu.clone(),
            fields: table.columns.iter().chain(&table.keys).cloned().collect(),
            table,
            drops_unknown_fields: options.drops_unknown_fields,
            codec: match options.compression {
                Some(Compression::None) => Codec::UNCOMPRESSED,
                Some(Compression::Gzip) => Codec::GZIP(Default::default()),
                Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
                _ => Codec::SNAPPY,
            },
            locations: Mutex::new(LruCache::sparse(const { NonZero::new(20_000).unwrap() })),
        })
    }

    /// Gives each record its route or its fault. It finds those at fault by halving.
    fn judge(&self, batch: &Batch) -> Vec<Result<String, String>> {
        let keys = JsonKeys { refuses_unknown: !self.drops_unknown_fields, ..JsonKeys::default() };
        let (mut verdicts, mut most) = (Vec::new(), batch.len());
        while verdicts.len() < batch.len() {
            let records = (verdicts.len()..batch.len())
                .take(most)
                .map(|position| batch.records.get(position));
            let count = records.len();
            match arrays_of(&self.fields, &keys, records) {
                Ok((arrays, rows)) => {
                    verdicts.extend(
                        (0..rows).map(|row| self.route(&arrays[self.table.columns.len()..], row)),
                    );
                    most = batch.len().min(2 * most);
                }
                Err(_) if count > 1 => most = count / 2,
                Err(reason) => verdicts.push(Err(reason)),
            }
        }
        verdicts
    }

    /// The keys' values, spelled as their types spell them.
    fn route(&self, keys: &[ArrayRef], row: usize) -> Result<String, String> {
        let values = keys.iter().map(|values| match array_value_to_string(values, row) {
            Ok(value) if values.is_null(row) || value.is_empty() => Ok(NULL_PARTITION.into()),
            Ok(value) if values.data_type().is_temporal() => {
                Ok(escape_value(&value.replace('T', " ")))
            }
            Ok(value) => Ok(escape_value(&value)),
            Err(error) => Err(error.to_string()),
        });
        let route = values.collect::<Result<Vec<_>, _>>()?.join("/");
        if route.len() > MAX_ROUTE_BYTES {
            Err("its partition values are too long for a key".into())
        } else {
            Ok(route)
        }
    }

    async fn location(&self, route: &Arc<str>) -> Result<S3Path, CallError> {
        if self.table.keys.is_empty() {
            return Ok(self.table.location.clone());
        } else if let Some(known) = lock(&self.locations).get(route) {
            return Ok(known.clone());
        }
        let values: Vec<_> = route.split('/').map(unescape_value).collect();
        let storage = self.table.ensure_partition(&self.glue, &values).await?.storage;
        let (location, _) = storage
            .ok()
            .filter(|(_, serialization)| is_parquet(&serialization.layout))
            .ok_or_else(|| {
                let call = self.table.name.call("GetPartition", "glue:GetPartition");
                call.coded_error(
                    "InvalidInput",
                    format!("the partition {values:?} is not Parquet in S3"),
                )
            })?;
        lock(&self.locations).put(route.clone(), location.clone());
        Ok(location)
    }
}

fn encode(
    delivery: &Delivery,
    columns: Fields,
    codec: Codec,
) -> Result<Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let schema = Arc::new(Schema::new(columns));
    let properties = WriterProperties::builder().set_compression(codec).build();
    // Without Arrow's own schema, every reader sees plain strings.
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
    let mut records =
        delivery.records().map(|(piece, position)| piece.batch.records.get(position)).peekable();
    while records.peek().is_some() {
        let (arrays, _) = arrays_of(schema.fields(), &JsonKeys::default(), &mut records)?;
        writer.write(&RecordBatch::try_new(schema.clone(), arrays)?)?;
    }
    Ok(writer.into_inner()?.into())
}

#[async_trait]
impl Sink for GlueTable {
    fn profile(&self) -> Profile {
        Profile {
            batch_bytes: 64 << 20,
            linger: Duration::from_secs(30),
            screens: true,
            ..Profile::FILES
        }
    }

    fn screen(&self, batch: &mut Batch, _: &str) -> Vec<(usize, String)> {
        let (verdicts, mut faults) = (self.judge(batch), Vec::new());
        batch.routes = Labels::default();
        for (position, verdict) in verdicts.into_iter().enumerate() {
            batch.routes.push(position, verdict.as_ref().ok().map(String::as_bytes));
            faults.extend(verdict.err().map(|reason| (position, reason)));
        }
        faults
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError> {
        let folder = self.location(&delivery.key.route).await?;
        let path = folder.with_key(folder.key.clone() + &delivery.file_name("parquet"));
        let (records, columns, codec) = (delivery.clone(), self.table.columns.clone(), self.codec);
        let file = self.cpu.run(move || encode(&records, columns, codec)).await;
        let file = file.map_err(|error| {
            self.table.name.call("Encode", "").transport_error("request", error.to_string())
        })?;
        let parts: Vec<_> = file.chunks(PART_BYTES).map(|part| file.slice_ref(part)).collect();
        self.uploads
            .put(delivery, &path, futures::stream::iter(parts).boxed())
            .await
            .map(|()| Written::default())
    }

    async fn abandon(&self, delivery: &Arc<Delivery>) {
        self.uploads.abort(delivery).await;
    }

    /// The route holds the partition's values.
    fn blame(&self, error: &CallError) -> Option<Blame> {
        let is_refused =
            error.has_code(&["InvalidInput", "InvalidInputException", "ValidationException"]);
        (is_refused || error.is_about_the_key()).then_some(Blame::Route)
    }
}
