"""launcher=ssh: the system's OpenSSH client, with the user's own configuration."""

import math
import random
import re
import shlex
import subprocess
from collections.abc import Sequence

from scalemark.config.schema import Settings
from scalemark.driver.launch.access import Access, Refusal
from scalemark.errors import BadInput, one_line

_SSH_FAILED = 255  # any other status is the remote command's
_THROUGH_A_JUMP_HOST = 8  # by default, sshd begins to drop connections when 10 are logging in
# A jump host's ssh is not given our options. It has no terminal to ask on, and this leaves it no window either.
_NO_PROMPTS = ["env", "-u", "DISPLAY", "-u", "WAYLAND_DISPLAY", "SSH_ASKPASS_REQUIRE=never"]
_OPTIONS = [
    "-T",  # a terminal would corrupt the stream
    "-oBatchMode=yes",
    "-oLogLevel=ERROR",  # errors and no banner, whatever the user's level
    "-oRemoteCommand=none",
    "-oPermitLocalCommand=no",  # it would share our input
    "-oForwardAgent=no",  # a rented node has no use for the user's keys
    "-oClearAllForwardings=yes",  # every host would want the same local port
    "-oControlMaster=no",  # use the user's shared connection, but never own one, since we kill ours when it is silent
]
_TRY_BY_HAND = "`ssh HOST true` must work without asking anything."
_NO_ANSWER = r"timed out|not responding|Connection refused|No route to host|Host is down"

# The first that ssh's errors match applies.
_ERRORS = [
    (
        r"IDENTIFICATION HAS CHANGED|REVOKED HOST KEY",
        Refusal(
            "A host key has changed, here or on a jump host. "
            "If the provider confirms the new key, remove the old one with `ssh-keygen -R HOST`, and log in once.",
            "set-up",
        ),
    ),
    (
        r"Host key verification failed",
        Refusal(
            "A host key is not known yet, here or on a jump host. "
            "Log in once with `ssh HOST` and check it, or add the provider's keys to ~/.ssh/known_hosts.",
            "set-up",
        ),
    ),
    (
        r"UNPROTECTED PRIVATE KEY",
        Refusal("ssh ignores your key, because others can read its file. Run `chmod 600` on it.", "set-up"),
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        Refusal(
            "The login was refused, here or on a jump host, and scalemark cannot type a password or passphrase. "
            f"Give the user as USER@HOST, and load a key with ssh-add. {_TRY_BY_HAND}",
            "set-up",
        ),
    ),
    (
        r"administratively prohibited",
        Refusal("The jump host does not allow forwarding. Ask for it, or run scalemark on that host.", "set-up"),
    ),
    (  # also what a laptop says when it is offline
        r"Could not resolve hostname|name resolution|Name or service not known",
        Refusal("The host's name, or a jump host's, is not found. Check its spelling, and your network.", "ours"),
    ),
    (
        r"^ssh: connect to host .*Network is (unreachable|down)",
        Refusal("This machine has no route there. Check your network and VPN.", "ours"),
    ),
    (
        r"open failed: connect failed",
        Refusal("The jump host cannot connect to it. Check that the node is up, and its port."),
    ),
    (
        r"^ssh: connect to host (?s:.*)Connection closed",
        Refusal("The jump host cannot be reached. Check that it is up, and your network.", "ours"),
    ),
    (
        r"_exchange_identification|Connection closed by UNKNOWN",
        Refusal(
            "An ssh server closed the connection before the login. On a busy jump host, raise MaxStartups, "
            "or share one connection to it with ControlMaster.",
            "ours",
        ),
    ),
]


class Ssh(Access):
    def __init__(self, settings: Settings, listed: Sequence[str]) -> None:
        super().__init__(settings, listed)
        self._jumps = False
        self._logins: dict[str, str] = {}  # by host
        self._tried: set[str] = set()
        self._refused: set[str] = set()  # hosts that may let us in only by the user's shared connection

    def open(self) -> Sequence[str]:
        for login in super().open():
            host = login.rpartition("@")[2]
            if self._logins.setdefault(host, login) != login:
                raise BadInput(f"launcher.hosts has both {self._logins[host]} and {login}. Name each host once.")
        # Look at the last host, since a jump host that is also a node usually comes first.
        self._jumps = bool(re.search(r"(?m)^proxy(jump|command) ", self._configuration(self.listed[-1])))
        if self._jumps:
            self.at_once = _THROUGH_A_JUMP_HOST
        return list(self._logins)

    def command(self, host: str, words: Sequence[str]) -> list[str]:
        # A login starts in the home folder. Through env, a missing program gives status 127 in csh too.
        line = shlex.join(["env", re.sub(r"^~/", "./", words[0]), *words[1:]])
        # A shared connection that has lost its link hangs every client, so a second attempt logs in anew.
        anew = ["-S", "none"] if host in self._tried and host not in self._refused else []
        self._tried.add(host)
        return [*self._ssh(), *anew, "--", self._logins[host], line]

    def diagnose(self, host: str, status: int | None, said: str) -> Refusal:
        if status is None:  # ssh gives up sooner on a node that is down
            return Refusal("ssh connected, but Python did not start. Check that no login script waits.", "ours")
        if 0 <= status < _SSH_FAILED and status not in (126, 127):
            return Refusal(
                f"The login ended with status {status} ({_last_line(said)}) before Python started. "
                "Check the user's name, and the login scripts.",
                "set-up",
            )
        if status == _SSH_FAILED:
            for pattern, refusal in _ERRORS:
                if re.search(pattern, said, re.MULTILINE):
                    if refusal.side == "set-up":
                        self._refused.add(host)
                    return refusal
        said = re.sub(r"(?m)^ssh: connect to host \S+ ", "", said)
        if status not in (126, 127) and not re.search(_NO_ANSWER, said):
            return Refusal(f"ssh failed ({_last_line(said)}). {_TRY_BY_HAND}", "ours")
        refusal = super().diagnose(host, status, said)
        if refusal.side == "node" and self._jumps and not self._another_answers(host):
            return Refusal("Nothing answers through the jump host. Check that it is up, and your network.", "ours")
        return refusal

    def _ssh(self) -> list[str]:
        """ssh keeps the first value of an option, so launcher.args can change only the time limits."""
        launcher = self.settings.launcher
        seconds = math.ceil(launcher.patience / 3)
        limits = [f"-oConnectTimeout={seconds}", f"-oServerAliveInterval={3 * seconds}"]
        return [*_NO_PROMPTS, *launcher.command, *_OPTIONS, *launcher.args, *limits]

    def _configuration(self, login: str) -> str:
        """The settings that ssh would use. It makes no connection."""
        done = self._run([*self._ssh(), "-G", "--", login])
        if done.returncode in (126, 127):
            raise BadInput(f"launcher=ssh cannot run {self.settings.launcher.command[0]}. Install OpenSSH's client.")
        if done.returncode or not re.search(r"(?m)^hostname ", done.stdout):
            said = one_line(done.stderr.strip().partition("\n")[0], 200).rstrip(".")
            raise BadInput(f"ssh refuses its settings ({said}). Check launcher.args and ~/.ssh/config.")
        return done.stdout

    def _another_answers(self, host: str) -> bool:
        """Whether a new login elsewhere works: ssh says the same of a silent jump host as of a silent node."""
        others = [name for name in self._logins if name != host]
        return bool(others) and self._run(self.command(random.choice(others), ["true"])).returncode == 0

    def _run(self, line: list[str]) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                line,
                input="",
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.settings.launcher.patience,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(line, _SSH_FAILED, "", "no answer")


def _last_line(said: str) -> str:
    return one_line(said.strip().rpartition("\n")[2], 200).rstrip(".") or "no message"
