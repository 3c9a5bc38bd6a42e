//! The avro module.
