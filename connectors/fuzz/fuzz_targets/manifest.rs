//! Any bytes as a manifest of an Iceberg table.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tamias_connectors::internal::check_manifest(input));
