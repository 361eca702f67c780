//! Column names in any case, and S3 Select's `_1`, `_2`.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Select, SelectItem, Statement, VisitMut, VisitorMut,
};

use crate::table::source::Source;

struct Names {
    /// Of all tables, in lower case unless two differ only in that.
    columns: Vec<String>,
    /// Whether positions have a meaning.
    has_one_table: bool,
    /// Of structs, as they are spelled.
    members: Vec<String>,
}

pub(super) fn resolve(statement: &mut Statement, sources: &[Arc<Source>]) {
    let mut names =
        Names { columns: Vec::new(), has_one_table: sources.len() == 1, members: Vec::new() };
    for field in sources.iter().flat_map(|source| source.columns.iter().chain(&source.keys)) {
        names.columns.push(field.name().clone());
        gather_members(field.data_type(), &mut names.members);
    }
    let _ = statement.visit(&mut names);
}

fn gather_members(kind: &DataType, members: &mut Vec<String>) {
    for field in if let DataType::Struct(fields) = kind { &fields[..] } else { &[] } {
        members.push(field.name().clone());
        gather_members(field.data_type(), members);
    }
}

impl Names {
    fn at_position(&self, name: &Ident) -> Option<&String> {
        let position = name.value.strip_prefix('_')?.parse::<usize>().ok()?.checked_sub(1)?;
        self.columns
            .get(position)
            .filter(|_| self.has_one_table && !self.columns.contains(&name.value))
    }

    fn respell(&self, name: &mut Ident, may_be_member: bool) {
        let lower = name.value.to_lowercase();
        let members = self.members.iter().filter(|_| may_be_member);
        let exact = || {
            let known = || self.columns.iter().chain(members.clone());
            known()
                .find(|known| **known == name.value)
                .filter(|_| known().filter(|known| known.to_lowercase() == lower).count() > 1)
        };
        let alike = || {
            self.columns.iter().chain(members.clone()).find(|known| known.to_lowercase() == lower)
        };
        if let Some(known) = self.at_position(name).or_else(exact).or_else(alike) {
            *name = Ident::with_quote('"', known);
        }
    }
}

impl VisitorMut for Names {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let name = match expr {
                Expr::Identifier(name) => Some(&*name),
                Expr::CompoundIdentifier(parts) => parts.last(),
                _ => None,
            };
            if let Some(alias) = name.filter(|name| self.at_position(name).is_some()).cloned() {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Identifier(name) => self.respell(name, false),
            Expr::CompoundIdentifier(parts) => {
                parts
                    .iter_mut()
                    .enumerate()
                    .for_each(|(position, name)| self.respell(name, position > 0));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// As the files spell them, and no two alike, since they become the keys of an object.
pub(super) fn of_output(schema: &Schema, sources: &[Arc<Source>]) -> Fields {
    let mut taken = HashSet::new();
    let fields = schema.fields().iter().enumerate().map(|(position, field)| {
        let spelling = sources.iter().find_map(|source| source.spellings.get(field.name()));
        let mut name = spelling.unwrap_or(field.name()).clone();
        while !taken.insert(name.clone()) {
            name = format!("{name}_{}", position + 1);
        }
        Field::new(name, field.data_type().clone(), true)
    });
    fields.collect()
}
