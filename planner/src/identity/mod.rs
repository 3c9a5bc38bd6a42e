//! What checkpoints know a job and its parts by.
//!
//! Each source, sink and operator has an identity, by which it finds its saved state again. A job has a fingerprint, by
//! which a finished one is skipped. Both are digests of text, so **every string in this module is part of the checkpoint
//! format**. Many look like `EXPLAIN`'s text, or like what Rust or DataFusion print for a value. They are spelled out
//! here, so that a rename or an upgrade elsewhere changes nothing. `docs/checkpoints.md` lists the two exceptions.
//!
//! Together they are version 1 of the [scheme](tamias_runtime::internal::graph::IDENTITY_SCHEME), and the tests pin them.
//! A new operator, expression or function gets new words. `docs/checkpoints.md` says what to do if a change to the planner
//! would give a released job other ones.

mod endpoint;
mod expression_trees;
mod expressions;
mod fingerprint;
mod kinds;
mod lineage;
mod literals;
mod loose;
mod notation;
mod operators;
mod plan_nodes;
mod stream_nodes;
mod words;

pub(crate) use endpoint::iceberg_place_of;
pub(crate) use fingerprint::fingerprint;
pub(crate) use operators::identify;
