"""Nodes at the end of a local pipe. Each has its own home, disk and variables, and cannot see the driver's folder."""

import subprocess
import sys
from pathlib import Path

import pytest

import scalemark

_ENTER = """
mount -t tmpfs none {top}/driver && mount --bind {top}/$1/disk {top}/disk && mount -t tmpfs none {source} && cd / &&
exec env -i PATH=/usr/sbin:/usr/bin:/bin HOME={top}/$1/home sh -c "$2"
"""


class FarNodes:
    def __init__(self, top, hosts=("a", "b")):
        if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
            pytest.skip("needs mount namespaces")
        self._top, self.driver, self.disk = top, top / "driver", top / "disk"
        for folder in (self.driver, self.disk, *map(self.home, hosts), *map(self.disk_of, hosts)):
            folder.mkdir(parents=True)
        (top / "enter").write_text(_ENTER.format(top=top, source=Path(scalemark.__file__).parent))
        self.settings = [
            "launcher.allocation=stream",
            f"launcher.command=[unshare,-rm,sh,{top}/enter,'{{host}}']",
            f"launcher.hosts=[{','.join(hosts)}]",
            f"launcher.python={sys.executable}",
            "launcher.address=127.0.0.1",
            f"store={self.driver}/store",
        ]

    def home(self, host):
        return self._top / host / "home"

    def disk_of(self, host):
        """What that node sees at self.disk."""
        return self._top / host / "disk"
