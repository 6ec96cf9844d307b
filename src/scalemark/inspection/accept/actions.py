"""What to do about an acceptance: one action for each cause, chosen by the checks' fields."""

import itertools
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum

from scalemark.analysis.fault_table import Remedy
from scalemark.analysis.grouping import grouped
from scalemark.analysis.targets import Target
from scalemark.inspection.accept.earlier import UNSETTLED
from scalemark.inspection.accept.judgement import NOT_TESTED, TESTS, AcceptJudgement
from scalemark.inspection.accept.merging import NOT_RUN
from scalemark.inspection.accept.mixed import MIXED
from scalemark.inspection.fabric.judgement import NetworkJudgement
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, WORST_FIRST, Check, Suspect
from scalemark.inspection.order import ORDER, Item
from scalemark.inspection.reference import Outcome
from scalemark.protocol.verdicts import Verdict
from scalemark.terminal import count, rate, some


class Step(Enum):
    """Where several apply to one device, the first is taken."""

    REPLACE = "Replace {it}"
    DELIVER = "Ask the vendor to make {it} match the order"
    MATCH = "Replace {it} with the same model as the rest"
    REBOOT = "Reboot {node}"
    DRIVER = "Load or reinstall the GPU driver on {node}"
    RESET = "Reset {it}"
    RESEAT = "Reseat {it}"
    CABLE = "Reseat the cable of {it}"
    COOLING = "Check the cooling of {it}"
    POWER = "Check the power supply of {it}"
    SETTINGS = "Correct the settings of {it}"
    HOST = "Correct the host settings of {node}"
    FREE = "End the other process on {it}"
    PATH = "Check the cables and switches between {it}"
    PCIE = "Check the PCIe link of {it}"
    NVLINK = "Check the NVLinks of {it}"
    CROWDED = "Check the power, cooling and CPUs of {node}"
    SHARED = "Find the common cause on {it}"
    NODE = "Find the cause that all the GPUs of {node} share"
    REPAIR = "Repair or replace {it}"
    INVESTIGATE = "Find why {it} failed the {test} test"
    SEPARATE = "Test each model of GPU separately"
    UNPROVED = "Find why {it} could not pass the {test} test"
    RETEST = "Test {it} again"


_BY_REMEDY: dict[Remedy, Step] = {
    "replace": Step.REPLACE,
    "reboot": Step.REBOOT,
    "reset": Step.RESET,
    "reseat": Step.RESEAT,
    "cable": Step.CABLE,
    "cooling": Step.COOLING,
    "power": Step.POWER,
    "settings": Step.SETTINGS,
    "host": Step.HOST,
    "driver": Step.DRIVER,
    "free": Step.FREE,
    "repeat": Step.RETEST,
}
_BY_SUBTEST = {ORDER: Step.DELIVER, "host-copy": Step.PCIE, "nvlink": Step.NVLINK}
# A fault with this remedy can explain a shortfall in this item of the order.
_LOSES: dict[Remedy | None, Item] = {"reboot": "gpus", "driver": "gpus", "cable": "nics"}
# One action covers all of a node's devices.
_BY_NODE = {Step.REBOOT, Step.COOLING, Step.POWER, Step.FREE, Step.NVLINK, Step.NODE}
# One action covers all places with the same evidence.
_BY_FLEET = {Step.DELIVER, Step.MATCH, Step.DRIVER, Step.SETTINGS, Step.HOST, Step.UNPROVED, Step.RETEST}


@dataclass(frozen=True)
class Action:
    step: Step
    checks: list[Check]  # the checks that led to this action. The document quotes the first.

    @property
    def verdict(self) -> Verdict:
        return min((check.verdict for check in self.checks), key=WORST_FIRST.index)

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys(check.target for check in self.checks))

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for target in self.targets for host in target.hosts))

    @property
    def instruction(self) -> str:
        return self.step.value.format(it=self._place(), node=some(self.hosts), test=self.checks[0].test)

    @property
    def evidence(self) -> str:
        """Where the step does not say enough, the check's own advice comes too."""
        check = self.checks[0]
        if self.step in (Step.HOST, Step.RETEST, Step.INVESTIGATE, Step.UNPROVED):
            return check.message
        said = _of_outcome(check) if isinstance(check, Outcome) else check.evidence or check.message
        return f"For example, {check.target.name}: {said}" if self.step in (Step.SHARED, Step.NODE) else said

    def _place(self) -> str:
        targets, hosts = self.targets, self.hosts
        if targets[0].kind == "link":
            return " and ".join(hosts)
        if not all(map(_is_device, targets)):
            return some(hosts) or "the cluster"
        noun = "GPU" if targets[0].kind == "gpu" else "CPU device"
        if len(hosts) > 1:
            return f"{count(len(targets), noun)} of {count(len(hosts), 'node')}"
        indices = ", ".join(map(str, sorted(target.device or 0 for target in targets)))
        return f"{noun}{'s' * (len(targets) > 1)} {indices} of {hosts[0]}"


def actions(judgement: AcceptJudgement) -> list[Action]:
    """The failures first, and among them the most drastic."""
    objections, common = [check for check in judgement.checks if check.verdict != PASS], _common(judgement)
    steps = [(_step(check, common), check) for check in _unexplained(objections)]
    steps.sort(key=lambda pair: _urgency(*pair))
    by_cause: dict[Hashable, Action] = {}
    handled: set[Target] = set()
    for step, check in steps:
        # A device needs one action. A node has many parts, so only a step that names none of them is dropped.
        if check.target in handled and (
            _is_device(check.target) or step in (Step.REPAIR, Step.INVESTIGATE, Step.UNPROVED)
        ):
            continue
        by_cause.setdefault(_cause(step, check), Action(step, [])).checks.append(check)
        if check.target.host:
            handled.add(check.target)
    return list(by_cause.values())


def to_replace(judgement: AcceptJudgement) -> list[str]:
    """The nodes that failed by themselves. A link, or a group that failed together, singles out none."""
    failed = {check.target.host for check in _not_shared(judgement) if check.verdict == FAIL}
    return [host for host in judgement.grid if host in failed]


def to_exclude(judgement: AcceptJudgement) -> list[str]:
    """The nodes to replace, the suspects, those that lack GPUs, and one end of each suspect link."""
    hosts = {*to_replace(judgement), *judgement.incomplete, *NetworkJudgement(_not_shared(judgement)).exclude}
    return [host for host in judgement.grid if host in hosts]


def identities(action: Action, judgement: AcceptJudgement) -> list[str]:
    """The serial number and UUID of each of the action's GPUs."""
    found = []
    for target in (target for target in action.targets if target.uuid):
        inventory = judgement.inventories.get(target.hosts[0])
        cards = (inventory.get("gpus") if inventory else None) or []
        serial = next((card.get("serial") for card in cards if card["uuid"] == target.uuid), None)
        found.append(f"{f'S/N {serial}, ' if serial else ''}UUID {target.uuid}")
    return found


def _is_device(target: Target) -> bool:
    return target.kind in ("gpu", "cpu")


def _kind(check: Check) -> Hashable:
    """Checks of one kind measure the same thing on different devices or nodes."""
    return check.test, check.subtest, check.target.kind


def _common(judgement: AcceptJudgement) -> dict[Hashable, Step]:
    """By kind, verdict and host, the objections that every tested node has, or every GPU of one node."""
    common: dict[Hashable, Step] = {}
    single = [check for check in judgement.checks if check.target.host and check.subtest != ORDER]
    for alike, verdict in itertools.product(grouped(single, _kind), (FAIL, INCONCLUSIVE)):
        objected = {check.target for check in alike if check.verdict == verdict}
        spared = {check.target.host for check in alike if check.target not in objected}
        whole = Counter(target.host for target in objected if target.host not in spared)
        test = next(test for test in TESTS if test == alike[0].test)
        tested = {host for host, cells in judgement.grid.items() if cells[test] != NOT_TESTED}
        everywhere = len(whole) > 1 and not spared and tested <= whole.keys()
        for host, devices in whole.items():
            if everywhere or devices > 1:
                common[_kind(alike[0]), verdict, host] = Step.SHARED if everywhere else Step.NODE
    return common


def _not_shared(judgement: AcceptJudgement) -> list[Check]:
    common = _common(judgement)
    return [check for check in judgement.checks if check.verdict == PASS or _step(check, common) is not Step.SHARED]


def _unexplained(objections: Sequence[Check]) -> list[Check]:
    """A slow GPU slows its node and its cluster too, and a lost one leaves its node short of the order. A node that
    failed is tested again after its repair, which settles any doubt about it. Another process on a GPU explains its
    node's inconclusive figures, and mixed cards explain inconclusive training and network tests."""
    failures = [check.target for check in objections if check.verdict == FAIL]
    smallest = {host: _size(target) for target in sorted(failures, key=_size, reverse=True) for host in target.hosts}
    failed = {target.host for target in failures}
    faults = (check for check in objections if isinstance(check, Suspect) and check.verdict == FAIL)
    lost = {(fault.target.hosts, _LOSES[fault.remedy]) for fault in faults if fault.remedy in _LOSES}
    loose = {check.target.host for check in objections if check.remedy == "cable"}
    busy = {check.target.host for check in objections if check.remedy == "free"}
    is_mixed = any(check.subtest == MIXED and check.verdict != FAIL for check in objections)

    def is_explained(check: Check) -> bool:
        hosts, size = check.target.hosts, _size(check.target)
        if isinstance(check, Outcome) and any(smallest.get(host, size) < size for host in hosts):
            return True
        if isinstance(check, Suspect):
            is_a_doubt = check.test == "network" and check.verdict != FAIL and not check.remedy
            return (hosts, check.details.get("ordered")) in lost or (is_a_doubt and loose.issuperset(hosts))
        is_of_a_figure = check.test != "health" and check.subtest not in (NOT_RUN, UNSETTLED)
        if is_mixed and is_of_a_figure and check.test in ("training", "network"):
            return check.verdict != FAIL
        if check.verdict == FAIL or not hosts:
            return False
        if is_of_a_figure and busy.intersection(hosts):
            return True
        return (failed | loose if check.test == "network" else failed).issuperset(hosts)

    return [check for check in objections if not is_explained(check)]


def _size(target: Target) -> int:
    return 0 if _is_device(target) else len(target.hosts)


def _step(check: Check, common: dict[Hashable, Step]) -> Step:
    shared = common.get((_kind(check), check.verdict, check.target.host))
    if check.remedy:
        return shared if shared and check.remedy == "reseat" else _BY_REMEDY[check.remedy]  # not every card is loose
    if check.subtest == MIXED:
        return Step.MATCH if check.verdict == FAIL else Step.SEPARATE
    if check.verdict != FAIL:
        can_settle = isinstance(check, Outcome | Suspect) or check.subtest in (NOT_RUN, UNSETTLED, ORDER)
        return Step.RETEST if can_settle else Step.UNPROVED
    if _is_crowded(check):
        return Step.CROWDED
    if shared is Step.SHARED:
        return shared
    if check.subtest in _BY_SUBTEST:
        return _BY_SUBTEST[check.subtest]
    if shared:
        return shared
    if check.target.kind == "link":
        return Step.PATH
    return Step.REPAIR if isinstance(check, Suspect) or _is_device(check.target) else Step.INVESTIGATE


def _urgency(step: Step, check: Check) -> tuple[int, int]:
    return WORST_FIRST.index(check.verdict), list(Step).index(step)


def _cause(step: Step, check: Check) -> Hashable:
    if step is Step.SHARED:
        return step, check.verdict, check.test
    if check.subtest == NOT_RUN:
        return step, NOT_RUN, check.target
    if check.target.kind == "fleet" and check.subtest not in (ORDER, UNSETTLED):
        return step, check.verdict, _kind(check), check.target
    if step in _BY_FLEET and check.target.kind != "link":
        return step, check.verdict, check.evidence or check.message
    if not check.target.hosts:
        return step, check.message
    return step, check.target.hosts if step in _BY_NODE else check.target


def _of_outcome(outcome: Outcome) -> str:
    each = outcome.comparison
    if outcome.ratio is None:
        return outcome.reason
    who = f"Beside its neighbours, {outcome.covers[0].name}" if _is_crowded(outcome) else "It"
    against = "what its peers gave" if each.peers and outcome.subtest != "scaling" else each.against
    gave = f"{who} gave {rate(statistics.fmean(each.figures))} {each.unit}, {outcome.ratio.value:.1%} of {against}"
    hint = each.if_slow if outcome.subtest == "scaling" and outcome.target.host else ""
    return f"{gave}, and {100 * outcome.limit:g}% is required. {hint}".rstrip()


def _is_crowded(check: Check) -> bool:
    """Whether it is about one GPU that is healthy alone, and so blames the node."""
    return isinstance(check, Outcome) and check.target.kind == "node" and len(check.covers) == 1
