"""What nodes have told this command, so that planning again launches nothing."""

from typing import Any

from scalemark.driver import lifetime
from scalemark.driver.launch.command import Launch
from scalemark.files import digest


def to(launch: Launch) -> dict[str, Any]:
    """The answers by host, for this action and software. The caller adds to them."""
    settings, launcher = launch.settings, launch.settings.launcher
    software = [settings.backend.name, settings.runtime.dump(), launcher.command, launcher.args, launcher.python]
    return _kept(digest([launch.action, launch.gpus, software, launcher.interface, settings.store]))


@lifetime.cache
def _kept(_key: str) -> dict[str, Any]:
    return {}
