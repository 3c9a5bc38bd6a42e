//! The operations of a [`Storage`] on one bucket.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{GetRange, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::storage::{Info, Object, ObjectStorage, Storage};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::object::OpenObject;
use super::requests::Requests;
use super::{bucket_and_key, faults};

/// An object beyond this size is put in parts. S3 takes 10,000 of at least 5 MiB.
const PART_SIZE: usize = 8 << 20;
/// After each so many parts, their size doubles.
const PARTS_PER_SIZE: usize = 2000;
const PARTS_IN_FLIGHT: usize = 2;
/// So much of an object's start is read by the request that opens it.
const OPENING_START: u64 = 1 << 20;
/// So much of its end is, if it is opened from there.
const OPENING_END: u64 = 64 << 10;

/// Its paths are URIs, such as `s3://bucket/folder/object`.
pub(super) struct Bucket {
    name: String,
    pub(super) requests: Arc<Requests>,
}

impl Bucket {
    /// With `cancel`, it is that of a job, as [`locate_for_job`](super::locate_for_job) describes.
    pub(super) fn new(name: &str, options: &Options, cancel: Option<&CancelToken>) -> Result<Self> {
        Ok(Self { name: name.to_owned(), requests: Arc::new(Requests::new(name, options, cancel)?) })
    }

    /// Makes a request about the object or the folder at `path`.
    pub(super) fn ask<T, F>(&self, path: &Path, request: impl Fn(AmazonS3, Key) -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let key = key_of(path)?;
        self.requests.ask(|store| request(store, key.clone()))
    }

    fn path_of(&self, key: &Key) -> PathBuf {
        format!("s3://{}/{key}", self.name).into()
    }

    fn upload(&self, path: &Path, content: &mut dyn Read) -> io::Result<()> {
        let first = next_part(content, 0)?;
        if first.len() < PART_SIZE {
            let content = Bytes::from(first);
            return self.ask(path, |store, key| {
                let content = content.clone();
                async move { store.put(&key, content.into()).await.map(drop) }
            });
        }
        let mut upload = self.ask(path, |store, key| async move { store.put_multipart(&key).await })?;
        match self.upload_parts(upload.as_mut(), first, content) {
            Ok(()) => {
                self.requests.wait(self.requests.start(async move { upload.complete().await.map(drop) }))
            }
            Err(error) => {
                _ = self.requests.wait(self.requests.start(async move { upload.abort().await }));
                Err(error)
            }
        }
    }

    fn upload_parts(
        &self,
        upload: &mut dyn MultipartUpload,
        first: Vec<u8>,
        rest: &mut dyn Read,
    ) -> io::Result<()> {
        let mut requests = VecDeque::from([self.requests.start(upload.put_part(first.into()))]);
        for number in 1.. {
            let part = next_part(rest, number)?;
            if part.is_empty() {
                break;
            }
            if requests.len() == PARTS_IN_FLIGHT {
                requests.pop_front().map_or(Ok(()), |oldest| self.requests.wait(oldest))?;
            }
            requests.push_back(self.requests.start(upload.put_part(part.into())));
        }
        requests.into_iter().try_for_each(|request| self.requests.wait(request))
    }

    fn delete_all(&self, paths: &[PathBuf]) -> io::Result<()> {
        let keys = keys_of(paths)?;
        let within = self.requests.ask(|store| {
            let list = move |key: Key| {
                store.list(Some(&key)).map_ok(|object| object.location).try_collect::<Vec<_>>()
            };
            futures::stream::iter(keys.clone()).map(list).buffered(16).try_concat()
        })?;
        // Some stores hide a folder's objects once they have been told to delete its own name.
        self.delete_keys(&within).and_then(|()| self.delete_keys(&keys))
    }

    fn delete_keys(&self, keys: &[Key]) -> io::Result<()> {
        let delete = |store: AmazonS3| {
            let keys = futures::stream::iter(keys.to_owned()).map(Ok);
            store.delete_stream(keys.boxed()).try_collect::<Vec<_>>()
        };
        if keys.is_empty() { Ok(()) } else { self.requests.ask(delete).map(drop) }
    }

    fn open(&self, path: &Path, first: &GetRange) -> io::Result<Arc<dyn Object>> {
        Ok(Arc::new(OpenObject::new(self.requests.clone(), &key_of(path)?, first)?))
    }
}

impl Storage for Bucket {
    fn put(&self, path: &Path, content: &mut dyn Read) -> Result<()> {
        self.upload(path, content).map_err(|cause| cannot("write", path, &cause))
    }

    fn put_if_absent(&self, path: &Path, content: &[u8]) -> Result<bool> {
        let content = Bytes::copy_from_slice(content);
        let put = |store: AmazonS3, key, content: Bytes| async move {
            let attempt = || store.put_opts(&key, content.clone().into(), PutMode::Create.into());
            let outcome = match attempt().await {
                // The client does not repeat this one, since the second attempt may meet the object of the first.
                Err(error) if faults::was_interrupted(&error) => attempt().await,
                outcome => outcome,
            };
            match outcome {
                // The client says the same of a conflict with a put that is still under way, but has no failed condition as its cause.
                Err(object_store::Error::AlreadyExists { source, .. })
                    if source.is::<object_store::Error>() =>
                {
                    Ok(false)
                }
                outcome => outcome.map(|_| true),
            }
        };
        self.ask(path, |store, key| put(store, key, content.clone()))
            .map_err(|cause| cannot("make a conditional put of", path, &cause))
    }

    fn get(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        self.open(path, &GetRange::Bounded(0..OPENING_START))
    }

    fn get_from_end(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        self.open(path, &GetRange::Suffix(OPENING_END))
    }

    fn info(&self, path: &Path) -> io::Result<Info> {
        let describe = |store: AmazonS3, key| async move {
            if key != Key::ROOT {
                match store.head(&key).await {
                    Err(object_store::Error::NotFound { .. }) => {}
                    // The refusal of a HEAD has no body. That of a listing says what is wrong.
                    Err(refusal) if !faults::may_pass(&refusal) => {
                        return store.list(Some(&key)).try_next().await.and(Err(refusal));
                    }
                    object => return object.map(|object| Some(info_of(&object))),
                }
            }
            let first = store.list(Some(&key)).try_next().await?;
            Ok(first.map(|object| Info { is_folder: true, size: 0, ..info_of(&object) }))
        };
        self.ask(path, describe)?.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let listing =
            self.ask(folder, |store, key| async move { store.list_with_delimiter(Some(&key)).await })?;
        let keys =
            listing.common_prefixes.iter().chain(listing.objects.iter().map(|object| &object.location));
        // A console makes a folder as an empty object of its name.
        Ok(keys.map(|key| self.path_of(key)).filter(|path| path != folder).collect())
    }

    fn delete(&self, paths: &[PathBuf]) -> Result<()> {
        let Some(first) = paths.first() else { return Ok(()) };
        self.delete_all(paths).map_err(|cause| cannot("remove", first, &cause))
    }

    fn delete_objects(&self, paths: &[PathBuf]) -> Result<()> {
        let Some(first) = paths.first() else { return Ok(()) };
        keys_of(paths)
            .and_then(|keys| self.delete_keys(&keys))
            .map_err(|cause| cannot("remove", first, &cause))
    }

    fn as_object_storage(&self) -> Option<&dyn ObjectStorage> {
        Some(self)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bucket").field(&self.name).finish()
    }
}

fn keys_of(paths: &[PathBuf]) -> io::Result<Vec<Key>> {
    paths.iter().map(|path| key_of(path)).collect()
}

pub(super) fn key_of(path: &Path) -> io::Result<Key> {
    let (_, key) = path.to_str().and_then(bucket_and_key).ok_or(io::ErrorKind::InvalidFilename)?;
    Key::parse(super::parts_of(key).join("/"))
        .map_err(|cause| io::Error::new(io::ErrorKind::InvalidFilename, cause))
}

fn next_part(content: &mut dyn Read, number: usize) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    content.take((PART_SIZE as u64) << (number / PARTS_PER_SIZE)).read_to_end(&mut part)?;
    part.shrink_to_fit();
    Ok(part)
}

pub(super) fn info_of(object: &ObjectMeta) -> Info {
    Info {
        is_folder: false,
        is_stream: false,
        size: object.size,
        modified: object.last_modified.timestamp_millis(),
    }
}

fn cannot(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot {action} `{}`", path.display()), cause)
}
