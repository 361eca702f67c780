//! A Glue table that is being written to. It follows what others change in the catalog, and adds
//! the columns that records bring.

use std::num::NonZero;
use std::sync::{Arc, Mutex};

use arrow::datatypes::Fields;
use lru::LruCache;
use tokio::time::Instant;

use crate::aws::{Aws, AwsContext, CallError, Glue, S3Path};
use crate::catalog::{Layout, Table, TableDescription, column_name, unescape_value};
use crate::error::{Error, Result, printable};
use crate::pool::CallKind;
use crate::schema::{Columns, Parsed, Rules, Schema, UnknownFields, declaration_of};
use crate::sink::freshness::Freshness;
use crate::sync::lock;

pub(super) struct LiveTable {
    glue: Glue,
    context: AwsContext,
    /// The table's partition keys, and then its columns.
    pub schema: Arc<Schema>,
    pub keys: usize,
    state: Mutex<State>,
    /// Held through each call that reads or changes the table.
    table_lock: tokio::sync::Mutex<()>,
    freshness: Freshness,
}

struct State {
    table: Arc<Table>,
    /// The schema's fields as the catalog has them.
    published: Fields,
    /// Why it can no longer be written to.
    fault: Option<String>,
    /// The location of each route's partition.
    locations: LruCache<Arc<str>, S3Path>,
}

fn is_parquet(layout: &Layout) -> bool {
    matches!(layout, Layout::Parquet { .. })
}

fn check_writable(table: &Table) -> Result<(), String> {
    let cure = if !is_parquet(&table.serialization.layout) || table.projection.is_some() {
        "use a Parquet table without partition projection, or write to its location with `--to s3://…`"
    } else if table.is_bucketed() {
        "it is bucketed, so queries would miss rows that lie in other files than they expect; use a table without buckets"
    } else {
        return Ok(());
    };
    Err(format!("{} can't be written to; {cure}", table.name))
}

fn fields_of(table: &Table) -> Fields {
    table.keys.iter().chain(&table.columns).cloned().collect()
}

impl LiveTable {
    pub async fn open(
        described: TableDescription,
        aws: &Aws,
        context: &AwsContext,
        unknown: UnknownFields,
    ) -> Result<Self> {
        let (glue, table) = (aws.glue().await?, Table::of(described)?);
        check_writable(&table).map_err(Error::Failed)?;
        let rules = Rules { unknown, ignores_case: true, column_name };
        let (schema, keys) = (Arc::new(Schema::new(&fields_of(&table), rules)), table.keys.len());
        let state = State {
            table: Arc::new(table),
            published: schema.current().fields(),
            fault: None,
            locations: LruCache::sparse(const { NonZero::new(20_000).unwrap() }),
        };
        let context = AwsContext { retries_until: None, ..context.clone() };
        Ok(Self {
            glue,
            context,
            schema,
            keys,
            state: Mutex::new(state),
            table_lock: ().into(),
            freshness: Freshness::new(),
        })
    }

    pub fn table(&self) -> Arc<Table> {
        lock(&self.state).table.clone()
    }

    /// See [`Freshness::refresh_for`].
    pub async fn refresh_for(&self, parsed: &Parsed, began: Instant) {
        let reload = async {
            // Not an intake slot, since the readers that wait for this reload may hold all of those.
            // The slot is taken before the lock, in the same order as writes take them.
            let _slot = self.context.share.slot(CallKind::Outflow).await;
            let _guard = self.table_lock.lock().await;
            self.reload().await
        };
        self.freshness.refresh_for(parsed, began, reload).await;
    }

    /// One try. Returns whether its columns have changed.
    async fn reload(&self) -> Result<bool, CallError> {
        let (old, asked_at) = (self.table(), Instant::now());
        let reply = self.glue.table(&old.name).await;
        let mut state = lock(&self.state);
        self.freshness.answered(asked_at, false);
        let table = Table::new(old.name.clone(), reply?);
        let table = table.and_then(|table| match check_writable(&table) {
            Ok(()) if table.keys != old.keys => {
                Err("its partition keys have changed; start the pipeline again".into())
            }
            checked => checked.map(|()| table),
        });
        state.fault = table.as_ref().err().cloned();
        let Ok(table) = table else { return Ok(false) };
        let has_changed = table.columns != old.columns;
        if has_changed {
            tracing::info!("the columns of {} have changed", table.name);
            state.published = self.schema.replace(&fields_of(&table)).fields();
            self.freshness.answered(asked_at, true);
        }
        if has_changed || table.location != old.location {
            state.locations.clear();
        }
        state.table = Arc::new(table);
        Ok(has_changed)
    }

    /// The columns for a file, once the catalog has them all. `None` if someone else has changed
    /// the table, so that records must be parsed again. Each call is one try.
    pub async fn publish_columns(&self) -> Result<Option<Arc<Columns>>, CallError> {
        let _guard = self.table_lock.lock().await;
        let columns = self.schema.settle();
        let (fields, published) = (columns.fields(), lock(&self.state).published.clone());
        let has_fault = lock(&self.state).fault.is_some();
        if (fields != published || has_fault) && self.reload().await? {
            return Ok(None);
        }
        let table = self.table();
        if let Some(fault) = lock(&self.state).fault.clone() {
            return Err(table.name.call("GetTable", "").transport_error("request", fault));
        } else if fields != published {
            let new: Vec<_> =
                fields.iter().filter(|field| !published[..].contains(field)).collect();
            let table = table.with_columns(&self.glue, &new).await?;
            let new = printable(&declaration_of(new.into_iter().map(AsRef::as_ref)));
            tracing::info!("{} has these new or wider columns: {new}", table.name);
            let mut state = lock(&self.state);
            (state.table, state.published) = (Arc::new(table), fields);
            state.locations.clear();
        }
        Ok(Some(columns))
    }

    /// The location of the partition whose values `route` spells. Each call is one try.
    pub async fn location(&self, route: &Arc<str>) -> Result<S3Path, CallError> {
        let table = self.table();
        if table.keys.is_empty() {
            return Ok(table.location.clone());
        } else if let Some(known) = lock(&self.state).locations.get(route) {
            return Ok(known.clone());
        }
        let values: Vec<_> = route.split('/').map(unescape_value).collect();
        let partition = table.ensure_partition(&self.glue, &values, self.schema.adds_columns());
        let storage = partition.await?.storage.ok();
        let (location, _) = storage
            .filter(|(_, serialization)| is_parquet(&serialization.layout))
            .ok_or_else(|| {
                let problem = format!("the partition {values:?} is not Parquet in S3");
                table.name.call("GetPartition", "").coded_error("InvalidInput", problem)
            })?;
        let mut state = lock(&self.state);
        if state.table.columns == table.columns {
            state.locations.put(route.clone(), location.clone());
        }
        Ok(location)
    }
}
