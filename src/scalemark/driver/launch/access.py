"""How a launcher reaches nodes that share no files with the driver. It only says how to run a command on each."""

import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from scalemark.config.schema import Settings
from scalemark.errors import BadInput, one_line
from scalemark.protocol.order import AgentInput
from scalemark.templates import fill


@dataclass(frozen=True)
class Refusal:
    """Why a connection failed. Only a "node" one can be blamed on the node, and only after more attempts."""

    reason: str  # whole sentences, with the next move and without the host's name, so that hosts can share it
    side: Literal["set-up", "ours", "node"] = "node"  # "ours": this machine's network, a jump host or an API server


class Access:
    """The base class runs launcher.command with one more argument, a line for the node's shell."""

    at_once = 64  # connections that may be logging in at the same time
    temporary_advice = "Free its temporary folder, or set TMPDIR there."

    def __init__(self, settings: Settings, listed: Sequence[str]) -> None:
        """listed: launcher.hosts, which may be empty. It is called often, so it must do no work."""
        self.settings, self.listed = settings, tuple(listed)

    @property
    def key(self) -> Hashable:
        """A command opens one Access for each key, and keeps it to the end."""
        launcher = self.settings.launcher
        return (self.listed, launcher.python, *map(str, launcher.command), *launcher.args)

    def open(self) -> Sequence[str]:
        """The nodes, under the names that verdicts give. Raises BadInput with the cluster's own reason."""
        if not self.listed:
            raise BadInput(f"launcher={self.settings.launcher.name} needs the nodes. Give launcher.hosts=n1,n2.")
        return self.listed

    def command(self, host: str, words: Sequence[str]) -> list[str]:
        """Runs these words on the node, joined to our standard input and output, with no terminal."""
        launcher = self.settings.launcher
        return [*fill(launcher.command, host=host, args=launcher.args), shlex.join(words)]

    def diagnose(self, host: str, status: int | None, said: str) -> Refusal:
        """For a command that ended before the node answered. status is None if we ended it, and said is its stderr.

        It runs on a thread of its own, so it may ask the cluster, within a time limit."""
        output = one_line(said.strip().rpartition("\n")[2], 200).rstrip(".")
        if status in (126, 127):
            return Refusal(f"Python does not start ({output}). Install it, or name it in launcher.python.", "set-up")
        return Refusal(f"The connection failed ({output or 'no answer'}). Check that the node is up.")

    def adapt(self, order: AgentInput) -> AgentInput:
        """For a launcher that itself does part of the order, such as entering the image."""
        return order

    def close(self) -> None:
        """Called once, when the command ends, even if open raised."""
