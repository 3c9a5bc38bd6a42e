//! The operations of an [`ObjectStorage`] on one bucket: deep listings and multipart uploads.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::aws::AmazonS3;
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::signer::{Method, SignedUrlOptions, Signer};
use object_store::{Error, ObjectStoreExt};
use tamias_runtime::internal::storage::{Info, ObjectStorage};

use super::bucket::{Bucket, info_of, key_of};
use super::client::FIRST_BACKOFF;
use super::faults;

/// How long the signature of a request holds. It allows for a clock that is wrong by as much as other requests may be.
const SIGNATURE_LIFE: Duration = Duration::from_mins(15);
/// How long a listing of uploads is tried, in place of the retries that the client makes of its own requests.
const LISTING_PATIENCE: Duration = Duration::from_secs(2);

impl ObjectStorage for Bucket {
    fn list_objects(&self, folder: &Path, start: &str) -> io::Result<Vec<(PathBuf, Info)>> {
        let key = key_of(folder)?;
        let within = if key == Key::ROOT { String::new() } else { format!("{key}/") };
        let mut objects = Vec::new();
        let mut page_token = None;
        loop {
            let page = self.requests.ask(|store| {
                let prefix = format!("{within}{start}");
                let options = PaginatedListOptions { page_token: page_token.clone(), ..Default::default() };
                async move { store.list_paginated(Some(&prefix), options).await }
            })?;
            for object in &page.result.objects {
                // The client drops the slash from the name of an object that stands for `folder` itself.
                let Some(name) = object.location.as_ref().strip_prefix(&within) else { continue };
                let info = Info { modified: object.last_modified.timestamp() * 1000, ..info_of(object) };
                objects.push((format!("{}/{name}", folder.display()).into(), info));
            }
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    fn start_upload(&self, path: &Path) -> io::Result<String> {
        let start = Instant::now();
        let id = self.ask(path, |store, key| async move { store.create_multipart(&key).await })?;
        // A request that took this long may have been repeated, and then an attempt whose answer was lost has started
        // another upload. That harms no data, so a failure to abort it is none of this upload's.
        if start.elapsed() >= FIRST_BACKOFF
            && let Ok(ids) = self.uploads_to(path)
            && ids.contains(&id)
        {
            for other in ids.iter().filter(|other| **other != id) {
                _ = self.abort_upload(path, other);
            }
        }
        Ok(id)
    }

    fn put_part(&self, path: &Path, id: &str, index: usize, content: Vec<u8>) -> io::Result<String> {
        let content = Bytes::from(content);
        self.ask(path, |store, key| {
            let id = id.to_owned();
            let content = content.clone();
            async move { Ok(store.put_part(&key, &id, index, content.into()).await?.content_id) }
        })
    }

    fn complete_upload(&self, path: &Path, id: &str, receipts: &[String]) -> io::Result<()> {
        let is_there = self.ask(path, |store, key| {
            let id = id.to_owned();
            let parts = receipts.iter().map(|receipt| PartId { content_id: receipt.clone() }).collect();
            async move {
                match store.complete_multipart(&key, &id, parts).await {
                    // An earlier attempt may have completed it, in this process or in one that was killed.
                    Err(error) if faults::has_code(&error, "NoSuchUpload") => match store.head(&key).await {
                        Err(Error::NotFound { .. }) => Ok(false),
                        object => object.map(|_| true),
                    },
                    completed => completed.map(|_| true),
                }
            }
        })?;
        match is_there {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::NotFound, "the store no longer has its upload")),
        }
    }

    fn abort_upload(&self, path: &Path, id: &str) -> io::Result<()> {
        self.ask(path, |store, key| {
            let id = id.to_owned();
            async move {
                match store.abort_multipart(&key, &id).await {
                    Err(error) if faults::has_code(&error, "NoSuchUpload") => Ok(()),
                    aborted => aborted,
                }
            }
        })
    }

    /// Amazon lists the uploads whose keys start with a prefix, and MinIO only those of exactly that key. So only a whole key
    /// gives the same on both.
    fn uploads_to(&self, path: &Path) -> io::Result<Vec<String>> {
        let client = self.requests.plain_client()?;
        let xml = self.ask(path, |store, key| {
            let client = client.clone();
            async move {
                let start = Instant::now();
                loop {
                    match list_uploads(&store, &client, &key).await {
                        Err(error) if start.elapsed() < LISTING_PATIENCE && faults::may_pass(&error) => {
                            tokio::time::sleep(FIRST_BACKOFF + start.elapsed()).await;
                        }
                        listed => return listed,
                    }
                }
            }
        })?;
        let ids = xml.split("<Upload>").skip(1).filter_map(|upload| faults::element(upload, "UploadId"));
        Ok(ids.map(str::to_owned).collect())
    }
}

/// The XML with which the store answers `ListMultipartUploads`. The client lacks that request, but can sign it.
async fn list_uploads(store: &AmazonS3, client: &HttpClient, key: &Key) -> object_store::Result<String> {
    let query = SignedUrlOptions::new().with_query([("uploads", ""), ("prefix", key.as_ref())]);
    let url = store.signed_url_opts(Method::GET, &Key::ROOT, SIGNATURE_LIFE, &query).await?;
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.uri_mut() = url.as_str().parse().map_err(failure)?;
    let answer = client.execute(request).await.map_err(failure)?;
    let status = answer.status();
    let body = answer.into_body().bytes().await.map_err(failure)?;
    let xml = String::from_utf8_lossy(&body).into_owned();
    if status.is_success() { Ok(xml) } else { Err(failure(format!("status code: {status}: {xml}"))) }
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "S3", source: cause.into() }
}
