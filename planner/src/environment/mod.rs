//! A session as one statement sees it, and what binding the statement notes along the way.

mod findings;
mod inference;
mod uses;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_expr::LogicalPlan;
pub(crate) use findings::Findings;
pub use inference::SavedColumnsReader;
pub(crate) use inference::{Inference, SessionInference, WhoseColumns};
use parking_lot::Mutex;
use tamias_runtime::Result;
use tamias_runtime::connector::ConnectorRegistry;
use tamias_runtime::internal::warnings::{record, warn};
use tamias_runtime::time::Clock;
pub(crate) use uses::Uses;

use crate::catalog::{CatalogManager, Path, View};
use crate::config::Settings;
use crate::expr::ExprBinder;
use crate::functions::declared::{Classes, CreatedFunctions, DeclaredFunctions};
use crate::functions::{Calls, FunctionCatalog};
use crate::limits::Budget;
use crate::logical::{TableReference, TimeAttribute, time_attributes, time_columns};

/// What binding and lowering one statement can see.
pub(crate) struct Environment<'a> {
    pub(crate) catalogs: &'a CatalogManager,
    /// The built-in and the system functions.
    pub(crate) functions: &'a FunctionCatalog,
    pub(crate) created_functions: &'a CreatedFunctions,
    pub(crate) has_core_module: bool,
    pub(crate) classes: Arc<Classes>,
    pub(crate) connectors: &'a ConnectorRegistry,
    /// Whether sources may be asked for their statistics.
    pub(crate) reads_statistics: bool,
    pub(crate) clock: &'a Arc<dyn Clock>,
    pub(crate) settings: Settings,
    pub(crate) budget: Budget,
    pub(crate) inference: Inference<'a>,
    /// When the statement began.
    pub(crate) start_time: i64,
    /// The tables and views that the `INSERT` which is being bound has used so far.
    pub(crate) uses: Mutex<Uses>,
    /// The user's functions that it has called so far.
    pub(crate) calls: Arc<Mutex<Calls>>,
    /// What the session has been told has no effect.
    pub(crate) noted: &'a Mutex<BTreeSet<String>>,
    /// Set while a statement that has failed is bound again, to find its other faults.
    pub(crate) findings: Option<&'a Findings>,
    /// Set if the statement's query is that of a `Table` of the table API, whose names mean what they did when it was made.
    pub(crate) table: Option<&'a View>,
}

impl Environment<'_> {
    /// Where the unqualified names of the statement's query are looked up.
    pub(crate) fn path(&self) -> &Path {
        self.table.map_or(&self.catalogs.current, |table| &table.path)
    }

    /// Every function that SQL can call from `path`.
    pub(crate) fn functions_at(&self, path: &Path) -> FunctionCatalog {
        let declared = DeclaredFunctions::new(
            self.catalogs.function_lookup(),
            path.clone(),
            self.created_functions.clone(),
            self.classes.clone(),
        );
        self.functions.for_statement(declared, self.calls.clone())
    }

    /// For expressions that call no function by name.
    pub(crate) fn exprs(&self) -> ExprBinder<'_> {
        ExprBinder {
            functions: self.functions,
            time_zone: self.settings.time_zone,
            has_legacy_casts: self.settings.has_legacy_casts,
            database: &self.catalogs.current.database,
            clock: self.clock,
            statement_time: self.settings.is_batch.then_some(self.start_time),
            skipped_errors: self.findings.map(|findings| &findings.errors),
        }
    }

    /// The labels of the columns of `plan` that are time attributes.
    ///
    /// A table that its connector refuses counts as insert-only here. As in Flink, a view may be defined over it, and
    /// the refusal comes when a job reads it.
    pub(crate) fn time_attributes(&self, plan: &LogicalPlan) -> Result<Vec<(String, TimeAttribute)>> {
        time_attributes(plan, &self.settings, &|table| self.updates(table))
    }

    /// Whether the column `label` of `plan` was an event-time attribute until a regular join.
    pub(crate) fn is_joined_time(&self, plan: &LogicalPlan, label: &str) -> Result<bool> {
        let (labels, time) = time_columns(plan, &self.settings, &|table| self.updates(table))?;
        Ok(labels.iter().position(|own| own == label).is_some_and(|column| time.is_joined_time(column)))
    }

    fn updates(&self, table: &TableReference) -> bool {
        let source =
            table.connect(self.connectors, &self.settings, |factory, table| factory.create_source(table));
        source.is_ok_and(|source| !source.changelog_mode().is_insert_only())
    }

    /// Warns that something which only tunes Flink has no effect. That is logged only once in a session.
    pub(crate) fn note_no_effect(&self, what: &str) {
        let warning = format!("{what} has no effect here");
        if self.noted.lock().insert(what.to_owned()) { warn(warning) } else { record(warning) }
    }
}
