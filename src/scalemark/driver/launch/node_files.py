"""Finds datasets, folders and programs on nodes that share no files with the driver. Each is asked once a command.

A node that cannot be reached is left out: it may be dead, which is for an inspection to find."""

import dataclasses
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scalemark import terminal
from scalemark.config.schema import Settings
from scalemark.datasets.catalogue import Dataset
from scalemark.datasets.find import Location
from scalemark.datasets.generate import MEAN_BYTES
from scalemark.driver import lifetime
from scalemark.driver.launch import allocation, failures, preflight, watch
from scalemark.driver.launch.access import Access
from scalemark.driver.launch.command import Launch
from scalemark.errors import BadInput, ScalemarkError, one_line
from scalemark.files import digest, read_json_or_none, typed_path, write_json
from scalemark.protocol.node_files import ANSWER, QUESTION, Answer, Images, Question
from scalemark.protocol.order import NODE_CACHE
from scalemark.protocol.result import DatasetInfo
from scalemark.store.records import Store

_TIMEOUT = 3600  # listing a million files on a cold network file system takes minutes
_QUIET_SECONDS = 5
_MEETING = f"scalemark-checkpoint-{uuid.uuid4().hex}"


@dataclass(frozen=True)
class NodeDataset(Dataset):
    mounts: tuple[Path, ...]

    def paths(self) -> list[Path]:
        return list(self.mounts)


@dataclass(frozen=True, kw_only=True)
class NodeLocation(Location):
    dataset: NodeDataset


def out_of_reach(settings: Settings) -> bool:
    """A dry run starts no pods."""
    return settings.dry_run and settings.launcher.allocation == "kubernetes"


def locate(settings: Settings, root: str, split: str) -> NodeLocation:
    """Raises BadInput unless every node has the same images there."""
    if out_of_reach(settings):
        count = 50_000 if split == "val" else 1_281_167  # ImageNet's
        assumed = DatasetInfo(kind="real", id="assumed", format="folders", count=count, mean_bytes=MEAN_BYTES)
        return NodeLocation(Path(root), dataset=NodeDataset(Path(root), NODE_CACHE, assumed, ()))
    question = Question(root=root, split=split, for_eval=settings.phase == "eval")
    copies = {host: each["images"] for host, each in _ask(settings, question, f"Listing {root}").items()}
    versions = {host: (copy["identity"]["id"], copy["folder"]) for host, copy in copies.items()}
    ((commonest, _),) = Counter(versions.values()).most_common(1)
    model = next(host for host in copies if versions[host] == commonest)
    if odd := [host for host in copies if versions[host] != commonest]:
        problems = {host: [_difference(root, copies[host], model, copies[model])] for host in odd}
        raise BadInput(preflight.report(problems, len(copies)))
    dataset = _dataset(settings, list(copies.values()))
    return NodeLocation(dataset.folder, tuple(map(Path, copies[model]["shards"])), dataset=dataset)


def generated(settings: Settings, images: int) -> NodeDataset:
    answers = _ask(settings, Question(generated=images, cache=str(NODE_CACHE)), "Generating images", "generate")
    return _dataset(settings, [each["images"] for each in answers.values()])


def checkpoint_room(settings: Settings, folder: str, hosts: tuple[str, ...]) -> tuple[int, list[str]]:
    """The least free bytes on these hosts, and the hosts whose folder is not the first one's."""
    question = Question(checkpoints=folder, meeting=_MEETING, seconds=settings.launcher.patience / 3)
    answers = _ask(settings, question, f"Checking {folder}", hosts=hosts)
    apart = [host for host, each in answers.items() if hosts[0] in answers and not each["met"]]
    return min(each["free"] for each in answers.values()), apart


def program(settings: Settings, name: str) -> dict[str, Answer]:
    """By host. It is looked for outside any container."""
    return {} if out_of_reach(settings) else _ask(settings, Question(program=name), f"Looking for {name}")


def _dataset(settings: Settings, copies: list[Images]) -> NodeDataset:
    first = copies[0]
    paths = [path for copy in copies for path in copy["paths"]]
    # Where nothing is mounted, each node's links and indexes may be anywhere.
    if not settings.runtime.image or settings.runtime.name == "pod":
        paths = [first["folder"], first["listing"]]
    mounts = tuple(map(Path, dict.fromkeys(paths)))
    return NodeDataset(Path(first["folder"]), Path(first["listing"]), first["identity"], mounts)


def _difference(root: str, copy: Images, model: str, expected: Images) -> str:
    own, other = (
        f"{each['identity']['count']:,} images of {each['identity']['bytes']:,} bytes" for each in (copy, expected)
    )
    how = f"it has {own}, and {model} has {other}" if own != other else "its files or folders have other names or sizes"
    return f"Its {root} differs from {model}'s: {how}. Copy the dataset again."


def _ask(
    settings: Settings,
    question: Question,
    title: str,
    action: Literal["files", "generate"] = "files",
    hosts: tuple[str, ...] = (),
) -> dict[str, Answer]:
    nodes = allocation.find(settings)
    nodes = dataclasses.replace(nodes, hosts=hosts or nodes.hosts)
    assert nodes.access
    known, key = _known(nodes.access), digest([question, hosts])
    if key not in known:
        mounts = {str(NODE_CACHE): True} if action == "generate" else {}
        size, patient = len(nodes.hosts), settings.changed({"timeout": _TIMEOUT})
        known[key] = _answers_to(Launch(action, patient, nodes, size, size, gpus=False, mounts=mounts), question, title)
    return known[key]


@lifetime.cache
def _known(_access: Access) -> dict[str, dict[str, Answer]]:
    """What these nodes have answered, by question and host."""
    return {}


def _answers_to(launch: Launch, question: Question, title: str) -> dict[str, Answer]:
    notice = [f"{title} on {terminal.count(launch.nodes, 'node')}."]

    def show(_stage: str, _step: int, elapsed: float) -> None:
        if notice and elapsed > _QUIET_SECONDS:
            terminal.say(notice.pop())

    with Store(typed_path(launch.settings.store)).workspace() as folder:
        write_json(folder / QUESTION, question)
        watched = watch.start(launch, folder, show)
        problems, answers = defaultdict(list, preflight.problems_in(watched)), dict[str, Answer]()
        for rank, host in enumerate(launch.hosts):
            answer: Answer = read_json_or_none(folder / ANSWER.format(rank)) or Answer()
            if "problem" in answer:
                problems[host].append(one_line(answer["problem"]))
            elif answer:
                answers[host] = answer
            elif rank in watched.exits and not problems[host]:
                problems[host].append(f"{title} did not finish. Check its storage, and run it again.")
        if any(problems.values()):
            raise BadInput(preflight.report(problems, launch.nodes))
        if not answers:
            failure = failures.explain(watched)
            raise ScalemarkError(f"{failure.cause}. {failure.advice}".rstrip())
    return answers
