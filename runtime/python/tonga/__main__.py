"""The `tonga` command, run in this interpreter."""

import ctypes
import os
import signal
import sys

from ._library import c
from ._plan import command


def main() -> int:
    if sys.argv[1:2] == ["plan"]:
        return command.main(sys.argv[2:])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, but commands should not
    # Binary models go through the `python3` on PATH, and this environment may not be activated.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    words = [os.fsencode(word) for word in sys.argv]
    return int(c.tonga_main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))


if __name__ == "__main__":
    sys.exit(main())
