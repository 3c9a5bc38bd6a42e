//! Making many blocking requests side by side.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tamias_runtime::internal::ErrorExt;
use tamias_runtime::{Error, Result};

/// The most requests that one step of a sink has under way.
pub(crate) const MOST_REQUESTS: usize = 32;

/// What `request` gives for each of `items`, in their order, from up to so many `threads`. None is started after a failure.
pub(crate) fn in_parallel<'a, T: Sync, R: Send>(
    threads: usize,
    items: &'a [T],
    request: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let work = || -> Result<Vec<(usize, R)>> {
        let mut answers = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return Ok(answers) };
            let answer = request(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?;
            answers.push((index, answer));
        }
    };
    let mut answers = thread::scope(|scope| {
        let mut helpers = Vec::new();
        for _ in 1..threads.min(items.len()) {
            let helper = thread::Builder::new().name("tamias-request".to_owned()).spawn_scoped(scope, work);
            helpers.push(helper.map_err(Error::no_thread)?);
        }
        let mut answers = work()?;
        for helper in helpers {
            answers.extend(helper.join().map_err(|_| Error::internal("a request has panicked"))??);
        }
        Ok::<_, Error>(answers)
    })?;
    answers.sort_by_key(|(index, _)| *index);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}
