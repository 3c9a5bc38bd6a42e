//! A server that is the child of a shell that waits on a pipe from this process, so it ends however the tests do.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Takes a folder, a signal and a command. A line on its input ends the server; the input's end removes the folder too.
const SCRIPT: &str = r#"folder=$1 signal=$2; shift 2
"$@" </dev/null >>"$folder/log" 2>&1 &
read -r keep; kill -s "$signal" $!; wait $!
[ -n "$keep" ] || rm -rf "$folder""#;

/// Dropping it ends the server.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// Has `shell` run `program`, which logs into `folder` and is ended by `signal`.
    pub(crate) fn start(
        mut shell: Command,
        folder: &Path,
        signal: &str,
        program: &Path,
        arguments: &str,
    ) -> Self {
        shell
            .args(["-c", SCRIPT, "watchdog"])
            .arg(folder)
            .arg(signal)
            .arg(program)
            .args(arguments.split_whitespace());
        // In a group of its own, it outlives a Ctrl-C for long enough to clean up.
        shell.process_group(0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = writeln!(self.0.stdin.take().unwrap(), "keep");
        self.0.wait().unwrap();
    }
}

/// The programs of a package that a script in `tests/servers` has installed from conda-forge.
pub(crate) fn installed(package: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("tamias").join(package).join("bin")
}
