//! Conformance, end-to-end and property tests of Tamias.
