"""Adds up a visit's parts, one at a time. The plan asks it which nodes go on, and the judge for the verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

from scalemark.analysis import grouping
from scalemark.analysis.targets import FLEET, Target
from scalemark.driver.launch.hosts import known_as
from scalemark.errors import BadInput
from scalemark.files import digest
from scalemark.inspection import order, skeleton
from scalemark.inspection.accept import earlier, merging, mixed, parts
from scalemark.inspection.accept.brief import COMMAND, EQUIPMENT, NOUN, PART, PARTS, Brief, PartName, options_of, tries
from scalemark.inspection.accept.judgement import NOT_TESTED, AcceptJudgement, PartJudgement, Test, Visit
from scalemark.inspection.accept.parts import TEST_OF, TITLES
from scalemark.inspection.check.judge import CheckJudgement
from scalemark.inspection.check.rates import Probed
from scalemark.inspection.fabric.judgement import NetworkJudgement
from scalemark.inspection.judgement import CPU_RANKS, FAIL, INCONCLUSIVE, PASS, Check, Judgement
from scalemark.inspection.skeleton import Options
from scalemark.inspection.stored import Stored, find
from scalemark.protocol.machine import NodeInventory
from scalemark.protocol.result import Result
from scalemark.store.records import Store
from scalemark.terminal import some

_OF_ANY_PART: dict[str, Test] = {"health": "health", "bandwidth": "network"}


class Tally:
    def __init__(self, brief: Brief, options: Options, store: Store) -> None:
        self.brief, self._options = brief, options
        self.earlier = Tally.of_sweep(store, brief.after, options) if brief.after else None
        self.remaining = list(brief.hosts)  # the nodes that later parts test
        self._incomplete: list[str] = []
        self._is_stopped = False
        self._inventories: dict[str, NodeInventory] = {}
        self._names = {host: host for host in brief.hosts}  # from any name of a node to the launcher's
        self._order, self._probed = brief.contract.order, Probed()
        self._records: list[Result] = []
        self._parts: list[PartJudgement] = []
        self._checks: list[list[Check]] = []  # of each part
        self._soak_checks: list[Check] = []
        self._tested: dict[Test, set[str]] = {}
        self._gpus = 0  # tested in each node
        self._chose_cards = False
        self._lost: list[str] = []  # the ids of its records that are damaged or deleted
        self._nodes = len(brief.hosts)  # in the job, tested or not
        self._soak_seconds = 0.0
        self._visit = len(self.earlier.visits()) if self.earlier else 0

    @classmethod
    def of(cls, stored: Stored, brief: Brief, options: Options) -> Self:
        tally = cls(brief, options, stored.store)
        tally._is_stopped, tally._lost = stored.interim, [*stored.unreadable, *stored.deleted]
        last = max(filter(None, (options_of(each).get(PART) for each in stored.records)), key=PARTS.index)
        whole = replace(stored, unreadable=(), deleted=(), against={})
        for name in brief.parts:
            *stopped, latest = tries(name, stored.records) or [[]]
            if tally.is_stale(latest):
                stopped, latest = [*stopped, latest], []
            for records in stopped:
                tally.add_stopped(name, replace(whole, records=records))
            tally.add(name, replace(whole, records=latest, interim=stored.interim and name == last))
        return tally

    @classmethod
    def of_sweep(cls, store: Store, sweep: str, options: Options) -> Self:
        try:
            stored = find(store, sweep, COMMAND, NOUN, lambda record: bool(options_of(record)))
        except BadInput:
            raise BadInput(
                f"{store.path} has no readable record of the earlier visit {sweep}. Restore or import its records, "
                "or run a new test with no --after."
            ) from None
        return cls.of(stored, Brief.of(stored.records), options)

    @property
    def equipment_digest(self) -> str:
        """A digest of the cards and software that health found."""
        return digest([self._equipment(host) for host in self.brief.hosts])

    def is_stale(self, records: Sequence[Result]) -> bool:
        """Whether a part ran before a stop, on other cards or software than the nodes have now."""
        return bool(records) and options_of(records[0]).get(EQUIPMENT, self.equipment_digest) != self.equipment_digest

    def add_stopped(self, name: PartName, stored: Stored) -> None:
        """Adds a try that a later one replaced. Only its failures count."""
        self._records += stored.records
        self._judge(name, replace(stored, attempt=stored.records[-1].attempt, interim=True), only_failures=True)

    def add(self, name: PartName, stored: Stored) -> None:
        """stored has the records of this part's last try, or none."""
        records = stored.records
        self._records += records
        tested = set(options_of(records[0])["given"]["hosts"] if records else ())
        if records:
            self._judge(name, replace(stored, attempt=records[-1].attempt))
            self._gpus = max(self._gpus, options_of(records[0])["given"]["gpus"])  # the first node may have lacked one
        if untested := tuple(host for host in self.remaining if host not in tested):
            message = f"{TITLES[name]} did not run. {self._why_not()}"
            missing = Check(TEST_OF[name], Target.of_hosts(untested), INCONCLUSIVE, message, subtest=merging.NOT_RUN)
            self._checks.append([missing])
        self._tested.setdefault(TEST_OF[name], set()).update(tested)

    def _why_not(self) -> str:
        if len(self.remaining) < len(self.brief.hosts) and not self._is_stopped:
            return "It may need the nodes that were left out. After the repair, add --after latest."
        return "If the test was stopped, add resume=true. If it ran out of time, raise --minutes."

    def _judge(self, name: PartName, stored: Stored, *, only_failures: bool = False) -> None:
        inspection = parts.inspection(name, self._options, self.brief.contract, self._probes_for(name))
        judgement = skeleton.judged(inspection, stored)
        if name == "health" and not only_failures:
            self._take_inventory(stored.records, judgement)
        if name == "probes" and isinstance(judgement, CheckJudgement):
            self._probed = judgement.probed
        if name == "soak":
            self._require_length(stored.records[-1], judgement)
        self._learn_names(judgement)
        checks = [self._renamed(name, each) for each in judgement.checks if each.verdict == FAIL or not only_failures]
        self._soak_checks += checks if name == "soak" else []
        if checks or not only_failures:
            model = f": {stored.records[0].spec.get('model')}" if name in ("training", "language") else ""
            title = (f"Training{model}" if model else TITLES[name]) + ", stopped" * only_failures
            self._parts.append(PartJudgement(title, self._visit, judgement))
            self._checks.append(checks)
        out = self._left_out(checks, judgement)
        self.remaining = [host for host in self.remaining if host not in out]
        if name == "health" and not only_failures:
            self._leave_out_the_incomplete(checks)

    def _probes_for(self, name: PartName) -> Probed | None:
        """The probes' readings, for the one part that tests whether all GPUs are slow: training, or else the probes."""
        if name != ("training" if "training" in self.brief.parts else "probes"):
            return None
        remaining = set(self.remaining)
        readings = [each for each in self._probed.readings if self._launcher_name(each.target.hosts[0]) in remaining]
        return replace(self._probed, readings=readings)

    def _take_inventory(self, records: Sequence[Result], judgement: Judgement) -> None:
        self._inventories = {node["host"]: node for record in records for node in record.system.get("nodes") or []}
        for record, *namesakes in grouping.grouped(records, lambda each: (each.probe or {}).get("own_name")):
            if not namesakes and record.probe and "own_name" in record.probe:
                self._names.setdefault(record.probe["own_name"], record.system["hosts"][0])
        given, ordered = options_of(records[0])["given"], self._order
        if given["gpus"] and not given["has_nvml"] and ordered.is_for_gpus:
            self._order = replace(ordered, card=None, memory_gb=None, gpus=None)
            message = "NVML lists no GPU here, so they cannot be compared with the order. Leave them out of it."
            judgement.checks.append(Check(order.TEST, FLEET, INCONCLUSIVE, message, subtest=order.ORDER))
        self._gpus, self._nodes = given["gpus"], max(self._nodes, given["all_nodes"])
        self._chose_cards = given["chose_cards"]
        judgement.checks += order.checks(self._order, *self._delivered())
        judgement.checks += mixed.checks(self._inventories.values(), judgement.checks)
        for noun, tested, there, due in [
            ("nodes", len(self.brief.hosts), self._nodes, ordered.nodes),
            ("GPUs in a node", self._gpus, given["all_gpus"] * given["chose_cards"], ordered.gpus),
        ]:
            if tested < min(there, due or 0):
                message = f"The order is for {due:,} {noun}, and the test was limited to {tested:,}. Test them all."
                judgement.checks.append(Check(order.TEST, FLEET, INCONCLUSIVE, message, subtest=order.ORDER))

    def _delivered(self) -> tuple[list[NodeInventory], int]:
        return list(self._inventories.values()), self._nodes

    def _require_length(self, soak: Result, judgement: Judgement) -> None:
        assert soak.probe is not None
        self._soak_seconds = seconds = soak.probe["seconds"]
        if seconds < self.brief.least_soak:
            message = f"Only {seconds:.0f} s were left for the soak, and it needs {self.brief.least_soak:g}."
            judgement.add_missing("soak", f"{message} Raise --minutes.")

    def _learn_names(self, judgement: Judgement) -> None:
        """A container may have a host name of its own. Its cards show which node it is on."""
        homes = {card["uuid"]: host for host, node in self._inventories.items() for card in node.get("gpus") or []}
        for target in (target for check in judgement.checks for target in (check.target, *check.covers)):
            if target.uuid and target.uuid in homes:
                self._names.setdefault(target.hosts[0], homes[target.uuid])

    def _launcher_name(self, host: str) -> str:
        if host not in self._names:
            self._names[host] = known_as(self.brief.hosts, host) or host
        return self._names[host]

    def _renamed(self, name: PartName, check: Check) -> Check:
        def renamed(target: Target) -> Target:
            return replace(target, hosts=tuple(map(self._launcher_name, target.hosts)))

        return replace(
            check,
            test=_OF_ANY_PART.get(check.test, TEST_OF[name]),
            subtest=check.subtest or check.test,
            target=renamed(check.target),
            covers=tuple(map(renamed, check.covers)),
        )

    def _left_out(self, checks: Iterable[Check], judgement: Judgement) -> set[str]:
        """The nodes that have failed, and one end of each bad link."""
        failed = [check.target for check in checks if check.verdict == FAIL]
        ends = {host for target in failed if target.kind == "link" for host in target.hosts}
        excluded = map(self._launcher_name, judgement.exclude) if isinstance(judgement, NetworkJudgement) else ()
        return {target.host for target in failed if target.host} | ends.intersection(excluded)

    def _leave_out_the_incomplete(self, checks: Iterable[Check]) -> None:
        """A node that did not answer, or did not pass and has too few GPUs, would break a launch or shrink it."""
        cards = {host: len(node.get("gpus") or []) for host, node in self._inventories.items()}
        doubted = {host for check in checks if check.verdict != PASS for host in check.target.hosts}
        most = max(cards.values(), default=0)
        needed = min(most, self._gpus) if self._chose_cards else most
        self._incomplete = [host for host in self.remaining if host in doubted and cards.get(host, -1) < needed]
        self.remaining = [host for host in self.remaining if host not in self._incomplete]

    def _equipment(self, host: str) -> object:
        node = self._inventories.get(host)
        cards = [[card["uuid"], card.get("vbios")] for card in (node.get("gpus") if node else None) or []]
        return node and [node.get("driver"), node.get("kernel"), node.get("infiniband"), cards]

    def visits(self) -> list[Visit]:
        before = self.earlier.visits() if self.earlier else []
        if self.earlier:
            before[-1] = replace(before[-1], verdict=self.earlier.conclude().verdict)
        started = min(filter(None, (each.started for each in self._records)), default=None)
        ended = max(filter(None, (each.ended for each in self._records)), default=None)
        return [*before, Visit(self._records[0].sweep, started, ended, self.brief.hosts)]

    def conclude(self) -> AcceptJudgement:
        brief, contract, before = self.brief, self.brief.contract, self.earlier and self.earlier.conclude()
        checks, explained = merging.merged(self._checks)
        checks += earlier.to_report(earlier.unsettled(self._reaches()), self._reach())
        own = [part.judgement for part in self._parts]
        unchecked = (line for each in own for line in each.not_checked)
        accepted = AcceptJudgement(
            checks,
            not_checked=list(dict.fromkeys([*brief.not_checked, *explained, *contract.minimums.left_out, *unchecked])),
            notes=list(dict.fromkeys(note for each in own for note in _notes(each))),
            scope=[CPU_RANKS] * any(record.spec.get("gpu") == "cpu" for record in self._records),
            against=contract.minimums.described() | {"order": contract.to_json()["order"]},
            title=brief.title,
            contract=contract.name,
            grid=merging.grid(brief.hosts, checks, self._tested),
            order=order.lines(self._order, *self._delivered()),
            inventories=self._inventories,
            incomplete=self._incomplete,
            visits=self.visits(),
            parts=[*(before.parts if before else []), *self._parts],
        )
        if not contract.order:
            why = "the contract does not state it" if contract.name else "no contract was given"
            accepted.not_checked.append(f"what was ordered, since {why}.")
        out = {*brief.hosts} - {*self.remaining}
        if left := [host for host, cells in accepted.grid.items() if host in out and cells["soak"] == NOT_TESTED]:
            accepted.not_checked.append(f"the later tests of {some(left)}. After the repair, add --after latest.")
        if absent := [host for host in self._earlier_hosts() if host not in brief.hosts]:
            accepted.not_checked.append(f"{some(absent)}, which an earlier visit tested and this one lacks.")
        return accepted

    def _earlier_hosts(self) -> list[str]:
        before = self.earlier
        return list(dict.fromkeys([*before._earlier_hosts(), *before.brief.hosts])) if before else []

    def _reach(self) -> earlier.Reach:
        cards = {
            card["uuid"]: Target("gpu", (host,), card["index"], card["uuid"])
            for host, node in self._inventories.items()
            for card in node.get("gpus") or []
            if card["uuid"]
        }
        checks, _ = merging.merged(self._checks)
        return earlier.Reach(
            self._visit + 1,
            self.brief.hosts,
            cards,
            self._gpus,
            self._soak_seconds,
            checks,
            self._soak_checks,
            self._lost,
        )

    def _reaches(self) -> list[earlier.Reach]:
        return [*(self.earlier._reaches() if self.earlier else []), self._reach()]


def _notes(judgement: Judgement) -> list[str]:
    """Healthy network rates are left out, since the evidence pages show them."""
    healthy = judgement.healthy_rates if isinstance(judgement, NetworkJudgement) else []
    return [note for note in judgement.notes if note not in healthy]
