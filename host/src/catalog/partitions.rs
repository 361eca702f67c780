//! A table's partitions, as the catalog lists them. Their values never come from their paths.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use aws_sdk_glue::types::{self as glue, PartitionInput, StorageDescriptor};
use futures::future::try_join_all;

use super::table::{location, unreadable};
use super::{Layout, Serialization, Table};
use crate::aws::{AwsContext, CallError, Glue, Paging, S3Path};
use crate::error::Result;
use crate::pool::CallKind;

pub(crate) const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// Segments that are listed in parallel. Glue allows up to ten.
const SEGMENTS: i32 = 8;

#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub values: Vec<String>,
    /// Where its files are and how they hold rows, or why they can't be read.
    pub storage: Result<(S3Path, Arc<Serialization>)>,
}

/// As Hive writes a value into a path.
pub(crate) fn escape_value(value: &str) -> String {
    let mut escaped = String::new();
    for character in value.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            let _ = write!(escaped, "%{:02X}", character as u8);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub(crate) fn unescape_value(escaped: &str) -> String {
    percent_encoding::percent_decode_str(escaped).decode_utf8_lossy().into()
}

/// Sorts partitions by their values, and removes duplicates.
fn in_order(all: impl Iterator<Item = Partition>) -> Vec<Partition> {
    BTreeMap::from_iter(all.map(|partition| (partition.values.clone(), partition)))
        .into_values()
        .collect()
}

impl Table {
    /// The partitions that `expression` matches, or `None` if they don't fit one page. A table
    /// without partition keys counts as one partition.
    pub async fn single_page_partitions(
        &self,
        glue: &Glue,
        context: &AwsContext,
        expression: Option<&str>,
    ) -> Result<Option<Vec<Partition>>> {
        if self.keys.is_empty() {
            return Ok(Some(vec![self.partition_at(Vec::new(), self.location.clone())]));
        }
        let call = || glue.partitions(&self.name, expression, None, None);
        let (page, token) = context.call(CallKind::Intake, call).await?;
        Ok(token
            .is_none()
            .then(|| in_order(page.into_iter().map(|partition| self.partition(partition)))))
    }

    /// The partitions that `expression` matches, listed in parallel segments.
    pub async fn partitions(
        &self,
        glue: &Glue,
        context: &AwsContext,
        expression: Option<&str>,
    ) -> Result<Vec<Partition>> {
        let segments = (0..SEGMENTS).map(|number| async move {
            let (mut found, mut paging) = (Vec::new(), Paging::default());
            loop {
                let call = || {
                    glue.partitions(
                        &self.name,
                        expression,
                        Some((number, SEGMENTS)),
                        paging.token(),
                    )
                };
                let (page, token) = context.call(CallKind::Intake, call).await?;
                paging.turn(&self.name, page.first().map(glue::Partition::values), token)?;
                found.extend(page.into_iter().map(|partition| self.partition(partition)));
                if !paging.has_more() {
                    return Result::<_>::Ok(found);
                }
            }
        });
        Ok(in_order(try_join_all(segments).await?.into_iter().flatten()))
    }

    pub(super) fn partition_at(&self, values: Vec<String>, location: S3Path) -> Partition {
        Partition { values, storage: Ok((location, self.serialization.clone())) }
    }

    /// A partition that can't be read fails only the queries that need it.
    fn partition(&self, partition: glue::Partition) -> Partition {
        let values = partition.values.unwrap_or_default();
        let read = |storage: &StorageDescriptor| {
            if values.len() != self.keys.len() {
                return Err("it has the wrong number of values".into());
            }
            let has_serde =
                storage.serde_info().is_some_and(|serde| serde.serialization_library.is_some());
            let own =
                has_serde.then(|| Serialization::of(storage, &self.parameters)).transpose()?;
            let own = own.filter(|own| *own != *self.serialization);
            Ok((location(storage)?, own.map_or_else(|| self.serialization.clone(), Arc::new)))
        };
        let storage = (partition
            .storage_descriptor
            .as_ref()
            .ok_or_else(|| "it has no storage descriptor".into()))
        .and_then(read)
        .map_err(|why: String| {
            unreadable(&self.name, &format!("in the partition {values:?}, {why}"))
        });
        Partition { values, storage }
    }

    /// Where a partition lies unless the catalog says otherwise.
    pub fn usual_location(&self, values: &[String]) -> S3Path {
        let folders = self
            .keys
            .iter()
            .zip(values)
            .map(|(key, value)| format!("{}={}/", key.name(), escape_value(value)));
        self.location.with_key(self.location.key.clone() + &folders.collect::<String>())
    }

    /// Looks a partition up, and makes it if there is none. No call to Glue is retried here.
    ///
    /// A partition has a list of columns of its own, and some engines read only that list. With
    /// `updates_columns`, the table's new columns are added to it.
    pub async fn ensure_partition(
        &self,
        glue: &Glue,
        values: &[String],
        updates_columns: bool,
    ) -> Result<Partition, CallError> {
        if let Some(found) = glue.partition(&self.name, values).await? {
            let partition = self.partition(found.clone());
            let is_parquet = partition
                .storage
                .as_ref()
                .is_ok_and(|(_, it)| matches!(it.layout, Layout::Parquet { .. }));
            let storage = found.storage_descriptor.filter(|_| updates_columns && is_parquet);
            if let Some(storage) = storage.and_then(|storage| self.with_new_columns(storage)) {
                let input = (PartitionInput::builder().set_values(found.values))
                    .set_parameters(found.parameters)
                    .storage_descriptor(storage);
                glue.update_partition(&self.name, input.build()).await?;
            }
            return Ok(partition);
        }
        let location = self.usual_location(values);
        let mut storage = self.storage.clone();
        storage.location = Some(location.to_string());
        let input =
            PartitionInput::builder().set_values(Some(values.to_vec())).storage_descriptor(storage);
        glue.create_partition(&self.name, input.build()).await?;
        Ok(self.partition_at(values.to_vec(), location))
    }
}
