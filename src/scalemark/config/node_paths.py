"""Paths that the user gives for files on the nodes, which need not see this machine's."""

import posixpath
from pathlib import Path

from scalemark.config.schema import Settings
from scalemark.files import cache_folder, typed_path
from scalemark.protocol.order import NODE_CACHE, NODE_HOME


def shared(settings: Settings) -> bool:
    """Whether the nodes see this machine's files."""
    return settings.launcher.allocation not in ("ssh", "kubernetes", "stream")


def normal(settings: Settings, text: str) -> str:
    """The path as records store it. Without shared files, a relative one starts at each node's home, as with scp."""
    if shared(settings):
        return str(typed_path(text))
    if text.startswith("/"):
        return posixpath.normpath(text)
    return "~/" + posixpath.normpath(f".{text[1:]}" if text.partition("/")[0] == "~" else text)


def in_launch(settings: Settings, text: str) -> Path:
    """For a launch's JSON files, in which a node replaces NODE_HOME."""
    path = normal(settings, text)
    return NODE_HOME / path[2:] if path.startswith("~/") else Path(path)


def with_home(settings: Settings, text: str | None) -> str | None:
    """Like in_launch, for text that normal() gave or that is a name, such as a command's or an image's."""
    return str(in_launch(settings, text)) if text and text.startswith("~/") and not shared(settings) else text


def cache(settings: Settings) -> Path:
    """The nodes' cache folder, for a launch's JSON files."""
    return cache_folder() if shared(settings) else NODE_CACHE
