//! A server's data folder. `docs/server.md` has its layout.
//!
//! Each file is replaced at one stroke, and only its owner can read it, as options may hold passwords.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind as IoErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tamias_runtime::internal::storage::durable;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, ErrorKind, Result};

use crate::options::client::TOKEN;

/// The version of the layout, and of the JSON files in it.
const FORMAT: u32 = 1;

/// The folder is this process's for as long as this lives.
pub(super) struct DataFolder {
    path: PathBuf,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
}

impl DataFolder {
    /// Makes the folder if it is new, and locks it.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|cause| cannot("find", path, &cause))?;
        if path.to_str().is_none() {
            return Err(Error::invalid_option(format!("the path `{}` is not UTF-8", path.display())));
        }
        durable::create_folder(&path)?;
        let folder = Self { _lock: lock(&path)?, path };
        let manifest = folder.path.join("server.json");
        match read_json(&manifest)? {
            Some(Manifest { format: FORMAT }) => {}
            Some(Manifest { format }) => {
                return Err(Error::unsupported(format!(
                    "the folder `{}`, whose format is version {format}",
                    folder.path.display()
                ))
                .help(format!(
                    "this release reads version {FORMAT}; use the one that wrote it, or a later one"
                )));
            }
            None => write_json(&manifest, &Manifest { format: FORMAT })?,
        }
        durable::create_folder(&folder.path.join("jobs"))?;
        Ok(folder)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn checkpoints(&self) -> PathBuf {
        self.path.join("checkpoints")
    }

    pub(super) fn savepoints(&self) -> PathBuf {
        self.path.join("savepoints")
    }

    pub(super) fn catalogs_file(&self) -> PathBuf {
        self.path.join("catalogs.json")
    }

    pub(super) fn job_file(&self, id: &str) -> PathBuf {
        self.path.join("jobs").join(format!("{id}.json"))
    }

    /// The ids of the jobs that have a file.
    pub(super) fn job_ids(&self) -> Result<Vec<String>> {
        let folder = self.path.join("jobs");
        let entries = fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let id_of = |entry: &fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_suffix(".json")?.to_owned();
            (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
        };
        Ok(entries.map_err(|cause| cannot("list", &folder, &cause))?.iter().filter_map(id_of).collect())
    }

    /// The token in the folder, which is made if there is none.
    pub(super) fn token(&self) -> Result<String> {
        let path = self.path.join("token");
        let token = match read(&path)? {
            Some(bytes) => String::from_utf8_lossy(bytes.trim_ascii()).into_owned(),
            None => {
                let token = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat();
                write(&path, format!("{token}\n").as_bytes())?;
                token
            }
        };
        tracing::info!("clients need the token in `{}`", path.display());
        let checked = Options::from_iter([(TOKEN.key, token)]).get(&TOKEN);
        checked.map_err(|error| {
            error.context(format!("in `{}`", path.display())).help("delete the file, and a new one is made")
        })
    }
}

/// The content of a file, unless it is not there.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let damaged = |cause| {
        Error::bad_data(format!("`{}` is damaged: {cause}", path.display())).help("put it back from a copy")
    };
    read(path)?.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
}

pub(super) fn write_json(path: &Path, content: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec_pretty(content).map_err(|cause| Error::internal(cause.to_string()))?)
}

pub(super) fn remove(path: &Path) -> Result<()> {
    durable::remove(path)?;
    path.parent().map_or(Ok(()), durable::sync)
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == IoErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(|cause| cannot("read", path, &cause)),
    }
}

/// Only one thread at a time may write to a path.
fn write(path: &Path, content: &[u8]) -> Result<()> {
    let staged = path.with_added_extension("next");
    create_private(&staged).map_err(|cause| cannot("write", &staged, &cause))?;
    durable::write(&staged, content)?;
    durable::rename(&staged, path)?;
    path.parent().map_or(Ok(()), durable::sync)
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// The system releases the lock when the process ends, however that happens.
fn lock(folder: &Path) -> Result<File> {
    let path = folder.join("server.lock");
    let file = create_private(&path).map_err(|cause| cannot("lock", &path, &cause))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(Error::new(ErrorKind::Io, format!("another server is using `{}`", folder.display()))
                .help("stop it first, or give this one another folder"))
        }
        Err(TryLockError::Error(cause)) => Err(cannot("lock", &path, &cause)),
    }
}

fn cannot(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot {action} `{}`", path.display()), cause)
}
