//! How the command ends.

/// The exit status.
#[derive(Clone, Copy)]
pub(crate) enum Exit {
    Success = 0,
    /// A statement, a job or a test has failed.
    Failure = 1,
    /// A flag is wrong, or a file cannot be read.
    WrongUsage = 2,
}

impl Exit {
    pub(crate) fn of(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::Failure }
    }
}
