"""Runs scalemark as a user does, into a temporary store."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SCALEMARK = [sys.executable, "-m", "scalemark"]


def records(*overrides: str, prefix: Sequence[str] = (), env: dict[str, str] | None = None) -> list[dict[str, Any]]:
    """A later override replaces an earlier one."""
    chosen = {word.partition("=")[0]: word for word in ("tracking=offline", *overrides)}
    with tempfile.TemporaryDirectory() as store:
        line = [*prefix, *SCALEMARK, "run", "-m", f"store={store}", *chosen.values()]
        done = subprocess.run(line, capture_output=True, text=True, env=env)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
        return [json.loads(path.read_bytes()) for path in sorted(Path(store).glob("records/*/result.json"))]


def speed(record: dict[str, Any]) -> float:
    return float(record["metrics"]["total_ips"])
