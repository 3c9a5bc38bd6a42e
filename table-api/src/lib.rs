//! Run Flink SQL from Rust, without the JVM.
