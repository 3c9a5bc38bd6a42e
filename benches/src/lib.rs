//! Throughput benchmarks of Tamias.
