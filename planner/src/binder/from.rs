//! The `FROM` clause.

use std::rc::Rc;

use sqlparser::ast::{self, TableFactor, TableWithJoins};
use sqlparser::tokenizer::Location;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::relation::{Outputs, Relation};
use super::{Binder, refuse, unsupported};
use crate::catalog::{Identifier, Object, View};
use crate::logical::TableReference;
use crate::parser::Name;

impl Binder<'_> {
    pub(super) fn from(&self, tables: &[TableWithJoins]) -> Result<Relation> {
        match tables {
            [] => Ok(Relation::unit()),
            [only] if only.joins.is_empty() => self.table_factor(&only.relation),
            [.., last] => Err(unsupported("JOIN", last)),
        }
    }

    fn table_factor(&self, factor: &TableFactor) -> Result<Relation> {
        match factor {
            TableFactor::Table {
                name, alias, args, with_hints, version, with_ordinality, sample, ..
            } => {
                let clauses = [
                    ("WITH after a table; write a hint as /*+ OPTIONS(..) */", !with_hints.is_empty()),
                    ("FOR SYSTEM_TIME AS OF", version.is_some()),
                    ("WITH ORDINALITY", *with_ordinality),
                    ("TABLESAMPLE", sample.is_some()),
                ];
                refuse(&clauses, factor)?;
                match args {
                    Some(args) => self.table_function(&name.into(), &args.args),
                    None => self.named_relation(&name.into()),
                }?
                .aliased(alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, sample } => {
                refuse(&[("LATERAL", *lateral), ("TABLESAMPLE", sample.is_some())], factor)?;
                self.query(subquery)?.qualified(&[]).aliased(alias.as_ref())
            }
            TableFactor::TableFunction {
                expr:
                    ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }),
                alias,
            } => self.table_function(&name.into(), &list.args)?.aliased(alias.as_ref()),
            TableFactor::MatchRecognize { .. } => Err(unsupported("MATCH_RECOGNIZE", factor)),
            _ => Err(unsupported(format!("`{factor}` in FROM"), factor)),
        }
    }

    /// A `WITH` query, a view or a table.
    pub(super) fn named_relation(&self, name: &Name) -> Result<Relation> {
        if let Some(named) =
            self.named_queries.iter().rev().find(|named| name.0.len() == 1 && named.0 == name.last())
        {
            return Ok(named.1.clone());
        }
        let (id, object) = self.env.catalogs.resolve(&self.path, name)?;
        let relation = match object {
            Object::View(view) => self.view(&id, view),
            Object::Table(definition) => {
                let hinted = self.option_hints(name)?;
                self.scan(TableReference { id: id.clone(), definition: definition.clone(), hinted })
            }
        };
        // A position within the object's own SQL means nothing in this statement.
        let here = |error: Error| {
            error.without_position().at(name.span()).context(format!("in {} `{id}`", object.kind()))
        };
        Ok(relation.map_err(here)?.qualified(&id.parts()))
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
        if self.views.contains(id) {
            return Err(Error::invalid_query(format!("the view `{id}` reads itself")));
        }
        let views = self.views.iter().chain([id]).cloned().collect();
        let relation = Self { views, honoured_hints: Rc::default(), ..Self::at(self.env, view.path.clone()) }
            .bind(&view.query)?;
        let (names, mut outputs) = (relation.clone().into_result()?.fields(), Outputs::default());
        for (in_query, in_view) in &view.columns {
            let position = names.iter().position(|field| field.name == *in_query);
            let position = position
                .ok_or_else(|| Error::invalid_query(format!("there is no longer a column `{in_query}`")))?;
            outputs.pass(in_view, &relation.columns[position]);
        }
        outputs.project(relation.plan)
    }
}
