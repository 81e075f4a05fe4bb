"""Where the `jaxmargin` command starts.

Importing any part of the package loads JAX, which takes a while. This module lies
outside it, so that a signal in that time ends the command as a later one would.
"""

import os
import signal


def main() -> int:
    """Runs the launcher. While a script runs, its own handlers replace these."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    from jaxmargin.experiments import launcher

    status = launcher.main()
    for number in (signal.SIGINT, signal.SIGTERM):  # There is nothing left to stop.
        signal.signal(number, signal.SIG_IGN)
    return status


def _stop(*_: object) -> None:
    """No file is open, and an exception might be swallowed by the import."""
    os.write(2, b"error: interrupted\n")
    os._exit(130)
