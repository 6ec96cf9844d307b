"""launcher=local: `local N COMMAND...` starts N agents on this machine. torchrun would first import torch."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from typing import NoReturn

from scalemark.system.lifetime import die_with_parent


def main() -> NoReturn:
    ranks, line = sys.argv[2], sys.argv[3:]
    agents = {}
    for rank in map(str, range(int(ranks))):
        variables = {**os.environ, "RANK": rank, "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": ranks}
        agent = subprocess.Popen(line, env=variables, preexec_fn=lambda: die_with_parent(signal.SIGTERM))
        agents[agent.pid] = agent

    def stop(*_: object) -> None:
        for pid in agents:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    signal.signal(signal.SIGTERM, stop)
    failed = False
    while agents:
        pid, status = os.wait()
        agents.pop(pid, None)
        if status:  # an agent exits with 0 whatever its rank did, so this one broke, and the other ranks would hang
            failed = True
            stop()
    sys.exit(int(failed))
