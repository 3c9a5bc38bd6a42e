//! The process's allocator.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Returns all free memory to the system now, rather than within a second. That takes 50 to 90 MiB off the peak of a job
/// under a limit of about 100 MiB, by `benches/nexmark/state`.
#[allow(unsafe_code, reason = "the crate has no safe form of this call")]
pub(crate) fn trim() {
    // SAFETY: it takes no pointer, may be called on any thread at any time, and touches only memory that is free.
    unsafe { libmimalloc_sys::mi_collect(true) }
}
