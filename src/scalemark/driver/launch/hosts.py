"""Host lists as people and schedulers write them."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from scalemark.errors import BadInput, one_line
from scalemark.importers import text as files

MAX_HOSTS = 10_000
_ENTRY = re.compile(r"(?P<name>(?P<user>\w[\w.@-]{0,99}@)?\w[\w.-]{0,252})(?::(?P<slots>\d{1,6}))?", re.ASCII)
_RANGE = re.compile(r"\[([\d,-]+)\]", re.ASCII)
_HEADING = re.compile(r"\s*(host_?names?|hosts|node_?(list|names?)|nodes|name|partition)(?![\w.:@\[-]).*\n\s*\S", re.I)
_ADDRESS_AND_NAME = re.compile(r"(?m)^[^\S\n]*\d+(\.\d+){3}[^\S\n]+[A-Za-z][\w.-]*")
_LONGEST_NAME = 260  # characters, with a slot count


@dataclass(frozen=True)
class HostList:
    names: tuple[str, ...]
    slots: int | None = None  # the smallest slot count, if every host has one
    repeats: int = 1  # the fewest times that any host is listed


def parse(text: str, source: str, *, ssh: bool = False) -> HostList:
    """Accepts n1,n2, n[1-2], r[1-2]n[1-4], n1:8, a host file's `n1 slots=8` or `n1 8`, and for ssh user@n1."""
    text = re.sub(r"#.*", "", text)
    text = re.sub(r"[^\S\n]+max[-_]slots[^\S\n]*=[^\S\n]*\d+", "", text)
    text = re.sub(r"[^\S\n]+(?:slots|cpu)[^\S\n]*=[^\S\n]*", ":", text)
    text = re.sub(r"(?m)^([^\S\n]*[\w.@-]+)[^\S\n]+(\d+)[^\S\n]*$", r"\1:\2", text)
    if heading := _HEADING.match(text):
        raise BadInput(f"{source} begins with the heading {heading[1]!r}. Write one host a line, with no headings.")
    if both := _ADDRESS_AND_NAME.search(text):
        raise BadInput(f"{source}: {one_line(both[0], 60)!r} may be one host. Write its address or its name, not both.")
    if ssh and re.search(r"(?m)^[^\S\n]*(ssh|Host) ", text):
        raise BadInput(f"{source} has more than host names. Write one host a line, and the rest in ~/.ssh/config.")
    listings, slots = Counter[str](), Counter[str]()
    for word in re.findall(r"(?:\[[^\]\s]{0,10000}\]|[^\s,;])+", text):
        for each in _expanded(word, source):
            entry = _ENTRY.fullmatch(each)
            if not entry or entry["name"].isdecimal() or (entry["slots"] and not int(entry["slots"])):
                raise BadInput(f"{source}: {one_line(each, 60)!r} is not a host. Write n1,n2 or n[1-2] or n1:8,n2:8.")
            if entry["user"] and not ssh:
                raise BadInput(f"{source}: {one_line(each, 60)!r} names a user. Leave it out, or use launcher=ssh.")
            if ssh and entry["slots"] and (int(entry["slots"]) == 22 or int(entry["slots"]) >= 1024):
                raise BadInput(
                    f"{source}: the number in {one_line(each, 60)!r} counts ranks, but looks like a port. "
                    f"Set Port in ~/.ssh/config, or give launcher.args=[-p,{entry['slots']}]."
                )
            listings[entry["name"]] += 1
            slots[entry["name"]] += int(entry["slots"] or 0)
            if len(listings) > MAX_HOSTS:
                raise BadInput(f"{source} has more than {MAX_HOSTS:,} hosts. Split it.")
    if not listings:
        raise BadInput(f"{source} names no host. Write n1,n2, or one host a line.")
    return HostList(tuple(listings), min(slots.values()) or None, min(listings.values()))


def read(path: Path, source: str, *, ssh: bool = False) -> HostList:
    try:
        with files.readable(path):
            text = files.whole(path)
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from None
    return parse(text, f"{source} ({path})", ssh=ssh)


def same(a: str, b: str) -> bool:
    """Whether two names are one host, with or without the domain."""
    a, b = a.lower(), b.lower()
    return a == b or a.startswith(b + ".") or b.startswith(a + ".")


def known_as(names: Sequence[str], *own: str | None) -> str | None:
    """Which of these names is the host that has these names of its own."""
    exact = (name for name in own if name and name in names)
    return next(exact, None) or next((name for name in names if any(a and same(name, a) for a in own)), None)


def by_rank(slots: Sequence[str], reported: Mapping[int, str]) -> list[str]:
    """Each rank's host, given the host that we asked for each, and where some ranks say that they are.

    The rest share the slots that are left. Launchers keep a node's ranks together, even if they reorder the nodes."""
    free, placed = Counter(slots) - Counter(reported.values()), dict(reported)
    moved = {slots[rank]: host for rank, host in reported.items()}
    for wanted in ([moved.get(slot) for slot in slots], slots):
        for rank, host in enumerate(wanted):
            if rank not in placed and host and free[host] > 0:
                placed[rank] = host
                free[host] -= 1
    rest = free.elements()
    return [placed.get(rank) or next(rest) for rank in range(len(slots))]


def _expanded(word: str, source: str) -> list[str]:
    """n[08-09,3] becomes n08, n09 and n3. With several ranges the last varies fastest, as in Slurm.

    Any other word, or a malformed range, is returned as it is."""
    pattern, brackets = _RANGE.sub("{}", word), _RANGE.findall(word)
    if not brackets or "{" in word or "}" in word or len(pattern) > _LONGEST_NAME:
        return [word]
    ranges = [list(map(_span, bracket.split(","))) for bracket in brackets]
    if not all(numbers for spans in ranges for numbers, _ in spans):
        return [word]
    if math.prod(sum(len(numbers) for numbers, _ in spans) for spans in ranges) > MAX_HOSTS:
        raise BadInput(f"{source} has more than {MAX_HOSTS:,} hosts. Split it.")
    choices = [[f"{number:0{width}}" for numbers, width in spans for number in numbers] for spans in ranges]
    return [pattern.format(*numbers) for numbers in itertools.product(*choices)]


def _span(text: str) -> tuple[range, int]:
    """The numbers in 08-11 and their width. There are none if it is malformed."""
    span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text)
    return (range(int(span[1]), int(span[2] or span[1]) + 1), len(span[1])) if span else (range(0), 0)
