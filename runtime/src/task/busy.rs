//! Measures how long each operator is busy.
//!
//! Each instance has a timer, which runs while the task is in the operator's own code. It is paused while the operator calls
//! the next one in its chain or waits for room in a channel, so at most one timer of a task runs at a time. A call that is
//! still going on counts too, as it may last long.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The busy time of all instances of one transformation, over all runs of its job.
#[derive(Debug, Default)]
pub(crate) struct BusyTime(Mutex<Instances>);

#[derive(Debug, Default)]
struct Instances {
    /// The total of the instances of earlier runs.
    earlier: Duration,
    /// Each has a lock of its own, so that tasks never wait for each other.
    present: Vec<Arc<Mutex<Tally>>>,
}

#[derive(Debug, Default)]
struct Tally {
    total: Duration,
    /// Since when the timer runs, if it does. This may lie in the future.
    since: Option<Instant>,
}

/// The timer of one instance.
#[derive(Debug)]
pub(crate) struct BusyTimer {
    tally: Arc<Mutex<Tally>>,
    is_running: bool,
}

impl BusyTime {
    /// A timer for a new instance. It is not running.
    pub(crate) fn new_timer(&self) -> BusyTimer {
        let tally = Arc::<Mutex<Tally>>::default();
        self.0.lock().present.push(tally.clone());
        BusyTimer { tally, is_running: false }
    }

    /// Keeps only the total of the instances so far, which have ended.
    pub(crate) fn begin_run(&self) {
        let mut instances = self.0.lock();
        instances.earlier = instances.total();
        instances.present.clear();
    }

    pub(crate) fn read(&self) -> Duration {
        self.0.lock().total()
    }
}

impl Instances {
    fn total(&self) -> Duration {
        self.earlier + self.present.iter().map(|tally| tally.lock().read()).sum()
    }
}

impl Tally {
    fn read(&self) -> Duration {
        self.total + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl BusyTimer {
    /// Starts or stops the timer, and returns whether it was running. Only a change reads the clock.
    pub(crate) fn set_running(&mut self, is_running: bool) -> bool {
        let was_running = std::mem::replace(&mut self.is_running, is_running);
        if was_running != is_running {
            self.restart_at(is_running.then(Instant::now));
        }
        was_running
    }

    /// Does not count the time of `wait`.
    pub(crate) fn paused<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let was_running = self.set_running(false);
        let outcome = wait();
        self.set_running(was_running);
        outcome
    }

    /// Counts only as much of the time of `wait` as goes beyond `limit`.
    pub(crate) fn paused_for_at_most<T>(&mut self, limit: Duration, wait: impl FnOnce() -> T) -> T {
        self.restart_at(Instant::now().checked_add(limit));
        let outcome = wait();
        self.restart_at(self.is_running.then(Instant::now));
        outcome
    }

    fn restart_at(&self, since: Option<Instant>) {
        let mut tally = self.tally.lock();
        *tally = Tally { total: tally.read(), since };
    }
}

impl Drop for BusyTimer {
    /// A panic leaves the timer running.
    fn drop(&mut self) {
        self.set_running(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOMENT: Duration = Duration::from_millis(2);

    /// Whether `time` grows while this thread sleeps.
    fn grows(time: &BusyTime) -> bool {
        let before = time.read();
        std::thread::sleep(MOMENT);
        time.read() > before
    }

    #[test]
    fn a_call_counts_while_it_lasts_but_its_waits_do_not() {
        let time = BusyTime::default();
        let mut timer = time.new_timer();
        assert!(!grows(&time));
        timer.set_running(true);
        assert!(grows(&time));
        assert!(!timer.paused(|| grows(&time)));
        assert!(grows(&time));
        drop(timer);
        assert!(!grows(&time));
    }

    #[test]
    fn a_wait_counts_once_it_has_gone_beyond_its_limit() {
        let time = BusyTime::default();
        let mut timer = time.new_timer();
        timer.set_running(true);
        assert!(!timer.paused_for_at_most(Duration::from_secs(3600), || grows(&time)));
        assert!(grows(&time));
        assert!(timer.paused_for_at_most(MOMENT / 2, || grows(&time)));
    }

    #[test]
    fn the_total_outlasts_a_restart() {
        let time = BusyTime::default();
        let mut timer = time.new_timer();
        timer.set_running(true);
        std::thread::sleep(MOMENT);
        drop(timer);
        let total = time.read();
        time.begin_run();
        assert!(total >= MOMENT);
        assert_eq!(time.read(), total);
    }
}
