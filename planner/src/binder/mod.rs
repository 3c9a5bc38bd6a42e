//! Syntax trees to typed logical plans, by Flink's rules. Names are resolved here, and every cast is made
//! explicit. A clause that is not bound is refused by name.

mod aggregate;
mod aggregate_functions;
mod analytic;
mod bare_fields;
mod bound_views;
mod changelog;
mod correlation;
mod from;
mod grouping_sets;
mod insert;
mod join;
mod join_subqueries;
mod order;
mod ordered_array;
mod over;
mod pattern;
mod query;
mod relation;
mod scope;
mod select;
mod set_operation;
mod subquery;
mod table;
mod unnest;
mod window;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use bound_views::BoundViews;
pub(crate) use insert::BoundInsert;
pub(crate) use relation::Relation;
use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Location;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use crate::catalog::{Identifier, Path, Pinned};
use crate::environment::Environment;
use crate::expr::{ExprBinder, TypedExpr};
use crate::functions::FunctionCatalog;
use crate::parser::expr::{parse_expression, to_span};
use crate::parser::{Hint, Hints, Query};

/// Hints that choose among a cluster's join algorithms. They cannot change a result.
const TUNING_HINTS: [&str; 6] =
    ["BROADCAST", "SHUFFLE_HASH", "SHUFFLE_MERGE", "NEST_LOOP", "MULTI_JOIN", "LOOKUP"];

/// Binds one statement, or a part of one. A nested part works on a modified clone.
#[derive(Clone)]
pub(crate) struct Binder<'a> {
    env: &'a Environment<'a>,
    /// Where unqualified names are looked up.
    path: Path,
    functions: Rc<FunctionCatalog>,
    hints: Arc<Hints>,
    /// The places whose hints have been taken.
    honoured_hints: Rc<RefCell<BTreeSet<(Location, String)>>>,
    /// The `WITH` queries in scope, innermost last.
    named_queries: Vec<Rc<NamedQuery>>,
    /// The `STATE_TTL` hint of the `SELECT` whose `FROM` is being bound, by table.
    state_ttls: Options,
    /// What comes before the catalog, within a `Table` of the table API.
    pinned: Option<Arc<Pinned>>,
    is_in_view: bool,
    /// The views being expanded, since the last pinned one. Beneath that, their names may mean other objects.
    views: Vec<Rc<Identifier>>,
    /// Set where a view need not be bound anew.
    bound_views: Option<&'a BoundViews>,
}

/// A query that `WITH` has given a name.
struct NamedQuery {
    name: String,
    relation: Relation,
}

impl<'a> Binder<'a> {
    pub(crate) fn new(env: &'a Environment<'a>) -> Self {
        Self { pinned: env.table.and_then(|table| table.pinned.clone()), ..Self::at(env, env.path().clone()) }
    }

    /// A binder that only checks a new view, and so may take those that it reads from `bound_views`.
    pub(crate) fn reusing(self, bound_views: &'a BoundViews) -> Self {
        Self { bound_views: Some(bound_views), ..self }
    }

    fn at(env: &'a Environment<'a>, path: Path) -> Self {
        Self {
            env,
            functions: Rc::new(env.functions_at(&path)),
            path,
            hints: Arc::default(),
            honoured_hints: Rc::default(),
            named_queries: Vec::new(),
            state_ttls: Options::default(),
            pinned: None,
            is_in_view: false,
            views: Vec::new(),
            bound_views: None,
        }
    }

    /// Binds a query whose rows go back to the caller, in their order.
    pub(crate) fn bind_result(&self, query: &Query) -> Result<Relation> {
        Self { hints: query.hints.clone(), ..self.clone() }
            .query_within(&query.ast, None, true)?
            .0
            .into_result()
    }

    /// Binds any other statement's query. In batch mode its order is kept too.
    pub(crate) fn bind(&self, query: &Query) -> Result<Relation> {
        let binder = Self { hints: query.hints.clone(), ..self.clone() };
        Ok(binder.query_within(&query.ast, None, self.env.settings.is_batch)?.0)
    }

    /// Refuses the hints that nothing took, once all of their statement is bound.
    pub(crate) fn reject_unused(&self, hints: &Hints) -> Result<()> {
        for (place, Hint { name, options, span }) in hints.iter() {
            if name == "LOOKUP" && options.text("retry-predicate").is_some() {
                return Err(Error::unsupported("retrying a lookup that finds no row")
                    .at(*span)
                    .help("remove the hint"));
            }
            if TUNING_HINTS.contains(&name.as_str()) {
                self.env.note_no_effect(&format!("the hint {name}"));
            } else if !self.honoured_hints.borrow().contains(&(place, name.clone())) {
                let misplaced = |help: &str| {
                    Error::invalid_query(format!("the hint {name} does not apply here")).help(help)
                };
                return Err(match name.as_str() {
                    "OPTIONS" => misplaced("it goes directly after the name of a table, not of a view"),
                    "STATE_TTL" => misplaced("it goes directly after SELECT, and names the tables in FROM"),
                    _ => Error::invalid_query(format!("there is no hint {name}"))
                        .suggest(name, TUNING_HINTS.iter().chain(&["OPTIONS", "STATE_TTL"])),
                }
                .at(*span));
            }
        }
        Ok(())
    }

    /// The arguments of the hints called `name` that follow the word which ends at `end`.
    fn take_hint(&self, name: &str, end: Location) -> Options {
        self.honoured_hints.borrow_mut().insert((end, name.to_owned()));
        self.hints
            .after(end)
            .iter()
            .filter(|hint| hint.name == name)
            .flat_map(|hint| hint.options.iter())
            .collect()
    }

    /// Binds the built-in expression `sql`, in which each name stands for one of `values`.
    fn template<const N: usize>(&self, sql: &str, values: [(&str, TypedExpr); N]) -> Result<TypedExpr> {
        let items = values.map(|(name, value)| (name.to_owned(), value));
        let mut scope = order::AliasScope {
            items: &items,
            rest: &mut scope::RowScope { columns: &[], clause: "a built-in expression" },
        };
        let binder = ExprBinder { functions: &FunctionCatalog::default(), ..self.exprs() };
        binder.bind(&parse_expression(sql)?, &mut scope).map_err(Error::without_position)
    }

    fn exprs(&self) -> ExprBinder<'_> {
        ExprBinder { functions: self.functions.as_ref(), ..self.env.exprs() }
    }
}

fn invalid(message: impl Into<String>, at: &impl Spanned) -> Error {
    Error::invalid_query(message).at(to_span(at.span()))
}

fn invalid_name(message: impl Into<String>, at: &ast::Ident) -> Error {
    Error::invalid_query(message).at(to_span(at.span))
}

fn unsupported(feature: impl Into<String>, at: &impl Spanned) -> Error {
    Error::unsupported(feature).at(to_span(at.span()))
}

/// Refuses the first of the `clauses` that is present.
fn refuse(clauses: &[(&str, bool)], at: &impl Spanned) -> Result<()> {
    clauses.iter().find(|(_, is_present)| *is_present).map_or(Ok(()), |(name, _)| Err(unsupported(*name, at)))
}
