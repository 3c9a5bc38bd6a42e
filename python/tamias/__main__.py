"""The `tamias` command, which runs on the package's own engine."""

import signal
import sys

from tamias import _engine


def main() -> int:
    # The command has its own handling of Ctrl-C, after which Python must not raise KeyboardInterrupt.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _engine.run_command(["tamias", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
