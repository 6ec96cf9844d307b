"""What the driver asks about files on nodes that it shares none with. A path may start with ~, for the node's home."""

from __future__ import annotations

from typing import TypedDict

from scalemark.protocol.result import DatasetInfo

QUESTION, ANSWER = "question.json", "rank-{}.files.json"
UNWRITABLE = "checkpoint.dir={} is not a folder that you can write to. Make it, or choose another."


class Question(TypedDict, total=False):
    """It has one of root, generated, checkpoints and program, and the keys that follow that one."""

    root: str  # find and list this dataset
    split: str
    for_eval: bool
    generated: int  # make this many images
    cache: str  # in this folder, which a container could not find by itself
    checkpoints: str  # measure this folder
    meeting: str  # the name of a folder in it, which all nodes must see
    seconds: float  # to wait for that
    program: str  # look for this file or command


class Images(TypedDict):
    """Its paths start with NODE_HOME or NODE_CACHE where they can, so that they hold on every node."""

    folder: str
    shards: list[str]
    listing: str
    paths: list[str]  # the folders that a rank reads
    identity: DatasetInfo


class Answer(TypedDict, total=False):
    problem: str
    images: Images
    free: int  # bytes in the checkpoints' folder
    met: bool  # it saw the folder that the first node made there
    exists: bool  # the program, as a path
    runs: bool  # or as a command
    is_folder: bool
