//! The file operations on which a commit protocol rests. Each has taken effect, and where it says so will outlast a
//! power cut, when it returns.
//!
//! A debug build can be told to fail at any one of them: `TAMIAS_FAULT=error:7` makes the seventh report a full disk,
//! and `TAMIAS_FAULT=kill:7` ends the process there.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use crate::{Error, Result};

const COPY_BUFFER_SIZE: usize = 256 << 10;

/// Makes a folder and those above it, for good.
pub fn create_folder(path: &Path) -> Result<()> {
    let missing = path.ancestors().take_while(|above| !above.exists()).count();
    step("create", path, || fs::create_dir_all(path))?;
    path.ancestors().skip(1).take(missing).try_for_each(sync)
}

/// Makes a file with this content, for good once its folder is synced.
pub fn write(path: &Path, mut content: &[u8]) -> Result<()> {
    write_from(path, &mut content)
}

/// As [`write()`], for content that need not fit into memory.
pub(super) fn write_from(path: &Path, content: &mut dyn Read) -> Result<()> {
    step("write", path, || {
        let mut file = BufWriter::with_capacity(COPY_BUFFER_SIZE, File::create(path)?);
        io::copy(content, &mut file)?;
        file.into_inner()?.sync_all()
    })
}

/// Writes `content` at the end of `file`, which is at `path`.
pub fn append(file: &mut File, path: &Path, content: &[u8]) -> Result<()> {
    step("write", path, || file.write_all(content))
}

/// Makes a file's content, or the names in a folder, last.
pub fn sync(path: &Path) -> Result<()> {
    if !cfg!(unix) && path.is_dir() {
        return Ok(());
    }
    step("sync", path, || File::options().read(true).write(!cfg!(unix)).open(path)?.sync_all())
}

/// Lets the system use the memory in which it caches a synced file for something else. The next file then needs no fresh pages.
pub(crate) fn uncache(#[cfg_attr(not(target_os = "linux"), allow(unused_variables))] path: &Path) {
    #[cfg(target_os = "linux")]
    if let Ok(file) = File::open(path) {
        _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

/// Renames a file or a folder at one stroke.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    step("publish", to, || fs::rename(from, to))
}

/// Gives a file a second name unless that is taken, and returns whether it did.
pub(super) fn link_if_absent(from: &Path, to: &Path) -> Result<bool> {
    step("publish", to, || match fs::hard_link(from, to) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        linked => linked.map(|()| true),
    })
}

/// Removes a file, or a folder with all that is in it, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    step("remove", path, || {
        let is_folder = path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
        let removed = if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        removed.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
    })
}

fn step<T>(action: &str, path: &Path, run: impl FnOnce() -> io::Result<T>) -> Result<T> {
    let outcome = injected_fault().and_then(|()| run());
    outcome.map_err(|cause| Error::io(format_args!("cannot {action} `{}`", path.display()), &cause))
}

#[cfg(not(debug_assertions))]
fn injected_fault() -> io::Result<()> {
    Ok(())
}

#[cfg(debug_assertions)]
fn injected_fault() -> io::Result<()> {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static STEPS: AtomicU64 = AtomicU64::new(0);
    static FAULT: LazyLock<Option<(bool, u64)>> = LazyLock::new(|| {
        let text = std::env::var("TAMIAS_FAULT").ok()?;
        let (kind, step) = text.split_once(':')?;
        Some((kind == "kill", step.parse().ok()?))
    });
    match FAULT.filter(|(_, step)| STEPS.fetch_add(1, Ordering::SeqCst) + 1 == *step) {
        Some((true, _)) => std::process::exit(137),
        Some((false, _)) => Err(io::ErrorKind::StorageFull.into()),
        None => Ok(()),
    }
}
