//! Makes a table of a folder or a prefix: its keys from Hive's folder names, and its columns from
//! a sample of its objects.

use std::collections::{BTreeMap, HashMap};

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use serde_json::value::RawValue;

use super::conform::position_of;
use super::source::{Files, Part, Parts, Source};
use super::text::LINE_COLUMN;
use super::{Subject, Tables, failed, unread};
use crate::catalog::{Layout, NULL_PARTITION, Serialization, list_of, map_of, unescape_value};
use crate::error::{Error, Result};
use crate::format::{Decoded, Decoder, each_member};
use crate::objects::{
    Listing, ObjectRef, ObjectStore, Reader, list_folder, list_prefix, read_range,
};

/// For each object that may be sampled. Where there are fewer, those are read further.
const SAMPLE_BYTES: usize = 128 << 10;
/// Anything deeper stays JSON text.
const MAX_DEPTH: usize = 16;

impl Tables {
    pub(super) async fn infer(
        &self,
        store: &ObjectStore,
        subject: &Subject,
    ) -> Result<(Source, usize)> {
        let (name, objects) = self.objects_of(store, subject).await?;
        if objects.is_empty() {
            return Err(Error::Failed(format!(
                "{name} holds nothing to read; empty files and names that start with `.` or `_` are skipped"
            )));
        }
        let count = self.options.sample_objects.min(objects.len());
        let picks =
            (0..count).map(|pick| objects[pick * (objects.len() - 1) / (count - 1).max(1)].clone());
        let bytes_each = SAMPLE_BYTES.saturating_mul(self.options.sample_objects) / count.max(1);
        let samples = picks
            .map(|object| async move { self.sample(store, &object, bytes_each).await }.boxed());
        let samples: Vec<_> =
            stream::iter(samples.collect::<Vec<_>>()).buffered(16).try_collect().await?;
        let is_parquet = count > 0 && samples.iter().all(|(_, is_parquet)| *is_parquet);
        let found = samples
            .into_iter()
            .fold(Fields::empty(), |all, (fields, _)| merge_members(&all, &fields));
        let serialization = Arc::new(Serialization::from(if is_parquet {
            Layout::Parquet { by_position: false }
        } else {
            Layout::Detected
        }));

        let bytes = objects.len() * (size_of::<ObjectRef>() + 256);
        let (keys, groups) = partition(&name, objects, &found);
        let mut spellings = HashMap::new();
        let mut in_lower_case = |fields: &Fields| {
            let lowered = fields.iter().map(|field| {
                let lower = field.name().to_lowercase();
                spellings.insert(lower.clone(), field.name().clone());
                let kind =
                    if is_parquet { field.data_type().clone() } else { settled(field.data_type()) };
                Field::new(lower, kind, true)
            });
            lowered.collect::<Fields>()
        };
        let (columns, keys) = (in_lower_case(&found), in_lower_case(&keys));
        let parts = groups.into_iter().map(|(values, objects)| Part {
            values,
            storage: Ok((Files::Known(objects.into()), serialization.clone())),
        });
        let parts = Parts::Found(Arc::new(parts.collect()));
        Ok((Source { name, columns, keys, spellings, serialization, parts }, bytes))
    }

    /// With the location that their names start with.
    async fn objects_of(
        &self,
        store: &ObjectStore,
        subject: &Subject,
    ) -> Result<(String, Vec<ObjectRef>)> {
        let (name, mut objects) = match subject {
            Subject::Glue(name) => (name.to_string(), Vec::new()),
            Subject::Prefix(path) => {
                let mut objects = self.all_objects(store, &Files::Under(path.as_folder())).await?;
                if objects.is_empty() {
                    objects =
                        list_prefix(store, path, Listing::default()).await?.try_collect().await?;
                }
                (path.to_string(), objects)
            }
            Subject::Path(path) => {
                let unreadable = |error| {
                    Error::Failed(format!("`--from {}` can't be read: {error}", path.display()))
                };
                let path =
                    path.metadata().and_then(|_| std::path::absolute(path)).map_err(unreadable)?;
                let name = format!("file://{}", path.display());
                (name, list_folder(store, &path, Listing::default()).await?)
            }
        };
        objects.retain(|object| object.size != Some(0));
        Ok((name, objects))
    }

    /// An object's columns, and whether it is plain Parquet.
    async fn sample(
        &self,
        store: &ObjectStore,
        object: &ObjectRef,
        bytes: usize,
    ) -> Result<(Fields, bool)> {
        let unread = |error| unread(object, error);
        let start = 0..object.size.unwrap_or(0).min(5);
        if object.location.name().ends_with(".parquet")
            && let Ok(footer) = self.footer(store, object).await
        {
            return Ok((plain_members(footer.schema().fields()), true));
        } else if read_range(store, object, start).await.map_err(unread)? == b"PAR1\x15"[..] {
            return Ok((plain_members(self.footer(store, object).await?.schema().fields()), true));
        }
        let decoder = Decoder::new(
            self.options.decode.clone(),
            self.options.format.clone(),
            &object.location.name(),
        );
        let mut reader = Reader::open(store, object, decoder).await.map_err(unread)?;
        let (mut found, mut seen) = (Fields::empty(), 0);
        while seen < bytes
            && let Some(decoded) = reader.next().await.map_err(unread)?
        {
            let (format, room) = (reader.format(), bytes - seen);
            seen += decoded.bytes();
            let fields =
                store.context.share.cpu.run(move || columns_of(&decoded, format, room)).await;
            found = merge_members(
                &found,
                &fields.ok_or_else(|| {
                    failed(object, "a record is no JSON object, so it has no columns")
                })?,
            );
        }
        Ok((found, false))
    }
}

/// Looks at the records within the first `room` bytes.
fn columns_of(decoded: &Decoded, format: &str, mut room: usize) -> Option<Fields> {
    if format == "text" {
        return Some(vec![Field::new(LINE_COLUMN, DataType::Utf8View, true)].into());
    }
    let within = decoded.batch.records.iter().take_while(|record| {
        let before = room;
        room = room.saturating_sub(record.len());
        before > 0
    });
    let mut found = Fields::empty();
    for record in within {
        let DataType::Struct(fields) =
            type_of(str::from_utf8(record).ok()?, format != "json" && format != "parquet", 0)
        else {
            return None;
        };
        found = merge_members(&found, &fields);
    }
    Some(found)
}

/// `is_cells` where every value comes as a string.
fn type_of(json: &str, is_cells: bool, depth: usize) -> DataType {
    let inner = |value: &str| type_of(value, is_cells, depth + 1);
    match json.as_bytes().first() {
        _ if depth == MAX_DEPTH => DataType::Utf8View,
        Some(b'{') => {
            let mut members = Vec::new();
            each_member(json, |name, value| members.push(Field::new(name, inner(value), true)));
            DataType::Struct(members.into())
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
            list_of(
                items.into_iter().fold(DataType::Null, |all, item| merge(&all, &inner(item.get()))),
            )
        }
        Some(b'"') if is_cells => type_of_text(&json[1..json.len() - 1]),
        Some(b'"') => DataType::Utf8View,
        Some(b'n') => DataType::Null,
        _ => type_of_text(json),
    }
}

/// A number only if it is spelled as one would be again, so that `007` stays text.
fn type_of_text(text: &str) -> DataType {
    let is_whole = !text.contains(['.', 'e', 'E']);
    match text {
        "" => DataType::Null,
        "true" | "false" => DataType::Boolean,
        _ if text.parse::<i64>().is_ok_and(|number| number.to_string() == text) => DataType::Int64,
        _ if !is_whole && text.trim() == text && serde_json::from_str::<f64>(text).is_ok() => {
            DataType::Float64
        }
        _ => DataType::Utf8View,
    }
}

fn merge_members(first: &Fields, second: &Fields) -> Fields {
    if first == second {
        return first.clone();
    }
    let mut merged: Vec<Field> = first.iter().map(|field| field.as_ref().clone()).collect();
    for field in second {
        match merged.iter_mut().find(|known| known.name().eq_ignore_ascii_case(field.name())) {
            Some(known) => known.set_data_type(merge(known.data_type(), field.data_type())),
            None => merged.push(field.as_ref().clone()),
        }
    }
    merged.into()
}

/// A type that holds both.
fn merge(first: &DataType, second: &DataType) -> DataType {
    match (first, second) {
        (same, other) if same == other => same.clone(),
        (DataType::Null, other) | (other, DataType::Null) => other.clone(),
        (DataType::Struct(first), DataType::Struct(second)) => {
            DataType::Struct(merge_members(first, second))
        }
        (DataType::List(first), DataType::List(second)) => {
            list_of(merge(first.data_type(), second.data_type()))
        }
        _ if first.is_nested()
            || second.is_nested()
            || first.is_temporal() != second.is_temporal() =>
        {
            DataType::Utf8View
        }
        _ if first.is_integer() && second.is_integer() => DataType::Int64,
        _ if first.is_numeric()
            && second.is_numeric()
            && (first.is_floating() || second.is_floating()) =>
        {
            DataType::Float64
        }
        _ => datafusion::logical_expr::binary::type_union_coercion(first, second)
            .unwrap_or(DataType::Utf8View),
    }
}

/// What no sampled value has typed is text, which holds any.
fn settled(kind: &DataType) -> DataType {
    match kind {
        DataType::Struct(fields) if !fields.is_empty() => DataType::Struct(
            fields
                .iter()
                .map(|field| Field::new(field.name(), settled(field.data_type()), true))
                .collect(),
        ),
        DataType::List(item) => list_of(settled(item.data_type())),
        DataType::Null | DataType::Struct(_) => DataType::Utf8View,
        other => other.clone(),
    }
}

/// Without what differs between writers of the same columns.
fn plain_members(fields: &Fields) -> Fields {
    fields.iter().map(|field| Field::new(field.name(), plain(field.data_type()), true)).collect()
}

fn plain(kind: &DataType) -> DataType {
    match kind {
        DataType::Struct(fields) => DataType::Struct(plain_members(fields)),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            list_of(plain(item.data_type()))
        }
        DataType::Map(entry, _) if let DataType::Struct(sides) = entry.data_type() => {
            map_of(plain(sides[0].data_type()), plain(sides[1].data_type()))
        }
        DataType::Dictionary(_, values) => plain(values),
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        other => other.clone(),
    }
}

/// Groups objects by the `key=value` folders below `root`. A column of that name wins.
fn partition(
    root: &str,
    objects: Vec<ObjectRef>,
    columns: &Fields,
) -> (Fields, BTreeMap<Vec<String>, Vec<ObjectRef>>) {
    let pairs_of = |object: &ObjectRef| {
        let path = object.location.to_string();
        let folders =
            path.strip_prefix(root).and_then(|below| below.rsplit_once('/')).unwrap_or_default().0;
        let pairs = folders.split('/').filter_map(|folder| folder.split_once('='));
        let pairs = pairs.filter(|(key, _)| !key.is_empty() && position_of(columns, key).is_none());
        pairs.map(|(key, value)| (unescape_value(key), unescape_value(value))).collect::<Vec<_>>()
    };
    let pairs: Vec<_> = objects.iter().map(pairs_of).collect();
    let mut keys = Fields::empty();
    for pairs in &pairs {
        let typed = pairs.iter().map(|(key, value)| {
            let is_number = value.len() <= 2 && value.parse::<u8>().is_ok()
                || type_of_text(value) == DataType::Int64;
            let kind = if is_number {
                DataType::Int64
            } else if value == NULL_PARTITION {
                DataType::Null
            } else {
                DataType::Utf8View
            };
            Field::new(key, kind, true)
        });
        keys = merge_members(&keys, &typed.collect());
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (object, pairs) in objects.into_iter().zip(pairs) {
        let value_of = |key: &Arc<Field>| {
            let pair = pairs.iter().find(|(name, _)| name.eq_ignore_ascii_case(key.name()));
            pair.map_or(NULL_PARTITION.into(), |(_, value)| value.clone())
        };
        groups.entry(keys.iter().map(value_of).collect()).or_default().push(object);
    }
    (
        keys.iter().map(|key| Field::new(key.name(), settled(key.data_type()), true)).collect(),
        groups,
    )
}
