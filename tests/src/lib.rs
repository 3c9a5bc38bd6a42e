//! Conformance, end-to-end and property tests of Tamias, all in process and in one binary.
#![cfg(test)]

mod api;
mod batch;
mod catalogs;
mod changelogs;
mod checkpoints;
mod conformance;
mod determinism;
mod engines;
mod errors;
mod failing_rows;
mod faker;
mod function_names;
mod gate;
mod graphs;
mod imports;
mod job_names;
mod lifecycle;
mod limits;
mod lookups;
mod nexmark;
mod old_rows;
mod older_spellings;
mod plans;
mod remote;
mod retractions;
mod rust_functions;
mod schemas;
mod statements;
mod support;
mod tables;
mod time_attributes;
mod user_aggregates;
mod windows;
