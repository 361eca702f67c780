//! Checks a query's size before the planner follows its nesting on the stack.

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, SetExpr, Value, VisitMut, VisitorMut,
};

use crate::error::Error;

/// As in Athena.
const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 500;
const MAX_RELATIONS: usize = 500;
/// A longer chain of ORs is rebuilt as a shallow tree.
const MAX_CHAIN: usize = 64;
/// For the deepest tree that the longest text can spell. Only what is used takes memory.
const STACK_BYTES_PER_BYTE: usize = 1 << 10;

/// Only queries pass.
pub(super) async fn parse(state: &SessionState, sql: &str) -> Result<Statement, DataFusionError> {
    if sql.len() > MAX_BYTES {
        return Err(Error::Config(
            "the query is longer than 256 KiB; put its lists into a table, and join that".into(),
        )
        .into());
    }
    let (state, sql, (answer, answered)) =
        (state.clone(), sql.to_owned(), tokio::sync::oneshot::channel());
    let stack_bytes = (16 << 20) + sql.len() * STACK_BYTES_PER_BYTE;
    let check = move || {
        let mut statement =
            state.sql_to_statement(&sql, &state.config_options().sql_parser.dialect)?;
        let Statement::Statement(query) = &mut statement else { return Err(no_query().into()) };
        if !matches!(**query, datafusion::sql::sqlparser::ast::Statement::Query(_)) {
            return Err(no_query().into());
        }
        match query.visit(&mut Limits::default()) {
            ControlFlow::Break(problem) => Err(Error::Config(problem).into()),
            ControlFlow::Continue(()) => Ok(statement),
        }
    };
    std::thread::Builder::new()
        .stack_size(stack_bytes)
        .spawn(move || drop(answer.send(check())))?;
    answered.await.map_err(|_| Error::Failed("the query's parser has failed".into()))?
}

pub(super) fn no_query() -> Error {
    Error::Config(
        "only queries are run, and nothing that writes or defines; for a plan use `--explain`"
            .into(),
    )
}

#[derive(Default)]
struct Limits {
    depth: usize,
    relations: usize,
}

impl Limits {
    fn add_relations(&mut self, count: usize) -> ControlFlow<String> {
        self.relations += count;
        if self.relations <= MAX_RELATIONS {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(format!(
            "the query has more than {MAX_RELATIONS} joins, unions and `WITH` tables; split it"
        ))
    }
}

impl VisitorMut for Limits {
    type Break = String;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<String> {
        let (mut pending, mut count) =
            (vec![&*query.body], query.with.as_ref().map_or(0, |with| with.cte_tables.len()));
        while let Some(body) = pending.pop() {
            if let SetExpr::SetOperation { left, right, .. } = body {
                pending.extend([&**left, &**right]);
                count += 1;
            }
        }
        self.add_relations(count)
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<String> {
        let tables: usize = select.from.iter().map(|table| 1 + table.joins.len()).sum();
        self.add_relations(tables.saturating_sub(1))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        if std::iter::successors(Some(&*expr), |expr| left_of_or(expr)).nth(MAX_CHAIN).is_some() {
            balance(expr);
        }
        self.depth += 1;
        if self.depth <= MAX_DEPTH {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(format!(
            "the query chains or nests more than {MAX_DEPTH} operators; use `IN (…)` or `NOT IN (…)` for a list of values"
        ))
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

fn left_of_or(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Or, .. } => Some(left),
        _ => None,
    }
}

fn balance(chain: &mut Expr) {
    let (mut rest, mut terms) = (std::mem::replace(chain, Expr::value(Value::Null)), Vec::new());
    while let Expr::BinaryOp { left, op: BinaryOperator::Or, right } = rest {
        terms.push(*right);
        rest = *left;
    }
    terms.push(rest);
    terms.reverse();
    while terms.len() > 1 {
        let mut each = terms.into_iter();
        let pair = || {
            let left = each.next()?;
            Some(match each.next() {
                Some(right) => Expr::BinaryOp {
                    left: left.into(),
                    op: BinaryOperator::Or,
                    right: right.into(),
                },
                None => left,
            })
        };
        terms = std::iter::from_fn(pair).collect();
    }
    *chain = terms.swap_remove(0);
}
