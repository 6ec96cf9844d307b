"""The zipapp's __main__. Any Python 3 can parse this file, so that an old one gives a clear error.

`node FOLDER` runs the agent, and `local N COMMAND...` starts N of them.
`enter FILE ARGUMENTS...` re-executes with FILE's environment variables, some of which (glibc's) are read only when a
process starts. Anything else runs the worker.
"""

import json
import os
import sys

if __name__ == "__main__":
    if tuple(sys.version_info) < (3, 9):
        sys.exit("scalemark: it is too old: it has Python {}.{}, and ranks need 3.9 or later".format(*sys.version_info))
    if sys.argv[1] == "enter":
        with open(sys.argv[2]) as file:  # noqa: PTH123
            merged = dict(os.environ, **json.load(file))
        variables = {name: value for name, value in merged.items() if value is not None}
        os.execve(sys.executable, [sys.executable, sys.argv[0], *sys.argv[3:]], variables)
    if sys.argv[1] == "node":
        from scalemark.worker.node.agent import main
    elif sys.argv[1] == "local":
        from scalemark.worker.node.local import main
    else:
        from scalemark.worker.main import main
    main()
