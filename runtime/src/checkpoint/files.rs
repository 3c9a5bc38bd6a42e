//! Putting the files of states into the folder of a checkpoint or a savepoint, and opening them from there.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::thread;

use itertools::Itertools;

use super::metadata::{Checkpoint, SavedRun, SavedState};
use crate::connector::cancelled;
use crate::error::ErrorExt;
use crate::error::catching_panics;
use crate::state::files::{Home, RecordId, RunRef, SMALL_FILE, StateFile, Workspace};
use crate::state::{StateContext, StateSnapshot};
use crate::storage::{Location, durable};
use crate::{Error, Result};

/// Up to this many small files share an object, since each object costs a sync or a request.
const FILES_PER_BUNDLE: usize = 256;

/// How many files are opened at once. Each may have to be downloaded.
const FILES_AT_ONCE: usize = 8;

/// Up to this many bytes of a checkpoint are verified before its job starts. The rest is verified as it is read.
const VERIFIED_BYTES: u64 = 256 << 20;

/// The object and the offset at which each file has been put, by the file's address.
pub(super) struct Places {
    places: HashMap<*const StateFile, (String, u64)>,
    /// The bytes that were not there before.
    pub(super) written_bytes: u64,
}

/// A folder that files are put into.
pub(super) struct Target<'a> {
    pub(super) folder: &'a Location,
    /// Whether it is the folder of the job's own checkpoints, in which a file stays for later ones.
    pub(super) is_own: bool,
    pub(super) workspace: &'a Workspace,
    /// Gets the name of each object before that is made.
    pub(super) names: &'a mut Vec<String>,
}

impl Target<'_> {
    /// Makes sure that all files of `snapshots` are in the folder, and will outlast a power cut.
    pub(super) fn put<'s>(&mut self, snapshots: impl Iterator<Item = &'s StateSnapshot>) -> Result<Places> {
        let mut places = Places { places: HashMap::new(), written_bytes: 0 };
        let files = snapshots.flat_map(|snapshot| snapshot.tables.values().flatten()).map(|run| &run.file);
        let mut small = Vec::new();
        let mut synced = Vec::new();
        for file in files.unique_by(|file| Arc::as_ptr(file)) {
            let home = if self.is_own { file.home.lock().clone() } else { Home::Elsewhere };
            match home {
                Home::Stored { name, offset } => {
                    self.check_is_there(&name)?;
                    places.places.insert(Arc::as_ptr(file), (name, offset));
                }
                Home::Unsynced { path, is_read } => {
                    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                    // After a failure, a second sync may report success for bytes that were lost. So the file is then copied.
                    self.names.push(name.clone());
                    *file.home.lock() = Home::Elsewhere;
                    durable::sync(&path)?;
                    if !is_read {
                        durable::uncache(&path);
                    }
                    synced.push((file, name));
                }
                Home::Elsewhere if file.info.len <= SMALL_FILE as u64 => small.push(file),
                Home::Elsewhere => self.put_object(&[file], &mut places)?,
            }
        }
        if !synced.is_empty() {
            durable::sync(self.folder.path())?;
        }
        synced.into_iter().for_each(|(file, name)| self.note(file, name, 0, &mut places));
        small.chunks(FILES_PER_BUNDLE).try_for_each(|files| self.put_object(files, &mut places))?;
        Ok(places)
    }

    /// Puts `files` end to end into one new object.
    fn put_object(&mut self, files: &[&Arc<StateFile>], places: &mut Places) -> Result<()> {
        self.workspace.cancel.check()?;
        let name = self.workspace.new_name();
        self.names.push(name.clone());
        let no_bytes: Box<dyn Read> = Box::new(std::io::empty());
        self.folder
            .join(&name)
            .put(files.iter().rev().fold(no_bytes, |rest, file| Box::new(file.reader().chain(rest))))?;
        let mut offset = 0;
        for file in files {
            self.note(file, name.clone(), offset, places);
            offset += file.info.len;
        }
        Ok(())
    }

    fn note(&self, file: &Arc<StateFile>, name: String, offset: u64, places: &mut Places) {
        if self.is_own {
            *file.home.lock() = Home::Stored { name: name.clone(), offset };
        }
        places.written_bytes += file.info.len;
        places.places.insert(Arc::as_ptr(file), (name, offset));
    }

    /// A checkpoint must not name a file that someone has deleted. Only on a local disk is asking cheap enough.
    fn check_is_there(&self, name: &str) -> Result<()> {
        let location = self.folder.join(name);
        match self.folder.storage().is_local().then(|| location.info()) {
            Some(Err(cause)) => Err(Error::io(format_args!("cannot keep `{location}`"), &cause)),
            _ => Ok(()),
        }
    }
}

impl Places {
    /// A snapshot whose files have been put, as the metadata has it.
    pub(super) fn describe(&self, snapshot: &StateSnapshot) -> Result<SavedState> {
        let run = |run: &RunRef| {
            let (file, offset) = self.places.get(&Arc::as_ptr(&run.file)).cloned()?;
            let RunRef { written_for, range, .. } = *run;
            Some(SavedRun {
                file,
                offset,
                info: run.file.info.clone(),
                written_for,
                range,
                start: run.start.position,
            })
        };
        let table = |(name, runs): (&String, &Vec<RunRef>)| {
            Some((name.clone(), runs.iter().map(run).collect::<Option<_>>()?))
        };
        let tables = snapshot.tables.iter().map(table).collect::<Option<_>>();
        let tables =
            tables.ok_or_else(|| Error::internal("a checkpoint names a file that it has not put"))?;
        Ok(SavedState { layout: snapshot.layout.clone(), time: snapshot.time, keys: snapshot.keys, tables })
    }
}

/// Opens the files of one checkpoint, each once.
pub(super) struct Opener<'a> {
    checkpoint: &'a Checkpoint,
    /// Whether the checkpoint is one of the job's own, so that later ones can name its files too.
    is_own: bool,
    context: &'a StateContext,
    files: HashMap<(&'a str, u64), Arc<StateFile>>,
    verified_bytes: u64,
}

impl<'a> Opener<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, is_own: bool, context: &'a StateContext) -> Self {
        Self { checkpoint, is_own, context, files: HashMap::new(), verified_bytes: 0 }
    }

    pub(super) fn open(&mut self, saved: &'a SavedState) -> Result<StateSnapshot> {
        let runs = saved.tables.values().flatten().unique_by(|run| run.place());
        let new = runs.filter(|run| !self.files.contains_key(&run.place())).collect_vec();
        for runs in new.chunks(FILES_AT_ONCE) {
            self.open_together(runs)?;
        }
        let run = |run: &SavedRun| RunRef {
            file: self.files[&run.place()].clone(),
            written_for: run.written_for,
            range: run.range,
            start: RecordId::head(run.start, &[]).into(),
        };
        let tables =
            saved.tables.iter().map(|(name, runs)| (name.clone(), runs.iter().map(run).collect())).collect();
        Ok(StateSnapshot { layout: saved.layout.clone(), time: saved.time, keys: saved.keys, tables })
    }

    fn open_together(&mut self, runs: &[&'a SavedRun]) -> Result<()> {
        let mut is_verified = |run: &SavedRun| {
            let fits = self.verified_bytes + run.info.len <= VERIFIED_BYTES;
            self.verified_bytes += if fits { run.info.len } else { 0 };
            fits
        };
        let runs = runs.iter().map(|&run| (run, is_verified(run))).collect_vec();
        let opener = &*self;
        let files = on_threads(&runs, |&(run, is_verified)| {
            let file = opener.open_file(run)?;
            if is_verified {
                file.verify()?;
            }
            Ok((run.place(), Arc::new(file)))
        })?;
        self.files.extend(files);
        Ok(())
    }

    fn open_file(&self, run: &SavedRun) -> Result<StateFile> {
        let home = match self.is_own {
            true => Home::Stored { name: run.file.clone(), offset: run.offset },
            false => Home::Elsewhere,
        };
        let location = self.checkpoint.location_of(&run.file);
        StateFile::open(&location, run.offset, run.info.clone(), home, &self.context.workspace)
    }
}

/// Does the `work` for each of `items` on a thread of its own.
pub(super) fn on_threads<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let spawn = |item| thread::Builder::new().spawn_scoped(scope, || catching_panics(|| work(item)));
        let threads: Vec<_> = items.into_iter().map(spawn).try_collect().map_err(Error::no_thread)?;
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(cancelled()))).collect()
    })
}
