//! Links the binary at a fixed address on Linux, unless `TAMIAS_PIE` is set.
//!
//! At any other, the loader first rewrites 3 MB of pointers, which is up to a third of the time of a small job. The heap, the
//! stacks and the system's libraries still lie at random addresses.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=TAMIAS_PIE");
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let is_dynamic_linux =
        target("OS") == "linux" && target("ENV") == "gnu" && !target("FEATURE").contains("crt-static");
    if is_dynamic_linux && env::var_os("TAMIAS_PIE").is_none() {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
