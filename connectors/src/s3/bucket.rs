//! The operations of a [`Storage`] on one bucket. Each hands its requests to a runtime that all buckets share, and waits.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::CancelTokenExt;
use tamias_runtime::internal::storage::{Info, Object, Storage};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};
use tokio::runtime::{Builder, Runtime};

use super::{bucket_and_key, client, faults};

/// An object beyond this size is put in parts. S3 takes 10,000 of at least 5 MiB.
const PART_SIZE: usize = 8 << 20;
/// After each so many parts, their size doubles.
const PARTS_PER_SIZE: usize = 2000;
const PARTS_IN_FLIGHT: usize = 2;
/// An object of up to this size is read by the request that opens it.
const SMALL_OBJECT: u64 = 1 << 20;
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

/// Its paths are URIs, such as `s3://bucket/folder/object`. Cloning is cheap.
#[derive(Clone)]
pub(super) struct Bucket {
    name: Arc<str>,
    store: AmazonS3,
    secrets: Arc<[String]>,
    runtime: &'static Runtime,
}

#[derive(Debug)]
struct OpenObject {
    bucket: Bucket,
    meta: ObjectMeta,
    /// All its bytes, if it is small.
    content: Option<Bytes>,
}

type Request<T> = mpsc::Receiver<object_store::Result<T>>;

impl Bucket {
    pub(super) fn new(name: &str, options: &Options) -> Result<Self> {
        static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
            Builder::new_multi_thread().worker_threads(2).thread_name("tamias-s3").enable_all().build()
        });
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let builder = client::configure(name, options, variables)?;
        let secrets: Arc<[String]> = client::secrets_of(&builder).into();
        let store = builder.build().map_err(|cause| {
            Error::invalid_option(format!(
                "cannot use the bucket `{name}`: {}",
                faults::describe(&cause, &secrets)
            ))
        })?;
        let runtime = RUNTIME.as_ref().map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { name: name.into(), store, secrets, runtime })
    }

    fn start<T: Send + 'static>(
        &self,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Request<T> {
        let (sender, answer) = mpsc::channel();
        self.runtime.spawn(async move { _ = sender.send(request.await) });
        answer
    }

    /// Waits for the answer, unless this thread's job is cancelled first.
    fn wait<T>(&self, request: Request<T>) -> io::Result<T> {
        loop {
            check_not_cancelled()?;
            match request.recv_timeout(CANCEL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => {
                    return answer
                        .map_err(io::Error::other)?
                        .map_err(|error| faults::describe(&error, &self.secrets));
                }
            }
        }
    }

    /// Makes a request about the object or the folder at `path`.
    fn ask<T, F>(&self, path: &Path, request: impl FnOnce(AmazonS3, Key) -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        check_not_cancelled()?;
        self.wait(self.start(request(self.store.clone(), key_of(path)?)))
    }

    fn path_of(&self, key: &Key) -> PathBuf {
        format!("s3://{}/{key}", self.name).into()
    }

    fn upload(&self, path: &Path, content: &mut dyn Read) -> io::Result<()> {
        let first = next_part(content, 0)?;
        if first.len() < PART_SIZE {
            return self.ask(path, |store, key| async move { store.put(&key, first.into()).await.map(drop) });
        }
        let mut upload = self.ask(path, |store, key| async move { store.put_multipart(&key).await })?;
        match self.upload_parts(upload.as_mut(), first, content) {
            Ok(()) => self.wait(self.start(async move { upload.complete().await.map(drop) })),
            Err(error) => {
                _ = self.wait(self.start(async move { upload.abort().await }));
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
        let mut requests = VecDeque::from([self.start(upload.put_part(first.into()))]);
        for number in 1.. {
            let part = next_part(rest, number)?;
            if part.is_empty() {
                break;
            }
            if requests.len() == PARTS_IN_FLIGHT {
                requests.pop_front().map_or(Ok(()), |oldest| self.wait(oldest))?;
            }
            requests.push_back(self.start(upload.put_part(part.into())));
        }
        requests.into_iter().try_for_each(|request| self.wait(request))
    }

    fn delete_all(&self, paths: &[PathBuf]) -> io::Result<()> {
        let keys: Vec<Key> = paths.iter().map(|path| key_of(path)).collect::<io::Result<_>>()?;
        let store = self.store.clone();
        self.wait(self.start(async move {
            let list =
                |key: Key| store.list(Some(&key)).map_ok(|object| object.location).try_collect::<Vec<_>>();
            let within: Vec<Key> =
                futures::stream::iter(keys.clone()).map(list).buffered(16).try_concat().await?;
            // Some stores hide a folder's objects once they have been told to delete its own name.
            for keys in [within, keys] {
                store
                    .delete_stream(futures::stream::iter(keys).map(Ok).boxed())
                    .try_collect::<Vec<_>>()
                    .await?;
            }
            Ok(())
        }))
    }
}

impl Storage for Bucket {
    fn put(&self, path: &Path, content: &mut dyn Read) -> Result<()> {
        self.upload(path, content).map_err(|cause| cannot("write", path, &cause))
    }

    fn put_if_absent(&self, path: &Path, content: &[u8]) -> Result<bool> {
        let content = Bytes::copy_from_slice(content);
        let put = |store: AmazonS3, key| async move {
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
        self.ask(path, put).map_err(|cause| cannot("make a conditional put of", path, &cause))
    }

    fn get(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        let (meta, content) = self.ask(path, |store, key| async move {
            let answer = store.get(&key).await?;
            let meta = answer.meta.clone();
            let content = if meta.size <= SMALL_OBJECT { Some(answer.bytes().await?) } else { None };
            Ok((meta, content))
        })?;
        Ok(Arc::new(OpenObject { bucket: self.clone(), meta, content }))
    }

    fn info(&self, path: &Path) -> io::Result<Info> {
        let describe = |store: AmazonS3, key| async move {
            match store.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => {
                    let first = store.list(Some(&key)).try_next().await?;
                    Ok(first.map(|object| Info { is_folder: true, size: 0, ..info_of(&object) }))
                }
                object => object.map(|object| Some(info_of(&object))),
            }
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
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bucket").field(&self.name).finish()
    }
}

impl Object for OpenObject {
    fn info(&self) -> io::Result<Info> {
        Ok(info_of(&self.meta))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.meta.size.min(offset.saturating_add(buffer.len() as u64));
        if end <= offset {
            return Ok(0);
        }
        if let Some(content) = &self.content {
            return content.get(offset as usize..).unwrap_or_default().read(buffer);
        }
        let options = GetOptions::new().with_range(Some(offset..end)).with_if_match(self.meta.e_tag.clone());
        let get = |store: AmazonS3, key| async move { store.get_opts(&key, options).await?.bytes().await };
        self.bucket.ask(&self.bucket.path_of(&self.meta.location), get)?.as_ref().read(buffer)
    }
}

fn check_not_cancelled() -> io::Result<()> {
    CancelToken::check_thread().map_err(|error| io::Error::new(io::ErrorKind::NotConnected, error.message()))
}

/// A store takes `..` for a name like any other, so it is resolved here.
fn key_of(path: &Path) -> io::Result<Key> {
    let (_, key) = path.to_str().and_then(bucket_and_key).ok_or(io::ErrorKind::InvalidFilename)?;
    let mut parts = Vec::new();
    for part in key.split(['/', std::path::MAIN_SEPARATOR]) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    Key::parse(parts.join("/")).map_err(|cause| io::Error::new(io::ErrorKind::InvalidFilename, cause))
}

fn next_part(content: &mut dyn Read, number: usize) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    content.take((PART_SIZE as u64) << (number / PARTS_PER_SIZE)).read_to_end(&mut part)?;
    part.shrink_to_fit();
    Ok(part)
}

fn info_of(object: &ObjectMeta) -> Info {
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
