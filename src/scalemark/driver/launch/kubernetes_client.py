"""Calls to kubectl that end by themselves, and the objects that they return."""

import contextlib
import json
import subprocess
from typing import Any

from scalemark.config.launch_schema import Launcher
from scalemark.errors import BadInput, one_line

Object = dict[str, Any]  # as the Kubernetes API defines it

_CREDENTIALS = ("--token", "--password")


class KubectlError(BadInput):
    def __init__(self, task: str, said: str, advice: str) -> None:
        self.said, self.denied = last_words(said), is_denied(said)
        advice = "Log in again, or ask for the Role in docs/kubernetes.md." if self.denied else advice
        super().__init__(f"kubectl cannot {task} ({self.said}). {advice}")


def is_denied(said: str) -> bool:
    """A quota or an admission policy also answers "forbidden", but names no user."""
    return "is forbidden: User " in said or "You must be logged in" in said


def last_words(said: str) -> str:
    """kubectl's error, without the retries and warnings that it logs first."""
    lines = [line for line in said.splitlines() if line.strip() and not line.startswith("Warning:")]
    ours = [line for line in lines if not (line[0] in "IWE" and line[1:5].isdigit())]
    return one_line(" ".join(ours or lines[-1:]), 500).removeprefix("error: ").rstrip(".") or "no answer"


class Kubectl:
    def __init__(self, launcher: Launcher) -> None:
        if any(str(word).partition("=")[0] in _CREDENTIALS for word in [*launcher.command, *launcher.args]):
            raise BadInput("kubectl's flags have a credential, which ps and the records would show. Use a kubeconfig.")
        self._program, self._seconds = launcher.command, max(launcher.patience, 10)
        self.flags = [*launcher.args, *([f"--namespace={launcher.namespace}"] if launcher.namespace else [])]

    def line(self, *words: str) -> list[str]:
        return [*self._program, *self.flags, *words]

    def keep_context(self) -> None:
        """So that `kubectl config use-context` in another terminal does not redirect a running command."""
        with contextlib.suppress(KubectlError):  # inside a pod there is none
            context = self.run("read its context", "config", "current-context").strip()
            self.flags.insert(0, f"--context={context}")  # the user's own flag comes later, and wins

    def run(
        self, task: str, *words: str, given: Object | None = None, advice: str = "Check your context and your network."
    ) -> str:
        try:
            done = subprocess.run(
                self.line(*words),
                input=json.dumps(given) if given else "",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=self._seconds,
                start_new_session=True,  # a second Ctrl-C must not stop the Job's deletion
            )
        except OSError as error:
            raise BadInput(f"{self._program[0]} does not start ({error.strerror}). Put kubectl on PATH.") from None
        except subprocess.TimeoutExpired:
            advice = "Check your network, and that `kubectl get pods` works without asking you to log in."
            raise KubectlError(task, f"no answer in {self._seconds:g} s", advice) from None
        if done.returncode:
            raise KubectlError(task, done.stderr, advice)
        return done.stdout

    def items(self, kind: str, *filters: str) -> list[Object]:
        listed: list[Object] = json.loads(self.run(f"list {kind}", "get", kind, *filters, "--output=json"))["items"]
        return listed


def condition(thing: Object, kind: str) -> Object:
    """A node's or a pod's condition of this type. It is empty if there is none."""
    return next((each for each in thing["status"].get("conditions", []) if each["type"] == kind), {})
