//! Any bytes as MySQL's rows, statements and GTIDs.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tamias_connectors::internal::check_log("binlog", input));
