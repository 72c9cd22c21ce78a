"""`tilewright serve`, on KServe's servers. Needs `tilewright[serve]`, but only once it runs."""

import signal
import sys
import traceback

from .. import _core

_USER_FAULT = 2
_OUR_FAULT = 70


def _import_kserve() -> None:
    """KServe parses the command line when it is imported, so it is shown none."""
    words, sys.argv = sys.argv, sys.argv[:1]
    try:
        import kserve  # noqa: F401
    except ImportError as error:
        raise _core.Error(
            f"serve needs KServe, and {sys.executable} says: {error}\n"
            "  fix: pip install 'tilewright[serve]', or '.[serve]' in the checkout"
        ) from None
    finally:
        sys.argv = words


def run_command(words: list[bytes]) -> int:
    """Serve until a signal asks for the end, and return the exit status."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))  # Until the ports are open.
    try:
        if command := _core.parse_serve_command(words):
            _import_kserve()
            from .server import serve

            serve(command)
    except _core.Error as error:
        if str(error).startswith("internal error"):
            print(error, file=sys.stderr)
            return _OUR_FAULT
        print(f"error: {error}", file=sys.stderr)
        return _USER_FAULT
    except Exception:
        traceback.print_exc()
        print("internal error\n  This is a bug in Tilewright.", file=sys.stderr)
        return _OUR_FAULT
    return 0
