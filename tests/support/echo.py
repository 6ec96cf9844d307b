"""Prints what it was started with, and then exits with the status that it is given, or waits for a signal."""

import json
import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    given = [sys.argv, sys.path, sys.stdin.read(), str(Path.cwd()), os.environ["COLOUR"], os.umask(0)]
    print(json.dumps({"warm": "torch" in sys.modules, "given": given}), flush=True)
    if sys.argv[1] == "wait":
        signal.pause()
    sys.exit(int(sys.argv[1]))
