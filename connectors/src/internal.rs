//! What the other crates of Tamias use, and nobody else should. Any release may change it.

#[cfg(feature = "fuzzing")]
pub use crate::cdc::invariants::check_log;
pub use crate::document::Document;
pub use crate::format::cluster::translate_formats;
#[cfg(feature = "fuzzing")]
pub use crate::format::invariants::{check_avro, check_decoder};
#[cfg(feature = "fuzzing")]
pub use crate::iceberg::model::invariants::check_manifest;
pub use crate::print::{PrintTarget, print_to};

/// Folders that may be in a bucket.
pub mod s3 {
    pub use crate::s3::options::{OPTIONS, own_key};
    pub use crate::s3::{locate, storage_path};
}
