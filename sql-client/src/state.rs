//! `tamias state`: lists the states in a checkpoint or a savepoint, or runs queries on them.

use tamias_table_api::internal::{TableEnvironmentExt, Variables, storage_path};
use tamias_table_api::{EnvironmentSettings, Result};

use crate::args::{StateArgs, wrong_usage};
use crate::exit::Exit;
use crate::input::Script;
use crate::log::{self, report};
use crate::output::Output;
use crate::script::Runner;
use crate::session::Session;

pub(crate) fn run(args: &StateArgs) -> Exit {
    log::start(&args.session.define);
    log::hide_query_jobs();
    let settings = match args.session.settings(EnvironmentSettings::in_batch_mode(), &Variables::default()) {
        Ok(settings) => settings,
        Err(error) => return wrong_usage(&error),
    };
    let session = Session::new(settings, Output { format: args.session.output, is_final: true });
    match list_or_query(args, session).inspect_err(report) {
        Ok(true) => Exit::Success,
        _ => Exit::Failure,
    }
}

/// Returns whether the queries went well.
fn list_or_query(args: &StateArgs, session: Session) -> Result<bool> {
    let path = storage_path(&args.path)?;
    let Some(sql) = &args.execute else {
        return session.print(session.tables.list_saved_state(&path)?).map(|()| true);
    };
    session.tables.create_tables_of_saved_state(&path)?;
    Ok(Runner::new(session).run(&mut [Script::of_text(sql, &Default::default())?], false))
}
