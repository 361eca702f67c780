//! A Glue table whose rows are simply all of its files. Any other kind of table is refused, with an
//! error that names the kind.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use aws_sdk_glue::types::{self as glue, StorageDescriptor};

use super::{Parameters, Projection, Serialization, is_set, parameter};
use crate::aws::{AwsContext, FailedCall, Glue, S3Path, TableName};
use crate::error::{Error, Result, printable};
use crate::policy::FailureClass;
use crate::pool::CallKind;
use crate::schema::parse_type;

const MAX_LINKS: usize = 4;
const ICEBERG: &str = "an Iceberg table";

pub(crate) struct Table {
    /// The name after following any resource links.
    pub name: TableName,
    /// The columns that the files hold, without the partition keys.
    pub columns: Fields,
    pub keys: Fields,
    pub location: S3Path,
    pub serialization: Arc<Serialization>,
    pub projection: Option<Projection>,
    pub(super) parameters: Parameters,
    pub(super) storage: StorageDescriptor,
    /// The rest of Glue's description of the table, which an update must send back.
    pub(super) described: glue::Table,
}

pub(super) fn unreadable(name: &TableName, why: &str) -> Error {
    Error::Failed(printable(&format!(
        "{name} can't be used: {why}. penstock takes Iceberg tables, and plain Parquet, Avro, JSON, CSV, \
         delimited text, regex, Grok and CloudTrail tables in S3; use an engine made for it, or export it"
    )))
}

/// Glue's description of a table, after following any resource links.
pub(crate) struct TableDescription {
    pub name: TableName,
    pub table: glue::Table,
}

impl TableDescription {
    pub async fn load(
        glue: &Glue,
        context: &AwsContext,
        name: &TableName,
    ) -> Result<Self, FailedCall> {
        let mut name = name.clone();
        for _ in 0..MAX_LINKS {
            let table = context.call(CallKind::Intake, || glue.table(&name)).await?;
            let Some(target) = table.target_table().filter(|target| target.name.is_some()) else {
                return Ok(Self { name, table });
            };
            let database = target.database_name().unwrap_or(&name.database);
            name = TableName {
                catalog: target.catalog_id.clone(),
                ..TableName::new(database, target.name().unwrap_or_default())
            };
        }
        let error = name.call("", "").transport_error("request", "its resource links form a loop");
        Err(FailedCall { class: FailureClass::Fatal, error })
    }

    pub fn is_iceberg(&self) -> bool {
        let parameters = self.table.parameters.clone().unwrap_or_default();
        special_kind(&self.table, &parameters) == Some(ICEBERG)
    }
}

impl Table {
    pub fn of(TableDescription { name, table }: TableDescription) -> Result<Self> {
        Self::new(name.clone(), table).map_err(|why| unreadable(&name, &why))
    }

    /// The error says why it can't be used.
    pub fn new(name: TableName, mut table: glue::Table) -> Result<Self, String> {
        let parameters = table.parameters.clone().unwrap_or_default();
        if let Some(kind) = special_kind(&table, &parameters) {
            return Err(format!("it is {kind}"));
        }
        let keys = fields(table.partition_keys())?;
        let storage = table.storage_descriptor.take().ok_or("it has no storage descriptor")?;
        let serialization = Arc::new(Serialization::of(&storage, &parameters)?);
        // Some writers list the keys among the columns too.
        let columns = fields(storage.columns())?;
        let columns: Fields =
            columns.iter().filter(|column| keys.find(column.name()).is_none()).cloned().collect();
        if columns.is_empty() {
            return Err("it lists no columns (a schema registry is not read)".into());
        }
        let location = location(&storage)?;
        let projection = (is_set(&parameters, "projection.enabled") && !keys.is_empty())
            .then(|| Projection::new(&keys, &parameters, chrono::Utc::now().naive_utc()));
        Ok(Self {
            name,
            columns,
            keys,
            location,
            serialization,
            projection: projection.transpose()?,
            parameters,
            storage,
            described: table,
        })
    }

    pub fn is_bucketed(&self) -> bool {
        !self.storage.bucket_columns().is_empty()
            || parameter(&self.parameters, "spark.sql.sources.schema.numBuckets").is_some()
    }
}

pub(super) fn location(storage: &StorageDescriptor) -> Result<S3Path, String> {
    let text = storage.location().unwrap_or_default();
    S3Path::parse(text)
        .map(|path| path.as_folder())
        .ok_or_else(|| format!("its location `{text}` is not in S3"))
}

fn fields(columns: &[glue::Column]) -> Result<Fields, String> {
    let field = |column: &glue::Column| {
        let (name, kind) = (column.name(), column.r#type().unwrap_or_default());
        let data_type = parse_type(&kind.to_lowercase())
            .ok_or_else(|| format!("its column `{name}` has the type `{kind}`"))?;
        Ok(Field::new(name.to_lowercase(), data_type, true))
    };
    columns.iter().map(field).collect()
}

fn special_kind(table: &glue::Table, parameters: &Parameters) -> Option<&'static str> {
    let says = |value: &str| {
        let names = ["table_type", "spark.sql.sources.provider"].into_iter();
        names
            .filter_map(|name| parameter(parameters, name))
            .any(|found| found.eq_ignore_ascii_case(value))
    };
    let has = |name| parameter(parameters, name).is_some();
    let kind = table.table_type().unwrap_or_default().to_uppercase();
    let has_view_text = table.view_original_text().is_some_and(|text| !text.is_empty());
    let kinds = [
        (kind.contains("VIEW") || has_view_text || table.view_definition.is_some(), "a view"),
        (says("iceberg") || has("metadata_location"), ICEBERG),
        (says("delta"), "a Delta table"),
        (says("hudi"), "a Hudi table"),
        (kind == "GOVERNED", "a governed table"),
        (table.federated_table.is_some(), "a federated table"),
        (has("storage_handler"), "a table with a storage handler"),
        (is_set(parameters, "transactional"), "a transactional table"),
    ];
    kinds.into_iter().find(|(is_it, _)| *is_it).map(|(_, kind)| kind)
}
