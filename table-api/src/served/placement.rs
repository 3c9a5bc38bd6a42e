//! Which of a server's jobs an `INSERT` is, if it is not a new one.
//!
//! As in a script, a job is known by its name and its sinks, of which it may gain more. The unnamed jobs of a whole team may share
//! a sink, so one of those must also read a table that it has read before.

use std::collections::BTreeSet;

use tamias_runtime::{Error, Result};

use super::record::JobRecord;
use crate::options::REPLACE;

/// A job that has not finished, as far as it matters here.
pub(super) struct Known {
    pub(super) id: String,
    pub(super) identity: Identity,
    pub(super) place: usize,
    pub(super) is_live: bool,
    /// Whether the session that is submitting has also submitted this one.
    pub(super) is_own: bool,
}

/// What tells jobs apart.
pub(super) struct Identity {
    name: Option<String>,
    sinks: BTreeSet<String>,
    sources: BTreeSet<String>,
    fingerprint: String,
    is_bounded: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// It is a new job, with this place among those whose checkpoints it could be taken to continue.
    New { place: usize },
    /// It is the job with this id, which is to be stopped first if it runs.
    Continues { id: String },
}

impl Identity {
    pub(super) fn of(record: &JobRecord) -> Self {
        Self {
            name: record.key.name.clone(),
            sinks: record.key.sinks.clone(),
            sources: record.definition.sources(),
            fingerprint: record.fingerprint.clone(),
            is_bounded: record.is_bounded,
        }
    }

    fn continues(&self, earlier: &Self) -> bool {
        let is_alike = self.is_bounded == earlier.is_bounded && !self.sources.is_disjoint(&earlier.sources);
        self.name == earlier.name
            && self.sinks.is_superset(&earlier.sinks)
            && (self.name.is_some() || is_alike)
    }
}

/// If it `replaces`, `new` may take the place of a job that runs.
pub(super) fn place(new: &Identity, known: &[Known], replaces: bool) -> Result<Placement> {
    // A session may well insert into one table twice under one name, if either job ends by itself.
    let is_replaced = |job: &Known| {
        replaces
            && job.identity.is_bounded == new.is_bounded
            && !(job.is_own && (new.is_bounded || new.name.is_none()))
    };
    let candidates: Vec<&Known> = known
        .iter()
        .filter(|job| new.continues(&job.identity) && (!job.is_live || is_replaced(job)))
        .collect();
    let same = candidates
        .iter()
        .filter(|job| job.identity.fingerprint == new.fingerprint)
        .min_by_key(|job| (!job.is_live, job.place));
    let continued = match (same, &candidates[..]) {
        (Some(job), _) | (None, [job]) => Some(job),
        (None, []) => None,
        (None, [one, other, ..]) => {
            return Err(Error::invalid_query(format!("the statement could be an edit of job {} or of job {}", one.id, other.id))
                .help("delete the one that it is not in the console; if it is a new job, give it a `job.name` of its own"));
        }
    };
    let is_rival = |job: &&Known| {
        let is_endless_too = !new.is_bounded && !job.identity.is_bounded;
        let shares_sink = !job.identity.sinks.is_disjoint(&new.sinks);
        let is_continued = continued.is_some_and(|continued| continued.id == job.id);
        job.is_live && !is_continued && is_endless_too && shares_sink && job.identity.name == new.name
    };
    if let Some((name, rival)) = new.name.as_ref().zip(known.iter().find(is_rival)) {
        return Err(already_running(name, rival, new));
    }
    if let Some(job) = continued {
        return Ok(Placement::Continues { id: job.id.clone() });
    }
    let is_nested =
        |other: &Identity| other.sinks.is_subset(&new.sinks) || other.sinks.is_superset(&new.sinks);
    let neighbours = known.iter().filter(|job| job.identity.name == new.name && is_nested(&job.identity));
    let taken: BTreeSet<usize> = neighbours.map(|job| job.place).collect();
    Ok(Placement::New { place: (1..).find(|place| !taken.contains(place)).unwrap_or(usize::MAX) })
}

fn already_running(name: &str, rival: &Known, new: &Identity) -> Error {
    let error = Error::invalid_query(format!("job `{name}` is running already, with the id {}", rival.id));
    match rival.identity.sinks.difference(&new.sinks).next() {
        Some(sink) => error.help(format!("without its INSERT into `{sink}` this is a new job, so STOP JOB '{}' first", rival.id)),
        None => error.help(format!(
            "to replace it, give --replace or SET '{}' = 'true'; to run both, give this one another `job.name`",
            REPLACE.key
        )),
    }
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
            is_own: text.starts_with('*'),
        });
        match place(&identity(new), &known.collect::<Vec<_>>(), replaces) {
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
        assert_eq!(placed("x: a > t", &["+x: a b > t", "-x: a > t"], false), refusal);
    }

    #[test]
    fn jobs_that_end_run_beside_others_of_their_name() {
        assert_eq!(placed("x: > t.", &["+x: a > t"], true), "new at 2");
        assert_eq!(placed("x: a > t", &["+x: > t."], true), "new at 2");
        assert_eq!(placed("x: b > t.", &["*x: a > t."], true), "new at 2");
        assert_eq!(placed("x: b > t.", &["+x: a > t."], true), "continues 1");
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
