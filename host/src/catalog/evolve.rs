//! Adds columns to a table in the catalog.

use arrow::datatypes::FieldRef;
use aws_sdk_glue::types::{Column, StorageDescriptor, TableInput};

use super::Table;
use crate::aws::{CallError, Glue};
use crate::schema::name_of;

impl Table {
    /// A partition's storage with the columns and struct members that the table has gained. Its
    /// other types stay, since its older files have them. `None` if it lacks nothing.
    pub(super) fn caught_up(&self, mut storage: StorageDescriptor) -> Option<StorageDescriptor> {
        let own = storage.columns.as_mut().filter(|own| !own.is_empty())?;
        let before = own.clone();
        let has_struct =
            |column: &Column| column.r#type().is_some_and(|kind| kind.contains("struct<"));
        for column in self.storage.columns() {
            match own.iter_mut().find(|own| own.name == column.name) {
                Some(own) if has_struct(own) && has_struct(column) => {
                    own.r#type.clone_from(&column.r#type)
                }
                Some(_) => {}
                None => own.push(column.clone()),
            }
        }
        (*own != before).then_some(storage)
    }

    /// Each of `fields` is a new column, or a column whose struct has gained members. It is one try,
    /// and fails if someone else has changed the table since it was loaded.
    pub async fn with_columns(&self, glue: &Glue, fields: &[&FieldRef]) -> Result<Self, CallError> {
        let call = self.name.call("UpdateTable", "glue:UpdateTable");
        let invalid = |why: String| call.transport_error("request", why);
        let (mut storage, mut table) = (self.storage.clone(), self.described.clone());
        let columns = storage.columns.get_or_insert_default();
        for field in fields {
            let kind = name_of(field.data_type());
            match columns.iter_mut().find(|column| column.name.to_lowercase() == *field.name()) {
                Some(column) => column.r#type = Some(kind),
                None => {
                    let column = Column::builder().name(field.name()).r#type(kind).build();
                    columns.push(column.map_err(|error| invalid(error.to_string()))?);
                }
            }
        }
        table.storage_descriptor = Some(storage);
        let kept = table.clone();
        let input = (TableInput::builder().name(kept.name))
            .set_description(kept.description)
            .set_owner(kept.owner)
            .set_last_access_time(kept.last_access_time)
            .set_last_analyzed_time(kept.last_analyzed_time)
            .retention(kept.retention)
            .set_storage_descriptor(kept.storage_descriptor)
            .set_partition_keys(kept.partition_keys)
            .set_table_type(kept.table_type)
            .set_parameters(kept.parameters)
            .build();
        let input = input.map_err(|error| invalid(error.to_string()))?;
        glue.update_table(&self.name, input, kept.version_id).await?;
        Self::new(self.name.clone(), table).map_err(invalid)
    }
}
