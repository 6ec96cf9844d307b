"""Whose fault a failed login is. The messages are OpenSSH's, most from the test cluster. Nothing here runs ssh."""

import pytest

from scalemark.config.compose import compose
from scalemark.driver.launch.ssh import Ssh
from scalemark.errors import BadInput

CLOSED = "kex_exchange_identification: Connection closed by remote host"


@pytest.fixture(scope="module")
def settings():
    return compose(["launcher=ssh"]).first


@pytest.mark.parametrize(
    ("status", "said", "side"),
    [
        (255, "ssh: connect to host n2 port 22: Connection timed out", "node"),
        (255, "ssh: connect to host n2 port 22: Connection refused", "node"),
        (255, f"channel 0: open failed: connect failed: Connection refused\nstdio forwarding failed\n{CLOSED}", "node"),
        (255, f"ssh: connect to host jump port 22: Connection refused\n{CLOSED}", "ours"),
        (255, f"Connection reset by 10.77.0.2 port 22\n{CLOSED}", "ours"),  # the jump host's MaxStartups
        (255, "ssh: Could not resolve hostname n2: Temporary failure in name resolution", "ours"),
        (None, "", "ours"),
        # These nodes answered, or were never asked.
        (255, "Unable to negotiate with 10.77.0.3 port 22: no matching host key type found.", "ours"),
        (255, "Connection closed by 10.77.0.3 port 22", "ours"),  # PAM refuses the account
        (255, "exec request failed on channel 0", "ours"),
        (255, "ssh: connect to host n2 port 22: Operation not permitted", "ours"),  # this machine's firewall
        (255, "", "ours"),  # launcher.args=-q
        (-9, "", "ours"),
        (255, f"me@jump: Permission denied (publickey,password,keyboard-interactive).\n{CLOSED}", "set-up"),
        (255, "Host key verification failed.", "set-up"),
        (127, "env: 'python3': No such file or directory", "set-up"),
        (0, "", "set-up"),  # a login script that exits
    ],
)
def test_only_a_node_that_cannot_be_reached_can_be_blamed(settings, status, said, side):
    refusal = Ssh(settings, ["n2"]).diagnose("n2", status, said)
    assert refusal.side == side and "n2" not in refusal.reason


def test_a_second_attempt_avoids_a_shared_connection_unless_only_that_is_let_in(settings, monkeypatch):
    monkeypatch.setattr(Ssh, "_configuration", lambda *_: "hostname n2")
    ssh = Ssh(settings, ["n2"])
    ssh.open()
    assert ["-S" in ssh.command("n2", ["true"]) for _ in range(3)] == [False, True, True]
    ssh.diagnose("n2", 255, "me@n2: Permission denied (keyboard-interactive).")
    assert "-S" not in ssh.command("n2", ["true"])


def test_one_host_under_two_users_is_refused(settings):
    with pytest.raises(BadInput, match="once"):
        Ssh(settings, ["a@n1", "b@n1"]).open()
