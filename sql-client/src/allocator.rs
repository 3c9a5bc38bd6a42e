//! The process's allocator.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static KEEPS_SMALL_PAGES: AtomicBool = AtomicBool::new(false);

/// Sets the allocator up for jobs. A second call does nothing.
pub fn prepare_allocator() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        #[cfg(target_os = "linux")]
        start_with_small_pages();
        tamias_table_api::internal::set_allocator_trim(trim);
    });
}

/// Returns all free memory to the system now, rather than within a second. That takes 50 to 90 MiB off the peak of a job
/// under a limit of about 100 MiB, by `benches/nexmark/state`.
#[allow(unsafe_code, reason = "the crate has no safe form of this call")]
fn trim() {
    // SAFETY: it takes no pointer, may be called on any thread at any time, and touches only memory that is free.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

/// Does without huge pages for the first seconds, since only a job that runs on gains more from them than they cost.
///
/// Each is cleared whole, however little of it is used, which is up to a fifth of the time of a small job. And a virtual machine that
/// hands its free huge pages back to its host waits milliseconds for each.
#[cfg(target_os = "linux")]
fn start_with_small_pages() {
    use_small_pages_for(std::time::Duration::from_secs(5));
}

/// Does without huge pages for good. Each thread would take some of its own, and a server has hundreds that mostly wait.
pub(crate) fn keep_to_small_pages() {
    KEEPS_SMALL_PAGES.store(true, Ordering::SeqCst);
}

#[cfg(target_os = "linux")]
fn use_small_pages_for(time: std::time::Duration) {
    // Whoever started the process may have turned them off for good.
    if !huge_pages::are_off() {
        huge_pages::set_off(true);
        let later = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(time);
            huge_pages::set_off(KEEPS_SMALL_PAGES.load(Ordering::SeqCst));
        });
        if later.is_err() {
            huge_pages::set_off(false);
        }
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "these are system calls")]
mod huge_pages {
    use libc::{PR_GET_THP_DISABLE, PR_SET_THP_DISABLE, c_ulong, prctl};

    const UNUSED: c_ulong = 0;

    /// It is also true if the system does not say.
    pub(super) fn are_off() -> bool {
        // SAFETY: with this option the call takes no pointer, and only reads a flag of the process.
        unsafe { prctl(PR_GET_THP_DISABLE, UNUSED, UNUSED, UNUSED, UNUSED) != 0 }
    }

    pub(super) fn set_off(are_off: bool) {
        // SAFETY: with this option the call takes no pointer, and only decides the size of pages that are yet to be touched.
        unsafe { prctl(PR_SET_THP_DISABLE, c_ulong::from(are_off), UNUSED, UNUSED, UNUSED) };
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn huge_pages_come_back_as_they_were() {
        let were_off = huge_pages::are_off();
        use_small_pages_for(std::time::Duration::ZERO);
        let is_back = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            huge_pages::are_off() == were_off
        };
        assert!((0..6000).any(is_back));
    }
}
