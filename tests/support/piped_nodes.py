"""Nodes at the end of a local pipe, whose connections a test can drop or refuse."""

import contextlib
import os
import signal
import sys

import psutil

# Each login is noisy. A node's own script, if it has one, runs first.
_LOGIN = """
cd {top}/$1 && [ ! -e down ] || {{ echo No route to host >&2; exit 255; }}
echo $$ >> logins; printf 'Welcome\\n\\0\\377{{'; [ ! -e script ] || . ./script
unset HF_TOKEN; export TMPDIR=$PWD/tmp PIPED_NODE=$PWD; eval "exec $2"
"""


def processes_under(top):
    """Those on any node."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("PIPED_NODE", "").startswith(f"{top}/"):
                found.append(process)
    return found


class PipedNodes:
    def __init__(self, top, hosts=("a", "b"), patience=20):
        self.top, self.hosts = top, hosts
        for host in hosts:
            (top / host / "tmp").mkdir(parents=True)
        (top / "login").write_text(_LOGIN.format(top=top))
        self.settings = [
            "launcher.allocation=stream",
            f"launcher.command=[sh,{top}/login,'{{host}}']",
            f"launcher.hosts=[{','.join(hosts)}]",
            f"launcher.python={sys.executable}",
            "launcher.address=127.0.0.1",
            f"launcher.patience={patience}",
        ]

    def logins(self, host):
        return [int(line) for line in (self.top / host / "logins").read_text().split()]

    def drop(self, host):
        os.kill(self.logins(host)[-1], signal.SIGKILL)

    def cut(self, host):
        """Drops the connection, and refuses new ones until mend."""
        (self.top / host / "down").touch()
        self.drop(host)

    def mend(self, host):
        (self.top / host / "down").unlink()

    def left_behind(self):
        return [*self.top.glob("*/tmp/*"), *processes_under(self.top)]
