//! Which of a server's jobs an `INSERT` is, if it is not a new one.
//!
//! As in a script, a job is known by its name and its sinks, of which it may gain more. The unnamed jobs of a whole team may share
//! a sink, so more is asked of those: [`Identity::continues`] has the rule.

use std::collections::{BTreeMap, BTreeSet};

use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::record::JobRecord;
use crate::options::REPLACE;

/// The options that say which data a table is.
const ORIGIN_KEYS: [&str; 14] = [
    "connector",
    "path",
    "topic",
    "topic-pattern",
    "url",
    "database-name",
    "schema-name",
    "table-name",
    "index",
    "warehouse",
    "uri",
    "base-namespace",
    "catalog-database",
    "catalog-table",
];

/// A job that has not finished, as far as it matters here.
pub(super) struct Known {
    pub(super) id: String,
    pub(super) identity: Identity,
    pub(super) place: usize,
    pub(super) is_live: bool,
    pub(super) has_checkpoint: bool,
    /// Whether the session that is submitting has also submitted this one.
    pub(super) is_own: bool,
}

/// What tells jobs apart.
pub(super) struct Identity {
    name: Option<String>,
    sinks: BTreeSet<String>,
    sources: BTreeSet<String>,
    /// Those of each table's options that say which data it is.
    origins: BTreeMap<String, Options>,
    fingerprint: String,
    script_id: Option<String>,
    is_bounded: bool,
}

/// What a submission says of itself.
#[derive(Clone, Copy, Default)]
pub(super) struct Intent {
    /// Whether it may take the place of a job that runs.
    pub(super) replaces: bool,
    /// Whether it asks for a rebuild, and so is meant as an edit.
    pub(super) rebuilds: bool,
    /// Whether the job is to do without the checkpoints that it has.
    pub(super) starts_afresh: bool,
    /// Whether it is a `CREATE TABLE AS` whose table is there, and is not to be filled a second time.
    pub(super) only_continues: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// It is a new job, with this place among those whose savepoints it could be taken for.
    New { place: usize },
    /// It is the job with this id, which is to be stopped first if it runs.
    Continues { id: String },
}

impl Identity {
    pub(super) fn of(record: &JobRecord) -> Self {
        let origin =
            |options: &Options| options.iter().filter(|(key, _)| ORIGIN_KEYS.contains(key)).collect();
        Self {
            name: record.key.name.clone(),
            sinks: record.key.sinks.clone(),
            sources: record.definition.sources(),
            origins: record.definition.tables().map(|(name, options)| (name, origin(options))).collect(),
            fingerprint: record.fingerprint.clone(),
            script_id: record.script_id.clone(),
            is_bounded: record.is_bounded,
        }
    }

    /// Whether this may be meant as `earlier`, though it does not continue that.
    pub(super) fn resembles(&self, earlier: &Self) -> bool {
        !self.sinks.is_disjoint(&earlier.sinks) && !self.sources.is_disjoint(&earlier.sources)
    }

    /// Without a name, a job must read one of the same tables, and be as bounded. Unless it is said to be an edit, its tables must also
    /// be the same data; and if it is bounded it must be the very same, as one backfill is much like the next.
    fn continues(&self, earlier: &Self, intent: Intent) -> bool {
        if self.name != earlier.name || !self.sinks.is_superset(&earlier.sinks) {
            return false;
        }
        if self.name.is_some() {
            return true;
        }
        let is_edit = intent.replaces || intent.rebuilds || (!self.is_bounded && self.has_data_of(earlier));
        self.is_bounded == earlier.is_bounded && self.resembles(earlier) && (is_edit || self.is_same(earlier))
    }

    /// Whether one run of a script has submitted both. They are then meant to run side by side.
    pub(super) fn is_sibling_of(&self, other: &Self) -> bool {
        self.script_id.is_some() && self.script_id == other.script_id
    }

    /// Whether this job, which the server has, is meant to run beside `other`. Only a script makes two jobs with one name and the same
    /// sinks, and a later run of it may not have come to both.
    pub(super) fn has_run_beside(&self, other: &Self) -> bool {
        self.is_sibling_of(other) || (&self.name, &self.sinks) == (&other.name, &other.sinks)
    }

    fn is_same(&self, other: &Self) -> bool {
        (&self.name, &self.sinks, &self.fingerprint) == (&other.name, &other.sinks, &other.fingerprint)
            && self.has_data_of(other)
    }

    fn has_data_of(&self, other: &Self) -> bool {
        self.origins
            .iter()
            .all(|(table, origin)| other.origins.get(table).is_none_or(|others| others == origin))
    }
}

pub(super) fn place(new: &Identity, known: &[Known], intent: Intent) -> Result<Placement> {
    let continued = continued(new, known, intent)?;
    let is_meant =
        |job: &Known| continued.is_some_and(|continued| continued.identity.has_run_beside(&job.identity));
    check_for_rivals(new, known.iter().filter(|job| !is_meant(job)))?;
    if let Some(job) = continued {
        return Ok(Placement::Continues { id: job.id.clone() });
    }
    if new.script_id.is_some()
        && !new.is_bounded
        && let Some(same) = known
            .iter()
            .find(|job| job.is_live && !new.is_sibling_of(&job.identity) && new.is_same(&job.identity))
    {
        return Err(Error::invalid_query(format!("this job is running already, with the id {}", same.id))
            .help(replace_or_rename()));
    }
    if intent.only_continues {
        return Err(Error::invalid_query("the table already exists, and this statement resumes no job of it")
            .help("leave the statement out; or, to add its rows to those that the table has, give --replace or use INSERT"));
    }
    let neighbours = known
        .iter()
        .filter(|job| job.identity.name == new.name && !job.identity.sinks.is_disjoint(&new.sinks));
    let taken: BTreeSet<usize> = neighbours.map(|job| job.place).collect();
    Ok(Placement::New { place: (1..).find(|place| !taken.contains(place)).unwrap_or(usize::MAX) })
}

/// Fails if `job` is about to write a table for ever, and one of the `others` does that under the same name.
pub(super) fn check_for_rivals<'a>(
    job: &Identity,
    mut others: impl Iterator<Item = &'a Known>,
) -> Result<()> {
    let Some(name) = job.name.as_ref().filter(|_| !job.is_bounded) else { return Ok(()) };
    let is_rival = |other: &&Known| {
        let Identity { name, sinks, is_bounded, .. } = &other.identity;
        other.is_live
            && !is_bounded
            && *name == job.name
            && !sinks.is_disjoint(&job.sinks)
            && !job.is_sibling_of(&other.identity)
    };
    let Some(rival) = others.find(is_rival) else { return Ok(()) };
    let error = Error::invalid_query(format!("job `{name}` is running already, with the id {}", rival.id));
    Err(match rival.identity.sinks.difference(&job.sinks).next() {
        Some(sink) => error.help(format!(
            "without its INSERT into `{sink}` this is a new job, so STOP JOB '{}' first",
            rival.id
        )),
        None => error.help(replace_or_rename()),
    })
}

fn continued<'a>(new: &Identity, known: &'a [Known], intent: Intent) -> Result<Option<&'a Known>> {
    // A session may well insert into one table twice, if the jobs have no name or end by themselves.
    let is_another = |job: &Known| {
        job.is_own
            && new.script_id.is_none()
            && (new.is_bounded || (new.name.is_none() && !new.is_same(&job.identity)))
    };
    let is_free = |job: &&Known| {
        !job.is_live || (intent.replaces && job.identity.is_bounded == new.is_bounded && !is_another(job))
    };
    let alike = || {
        known.iter().filter(|job| new.continues(&job.identity, intent) && !new.is_sibling_of(&job.identity))
    };
    // A statement that is one job unchanged is no edit of another.
    if alike().any(|job| new.is_same(&job.identity)) {
        return Ok(alike()
            .filter(|job| new.is_same(&job.identity))
            .filter(is_free)
            .min_by_key(|job| (!job.is_live, job.place)));
    }
    // It may as well be meant as an edit of an endless job that it is not free to replace.
    let may_be_edited =
        |job: &&Known| is_free(job) || !(new.is_bounded || job.identity.is_bounded || is_another(job));
    let Some(first_free) = alike().find(is_free) else { return Ok(None) };
    match alike().filter(may_be_edited).filter(|job| job.is_live || job.has_checkpoint).collect::<Vec<_>>()[..] {
        [] => Ok(Some(first_free)),
        [job] => Ok(Some(job).filter(is_free)),
        [one, other, ..] => Err(Error::invalid_query(format!("the statement could be an edit of job {} or of job {}", one.id, other.id)).help(
            "give it a `job.name` of its own. To go on from one of the two, stop that WITH SAVEPOINT, and SET 'execution.state-recovery.path' to the savepoint",
        )),
    }
}

fn replace_or_rename() -> String {
    format!(
        "to replace it, give --replace or SET '{}' = 'true'; to run both, give this one another `job.name`",
        REPLACE.key
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `name: sources > sinks`, with `_` for no name and a `.` at the end for a job that ends. The text is its fingerprint.
    fn identity(text: &str) -> Identity {
        let (name, tables) = text.split_once(':').unwrap();
        let (sources, sinks) = tables.split_once('>').unwrap();
        let set = |names: &str| names.chars().filter(char::is_ascii_lowercase).map(String::from).collect();
        Identity {
            name: (name != "_").then(|| name.to_owned()),
            sinks: set(sinks),
            sources: set(sources),
            origins: BTreeMap::new(),
            script_id: None,
            fingerprint: text.to_owned(),
            is_bounded: text.ends_with('.'),
        }
    }

    /// Each known job starts with `+` if it runs, `*` if it is also the session's own, and `-` otherwise. Its id is its place.
    fn placed(new: &str, known: &[&str], replaces: bool) -> String {
        let known = known.iter().zip(1..).map(|(text, place)| Known {
            id: format!("{place}"),
            identity: identity(&text[1..]),
            place,
            is_live: !text.starts_with('-'),
            has_checkpoint: true,
            is_own: text.starts_with('*'),
        });
        match place(&identity(new), &known.collect::<Vec<_>>(), Intent { replaces, ..Intent::default() }) {
            Ok(Placement::New { place }) => format!("new at {place}"),
            Ok(Placement::Continues { id }) => format!("continues {id}"),
            Err(error) => error.message().to_owned(),
        }
    }

    #[test]
    fn a_named_job_is_known_by_its_name_and_its_sinks() {
        assert_eq!(placed("x: b > t", &["-x: a > t"], false), "continues 1");
        assert_eq!(placed("x: a > t u", &["-x: a > t"], false), "continues 1");
        assert_eq!(placed("x: a > t", &["-x: a > t u"], false), "new at 2");
        assert_eq!(placed("y: a > t", &["-x: a > t"], false), "new at 1");
        assert_eq!(placed("x: a > u", &["+x: a > t"], true), "new at 1");
    }

    #[test]
    fn an_endless_job_that_runs_is_replaced_only_when_that_is_asked_for() {
        let refusal = "job `x` is running already, with the id 1";
        assert_eq!(placed("x: a > t", &["+x: a > t"], false), refusal);
        assert_eq!(placed("x: a b > t", &["*x: a > t"], true), "continues 1");
        assert_eq!(placed("x: a > t", &["+x: a > t u"], true), refusal);
        assert_eq!(placed("x: a > t", &["+x: a b > t u", "-x: a > t"], false), refusal);
        for replaces in [false, true] {
            let doubt = "the statement could be an edit of job 1 or of job 2";
            assert_eq!(placed("x: a c > t", &["+x: a b > t", "-x: a > t"], replaces), doubt);
        }
    }

    #[test]
    fn jobs_that_end_run_beside_others_of_their_name() {
        assert_eq!(placed("x: > t.", &["+x: a > t"], true), "new at 2");
        assert_eq!(placed("x: a > t", &["+x: > t."], true), "new at 2");
        assert_eq!(placed("x: b > t.", &["*x: a > t."], true), "new at 2");
        assert_eq!(placed("x: b > t.", &["+x: a > t."], true), "continues 1");
    }

    #[test]
    fn an_unnamed_job_takes_over_neither_its_sibling_nor_another_backfill() {
        assert_eq!(placed("_: a > t", &["+_: a > t", "-_: a b > t"], false), "new at 3");
        assert_eq!(placed("_: a > t", &["*_: a > t", "-_: a b > t"], true), "continues 1");
        assert_eq!(placed("_: a b > t.", &["-_: a > t."], false), "new at 2");
        assert_eq!(placed("_: a b > t.", &["-_: a > t."], true), "continues 1");
        assert_eq!(placed("_: a > t.", &["-_: a > t."], false), "continues 1");
    }

    #[test]
    fn an_unnamed_job_is_also_known_by_what_it_reads() {
        assert_eq!(placed("_: a > t", &["+_: a > t"], false), "new at 2");
        assert_eq!(placed("_: a b > t", &["-_: a > t"], false), "continues 1");
        assert_eq!(placed("_: b > t u", &["-_: a > t"], false), "new at 2");
        assert_eq!(placed("_: a > t.", &["-_: a > t"], false), "new at 2");
        assert_eq!(placed("_: a b > t", &["-_: a > t", "-_: a b > t"], false), "continues 2");
        assert_eq!(
            placed("_: a c > t", &["-_: a > t", "-_: a b > t"], false),
            "the statement could be an edit of job 1 or of job 2"
        );
    }
}
