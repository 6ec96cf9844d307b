"""A joint launch times several runs, its parts, and imports the framework once.

The parts are in windows, which follow one another. Each part has a folder with the files of an ordinary run."""

from __future__ import annotations

from typing import TypedDict

JOINT = "joint.json"
TURNS = "turns-{}.json"  # a list of Turn for each node, by its place in JointInput.hosts


class JointInput(TypedDict):
    hosts: list[str]  # as the launcher knows them
    per_node: int
    windows: int
    timeout: float  # for the wait between windows


class Turn(TypedDict):
    """One rank of a part."""

    window: int
    slot: int  # the launch's local rank that runs it
    folder: str  # the part's, within the launch's
    rank: int  # this and the next are within the part
    local_rank: int
    nodes: int  # of the part
    seconds: float  # its time limit
    neighbours: list[str]  # the folders of the window's other parts on this node
