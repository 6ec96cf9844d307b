"""What nodes have told this command, so that planning again launches nothing."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from scalemark.driver.launch.command import Launch
from scalemark.files import digest

_answers = contextvars.ContextVar[dict[str, dict[str, Any]] | None]("answers", default=None)


@contextlib.contextmanager
def remembered() -> Iterator[None]:
    """Inside this block, the probe and the preflight ask a node each thing only once."""
    outer = _answers.get()
    token = _answers.set({} if outer is None else outer)
    try:
        yield
    finally:
        _answers.reset(token)


def to(launch: Launch) -> dict[str, Any]:
    """The answers by host, for this action and software. The caller adds to them. Only remembered() keeps them."""
    settings, launcher, kept = launch.settings, launch.settings.launcher, _answers.get()
    software = [settings.backend.name, settings.runtime.dump(), launcher.command, launcher.args, launcher.python]
    key = digest([launch.action, launch.gpus, software, launcher.interface, settings.store])
    return {} if kept is None else kept.setdefault(key, {})
