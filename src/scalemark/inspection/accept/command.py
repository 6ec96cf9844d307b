"""`scalemark accept` as an inspection."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from scalemark.analysis.load import load_all
from scalemark.errors import BadInput
from scalemark.files import typed_path
from scalemark.inspection.accept import output
from scalemark.inspection.accept.brief import COMMAND, NOUN, Brief, Contract, options_of
from scalemark.inspection.accept.judgement import AcceptJudgement
from scalemark.inspection.accept.plan import AcceptPlan
from scalemark.inspection.accept.tally import Tally
from scalemark.inspection.fabric.capacity import Links
from scalemark.inspection.skeleton import Inspection
from scalemark.inspection.stored import Stored, final_verdict, sweep_named
from scalemark.protocol.result import Result
from scalemark.store.records import Store

if TYPE_CHECKING:
    from scalemark.analysis.report.document import Section

_RESUME = "To finish a stopped one, repeat its own command with resume=true."


@dataclass(frozen=True)
class AcceptCommand(Inspection[AcceptJudgement]):
    command, title, noun = COMMAND, "Acceptance", NOUN
    after_a_stop = "repeat the command with resume=true, or judge them with --sweep latest"

    minutes: float = 30
    baseline: Path | None = None
    heading: str | None = None  # --title
    after: str | None = None
    links: Links | None = None

    def plan(self) -> AcceptPlan:
        """A later visit keeps the contract, the links and the title, unless it is given its own."""
        earlier = self._earlier_visit()
        before = Brief.of(earlier) if earlier else None
        contract = self._terms(before.contract if before else Contract())
        title = self.heading or (before.title if before else None)
        return AcceptPlan(self.options, self.minutes, contract, title, earlier[0].sweep if earlier else None)

    def can_judge(self, record: Result) -> bool:
        return bool(options_of(record))

    def judge(self, stored: Stored) -> AcceptJudgement:
        brief = Brief.of(stored.records)
        if self.options.sweep:
            brief = replace(brief.under(self._terms(brief.contract)), title=self.heading or brief.title)
        judgement = Tally.of(stored, brief, self.options).conclude()
        if stored.interim and not judgement.exceptions:
            judgement.add_missing("soak", "The test has not run to its end. If it was stopped, add resume=true.")
        return judgement

    def proves(self, stored: Stored) -> None:
        """Each part proves its own."""

    @property
    def has_own_terms(self) -> bool:
        return self.baseline is not None or self.links is not None

    def text(self, judgement: AcceptJudgement) -> str:
        return output.text(judgement, self.options.out)

    def json_keys(self, judgement: AcceptJudgement) -> dict[str, object]:
        return output.json_keys(judgement)

    def page(self, judgement: AcceptJudgement) -> str:
        from scalemark.inspection.accept import page

        return page.page(judgement)

    def sections(self, judgement: AcceptJudgement) -> list["Section"]:
        from scalemark.inspection.accept import evidence

        return evidence.sections(judgement)

    def _terms(self, before: Contract) -> Contract:
        return replace(self._contract or before, links=self.links or before.links)

    @functools.cached_property
    def _contract(self) -> Contract | None:
        return Contract.read(self.baseline) if self.baseline else None

    def _earlier_visit(self) -> list[Result]:
        """The records of the visit that --after names. `latest` skips a stopped visit, so that it can be resumed."""
        if self.after is None:
            return []
        store = Store(typed_path(self.options.settings().store))
        records = load_all(store)
        usable = list(filter(self.can_judge, records))
        newest = {record.sweep: record for record in usable}
        ended = [sweep for sweep, record in newest.items() if final_verdict(store, record)]
        if self.after == "latest" and not ended:
            advice = _RESUME if usable else "Give its --store, or leave out --after."
            raise BadInput(f"{store.path} holds no {NOUN} that has ended. {advice}")
        latest = max(ended, key=lambda sweep: newest[sweep].started or "", default="")
        sweep = latest if self.after == "latest" else sweep_named("--after", self.after, NOUN, usable, records)
        if sweep not in ended:
            raise BadInput(f"The sweep {sweep} has not ended. {_RESUME}")
        return [record for record in usable if record.sweep == sweep]
