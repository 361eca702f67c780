//! The DataFusion edge: it plans and runs queries, and is given no store, file or statement that
//! could write.

mod explain;
mod filter;
mod limits;
mod names;
mod provider;
mod pruning;
mod spill;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider,
};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, TableReference};
use datafusion::execution::context::{SQLOptions, SessionContext};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::ParserError;
pub(super) use filter::Filter;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use provider::{Planned, Provider, Setting};

use super::source::Source;
use super::{Engine, Raw, Scanned, Subject, TableObject, Tables};
use crate::aws::TableName;
use crate::error::{Error, Result, printable};
use crate::iceberg::TableAddress;
use crate::objects::ObjectStore;

const CATALOG: &str = "awsdatacatalog";
const SUBJECT: &str = "s3object";

pub(crate) struct Answer {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

struct Plan {
    root: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    schema: SchemaRef,
    scans: Vec<Planned>,
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// `blame` makes the error if it is none of our own.
fn ours(error: DataFusionError, blame: fn(String) -> Error) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(own) = cause.downcast_ref::<Error>() => {
            own.clone()
        }
        DataFusionError::ResourcesExhausted(_) => {
            Error::Failed("the query needs more memory than it may spill; raise `--memory`".into())
        }
        DataFusionError::SQL(cause, _) if matches!(**cause, ParserError::RecursionLimitExceeded) => {
            blame("the query nests more than about 50 parentheses or 23 subqueries; name its parts with `WITH`".into())
        }
        root => blame(printable(
            &root.strip_backtrace().split_whitespace().collect::<Vec<_>>().join(" "),
        )),
    }
}

fn wrong(error: DataFusionError) -> Error {
    ours(error, Error::Config)
}

fn no_query() -> Error {
    Error::Config(
        "only queries are run, and nothing that writes or defines; for a plan use `--explain`"
            .into(),
    )
}

fn query_of(statement: &mut Statement) -> Result<&mut ast::Statement> {
    match statement {
        Statement::Statement(query) if matches!(**query, ast::Statement::Query(_)) => Ok(query),
        _ => Err(no_query()),
    }
}

impl Tables {
    pub async fn select(&self, store: &ObjectStore, sql: &str) -> Result<Answer> {
        let Plan { root, context, schema, .. } = self.plan(store, sql).await?;
        let names = schema.clone();
        let batches = execute_stream(root, context).map_err(wrong)?.and_then(move |batch| {
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let renamed = RecordBatch::try_new_with_options(
                names.clone(),
                batch.columns().to_vec(),
                &options,
            );
            std::future::ready(renamed.map_err(Into::into))
        });
        Ok(Answer { schema, batches: batches.map_err(|error| ours(error, Error::Failed)).boxed() })
    }

    /// Reads no rows of a table that a catalog describes.
    pub async fn explain(&self, store: &ObjectStore, sql: &str) -> Result<String> {
        let mut texts = Vec::new();
        for planned in self.plan(store, sql).await?.scans {
            texts.push(planned.explain().await?);
        }
        Ok(if texts.is_empty() {
            "the query needs no table's rows\n".into()
        } else {
            texts.join("\n")
        })
    }

    /// Every row of the subject, or with `raw` every record that S3 Select makes of its objects.
    pub async fn scan_all(
        &self,
        store: &ObjectStore,
        raw: Option<Raw>,
    ) -> Result<BoxStream<'static, Result<Scanned>>> {
        let mut scan = self.whole(store).await?;
        if raw.is_some() && scan.source.is_iceberg() {
            return Err(Error::Config(
                "S3 Select knows nothing of an Iceberg table's deleted rows; remove `--raw`".into(),
            ));
        }
        (scan.raw, scan.may_split_text) = (raw, false);
        Ok(Arc::new(scan).start())
    }

    /// The subject's data files.
    pub async fn objects(
        &self,
        store: &ObjectStore,
    ) -> Result<BoxStream<'static, Result<TableObject>>> {
        let mut scan = self.whole(store).await?;
        (scan.may_split_text, scan.keeps_order, scan.rejects_rows) = (false, true, true);
        let scan = Arc::new(scan);
        let listings = futures::stream::iter(scan.parts.clone()).map(move |part| {
            let scan = scan.clone();
            async move {
                let objects = scan.tables.all_objects(&scan.store, &part.files).await?;
                Result::<_>::Ok(objects.into_iter().map(move |object| TableObject {
                    rows: scan.read_object(&part, object.clone()),
                    object,
                    partition_values: scan.partition_values(&part),
                    needs_its_table: scan.source.is_iceberg(),
                    header_lines: part.serialization.header_lines,
                }))
            }
        });
        Ok(listings
            .buffered(8)
            .map_ok(|objects| futures::stream::iter(objects).map(Ok))
            .try_flatten()
            .boxed())
    }

    async fn whole(&self, store: &ObjectStore) -> Result<super::scan::Scan> {
        let source = self.open(store, &TableReference::bare(SUBJECT)).await?;
        let setting = Setting {
            tables: self.clone(),
            store: store.clone(),
            is_plain: true.into(),
            scans: Mutex::default(),
        };
        let provider = Provider { source, setting: Arc::new(setting) };
        Ok(provider.plan(&self.session(store)?, None, &[], None).await.map_err(wrong)?.0)
    }

    fn session(&self, store: &ObjectStore) -> Result<SessionState> {
        let share = &store.context.share;
        let mut config = SessionConfig::new()
            .with_default_catalog_and_schema(CATALOG, self.options.database.to_lowercase())
            .with_target_partitions(share.cpu.cores());
        let execution = &mut config.options_mut().execution;
        execution.sort_spill_reservation_bytes =
            execution.sort_spill_reservation_bytes.min(share.query_bytes() / 8 / share.cpu.cores());
        let spills = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(spill::Spills));
        let runtime = RuntimeEnvBuilder::new()
            .with_disk_manager_builder(spills)
            .with_memory_pool(Arc::new(FairSpillPool::new(share.query_bytes())));
        Ok(SessionContext::new_with_config_rt(config, runtime.build_arc().map_err(wrong)?).state())
    }

    async fn open(&self, store: &ObjectStore, reference: &TableReference) -> Result<Arc<Source>> {
        let named = |database| Subject::glue(TableName::new(database, reference.table()));
        let subject = match (reference.schema(), &self.options.subject) {
            (None, subject) if reference.table().eq_ignore_ascii_case(SUBJECT) => {
                subject.clone().ok_or_else(|| {
                    Error::Config(
                        "`s3object` and `--raw` stand for `--table` or `--from`; give one of them"
                            .into(),
                    )
                })?
            }
            (None, Some(Subject::Table(TableAddress::Glue(name)))) => named(&name.database),
            (None, Some(_)) => {
                return Err(Error::Config(printable(&format!(
                    "there is no table `{reference}`; write `FROM s3object` for what `--from` names, or `DATABASE.TABLE`"
                ))));
            }
            (database, _) => named(database.unwrap_or(&self.options.database)),
        };
        if self.options.engine == Engine::S3Select && matches!(subject, Subject::Path(_)) {
            return Err(Error::Config(
                "S3 Select can't read local files; use `--engine local`, without `--raw`".into(),
            ));
        }
        self.source(store, &subject).await
    }

    async fn plan(&self, store: &ObjectStore, sql: &str) -> Result<Plan> {
        let (tables, store, text) = (self.clone(), store.clone(), sql.to_owned());
        limits::with_room_for(sql, Box::pin(async move { tables.plan_here(&store, &text).await }))
            .await
    }

    async fn plan_here(&self, store: &ObjectStore, sql: &str) -> Result<Plan> {
        let mut state = self.session(store)?;
        let mut statement = state
            .sql_to_statement(sql, &state.config_options().sql_parser.dialect)
            .map_err(wrong)?;
        limits::check(query_of(&mut statement)?)?;
        let references = state.resolve_table_references(&statement).map_err(wrong)?;
        let setting = Arc::new(Setting {
            tables: self.clone(),
            store: store.clone(),
            is_plain: false.into(),
            scans: Mutex::default(),
        });
        let (catalog, mut sources) = (MemoryCatalogProvider::new(), Vec::new());
        let mut schemas = HashMap::<String, Arc<MemorySchemaProvider>>::new();
        schemas.entry(self.options.database.to_lowercase()).or_default();
        for reference in
            references.iter().filter(|name| !state.table_functions().contains_key(name.table()))
        {
            let source = self.open(store, reference).await?;
            let schema = schemas
                .entry(
                    reference.schema().map_or(self.options.database.to_lowercase(), String::from),
                )
                .or_default();
            if !schema.table_exist(reference.table()) {
                let provider = Provider { source: source.clone(), setting: setting.clone() };
                schema
                    .register_table(reference.table().into(), Arc::new(provider))
                    .map_err(wrong)?;
                sources.push(source);
            }
        }
        for (name, schema) in schemas {
            catalog.register_schema(&name, schema).map_err(wrong)?;
        }
        state.catalog_list().register_catalog(CATALOG.into(), Arc::new(catalog));

        names::resolve(query_of(&mut statement)?, &sources);
        let logical = state.statement_to_plan(statement).await.map_err(wrong)?;
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        read_only.verify_plan(&logical).map_err(|_| no_query())?;
        let gathers = |node: &LogicalPlan| {
            use LogicalPlan::{Filter, Limit, Projection, SubqueryAlias, TableScan};
            Ok(!matches!(
                node,
                Filter(_) | Limit(_) | Projection(_) | SubqueryAlias(_) | TableScan(_)
            ))
        };
        // One stream passes each row on as it comes, where several would first fill their batches.
        if !logical.exists(gathers).map_err(wrong)? {
            setting.is_plain.store(true, std::sync::atomic::Ordering::Relaxed);
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let root = state.create_physical_plan(&logical).await.map_err(wrong)?;
        let schema = Arc::new(Schema::new(names::of_output(&root.schema(), &sources)));
        let scans = std::mem::take(&mut *crate::sync::lock(&setting.scans));
        Ok(Plan { root, context: state.task_ctx(), schema, scans })
    }
}
