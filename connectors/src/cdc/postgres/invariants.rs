//! Runs this folder's parsers on any bytes: messages of `pgoutput`, each after a byte with its length.

use bytes::Bytes;

use super::column::{Domains, PrintedRow};
use super::message::{Message, Tuple};
use crate::cdc::invariants::check_row;

pub(in crate::cdc) fn check(mut input: &[u8]) {
    let mut kinds = Vec::new();
    while let Some(message) = input.split_off_first().and_then(|len| input.split_off(..usize::from(*len))) {
        match Message::parse(Bytes::copy_from_slice(message), &Domains::new()).flatten() {
            Some(Message::Relation(relation)) => kinds = relation.kinds,
            Some(Message::Change { rows, .. }) => {
                let mut rows = &rows[..];
                while let Some(tuple) = Tuple::parse(&mut rows, kinds.len()) {
                    check_row(&PrintedRow { kinds: &kinds, values: &tuple.values }, kinds.len());
                }
            }
            _ => {}
        }
    }
}
