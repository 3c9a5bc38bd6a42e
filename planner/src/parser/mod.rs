pub(crate) mod expr;
