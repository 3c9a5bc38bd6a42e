//! Amazon S3, and the stores that speak its protocol, as a [`Storage`](tamias_runtime::internal::storage::Storage).

#[cfg(feature = "s3")]
mod bucket;
#[cfg(feature = "s3")]
mod client;
#[cfg(feature = "s3")]
mod faults;
pub(crate) mod options;

use std::path::{Path, PathBuf};

use tamias_runtime::internal::storage::Location;
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::{Error, Result};

/// The last two choose one of Flink's clients, and mean the same here.
const SCHEMES: [&str; 3] = ["s3", "s3a", "s3p"];

/// The absolute path that `text` names, or else the URI of a folder in a bucket.
pub fn storage_path(text: &str) -> Result<PathBuf> {
    let Some((bucket, key)) = bucket_and_key(text) else { return local_path(text) };
    if bucket.contains('@') || (bucket.contains(':') && key.contains('@')) {
        return Err(Error::invalid_option("an S3 path has keys in it")
            .help("give them as `s3.access-key` and `s3.secret-key` instead"));
    }
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err(Error::invalid_option(format!("`{text}` does not start with the name of a bucket"))
            .help("write `s3://bucket/folder`, and give the server as `s3.endpoint`"));
    }
    let parts = key.split('/').filter(|part| !part.is_empty());
    Ok(parts.fold(format!("s3://{bucket}"), |path, part| format!("{path}/{part}")).into())
}

/// Where a [`storage_path`] is, for a session with these `options`. No request is made yet.
pub fn locate(path: &Path, options: &Options) -> Result<Location> {
    let Some((uri, (bucket, _))) = path.to_str().and_then(|text| Some((text, bucket_and_key(text)?))) else {
        return Ok(Location::local(path));
    };
    let path = storage_path(uri)?;
    Ok(open(bucket, options)?.with_path(path))
}

#[cfg(feature = "s3")]
fn open(name: &str, options: &Options) -> Result<Location> {
    Ok(Location::new(std::sync::Arc::new(bucket::Bucket::new(name, options)?), ""))
}

#[cfg(not(feature = "s3"))]
fn open(_: &str, _: &Options) -> Result<Location> {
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
