//! One `SELECT`.
//!
//! The select list and `HAVING` are bound over the rows of `FROM`, with a placeholder for each aggregate.
//! If the query turns out to be grouped, they are then rewritten in terms of the groups.

use std::sync::Arc;

use datafusion_expr::{Aggregate, LogicalPlan};
use sqlparser::ast::{
    self, Distinct, Ident, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use tamias_runtime::options::parse;
use tamias_runtime::types::TypeKind;
use tamias_runtime::{Error, Result, Span};

use super::aggregate::Grouping;
use super::aggregate_functions::aggregate_call;
use super::relation::{Outputs, Relation, RelationColumn};
use super::scope::{RowScope, descend, is_of_table, resolve};
use super::{Binder, invalid, refuse};
use crate::expr::{Scope, TypedExpr, field_access};
use crate::logical::{StreamNode, StreamOp};
use crate::parser::Name;
use crate::parser::expr::to_span;

/// The clauses that come after grouping.
pub(super) struct SelectScope<'a> {
    binder: &'a Binder<'a>,
    columns: &'a [RelationColumn],
    grouping: Grouping,
}

impl Scope for SelectScope<'_> {
    fn column(&mut self, name: &[Ident]) -> Result<(TypedExpr, usize)> {
        let (column, parts) = resolve(self.columns, name)?;
        // A field of a key comes from the key.
        let (field, depth) =
            if self.grouping.has_key(column) { (column, 0) } else { descend(column, &name[parts..]) };
        self.grouping.note_use(field, Name(name[..parts + depth].to_vec()).span());
        Ok((field.value(), parts + depth))
    }

    fn intercept(&mut self, expr: &ast::Expr) -> Result<Option<TypedExpr>> {
        aggregate_call(expr)
            .map(|(name, call)| self.grouping.bind_aggregate(self.binder, self.columns, name, call))
            .transpose()
    }
}

impl Binder<'_> {
    pub(super) fn select(&self, select: &ast::Select) -> Result<Relation> {
        let clauses = [
            ("TOP", select.top.is_some()),
            ("SELECT INTO", select.into.is_some()),
            ("DISTINCT ON", matches!(select.distinct, Some(Distinct::On(_)))),
            ("LATERAL VIEW", !select.lateral_views.is_empty()),
            ("PREWHERE", select.prewhere.is_some()),
            ("CONNECT BY", !select.connect_by.is_empty()),
            ("CLUSTER BY", !select.cluster_by.is_empty()),
            ("DISTRIBUTE BY", !select.distribute_by.is_empty()),
            ("SORT BY", !select.sort_by.is_empty()),
            ("WINDOW", !select.named_window.is_empty()),
            ("QUALIFY", select.qualify.is_some()),
        ];
        refuse(&clauses, select)?;
        let mut input = self.with_state_ttl(self.from(&select.from)?, select)?;
        if let Some(condition) = &select.selection {
            let condition = self
                .exprs()
                .bind_condition(condition, &mut RowScope { columns: &input.columns, clause: "WHERE" })?;
            input = input.filter(condition.expr)?;
        }

        let grouping = Grouping::new(self, &input, select)?;
        let mut scope = SelectScope { binder: self, columns: &input.columns, grouping };
        let mut items = Vec::new();
        for item in &select.projection {
            scope.bind_item(item, &mut items)?;
        }
        let having = select
            .having
            .as_ref()
            .map(|having| self.exprs().bind_condition(having, &mut scope))
            .transpose()?;

        let SelectScope { grouping, .. } = scope;
        let mut outputs = Outputs::default();
        let plan = if grouping.is_grouped() || having.is_some() {
            let groups = grouping.aggregate(input.plan)?;
            for (name, value) in items {
                outputs.add(&name, TypedExpr { expr: groups.rewrite(value.expr)?, ty: value.ty });
            }
            let having = having.map(|having| groups.rewrite(having.expr)).transpose()?;
            having.into_iter().try_fold(groups.relation, Relation::filter)?.plan
        } else {
            for (name, value) in items {
                match input
                    .columns
                    .iter()
                    .find(|column| !column.fields.is_empty() && column.value().expr == value.expr)
                {
                    Some(row) => outputs.pass(&name, row),
                    None => drop(outputs.add(&name, value)),
                }
            }
            input.plan
        };
        let relation = outputs.project(plan)?;
        if matches!(select.distinct, Some(Distinct::Distinct)) { distinct(relation) } else { Ok(relation) }
    }

    /// Applies the `STATE_TTL` hint of `select` to its input.
    fn with_state_ttl(&self, mut input: Relation, select: &ast::Select) -> Result<Relation> {
        let keyword = select.select_token.0.span;
        for (table, ttl) in self.take_hint("STATE_TTL", keyword.end).iter() {
            let refusal = |message: String| Error::invalid_query(message).at(to_span(keyword));
            if !input.columns.iter().any(|column| column.table.last().is_some_and(|name| name == table)) {
                return Err(refusal(format!("STATE_TTL names `{table}`, which is not in FROM")));
            }
            let ttl = parse::duration_or_disabled(ttl)
                .map_err(|expected| refusal(format!("the STATE_TTL of `{table}` must be {expected}")))?;
            input.plan = StreamNode::plan(StreamOp::StateTtl(ttl), vec![input.plan], Vec::new())?;
        }
        Ok(input)
    }
}

impl SelectScope<'_> {
    fn bind_item(&mut self, item: &SelectItem, items: &mut Vec<(String, TypedExpr)>) -> Result<()> {
        let binder = self.binder;
        match item {
            SelectItem::ExprWithAlias { expr, alias } => {
                items.push((alias.value.clone(), binder.exprs().bind(expr, self)?))
            }
            SelectItem::UnnamedExpr(expr) => {
                let name = column_name(expr).map_or_else(|| format!("EXPR${}", items.len()), str::to_owned);
                items.push((name, binder.exprs().bind(expr, self)?));
            }
            SelectItem::Wildcard(options) => self.expand(&[], options, items)?,
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                self.expand(&Name::from(name).0, options, items)?;
            }
            _ => return Err(super::unsupported(format!("`{item}` in a select list"), item)),
        }
        Ok(())
    }

    /// `*`, `table.*` or `row.*`.
    fn expand(
        &mut self,
        prefix: &[Ident],
        options: &WildcardAdditionalOptions,
        items: &mut Vec<(String, TypedExpr)>,
    ) -> Result<()> {
        let span: Option<Span> = to_span(options.wildcard_token.0.span);
        refuse(&[(&format!("`*{options}`"), !options.to_string().is_empty())], options)?;
        let before = items.len();
        for column in self.columns.iter().filter(|column| is_of_table(column, prefix)) {
            self.grouping.note_use(column, span);
            items.push((column.name.clone(), column.value()));
        }
        if items.len() > before {
            return Ok(());
        }
        if prefix.is_empty() {
            return Err(Error::invalid_query("SELECT * needs a FROM clause").at(span));
        }
        let (binder, path) = (self.binder, ast::Expr::CompoundIdentifier(prefix.to_vec()));
        let row = binder.exprs().bind(&path, self)?;
        let TypeKind::Row(fields) = &row.ty.kind else {
            return Err(invalid(format!("`{path}` is neither a table nor a ROW"), &path));
        };
        fields.iter().try_for_each(|field| {
            Ok(items.push((field.name.clone(), field_access(row.clone(), &field.name)?)))
        })
    }
}

/// The name that a select item has without an alias: that of a column or a field.
fn column_name(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Identifier(name) => Some(&name.value),
        ast::Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        ast::Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

pub(super) fn distinct(mut relation: Relation) -> Result<Relation> {
    relation.columns.iter_mut().for_each(|column| column.fields.clear());
    let keys = relation.columns.iter().map(|column| column.value().expr).collect();
    Ok(Relation {
        plan: LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(relation.plan), keys, Vec::new())?),
        ..relation
    })
}
