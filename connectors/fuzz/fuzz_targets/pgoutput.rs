//! Any bytes as PostgreSQL's messages.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tamias_connectors::internal::check_log("pgoutput", input));
