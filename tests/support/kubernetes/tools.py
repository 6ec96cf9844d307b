"""Where scripts/kubernetes_tools.sh puts its programs."""

import os
import sys
from pathlib import Path

from support.cluster.tools import Unavailable

TOOLS = Path(os.environ.get("SCALEMARK_KUBERNETES_TOOLS") or Path(sys.prefix, "kubernetes")).absolute()
BIN = TOOLS / "bin"


def require_tools():
    if not (TOOLS / ".ready").exists():
        raise Unavailable(f"needs Kubernetes in {TOOLS}: run scripts/kubernetes_tools.sh")
