//! Amazon S3, and the stores that speak its protocol, as a [`Storage`](tamias_runtime::internal::storage::Storage).

#[cfg(feature = "s3")]
mod bucket;
#[cfg(feature = "s3")]
mod client;
#[cfg(feature = "s3")]
mod faults;
#[cfg(feature = "s3")]
mod object;
pub(crate) mod options;
pub(crate) mod parallel;
#[cfg(feature = "s3")]
mod read_plan;
#[cfg(feature = "s3")]
mod requests;
#[cfg(feature = "iceberg")]
pub(crate) mod signer;
#[cfg(feature = "s3")]
mod uploads;

use std::path::{Path, PathBuf};

use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::storage::Location;
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::{Error, ErrorKind, Result};

/// The last two choose one of Flink's clients, and mean the same here.
const SCHEMES: [&str; 3] = ["s3", "s3a", "s3p"];

/// The absolute path that `text` names, or else the URI of a folder in a bucket.
pub fn storage_path(text: &str) -> Result<PathBuf> {
    let Some((bucket, key)) = bucket_and_key(text) else {
        return local_path(text).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error.help("give a local path, or `s3://bucket/folder`"),
            _ => error,
        });
    };
    if bucket.contains('@') || (bucket.contains(':') && key.contains('@')) {
        return Err(Error::invalid_option("an S3 path has keys in it")
            .help("give them as `s3.access-key` and `s3.secret-key` instead"));
    }
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err(Error::invalid_option(format!("`{text}` does not start with the name of a bucket"))
            .help("write `s3://bucket/folder`, and give the server as `s3.endpoint`"));
    }
    Ok(parts_of(key).into_iter().fold(format!("s3://{bucket}"), |path, part| format!("{path}/{part}")).into())
}

/// The names in a key. A store takes `.` and `..` for names like any other, so they are resolved here.
fn parts_of(key: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in key.split(['/', std::path::MAIN_SEPARATOR]) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    parts
}

/// Where a [`storage_path`] is, for a session with these `options`. No request is made yet.
pub fn locate(path: &Path, options: &Options) -> Result<Location> {
    locate_with(path, options, None)
}

/// As [`locate`], for a table of a job that runs. Once the store has answered, a request outlasts an outage of up to
/// `tamias.s3.retry-timeout`. It is given up, on any thread, when `cancel` is set.
pub(crate) fn locate_for_job(path: &Path, options: &Options, cancel: &CancelToken) -> Result<Location> {
    locate_with(path, options, Some(cancel))
}

/// The part of a [`storage_path`] that follows the bucket, from its slash on. It is `None` for a local path.
pub(crate) fn path_in_bucket(path: &Path) -> Option<&str> {
    let uri = path.to_str()?;
    let (scheme, _) = uri.split_once("://")?;
    let (bucket, _) = bucket_and_key(uri)?;
    Some(&uri[scheme.len() + "://".len() + bucket.len()..])
}

fn locate_with(path: &Path, options: &Options, cancel: Option<&CancelToken>) -> Result<Location> {
    let Some((uri, (bucket, _))) = path.to_str().and_then(|text| Some((text, bucket_and_key(text)?))) else {
        return Ok(Location::local(path));
    };
    let path = storage_path(uri)?;
    Ok(open(bucket, options, cancel)?.with_path(path))
}

#[cfg(feature = "s3")]
fn open(name: &str, options: &Options, cancel: Option<&CancelToken>) -> Result<Location> {
    Ok(Location::new(std::sync::Arc::new(bucket::Bucket::new(name, options, cancel)?), ""))
}

#[cfg(not(feature = "s3"))]
fn open(_: &str, _: &Options, _: Option<&CancelToken>) -> Result<Location> {
    Err(Error::unsupported("S3 in this build").help("build it with the Cargo feature `s3`"))
}

fn bucket_and_key(text: &str) -> Option<(&str, &str)> {
    let (_, rest) = text.split_once("://").filter(|(scheme, _)| SCHEMES.contains(scheme))?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_folder_of_a_bucket_has_one_spelling() {
        for text in ["s3://b/x/y", "s3a://b/x/y/", "s3p://b//x/y"] {
            assert_eq!(storage_path(text).unwrap().to_str(), Some("s3://b/x/y"));
        }
        assert_eq!(storage_path("s3://b/").unwrap().to_str(), Some("s3://b"));
        assert_eq!(storage_path("file:///x"), Ok("/x".into()));
        let refusal = |text| storage_path(text).unwrap_err().to_string();
        assert!(refusal("s3://localhost:9000/b").contains("`s3.endpoint`"));
        assert!(refusal("s3:///x").contains("the name of a bucket"));
        assert!(refusal("hdfs://b/x").contains("the `hdfs` file system"));
        assert!(!refusal("s3://key:hush@b/x").contains("hush"));
        assert!(!refusal("s3://key:hush/hush@b/x").contains("hush"));
    }
}
