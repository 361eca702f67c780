//! A table in Glue. Its parameters name the current metadata file, and an update names the
//! version of the entry that it replaces.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use aws_sdk_glue::types::{Column, StorageDescriptor, Table};
use iceberg::spec::{NestedFieldRef, PrimitiveType, TableMetadata, Type};

use super::{Catalog, Change, Version, json_of, metadata_folder, read_metadata};
use crate::aws::{Glue, TableName};
use crate::iceberg::store::{Result, Store};
use crate::sync::lock;

const CURRENT: &str = "metadata_location";

pub(super) struct GlueCatalog {
    store: Store,
    glue: Glue,
    name: TableName,
    /// The last metadata file that was read or written, with its URL.
    known: Mutex<Option<(String, Arc<TableMetadata>)>>,
}

/// A type's name as Iceberg's own Glue catalog spells it. Engines take the schema from the
/// metadata.
fn type_name(kind: &Type) -> String {
    use PrimitiveType::*;
    let of = |field: &NestedFieldRef| type_name(&field.field_type);
    match kind {
        Type::List(list) => format!("array<{}>", of(&list.element_field)),
        Type::Map(map) => format!("map<{},{}>", of(&map.key_field), of(&map.value_field)),
        Type::Struct(members) => {
            let members =
                members.fields().iter().map(|field| format!("{}:{}", field.name, of(field)));
            format!("struct<{}>", members.collect::<Vec<_>>().join(","))
        }
        Type::Primitive(Long) => "bigint".into(),
        Type::Primitive(Time | Uuid) => "string".into(),
        Type::Primitive(Timestamptz) => "timestamp".into(),
        Type::Primitive(Fixed(_)) => "binary".into(),
        other => other.to_string().replace(' ', ""),
    }
}

fn columns_of(metadata: &TableMetadata) -> Vec<Column> {
    let column = |field: &NestedFieldRef| {
        (Column::builder().name(&field.name).r#type(type_name(&field.field_type)))
            .set_comment(field.doc.clone())
            .parameters("iceberg.field.id", field.id.to_string())
            .parameters("iceberg.field.optional", (!field.required).to_string())
            .parameters("iceberg.field.current", "true")
            .build()
    };
    metadata.current_schema().as_struct().fields().iter().flat_map(column).collect()
}

impl GlueCatalog {
    pub async fn open(store: &Store, name: &TableName) -> crate::error::Result<Self> {
        let glue = store.aws.glue().await?;
        Ok(Self { store: store.clone(), glue, name: name.clone(), known: Mutex::default() })
    }

    /// Returns the new file's URL.
    async fn write_metadata(&self, number: u64, metadata: &Arc<TableMetadata>) -> Result<String> {
        let url = format!(
            "{}/{number:05}-{}.metadata.json",
            metadata_folder(metadata),
            uuid::Uuid::new_v4()
        );
        self.store.write(&url, json_of(&self.store, metadata).await?.into()).await?;
        Ok(url)
    }
}

#[async_trait]
impl Catalog for GlueCatalog {
    async fn load(&self) -> Result<Option<Version>> {
        let table = match self.store.call(|| self.glue.table(&self.name)).await {
            Err(error) if error.has_code(&["EntityNotFoundException"]) => return Ok(None),
            table => table?,
        };
        let url = table.parameters().and_then(|parameters| parameters.get(CURRENT)).cloned();
        let url = url.ok_or_else(|| {
            self.store.fault("it is not an Iceberg table, since it has no `metadata_location`")
        })?;
        let known = lock(&self.known).clone().filter(|(known, _)| *known == url);
        let metadata = match known {
            Some((_, metadata)) => metadata,
            None => read_metadata(&self.store, &url).await?,
        };
        *lock(&self.known) = Some((url.clone(), metadata.clone()));
        Ok(Some(Version { metadata, url: Some(url), described: Some(Arc::new(table)) }))
    }

    async fn place(&self, wanted: Option<&str>) -> Result<Option<String>> {
        let folder = self.store.call(|| self.glue.database_location(&self.name)).await?;
        let below =
            folder.map(|folder| format!("{}/{}", folder.trim_end_matches('/'), self.name.table));
        wanted.map(String::from).or(below).map(Some).ok_or_else(|| {
            self.store
                .fault("its database has no location; give `--table-location s3://bucket/prefix`")
        })
    }

    async fn create(&self, metadata: TableMetadata) -> Result<()> {
        let metadata = Arc::new(metadata);
        let url = self.write_metadata(0, &metadata).await?;
        let storage = (StorageDescriptor::builder().location(metadata.location()))
            .set_columns(Some(columns_of(&metadata)));
        let table = (Table::builder().name(&self.name.table).table_type("EXTERNAL_TABLE"))
            .parameters("table_type", "ICEBERG")
            .parameters(CURRENT, url)
            .storage_descriptor(storage.build());
        let table = table.build().map_err(|error| self.store.fault(error))?;
        self.store.call(|| self.glue.create_table(&self.name, table.clone())).await
    }

    async fn swap(&self, base: &Version, Change { metadata, .. }: Change) -> Result<bool> {
        let table = base.described.as_deref().filter(|table| table.version_id.is_some());
        let mut table = table.cloned().ok_or_else(|| {
            self.store
                .fault("Glue gives it no `VersionId`, so two writers could overwrite each other")
        })?;
        let previous = base.url.clone().unwrap_or_default();
        let number = previous
            .rsplit('/')
            .next()
            .and_then(|name| name.split('-').next()?.parse::<u64>().ok());
        let url = self
            .write_metadata(number.map_or(0, |number| number.saturating_add(1)), &metadata)
            .await?;
        let parameters = table.parameters.get_or_insert_with(HashMap::new);
        parameters.extend([
            (CURRENT.into(), url.clone()),
            ("previous_metadata_location".into(), previous),
        ]);
        if metadata.current_schema_id() != base.metadata.current_schema_id()
            && let Some(storage) = &mut table.storage_descriptor
        {
            storage.columns = Some(columns_of(&metadata));
        }
        let _slot = self.store.context.share.slot(self.store.call_kind()).await;
        match self.glue.update_table(&self.name, table, false).await {
            Err(error) if error.has_code(&["ConcurrentModificationException"]) => return Ok(false),
            result => result?,
        }
        *lock(&self.known) = Some((url, metadata));
        Ok(true)
    }
}
