"""The `tilewright` command. It runs inside the extension, so a wheel holds the compiler once."""

import os
import signal
import sys

from . import _core


def main() -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = [os.fsencode(word) for word in sys.argv]
    if words[1:2] == [b"serve"]:
        from ._serve import run_command

        return run_command(words)
    return _core.run_command_line(words)


if __name__ == "__main__":
    sys.exit(main())
