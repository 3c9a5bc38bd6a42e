//! The lease that keeps a second process out of a job's folder, in a store that has no locks.
//!
//! An object beside the folder names its holder, who shows that it is alive by rewriting another. A process that finds a
//! lease watches for that, and is refused if it sees it. Otherwise it takes the lease over.
//!
//! The holder may only have been paused, so safety does not rest on time. Whoever takes over first takes the number of the next
//! checkpoint too, by a [fence](super::JobFolder::settle). And a holder [checks](Lease::check) its lease after it has put a
//! checkpoint, before its sinks commit or anything is deleted.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::metadata;
use crate::connector::CancelToken;
use crate::error::ErrorExt;
use crate::storage::{Location, unreadable};
use crate::{Error, ErrorKind, Result};

/// How often a holder shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// For how long it must have failed to, before its lease is taken over.
const PATIENCE: Duration = Duration::from_secs(7);
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Lease {
    claim: Arc<Claim>,
    released: CancelToken,
    /// Disconnects once the thread of the heartbeat has given the lease up.
    is_given_up: Receiver<()>,
}

/// What a lease shares with the thread of its heartbeat.
#[derive(Debug)]
struct Claim {
    folder: Location,
    holder: Holder,
    is_lost: AtomicBool,
    /// Whether a put of a checkpoint, by an earlier holder or by this one, may still be on its way.
    needs_fence: AtomicBool,
}

/// The content of the lease's object.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Holder {
    id: String,
    /// The host's name, and what tells its processes from those of a container or another machine of that name.
    host: String,
    process_space: Option<String>,
    process: u32,
}

impl Lease {
    /// Takes the lease of `folder`, or returns `None` if a live process has it.
    pub(super) fn take(folder: &Location) -> Result<Option<Self>> {
        let claim = Arc::new(Claim {
            folder: folder.clone(),
            holder: Holder::new(),
            is_lost: false.into(),
            needs_fence: false.into(),
        });
        let content = metadata::encode(&claim.holder)?;
        let earlier = claim.current_holder()?;
        match &earlier {
            None => _ = claim.object().put_if_absent(&content)?,
            Some(earlier) if earlier.has_ended(&claim.holder) || !claim.shows_life()? => {
                claim.object().put(content.as_slice())?;
            }
            Some(_) => return Ok(None),
        }
        if claim.current_holder()?.as_ref() != Some(&claim.holder) {
            return Ok(None);
        }
        if claim.object().put_if_absent(&content)? {
            claim.object().delete()?;
            let message = format!(
                "the store of `{folder}` ignores conditional puts, so it could not keep two processes from running the job"
            );
            return Err(Error::new(ErrorKind::Checkpoint, message)
                .help("keep checkpoints on a store that honours `If-None-Match`, or on a disk; savepoints may go to this one"));
        }
        claim.needs_fence.store(earlier.is_some(), Ordering::SeqCst);
        let (is_held, is_given_up) = bounded(0);
        let lease = Self { claim: claim.clone(), released: CancelToken::default(), is_given_up };
        let released = lease.released.clone();
        let hold = move || {
            claim.beat_until(&released);
            claim.give_up();
            drop(is_held);
        };
        let heartbeat = thread::Builder::new().name("tamias-lease".to_owned()).spawn(hold);
        heartbeat.map(|_| Some(lease)).map_err(Error::no_thread)
    }

    pub(super) fn needs_fence(&self) -> bool {
        self.claim.needs_fence.load(Ordering::SeqCst)
    }

    pub(super) fn set_needs_fence(&self, needs_fence: bool) {
        self.claim.needs_fence.store(needs_fence, Ordering::SeqCst);
    }

    /// Asks the store, and fails if the lease is no longer this process's.
    pub(super) fn check(&self) -> Result<()> {
        self.claim.check()
    }

    /// As [`check`](Self::check), by what the last heartbeat has found.
    pub(super) fn check_last_heartbeat(&self) -> Result<()> {
        self.claim.check_not_lost()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.released.cancel();
        _ = self.is_given_up.recv_timeout(PATIENCE);
    }
}

impl Claim {
    fn object(&self) -> Location {
        self.folder.with_path(self.folder.path().with_extension("lock"))
    }

    fn sign_of_life(&self) -> Location {
        self.folder.with_path(self.folder.path().with_extension("alive"))
    }

    fn current_holder(&self) -> Result<Option<Holder>> {
        let object = self.object();
        read_if_there(&object)?.map(|bytes| metadata::decode(&object, &bytes)).transpose()
    }

    /// Whether the holder's heartbeat is seen within [`PATIENCE`].
    fn shows_life(&self) -> Result<bool> {
        let first = read_if_there(&self.sign_of_life())?;
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            thread::sleep(WATCH_INTERVAL);
            if read_if_there(&self.sign_of_life())?.is_some_and(|sign| Some(&sign) != first.as_ref()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A beat that fails is left out. The job's checkpoints report an outage.
    fn beat_until(&self, released: &CancelToken) {
        while released.sleep(HEARTBEAT).is_ok() && self.check_not_lost().is_ok() {
            _ = self
                .check()
                .and_then(|()| self.sign_of_life().put(uuid::Uuid::new_v4().to_string().as_bytes()));
        }
    }

    /// Deletes the lease, unless it has to stay and tell the next process to put the fence.
    fn give_up(&self) {
        if !self.needs_fence.load(Ordering::SeqCst) && self.check().is_ok() {
            _ = self
                .folder
                .storage()
                .delete(&[self.sign_of_life(), self.object()].map(|it| it.path().to_owned()));
        }
    }

    fn check(&self) -> Result<()> {
        if self.current_holder()?.as_ref() != Some(&self.holder) {
            self.is_lost.store(true, Ordering::SeqCst);
        }
        self.check_not_lost()
    }

    fn check_not_lost(&self) -> Result<()> {
        if !self.is_lost.load(Ordering::SeqCst) {
            return Ok(());
        }
        let message =
            format!("this process is fenced out of `{}`: another has taken the job over", self.folder);
        Err(Error::new(ErrorKind::Checkpoint, message).help(format!(
            "this one showed no sign of life for {PATIENCE:?}, or `{}` was deleted; if no other is running, run it again",
            self.object()
        )))
    }
}

impl Holder {
    fn new() -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let namespace = std::fs::read_link("/proc/self/ns/pid").ok();
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            host: System::host_name().unwrap_or_default(),
            process_space: boot
                .zip(namespace)
                .map(|(boot, namespace)| format!("{} {}", boot.trim(), namespace.display())),
            process: std::process::id(),
        }
    }

    /// Whether the process of `observer` can see that this one's has ended, which spares it the wait.
    fn has_ended(&self, observer: &Self) -> bool {
        if (&self.host, &self.process_space) != (&observer.host, &observer.process_space) {
            return false;
        }
        let Ok(mut system) = System::new() else { return false };
        let process = Pid::from_u32(self.process);
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[process]),
            false,
            ProcessRefreshKind::nothing(),
        );
        system.process(process).is_none_or(|process| process.status() == ProcessStatus::Zombie)
    }
}

fn read_if_there(object: &Location) -> Result<Option<Vec<u8>>> {
    match object.read() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|cause| unreadable(object, &cause)),
    }
}
