//! The one file that holds all that a job spills.
//!
//! The file has no name and only its owner may read it, so the system frees it however the process ends. Being one
//! file, it takes one descriptor however many runs and partitions there are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::internal::job::in_units;
use tamias_runtime::{Error, ErrorKind, Result};

pub(super) struct Disk {
    folder: PathBuf,
    limit: Option<u64>,
    space: Mutex<Space>,
}

/// The file, which is created by the first write, and the gaps that dropped extents have left in it.
#[derive(Default)]
struct Space {
    file: Option<File>,
    end: u64,
    /// The length of each gap by its offset. No two gaps touch, and none touches the end.
    gaps: BTreeMap<u64, u64>,
    /// The same gaps, as their length and their offset.
    gaps_by_len: BTreeSet<(u64, u64)>,
}

/// Bytes on the disk. Dropping it frees their place.
pub(super) struct Extent {
    disk: Arc<Disk>,
    offset: u64,
    len: u64,
}

impl Disk {
    pub(super) fn new(folder: PathBuf, limit: Option<u64>) -> Arc<Self> {
        Arc::new(Self { folder, limit, space: Mutex::default() })
    }

    /// Writes `bytes`, which must not be empty.
    pub(super) fn write(self: &Arc<Self>, bytes: &[u8]) -> Result<Extent> {
        let len = bytes.len() as u64;
        let offset = self.allocate(len)?;
        let extent = Extent { disk: self.clone(), offset, len };
        self.at(offset, |file| file.write_all(bytes)).map_err(|cause| {
            Error::io(format!("cannot spill rows to `{}`", self.folder.display()), &cause)
                .help("make room there, or set `io.tmp.dirs` to another folder")
        })?;
        Ok(extent)
    }

    fn allocate(&self, len: u64) -> Result<u64> {
        let mut space = self.space.lock();
        if let Some(&(gap, offset)) = space.gaps_by_len.range((len, 0)..).next() {
            space.remove_gap(offset);
            if gap > len {
                space.add_gap(offset + len, gap - len);
            }
            return Ok(offset);
        }
        let offset = space.end;
        if let Some(limit) = self.limit
            && offset + len > limit
        {
            let message = format!(
                "the rows that the job has spilled to `{}` have outgrown `tamias.state.disk-limit`, which is {}",
                self.folder.display(),
                in_units(limit)
            );
            return Err(Error::new(ErrorKind::LimitExceeded, message)
                .help("raise it, or `tamias.state.memory-limit`"));
        }
        space.end += len;
        Ok(offset)
    }

    /// Has `act` read or write the file at `offset`.
    fn at(&self, offset: u64, act: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let mut space = self.space.lock();
        let file = match &mut space.file {
            Some(file) => file,
            missing => missing.insert(self.create_file()?),
        };
        file.seek(SeekFrom::Start(offset))?;
        act(file)
    }

    fn create_file(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let file = tempfile::tempfile_in(&self.folder)?;
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        Ok(file)
    }
}

impl Space {
    fn free(&mut self, mut start: u64, len: u64) {
        let mut end = start + len;
        end += self.remove_gap(end);
        if let Some((&before, &gap)) = self.gaps.range(..start).next_back()
            && before + gap == start
        {
            self.remove_gap(before);
            start = before;
        }
        if end < self.end {
            return self.add_gap(start, end - start);
        }
        self.end = start;
        if let Some(file) = &self.file {
            // A file that cannot be shortened only keeps its space until the job ends.
            let _ = file.set_len(start);
        }
    }

    fn add_gap(&mut self, offset: u64, len: u64) {
        self.gaps.insert(offset, len);
        self.gaps_by_len.insert((len, offset));
    }

    /// Removes the gap at `offset` and returns its length, which is zero if there is none.
    fn remove_gap(&mut self, offset: u64) -> u64 {
        let len = self.gaps.remove(&offset).unwrap_or(0);
        self.gaps_by_len.remove(&(len, offset));
        len
    }
}

impl Extent {
    pub(super) fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len as usize];
        self.disk.at(self.offset, |file| file.read_exact(&mut bytes)).map_err(|cause| {
            Error::io(
                format!("cannot read the rows that were spilled to `{}`", self.disk.folder.display()),
                &cause,
            )
        })?;
        Ok(bytes)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.disk.space.lock().free(self.offset, self.len);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn metadata(disk: &Disk) -> fs::Metadata {
        disk.space.lock().file.as_ref().unwrap().metadata().unwrap()
    }

    #[test]
    fn freed_space_is_used_again_and_given_back() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(folder.path().to_owned(), Some(10_000));
        let mut random = StdRng::seed_from_u64(1);
        let mut live = Vec::new();
        for step in 0..2000 {
            let bytes = vec![step as u8; random.random_range(1..200)];
            live.push((disk.write(&bytes).unwrap(), bytes));
            if live.len() > 30 {
                let (extent, bytes) = live.swap_remove(random.random_range(0..live.len()));
                assert_eq!(extent.read().unwrap(), bytes);
            }
        }
        live.clear();
        assert_eq!(metadata(&disk).len(), 0);
    }

    #[test]
    #[cfg(unix)]
    fn the_file_is_private_and_has_no_name() {
        use std::os::unix::fs::MetadataExt;
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(folder.path().join("new"), None);
        let _extent = disk.write(b"secret").unwrap();
        assert_eq!(metadata(&disk).mode() & 0o777, 0o600);
        assert_eq!(metadata(&disk).nlink(), 0);
    }

    #[test]
    fn a_limit_fails_a_write_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(folder.path().to_owned(), Some(10));
        let _extent = disk.write(&[0; 10]).unwrap();
        let error = disk.write(&[0]).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        assert!(error.message().contains("`tamias.state.disk-limit`"), "{error}");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_full_disk_fails_a_write_with_the_cause() {
        let disk = Disk::new("scratch".into(), None);
        disk.space.lock().file = Some(File::options().write(true).open("/dev/full").unwrap());
        let error = disk.write(&[0]).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert!(error.message().contains("`scratch`: No space left on device"), "{error}");
    }
}
