//! The sources, sinks and formats of Tamias.
