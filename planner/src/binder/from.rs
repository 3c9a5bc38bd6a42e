//! The `FROM` clause.

use std::rc::Rc;

use datafusion_expr::{Expr, JoinType};
use itertools::Itertools;
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, JoinConstraint, Spanned, TableFactor, TableWithJoins,
};
use sqlparser::tokenizer::Location;
use tamias_runtime::internal::{ErrorExt, Missing};
use tamias_runtime::options::{Options, parse};
use tamias_runtime::{Error, ErrorKind, Result};

use super::correlation::{Correlated, Outer};
use super::relation::{Outputs, Relation};
use super::{Binder, invalid, refuse, unsupported};
use crate::catalog::{Identifier, Object, View};
use crate::limits::JOINED_TABLES;
use crate::logical::{StreamNode, StreamOp, TableReference};
use crate::parser::expr::to_span;
use crate::parser::{Name, refuse_pivot, refuse_unpivot};

impl Binder<'_> {
    /// The rows of `FROM`. If there is a `domain`, they are those for each of its rows, whose columns they hide.
    fn from(&self, select: &ast::Select, domain: Option<&Relation>) -> Result<Relation> {
        let keyword = select.select_token.0.span;
        let binder = Self { state_ttls: self.take_hint("STATE_TTL", keyword.end), ..self.clone() };
        let Some((first, others)) = select.from.split_first() else { return Ok(Relation::unit()) };
        JOINED_TABLES.check(select.from.iter().map(|table| 1 + table.joins.len()).sum())?;
        let (mut relation, others) = match domain {
            None => (binder.joined(first)?, others),
            Some(domain) => (Relation { plan: domain.plan.clone(), columns: Vec::new() }, &select.from[..]),
        };
        for TableWithJoins { relation: next, joins } in others {
            relation = binder.join(relation, next, JoinType::Inner, &JoinConstraint::None, domain)?;
            relation =
                joins.iter().try_fold(relation, |left, join| binder.join_clause(left, join, domain))?;
        }
        match binder.state_ttls.iter().find(|(table, _)| {
            !relation.columns.iter().any(|column| column.table.last().is_some_and(|name| name == table))
        }) {
            Some((table, _)) => {
                Err(Error::invalid_query(format!("STATE_TTL names `{table}`, which is not in FROM"))
                    .at(to_span(keyword)))
            }
            None => Ok(relation),
        }
    }

    /// As [`from`](Self::from). If a query in `FROM` uses columns of the `outer` one, it also returns the conditions that tie the rows
    /// to those.
    pub(super) fn rows_of_subquery(
        &self,
        select: &ast::Select,
        outer: Option<Outer<'_>>,
    ) -> Result<(Relation, Vec<Expr>)> {
        let error = match self.from(select, None) {
            Ok(relation) => return Ok((relation, Vec::new())),
            Err(error) => error,
        };
        let Some(outer) = outer.filter(|_| error.missing() == Some(Missing::Column)) else {
            return Err(error);
        };
        if let [TableWithJoins { relation, joins }] = select.from.as_slice()
            && let TableFactor::Derived { subquery, alias, sample: None, .. } = relation
            && joins.is_empty()
        {
            let (rows, correlated) = self.query_within(subquery, Some(Outer::new(outer.rows)), false)?;
            return Ok((rows.qualified(&[]).aliased(alias.as_ref())?, correlated.conditions));
        }
        let (domain, correlated) = Correlated::of_from(select, outer)?.ok_or(error)?;
        Ok((self.from(select, Some(&domain))?, correlated.conditions))
    }

    fn joined(&self, TableWithJoins { relation, joins }: &TableWithJoins) -> Result<Relation> {
        refuse(
            &[(
                "FOR SYSTEM_TIME AS OF outside the right side of a join",
                matches!(relation, TableFactor::Table { version: Some(_), .. }),
            )],
            relation,
        )?;
        let first = self
            .join_unnest(&Relation::unit(), relation, JoinType::Inner, &JoinConstraint::None)?
            .map_or_else(|| self.table_factor(relation), Ok)?;
        joins.iter().try_fold(first, |left, join| self.join_clause(left, join, None))
    }

    pub(super) fn table_factor(&self, factor: &TableFactor) -> Result<Relation> {
        let (relation, alias) = match factor {
            TableFactor::Table { name, alias, args, with_hints, with_ordinality, sample, .. } => {
                let clauses = [
                    ("WITH after a table; write a hint as /*+ OPTIONS(..) */", !with_hints.is_empty()),
                    ("WITH ORDINALITY after anything but UNNEST", *with_ordinality),
                    ("TABLESAMPLE", sample.is_some()),
                ];
                refuse(&clauses, factor)?;
                (
                    args.as_ref().map_or_else(
                        || self.named_relation(&name.into()),
                        |args| self.table_function(&name.into(), &args.args),
                    )?,
                    alias,
                )
            }
            TableFactor::Derived { subquery, alias, sample, .. } => {
                refuse(&[("TABLESAMPLE", sample.is_some())], factor)?;
                (self.query(subquery)?.qualified(&[]), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => (self.joined(table_with_joins)?, alias),
            TableFactor::TableFunction {
                expr:
                    ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }),
                alias,
            } => (self.table_function(&name.into(), &list.args)?, alias),
            TableFactor::MatchRecognize { alias, .. } => (self.match_recognize(factor)?, alias),
            TableFactor::Pivot { .. } => return Err(refuse_pivot().at(to_span(factor.span()))),
            TableFactor::Unpivot { .. } => return Err(refuse_unpivot().at(to_span(factor.span()))),
            _ => {
                if let TableFactor::Function { name, args, .. } = factor {
                    self.require_function(&match args.as_slice() {
                        [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Function(call)))]
                            if name.to_string().eq_ignore_ascii_case("TABLE") =>
                        {
                            Name::from(&call.name)
                        }
                        _ => name.into(),
                    })?;
                }
                return Err(unsupported(format!("`{factor}` in FROM"), factor));
            }
        };
        let mut relation = relation.aliased(alias.as_ref())?;
        if let Some((table, ttl)) = relation
            .columns
            .first()
            .and_then(|column| column.table.last())
            .and_then(|table| Some((table, self.state_ttls.text(table)?)))
        {
            let ttl = parse::duration_or_disabled(ttl).map_err(|expected| {
                invalid(format!("the STATE_TTL of `{table}` must be {expected}"), factor)
            })?;
            relation.plan = StreamNode::plan(StreamOp::StateTtl(ttl), vec![relation.plan], Vec::new())?;
        }
        Ok(relation)
    }

    /// A `WITH` query, a view or a table.
    pub(super) fn named_relation(&self, name: &Name) -> Result<Relation> {
        if let Some(named) =
            self.named_queries.iter().rev().find(|named| name.0.len() == 1 && named.name == name.last())
        {
            return Ok(named.relation.clone());
        }
        let (id, object) = self.resolve(name)?;
        let found = self.env.findings.map(|findings| (findings, findings.error_count()));
        let relation = match &object {
            Object::View(view) => {
                let relation = self.view(&id, view);
                if relation.is_ok() {
                    self.env.uses.lock().note_view(&id, view);
                }
                relation
            }
            Object::Table(definition) => {
                let hinted = self.option_hints(name)?;
                let definition =
                    self.env.with_columns(&id, definition.clone()).map_err(|error| error.at(name.span()))?;
                let table = TableReference { id: id.clone(), definition, hinted };
                if let Some(findings) = self.env.findings {
                    findings.add_source(&table);
                }
                self.env.uses.lock().note_table(&table);
                self.scan(table)
            }
        };
        // What a survey finds within the object belongs to the statement that created it.
        if let Some((findings, before)) = found {
            findings.keep_errors(before);
        }
        // A position within the object's own SQL means nothing in this statement.
        let here = |error: Error| {
            let error = error.without_position().at(name.span());
            // A limit is the whole statement's, so the views on the way to it are not listed.
            if error.kind() == ErrorKind::LimitExceeded && self.is_in_view {
                return error;
            }
            error.context(format!("in {} `{id}`", object.kind()))
        };
        Ok(relation.map_err(here)?.qualified(&id.parts()))
    }

    fn resolve(&self, name: &Name) -> Result<(Identifier, Object)> {
        let id = self.path.qualify(name)?;
        let (id, object) = match self.pinned.as_ref().and_then(|pinned| pinned.objects.get(&id)) {
            Some(object) => (id, object.clone()),
            None => self.env.catalogs.resolve(&self.path, name)?,
        };
        let mut uses = self.env.uses.lock();
        uses.note_name(&id, &object, self.pinned.is_some());
        uses.program_rows.extend(self.pinned.as_ref().and_then(|pinned| pinned.rows.clone()));
        Ok((id, object))
    }

    pub(super) fn option_hints(&self, table: &Name) -> Result<Options> {
        let options =
            self.take_hint("OPTIONS", table.0.last().map_or(Location::empty(), |last| last.span.end));
        if !options.is_empty() && !self.env.settings.allows_option_hints {
            let error = Error::invalid_query("OPTIONS hints are turned off").at(table.span());
            return Err(error.help("SET 'table.dynamic-table-options.enabled' = 'true'"));
        }
        Ok(options)
    }

    #[recursive::recursive]
    pub(crate) fn view(&self, id: &Identifier, view: &View) -> Result<Relation> {
        match self.bound_views {
            Some(bound) => bound.get_or_bind(id, view, &self.env.budget, || self.bind_view(id, view)),
            None => self.bind_view(id, view),
        }
    }

    fn bind_view(&self, id: &Identifier, view: &View) -> Result<Relation> {
        let mut binder = Self { is_in_view: true, ..Self::at(self.env, view.path.clone()) };
        binder.pinned = view.pinned.clone().or_else(|| self.pinned.clone());
        if view.pinned.is_none() {
            if self.views.iter().any(|outer| **outer == *id) {
                return Err(Error::invalid_query(format!("the view `{id}` reads itself")));
            }
            binder.views = self.views.iter().cloned().chain([Rc::new(id.clone())]).collect();
            binder.bound_views = self.bound_views;
        }
        let relation = binder.bind(&view.query)?;
        let names = relation.clone().into_result()?.fields();
        let mut outputs = Outputs::default();
        if view.is_inferred {
            if let Some(twice) = relation.fields().into_iter().map(|field| field.name).duplicates().next() {
                return Err(Error::invalid_query(format!("the view has two columns `{twice}`")).help(
                    "a `*` in it stands for inferred columns, so give the other column another alias",
                ));
            }
            for (field, column) in names.iter().zip(&relation.columns) {
                outputs.pass(&field.name, column);
            }
            return outputs.project(relation.plan);
        }
        if !names.iter().map(|field| &field.name).eq(view.columns.iter().map(|(in_query, _)| in_query)) {
            self.env.uses.lock().note_reshaped(id);
        }
        for (in_query, in_view) in &view.columns {
            let position = names.iter().position(|field| field.name == *in_query);
            let position = position
                .ok_or_else(|| Error::invalid_query(format!("there is no longer a column `{in_query}`"))
 .help("create the view again; if its table infers its columns, declare those, or leave out the view's list of columns"))?;
            outputs.pass(in_view, &relation.columns[position]);
        }
        outputs.project(relation.plan)
    }
}
