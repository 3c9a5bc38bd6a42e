//! Starting a job from its record. Its first run goes this way too, so that all its runs are planned alike.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tamias_planner::Insert;
use tamias_planner::internal::PlannerExt;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::job::Preview;
use tamias_runtime::internal::warnings::muted;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::keeper::Keeper;
use super::options::SharedOptions;
use super::record::JobRecord;
use crate::config::EnvironmentSettings;
use crate::engine::Engine;
use crate::fault_tolerance::{JobPlan, KeptJob, with_fault_tolerance};
use crate::job::JobClient;
use crate::options::fault_tolerance::{INTERVAL, OUTLIVES_CANCEL, START_AFRESH};
use crate::session::TableEnvironment;

/// A job that is ready to start, in a session that has nothing but what the job's record says.
pub(super) struct Run {
    tables: TableEnvironment,
    inserts: Vec<Insert>,
    options: Options,
    name: String,
    chosen_name: Option<String>,
}

impl Run {
    pub(super) fn bind(record: &JobRecord, keeper: &Arc<Keeper>, shared: &SharedOptions) -> Result<Self> {
        let in_job = |error: Error| error.without_position().context(format!("in job `{}`", record.name));
        let config = shared.for_job(record).map_err(in_job)?;
        let options = config.snapshot();
        if record.has_checkpoint && options.get(&INTERVAL)?.is_none() {
            let error = Error::invalid_option(format!(
                "the job has checkpoints, and would start from its beginning as `{}` is zero",
                INTERVAL.key
            ));
            return Err(in_job(error.help(format!(
                "set an interval; or, if that is meant, submit it with `{}`",
                START_AFRESH.key
            ))));
        }
        keeper.cancel_discards.store(!options.get(&OUTLIVES_CANCEL)?, Ordering::SeqCst);
        let tables =
            Engine::new(EnvironmentSettings::default()).create_session_with(config, keeper.hosts.clone());
        tables.0.functions.jars.extend(&record.jars);
        let kept = KeptJob { keeper: keeper.clone(), place: record.key.place, folder: record.folder.clone() };
        tables.0.checkpointed_jobs.lock().keep(kept);
        // The record has the columns that its tables had inferred.
        tables.0.planner.lock().set_saved_columns_reader(None);
        let inserts = muted(|| tables.0.planner.lock().bind_definition(&record.definition, &options))
            .map_err(in_job)?;
        Ok(Self { tables, inserts, options, name: record.name.clone(), chosen_name: record.key.name.clone() })
    }

    /// Fails if the job's saved state does not fit it. It changes nothing, so an earlier version of the job may be running.
    pub(super) fn check_saved_state(&self) -> Result<()> {
        let Self { tables, inserts, options, name, chosen_name } = self;
        let check = || {
            let graph = tables.0.planner.lock().compile(inserts, options)?;
            let context = tables.job_context(name, options)?;
            let plan = JobPlan { inserts, graph: &graph, name: chosen_name.as_deref() };
            let preview = |tolerance| Preview::of(&graph, &tolerance, &context).map(|_| None);
            with_fault_tolerance(&tables.0.checkpointed_jobs, plan, options, preview)
        };
        muted(check).map(drop).map_err(|error| error.without_position().context(format!("in job `{name}`")))
    }

    /// Fails if the job cannot be planned, which needs nothing from outside the process but its functions.
    pub(super) fn checked(self) -> Result<Self> {
        muted(|| self.tables.0.planner.lock().graph_of(&self.inserts, &self.options))
            .map_err(Error::without_position)?;
        Ok(self)
    }

    pub(super) fn start(self) -> Result<JobClient> {
        self.tables
            .execute_internal(&self.inserts, self.chosen_name.as_deref(), &self.options)
            .map_err(Error::without_position)
    }
}
