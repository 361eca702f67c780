//! A scan's filter: applied to rows, to Parquet's statistics, and as far as it can be in S3 Select.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::RowGroupMetaData;

use crate::format::parquet::guarded;
use crate::table::conform::conform;
use crate::table::s3_select::{Condition, Literal};
use crate::table::scan::Task;

pub(in crate::table) struct Filter {
    rows: Arc<dyn PhysicalExpr>,
    statistics: Option<PruningPredicate>,
    pub condition: Option<Condition>,
}

impl Filter {
    pub(super) fn new(session: &dyn Session, expr: &Expr, schema: &SchemaRef) -> Result<Self> {
        let rows =
            session.create_physical_expr(expr.clone(), &DFSchema::try_from(schema.clone())?)?;
        let statistics =
            PruningPredicateBuilder::new().with_file_schema(schema.clone()).try_build(rows.clone());
        Ok(Self { rows, statistics: statistics.ok(), condition: condition(expr, schema) })
    }

    /// The `output` columns of the rows that match.
    pub fn apply(&self, batch: &RecordBatch, output: &[usize]) -> Result<RecordBatch> {
        let matches = self.rows.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(arrow::compute::filter_record_batch(
            &batch.project(output)?,
            as_boolean_array(&matches)?,
        )?)
    }

    /// Whether each row group may hold a match. `None` if there is no telling.
    pub fn row_groups(
        &self,
        task: &Task,
        footer: &ArrowReaderMetadata,
        roots: &[Option<usize>],
    ) -> Option<Vec<bool>> {
        self.may_match(&Statistics { task, footer, roots })
    }

    /// The same for whatever has these statistics.
    pub fn may_match(&self, statistics: &impl PruningStatistics) -> Option<Vec<bool>> {
        let predicate = self.statistics.as_ref().filter(|predicate| !predicate.always_true())?;
        guarded(|| Ok(predicate.prune(statistics).ok())).ok()?
    }
}

fn condition(expr: &Expr, schema: &SchemaRef) -> Option<Condition> {
    let compare = |column: &Expr, operator: Operator, value: &Expr| {
        let (position, field) = schema.column_with_name(&column.try_as_col()?.name)?;
        let value = value.as_literal().filter(|value| !value.is_null())?.to_string();
        // Text that looks like a number or like JSON may be compared as one there.
        let is_word = value.starts_with(char::is_alphabetic)
            && value.parse::<f64>().is_err()
            && !["true", "false", "null", "t", "f"].contains(&&*value.to_lowercase())
            && value.trim() == value
            && !value.contains(|character: char| character.is_control() || character == '\\');
        let literal = match (field.data_type(), operator) {
            (DataType::Utf8View, Operator::Eq) if is_word => Literal::Text(value),
            (
                kind,
                Operator::Eq
                | Operator::NotEq
                | Operator::Lt
                | Operator::LtEq
                | Operator::Gt
                | Operator::GtEq,
            ) if kind.is_signed_integer() => Literal::Integer(
                value.parse().ok().filter(|number: &i64| number.unsigned_abs() < 1 << 53)?,
            ),
            _ => return None,
        };
        Some(Condition::Compare(position, operator.to_string(), literal))
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            match (condition(left, schema), condition(right, schema)) {
                (Some(left), Some(right)) => Some(Condition::And(Box::new([left, right]))),
                (left, right) => left.or(right),
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(Condition::Or(Box::new([condition(left, schema)?, condition(right, schema)?])))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => compare(left, *op, right),
        Expr::InList(within) if !within.negated && within.list.len() <= 20 => {
            let equalities =
                within.list.iter().map(|value| compare(&within.expr, Operator::Eq, value));
            equalities.reduce(|left, right| Some(Condition::Or(Box::new([left?, right?]))))?
        }
        _ => None,
    }
}

struct Statistics<'a> {
    task: &'a Task,
    footer: &'a ArrowReaderMetadata,
    roots: &'a [Option<usize>],
}

impl Statistics<'_> {
    fn groups(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    /// A partition key's value.
    fn constant(&self, column: &Column) -> Option<&ScalarValue> {
        let scan = &self.task.scan;
        self.task.part.values.get(scan.source.keys.find(&column.name)?.0)
    }

    fn converter(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let root = (*self.roots.get(self.task.scan.schema.index_of(&column.name).ok()?)?)?;
        let (schema, leaves) = (self.footer.schema(), self.footer.parquet_schema());
        let converter =
            StatisticsConverter::try_new(schema.field(root).name(), schema, leaves).ok()?;
        Some(converter.with_missing_null_counts_as_zero(false))
    }

    fn bounds(&self, column: &Column, are_lower: bool) -> Option<ArrayRef> {
        if let Some(value) = self.constant(column) {
            return value.to_array_of_size(self.groups().len()).ok();
        }
        let converter = self.converter(column)?;
        let (from, to) = (
            converter.arrow_field().data_type(),
            self.task.scan.schema.field_with_name(&column.name).ok()?.data_type(),
        );
        // Bounds leave NaN out, and old writers ordered bytes as if they were signed.
        let is_sound = !to.is_floating()
            && (from == to
                || from.is_integer() && to.is_integer()
                || from.is_temporal() && to.is_temporal());
        let leaf = converter.parquet_column_index()?;
        let is_old = self.groups().iter().any(|group| {
            group.column(leaf).statistics().is_some_and(|bounds| bounds.is_min_max_deprecated())
        });
        if !is_sound || is_old && !from.is_signed_integer() {
            return None;
        }
        let bounds = if are_lower {
            converter.row_group_mins(self.groups())
        } else {
            converter.row_group_maxes(self.groups())
        };
        conform(&bounds.ok()?, to).ok()
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, true)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, false)
    }

    fn num_containers(&self) -> usize {
        self.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.converter(column)?.row_group_null_counts(self.groups()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(
            self.groups()
                .iter()
                .map(|group| u64::try_from(group.num_rows()).ok())
                .collect::<UInt64Array>(),
        ))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
