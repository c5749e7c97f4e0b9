"""The wheel's `tenon` command. It lies in the module, so that a wheel holds the runtime once."""

import os
import signal
import sys

from tenon import _native


def main() -> None:
    # Python would put off the first until the program returns, and ignores the second.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    sys.exit(_native.run_program([os.fsencode(word) for word in sys.argv]))
