//! Conformance, end-to-end and property tests of Tamias, all in process and in one binary.
#![cfg(test)]

mod conformance;
mod support;
