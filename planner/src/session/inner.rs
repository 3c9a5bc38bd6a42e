//! The methods of a [`Planner`] that only the table API calls.

use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::connector::ConnectorRegistry;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::job::JobGraph;
use tamias_runtime::options::Options;
use tamias_runtime::time::SystemClock;
use tamias_runtime::{Error, Result};

use super::operation::Creation;
use super::{Insert, JobDefinition, Planner, TableUse, restate};
use crate::batch::BatchRunner;
use crate::binder::BoundViews;
use crate::catalog::{CatalogManager, CatalogRegistry, IfTaken, Path, Rehearsal};
use crate::environment::{SavedColumnsReader, SessionInference};
use crate::functions::FunctionCatalog;
use crate::functions::hosted::{FunctionLoader, HostedFunction};
use crate::limits::on_deep_stack;

/// What the table API needs of a [`Planner`].
pub trait PlannerExt: Sized {
    /// A session that starts in `catalog.database`, and shares `catalogs` with any others that have them.
    fn with_catalogs(
        catalogs: CatalogRegistry,
        catalog: &str,
        database: &str,
        connectors: ConnectorRegistry,
    ) -> Self;

    /// Says who runs the plans of batch mode, as that takes threads. Until then they are refused.
    fn set_batch_runner(&mut self, runner: BatchRunner);

    /// Says who loads Java and Python functions, as that takes processes. Until then a call of one is refused.
    fn set_function_loader(&mut self, loader: Arc<dyn FunctionLoader>);

    /// Adds a temporary function whose code the program has loaded: a system function, or else one of the database in its `path`.
    fn create_hosted_function(&mut self, path: &str, is_system: bool, function: HostedFunction)
    -> Result<()>;

    /// Says who reads the columns that jobs have saved of the tables that declare none. Without a reader, those tables have the
    /// columns that their connectors find.
    fn set_saved_columns_reader(&mut self, reader: Option<SavedColumnsReader>);

    /// Has jobs planned without the statistics of their tables, for which a source may read its files or ask a server.
    fn do_without_statistics(&mut self);

    /// Has the catalogs that are declared from now on keep their changes in memory.
    fn rehearse(&mut self, rehearsal: Rehearsal);

    /// The session's connectors.
    fn connectors(&self) -> &ConnectorRegistry;

    /// As [`Planner::compile`], but it creates no table.
    fn graph_of(&self, inserts: &[Insert], options: &Options) -> Result<JobGraph>;

    /// Creates the table of each `CREATE TABLE AS`, for a job that is not compiled here.
    fn create_tables_of(&mut self, inserts: &[Insert]) -> Result<()>;

    /// Drops those again that it has certainly created, and that their job needed first, since that has not started.
    fn drop_tables_of(&mut self, inserts: &[Insert]) -> Result<()>;

    /// The statements that have a fresh session of Flink declare all that `inserts` need, and among them the `INSERT`s
    /// themselves. They hold secrets in the clear.
    fn restate(
        &self,
        inserts: &[Insert],
        translate: impl FnMut(TableUse) -> Result<Options>,
    ) -> Result<Vec<String>>;

    /// The `INSERT`s of `job`, in a session that has done nothing else. Its tables, views and functions become temporary ones.
    fn bind_definition(&mut self, job: &JobDefinition, options: &Options) -> Result<Vec<Insert>>;

    /// For a statement that has failed: each missing function, unsupported feature and unusable table in it, which may
    /// include the error that is known. DDL takes effect if only its expressions are at fault.
    fn survey(&mut self, sql: &str, options: &Options) -> Vec<Error>;
}

impl PlannerExt for Planner {
    fn with_catalogs(
        catalogs: CatalogRegistry,
        catalog: &str,
        database: &str,
        connectors: ConnectorRegistry,
    ) -> Self {
        Self {
            catalogs: CatalogManager::new(
                catalogs,
                Path { catalog: catalog.to_owned(), database: database.to_owned() },
            ),
            functions: FunctionCatalog::default(),
            created_functions: Arc::default(),
            function_loader: None,
            has_core_module: true,
            connectors,
            clock: Arc::new(SystemClock),
            batch_runner: None,
            reads_statistics: true,
            rehearsal: None,
            noted: Mutex::default(),
            findings: None,
            bound_views: BoundViews::default(),
            inference: SessionInference::default(),
        }
    }

    fn set_batch_runner(&mut self, runner: BatchRunner) {
        self.batch_runner = Some(runner);
    }

    fn set_function_loader(&mut self, loader: Arc<dyn FunctionLoader>) {
        self.function_loader = Some(loader);
    }

    fn create_hosted_function(
        &mut self,
        path: &str,
        is_system: bool,
        function: HostedFunction,
    ) -> Result<()> {
        self.bound_views.clear();
        self.add_hosted_function(path, is_system, function).map_err(|error| error.in_sql(path))
    }

    fn set_saved_columns_reader(&mut self, reader: Option<SavedColumnsReader>) {
        self.inference.read_saved = reader;
    }

    fn rehearse(&mut self, rehearsal: Rehearsal) {
        self.rehearsal = Some(rehearsal);
    }

    fn do_without_statistics(&mut self) {
        self.reads_statistics = false;
    }

    fn connectors(&self) -> &ConnectorRegistry {
        &self.connectors
    }

    fn graph_of(&self, inserts: &[Insert], options: &Options) -> Result<JobGraph> {
        self.compile_alone(inserts, options)
    }

    fn create_tables_of(&mut self, inserts: &[Insert]) -> Result<()> {
        for (table, Creation { is_temporary, if_taken, .. }) in
            inserts.iter().filter_map(Insert::created_table)
        {
            self.catalogs.create_planned(table.id.clone(), is_temporary, &table.definition, if_taken)?;
        }
        Ok(())
    }

    fn drop_tables_of(&mut self, inserts: &[Insert]) -> Result<()> {
        for (table, creation) in inserts.iter().filter_map(Insert::created_table) {
            if creation.holds_rows && matches!(creation.if_taken, IfTaken::Fail) {
                self.catalogs.drop_permanent(&table.id)?;
            }
        }
        Ok(())
    }

    fn restate(
        &self,
        inserts: &[Insert],
        translate: impl FnMut(TableUse) -> Result<Options>,
    ) -> Result<Vec<String>> {
        restate::restate(inserts, translate)
    }

    fn bind_definition(&mut self, job: &JobDefinition, options: &Options) -> Result<Vec<Insert>> {
        on_deep_stack(|| self.bind(job, options))
    }

    fn survey(&mut self, sql: &str, options: &Options) -> Vec<Error> {
        self.find_faults(sql, options)
    }
}
