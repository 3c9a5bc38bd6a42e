//! The conform module.
