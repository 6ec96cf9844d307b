"""What one visit was asked to prove. Its health records keep this, so that it can be judged again anywhere."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, get_args

from scalemark.analysis.grouping import grouped
from scalemark.errors import BadInput
from scalemark.inspection.check import baselines, minimums
from scalemark.inspection.check.terms import Baseline
from scalemark.inspection.fabric.capacity import Links
from scalemark.inspection.order import Order
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat

COMMAND, NOUN = "accept", "acceptance test"
# The keys of an attempt's options. A part that was stopped runs again with the next number.
BRIEF, PART, TRY = "brief", "part", "try"
EQUIPMENT = "fitted"  # a digest of the cards and software that a part ran on
PartName = Literal["health", "probes", "training", "language", "minimums", "network", "soak"]
PARTS: tuple[PartName, ...] = get_args(PartName)  # the cheapest first


@dataclass(frozen=True)
class Contract:
    name: str | None = None  # the file's
    order: Order = field(default_factory=Order)
    minimums: Baseline = field(default_factory=lambda: baselines.FLEET)
    links: Links | None = None  # --links

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise BadInput(f"--baseline {path} is not a file. Give a table of what was ordered, or of minimum figures.")
        rows = minimums.read(path)
        return cls(path.name, rows.order, baselines.of_minimums(path, rows))

    def to_json(self) -> Flat:
        figures = {"name": self.minimums.name, "definition": baselines.to_definition(self.minimums)}
        links = self.links and dataclasses.asdict(self.links)
        return {"name": self.name, "order": dataclasses.asdict(self.order), "minimums": figures, "links": links}

    @classmethod
    def from_json(cls, stored: Flat) -> Self:
        links = Links(**stored["links"]) if stored.get("links") else None
        return cls(stored["name"], Order(**stored["order"]), baselines.from_definition(**stored["minimums"]), links)


@dataclass(frozen=True)
class Brief:
    hosts: list[str]  # as the launcher names them
    parts: list[PartName]  # those that apply to this fleet, in order
    not_checked: list[str]  # why the other parts do not apply
    least_soak: float  # seconds. A shorter one proves nothing.
    contract: Contract
    title: str | None
    after: str | None  # the sweep of the visit before
    settings: str  # a digest of all that was typed, by which resume knows it

    def under(self, contract: Contract) -> Self:
        """The brief for another contract, with the parts that it needs even if they did not run."""
        stated = contract.minimums
        needed = {*self.parts, *["probes"] * bool(stated.rates)} - {"minimums"}
        needed |= {"minimums"} if stated.points or stated.bandwidths else set()
        return dataclasses.replace(self, contract=contract, parts=[name for name in PARTS if name in needed])

    def to_json(self) -> Flat:
        return {**vars(self), "contract": self.contract.to_json()}

    @classmethod
    def of(cls, records: Sequence[Result]) -> Self:
        """Reads it from one attempt's records. If health ran more than once, the latest counts."""
        if not (found := [stored for record in records if (stored := options_of(record).get(BRIEF))]):
            raise BadInput(f"The health records of the sweep {records[0].sweep} are gone. Run the test again.")
        return cls(**found[-1] | {"contract": Contract.from_json(found[-1]["contract"])})


def options_of(record: Result) -> Flat:
    """Empty for another command's record."""
    return record.attempt["options"] if record.attempt and record.attempt["command"] == COMMAND else {}


def tries(name: PartName, records: Sequence[Result]) -> list[list[Result]]:
    """One part's records, by try."""
    own = [record for record in records if options_of(record).get(PART) == name]
    own.sort(key=lambda record: (record.started or "", record.point or "", record.id))  # many start together
    return grouped(own, lambda record: options_of(record)[TRY])
