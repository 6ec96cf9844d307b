"""The base of the log readers: splits a log into runs, and collects GPU names, command lines and errors."""

import hashlib
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from scalemark import terminal
from scalemark.errors import BadInput, one_line
from scalemark.files import digest
from scalemark.importers import signs, text
from scalemark.importers.run import UNFINISHED, Foreign, Run, assign_ids
from scalemark.protocol.findings import Code

RUN_LIMIT = 10_000
COMMAND_LIMIT = 8000  # characters
NUMBER = r"\d{1,12}(?:\.\d*)?"
FLOAT = rf"{NUMBER}(?:e[-+]\d{{1,3}})?"  # as C++ streams print one
_GPU_IN_USE = re.compile(r"GPU:(\d{1,4})\b.{0,80}?device: \d+, name: ([^,]{1,80})(?:, pci bus id: ([\w:.]+))?", re.I)
_GPU_VISIBLE = re.compile(r"\bname: (.{1,80}?),? (?:major: \d|computeCapability: \d)")
_ERROR = re.compile(
    r"^\s*(?:[\w.]{1,200}\.)?(\w{0,60}(?:Error|Exception): .*|KeyboardInterrupt)|(Segmentation fault.*|^Killed\s*$"
    r"|DUE TO TIME LIMIT|Check failed: .*|Out of memory error.*|exited on signal \d+.*)"
)
_ERROR_HINT = re.compile(r"Error|Exception|Interrupt|fault|Killed|LIMIT|failed|memory error|signal")  # a fast pre-test
_OOM = re.compile(r"ResourceExhausted|OutOfMemory|\bOOM\b|out of memory", re.I)
_OPTION = re.compile(r"(?<!\S)--?([A-Za-z][\w-]*)(?:(?:=|\s+(?!-))(\S*))?")
_COMMAND = re.compile(r"\b(?:python[\d.]*|mpirun|mpiexec|horovodrun)\s.{0,2000}?(?<![\w.-])([\w-]{1,80})\.py\b")


@dataclass
class Section:
    """What was parsed from the lines of one run."""

    values: Foreign = field(default_factory=dict)  # settings under the tool's own names, and the reader's state
    options: dict[str, str] = field(default_factory=dict)  # from a command line; "script" is the program's name
    results: Foreign = field(default_factory=dict)  # the closing figures
    rates: list[float] = field(default_factory=list)  # of single steps
    cards: set[tuple[int | None, str, str | None]] = field(default_factory=set)  # index, name and PCI bus id
    error: str | None = None
    unread: str | None = None  # set if the run printed a result in an unknown format; says what was seen
    diverged: bool = False  # a loss was NaN or infinite
    lines_digest: str = ""  # becomes the run's id

    @property
    def has_output(self) -> bool:
        return bool(self.results or self.rates or self.error)

    def set_device(self, run: Run) -> None:
        """Prefers the cards that TensorFlow created a device on: it lists all that it sees, and uses the first few."""
        gpus = run.stated.get("gpus", math.inf)
        in_use = {name for index, name, _ in self.cards if index is not None and index < gpus}
        cards = sorted(in_use or {name for _, name, _ in self.cards})
        if len(cards) == 1 and run.stated.get("gpu") != "cpu":
            run.set_from_file("device", cards[0])
        elif len(cards) > 1:
            advice = "If the run used only one kind, give it with --set device=."
            run.add_finding(Code.MIXED_DEVICES, one_line(f"The log names different cards: {', '.join(cards)}."), advice)

    def fail(self, run: Run, default_reason: str = UNFINISHED) -> None:
        """For a run with no figure: it crashed, was cut short, or is in a dialect that the reader does not know."""
        run.fail("oom" if _OOM.search(self.error or "") else "failed", self.error or default_reason)
        run.not_understood = None if self.error else self.unread


class LogReader:
    """A subclass parses each line into a section (feed), then turns each section into a run (conclude)."""

    name: ClassVar[str]
    signature: ClassVar[re.Pattern[str]]  # a quick test of the file's start; conclude may still find no run

    def __init__(self) -> None:
        self.sections: list[Section] = []
        self._unclaimed = Section()  # the cards and command line seen since the last claim
        self._hash = hashlib.sha256()
        self._command = ""
        self._line_is_claimed = False
        self._known_rate_line = ""

    def feed(self, line: str) -> None:
        raise NotImplementedError

    def conclude(self, section: Section) -> Run | None:
        raise NotImplementedError

    def read(self, path: Path) -> list[Run]:
        for line in text.lines(path):
            if len(self.sections) > RUN_LIMIT:
                raise BadInput(f"{path} is over the limit of {RUN_LIMIT:,} runs in one log. Split it.")
            if line.strip("-= \t"):
                self._hash.update("".join(line.split()).encode(errors="replace"))
                self._scan(line)
                self._line_is_claimed = False
                self.feed(line)
                self._note_signs(line)
            else:
                self._command = ""
        if self.sections and not self.current.cards:  # stderr is often pasted after stdout
            self.current.cards = self._unclaimed.cards
        runs = [(run, section) for section in self.merged_sections() if (run := self.conclude(section))]
        for run, section in runs:
            if section.diverged and run.status == "ok":
                advice = "Run it again with a lower learning rate, or in another precision."
                run.add_finding(Code.NON_FINITE_LOSS, "The loss was NaN or infinite.", advice)
        return assign_ids(self.name, [(run, section.lines_digest) for run, section in runs])

    def merged_sections(self) -> list[Section]:
        """Override this if one run can print several sections."""
        return self.sections

    @property
    def current(self) -> Section:
        return self.sections[-1] if self.sections else self.begin()

    @property
    def has_new_command(self) -> bool:
        """Whether a command line, which starts a new run, has appeared since the last claim."""
        return bool(self._unclaimed.options)

    def begin(self) -> Section:
        self.sections.append(Section(options=self._unclaimed.options))
        self._unclaimed.options = {}
        return self.sections[-1]

    def claim(self) -> Section:
        """Assigns the lines read so far to the current run. Only these are hashed into its id, so the id is stable."""
        section = self.current
        section.lines_digest = digest([section.lines_digest, self._hash.hexdigest()])
        section.cards |= self._unclaimed.cards
        self._unclaimed.cards, self._command = set(), ""
        self._hash, self._line_is_claimed = hashlib.sha256(), True
        return section

    def _note_signs(self, line: str) -> None:
        """Flags a NaN loss, or a rate that the reader did not parse. Ignores lines after the run's result."""
        has_ended = not self.sections or self.current.results or self.has_new_command
        if has_ended and not self._line_is_claimed:
            return
        section = self.current
        section.diverged = section.diverged or signs.has_non_finite_loss(line)
        if not signs.has_rate(line):
            return
        if self._line_is_claimed:
            self._known_rate_line, section.unread = line, None
        elif not signs.is_cut_copy(line, self._known_rate_line):
            section.unread = unknown_line(line)

    def _scan(self, line: str) -> None:
        """Collects what any tool's log can hold: cards, a command line and an error."""
        if "name: " in line:
            if card := _GPU_IN_USE.search(line):
                self._unclaimed.cards.add((int(card[1]), card[2].strip(), card[3]))
            elif card := _GPU_VISIBLE.search(line):
                self._unclaimed.cards.add((None, card[1].strip(), None))
        if len(line) > COMMAND_LIMIT:
            return
        continues_command = self._command and (self._command.endswith("\\") or _OPTION.search(line))
        if ".py" in line and _COMMAND.search(line) and not line.lstrip().startswith(("#", "File ")):
            self._command = line
        elif continues_command and len(self._command) < COMMAND_LIMIT:
            # A terminal wraps a long command anywhere, even in mid-word.
            self._command = self._command.removesuffix("\\") + (f" {line}" if line.startswith("-") else line)
        else:
            self._command = ""
        if script := _COMMAND.search(self._command):
            self._unclaimed.options = {**options(self._command), "script": script[1]}
        if _ERROR_HINT.search(line) and self.sections and (error := _ERROR.search(line)):
            section = self.current
            is_best_cause = not section.error or (_OOM.search(line) and not _OOM.search(section.error))
            if is_best_cause and not section.results and not self.has_new_command:
                self.claim().error = error[1] or error[2]


def unknown_line(line: str) -> str:
    return f"scalemark does not know the line `{one_line(line, 100)}`"


def understood(path: Path, runs: list[Run]) -> list[Run]:
    """Leaves out the runs in an unknown dialect, since they may well have succeeded. Raises if that is all of them."""
    known = [run for run in runs if not run.not_understood]
    if cause := next((run.not_understood for run in runs if run.not_understood), None):
        advice = "Put the figures in a table and import that."
        if not known:
            raise BadInput(f"{path} is not understood: {cause}. {advice}")
        left_out = terminal.count(len(runs) - len(known), "run")
        terminal.warn(f"Leaving out {left_out} of {path} as not understood: {cause}. {advice}")
    return known


def options(command: str) -> dict[str, str]:
    """Parses a command line. An option with no value becomes "true"."""
    without_html = re.sub(r"</?(?:b|i|strong|em|code)>", "", command)
    return {
        match[1].replace("-", "_"): "true" if match[2] is None else match[2].strip("'\"")
        for match in _OPTION.finditer(without_html)
    }


def boolean(value: object) -> bool | None:
    return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
