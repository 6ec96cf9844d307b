"""OpenSSH's own sshd on every host of a cluster, and a client's configuration and keys for it."""

import contextlib
import subprocess
from pathlib import Path

from support.cluster import keeper
from support.cluster.tools import find, require, run, wait_until

SSHD_CONFIG = """\
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
PermitRootLogin yes
PermitUserEnvironment yes
"""

# The default key exchange takes several times as long.
SSH_CONFIG = """\
Host *
User user
IdentityFile {folder}/user_key
IdentityAgent none
UserKnownHostsFile {folder}/known_hosts
GlobalKnownHostsFile none
UpdateHostKeys no
KexAlgorithms curve25519-sha256
"""

# Both are root by another name, with a home on each host. The last is the account that sshd drops to.
ACCOUNTS = """\
user:*:0:0::{home}:/bin/bash
csh-user:*:0:0::{home}:/bin/tcsh
sshd:*:65533:65533::/run/sshd:/usr/sbin/nologin
"""

SET_UP_HOST = 'mount -n -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd /run/lock; mount -n --bind "$0" /etc/passwd'


class Logins:
    def __init__(self, cluster):
        self.cluster = cluster
        self.folder = cluster.folder / "ssh"
        self.config = self.folder / "config"
        self.daemons = {}

    def __enter__(self):
        require("ssh", "sshd", "ssh-keygen")
        self._configure()
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for daemon in self.daemons.values():
            daemon.kill()
            daemon.wait()

    def home(self, host):
        return self.folder / host / "home"

    def export(self, variables, hosts=None):
        """Gives later logins these variables."""
        for host in hosts or self.cluster.addresses:
            with (self.home(host) / ".ssh/environment").open("a") as file:
                file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def log(self, host):
        return (self.folder / host / "sshd.log").read_text()

    def start(self):
        """Starts sshd wherever it is not running."""
        stopped = [host for host in self.cluster.addresses if host not in self.daemons]
        for host in stopped:
            log = self.folder / host / "sshd.log"
            log.write_text("")
            line = [*self.cluster.on(host), find("sshd"), "-D", "-f", self.folder / "sshd_config", "-E", log]
            self.daemons[host] = subprocess.Popen(line, cwd="/", stdin=subprocess.DEVNULL, start_new_session=True)
        wait_until(lambda: all("Server listening" in self.log(host) for host in stopped), "sshd")

    def sessions(self, host):
        """The processes that sshd has forked for the connections that are open."""
        listener = self.daemons[host].pid
        return [each for each in self.cluster.processes(host) if each.pid != listener and each.name() == "sshd"]

    @contextlib.contextmanager
    def dead(self, host):
        """The host loses power: it sends nothing more, and its processes are gone."""
        with self.cluster.cut(host):
            keeper.end(process.pid for process in self.cluster.processes(host))
            self.daemons.pop(host).wait()
            try:
                yield
            finally:
                self.start()

    def _configure(self):
        self.folder.mkdir()
        for key in ("host_key", "user_key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        names = ",".join([*self.cluster.addresses, *self.cluster.addresses.values()])
        (self.folder / "known_hosts").write_text(f"{names} {(self.folder / 'host_key.pub').read_text()}")
        (self.folder / "sshd_config").write_text(SSHD_CONFIG.format(folder=self.folder))
        self.config.write_text(SSH_CONFIG.format(folder=self.folder))
        for host in self.cluster.addresses:
            (self.home(host) / ".ssh").mkdir(parents=True)
            passwd = self.folder / host / "passwd"
            passwd.write_text(Path("/etc/passwd").read_text() + ACCOUNTS.format(home=self.home(host)))
            run(*self.cluster.on(host), "sh", "-ec", SET_UP_HOST, passwd)
