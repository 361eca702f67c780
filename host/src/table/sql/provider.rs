//! Presents a table to DataFusion. It applies filters itself, so that a LIMIT reaches the scan.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use futures::stream::BoxStream;

use super::{Filter, pruning};
use crate::objects::ObjectStore;
use crate::sync::lock;
use crate::table::scan::Scan;
use crate::table::source::{Parts, Source};
use crate::table::{Scanned, Tables};

/// What the tables of one query share.
pub(super) struct Setting {
    pub tables: Tables,
    pub store: ObjectStore,
    /// Whether rows only pass through.
    pub is_plain: AtomicBool,
    pub scans: Mutex<Vec<Planned>>,
}

pub(super) struct Planned {
    pub scan: Arc<Scan>,
    pub filter: Option<Expr>,
    pub all_partitions: usize,
}

pub(super) struct Provider {
    pub source: Arc<Source>,
    pub setting: Arc<Setting>,
}

impl Provider {
    /// Returns the number of partitions before pruning too.
    pub async fn plan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<(Scan, usize)> {
        let (Setting { tables, store, is_plain, .. }, source) = (&*self.setting, &self.source);
        let (all, filter) =
            (source.schema(), conjunction(filters.iter().cloned().map(unnormalize_col)));
        let (parts, all_partitions) = match &source.parts {
            Parts::Catalog(table) if let Some(projection) = &table.projection => {
                let (parts, count) =
                    pruning::project(session, source, table, projection, filter.as_ref())?;
                (Arc::new(parts), count)
            }
            _ => {
                let parts = tables.listed_parts(store, source).await?;
                (parts.clone(), parts.len())
            }
        };
        let projection = projection.map_or_else(|| (0..all.fields().len()).collect(), Vec::from);
        let mut needed: BTreeSet<usize> = projection.iter().copied().collect();
        for column in filter.iter().flat_map(Expr::column_refs) {
            needed.insert(all.index_of(&column.name)?);
        }
        let positions: Vec<_> = needed.into_iter().collect();
        let schema = Arc::new(all.project(&positions)?);
        let row_filter =
            filter.as_ref().map(|filter| Filter::new(session, filter, &schema)).transpose()?;
        let (parts, all_partitions) = match &source.parts {
            #[cfg(feature = "iceberg")]
            Parts::Iceberg(table) => table.plan(store, source, row_filter.as_ref()).await?,
            _ => (pruning::prune(session, source, &parts, filter.as_ref())?, all_partitions),
        };
        let scan = Scan {
            tables: tables.clone(),
            store: ObjectStore::new(store.aws.clone(), store.context.clone()),
            source: source.clone(),
            parts,
            output: projection
                .iter()
                .map(|wanted| positions.partition_point(|position| position < wanted))
                .collect(),
            filter: row_filter,
            schema,
            positions,
            limit,
            keeps_order: is_plain.load(Ordering::Relaxed),
            may_split_text: limit.is_none(),
            rejects_rows: false,
            raw: None,
            decoders: tokio::sync::Semaphore::new(store.context.share.cpu.cores() + 1),
            rows_sent: 0.into(),
            has_warned: false.into(),
        };
        Ok((scan, all_partitions))
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let looks_outside = |expr: &Expr| {
            use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
            Ok(matches!(
                expr,
                Exists(_)
                    | InSubquery(_)
                    | OuterReferenceColumn(..)
                    | ScalarSubquery(_)
                    | SetComparison(_)
            ))
        };
        let support = |filter: &&Expr| {
            Ok(if filter.is_volatile() || filter.exists(looks_outside)? {
                TableProviderFilterPushDown::Unsupported
            } else {
                TableProviderFilterPushDown::Exact
            })
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (scan, all_partitions) = self.plan(session, projection, filters, limit).await?;
        let (schema, scan) = (Arc::new(scan.schema.project(&scan.output)?), Arc::new(scan));
        let filter = conjunction(filters.iter().cloned().map(unnormalize_col));
        lock(&self.setting.scans).push(Planned { scan: scan.clone(), filter, all_partitions });
        let count = if limit.is_some() { 1 } else { session.config().target_partitions() };
        let run = Arc::new(Mutex::new(None));
        let taps = (0..count).map(|number| {
            Arc::new(Tap { scan: scan.clone(), schema: schema.clone(), number, run: run.clone() })
                as _
        });
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            taps.collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

type Rows = Arc<tokio::sync::Mutex<BoxStream<'static, crate::error::Result<Scanned>>>>;

/// With the taps that have joined it. A recursive query executes them again.
type Run = (Rows, BTreeSet<usize>);

/// One of DataFusion's partitions. All draw on one run of the scan, so none waits while rows do.
struct Tap {
    scan: Arc<Scan>,
    schema: SchemaRef,
    number: usize,
    run: Arc<Mutex<Option<Run>>>,
}

impl PartitionStream for Tap {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut run = lock(&self.run);
        run.take_if(|(_, joined)| joined.contains(&self.number));
        let (rows, joined) = run
            .get_or_insert_with(|| (Arc::new(self.scan.clone().start().into()), BTreeSet::new()));
        joined.insert(self.number);
        let batches = futures::stream::unfold(rows.clone(), |rows| async {
            let scanned = rows.lock().await.next().await?;
            Some((scanned.map(|scanned| scanned.rows).map_err(Into::into), rows))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.fuse()))
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.source.name)
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.scan.source.name)
    }
}
