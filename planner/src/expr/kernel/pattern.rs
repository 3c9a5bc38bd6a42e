//! Arguments that are small programs: regular expressions, date formats, JSON paths, zone names.
//!
//! Each thread compiles a text once and keeps the result, whether the text is a constant or comes from a
//! column. So no lock is taken, and a regular expression's scratch space is never contended.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::rc::Rc;

use tamias_runtime::Result;

use super::{Batch, Input, PatternCheck};

/// How many patterns of one kind a thread keeps.
const CAPACITY: usize = 256;

type Cache = HashMap<TypeId, HashMap<Box<str>, Rc<dyn Any>>>;

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// Something that is compiled from text.
pub(crate) trait Pattern: Sized + 'static {
    fn compile(text: &str) -> Result<Self>;
}

/// The parameter type that receives a STRING argument compiled.
pub(crate) struct Compiled<T>(Rc<T>);

impl<T: Pattern> Compiled<T> {
    pub(crate) fn get(text: &str) -> Result<Self> {
        let kind = TypeId::of::<T>();
        let known = CACHE.with_borrow(|cache| cache.get(&kind)?.get(text)?.clone().downcast().ok());
        if let Some(known) = known {
            return Ok(Self(known));
        }
        let compiled = Rc::new(T::compile(text)?);
        CACHE.with_borrow_mut(|cache| {
            let patterns = cache.entry(kind).or_default();
            if patterns.len() >= CAPACITY {
                patterns.clear();
            }
            patterns.insert(text.into(), compiled.clone());
        });
        Ok(Self(compiled))
    }
}

impl<T> Deref for Compiled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Pattern> Input for Compiled<T> {
    type Item<'a> = Self;
    /// The texts, and their one pattern if they are a constant.
    type Reader<'a> = (<&'static str as Input>::Reader<'a>, Option<Rc<T>>);

    const CHECK: Option<PatternCheck> = Some(|text| Self::get(text).map(drop));

    fn reader(batch: Batch<'_>, index: usize) -> Self::Reader<'_> {
        let texts = <&str>::reader(batch, index);
        let constant = batch.args[index].is_constant.then(|| Self::get(texts.0.value(0)).ok()).flatten();
        (texts, constant.map(|pattern| pattern.0))
    }

    #[inline]
    fn read<'a>((texts, constant): &Self::Reader<'a>, row: usize) -> Result<Self::Item<'a>> {
        match constant {
            Some(pattern) => Ok(Self(pattern.clone())),
            None => Self::get(<&str>::read(texts, row)?),
        }
    }
}
