"""The checks of all parts as one list, in which a cause appears once; and that list as a grid of nodes by tests."""

from collections.abc import Mapping, Sequence

from scalemark.analysis.targets import Target
from scalemark.inspection.accept.earlier import UNSETTLED
from scalemark.inspection.accept.judgement import NOT_TESTED, TESTS, Cell, Test
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, WORST_FIRST, Check
from scalemark.inspection.order import ORDER
from scalemark.inspection.reference import Outcome
from scalemark.protocol.verdicts import Verdict

NOT_RUN = "not run"  # the subtest of the check for a part that did not run


def merged(of_parts: Sequence[Sequence[Check]]) -> tuple[list[Check], list[str]]:
    """The checks, and sentences for "Not checked". A slow group is left out if a named fault explains it."""
    checks = _with_one_health(of_parts)
    causes = [each.target for each in checks if each.verdict == FAIL and not _is_of_a_group(each)]
    failed = {host for target in causes for host in target.hosts}
    has_bad_network = any(each.verdict == FAIL and each.subtest == "network" for each in checks)
    kept = [
        check
        for check in checks
        if check.verdict == PASS
        or not _is_of_a_group(check)
        or not (has_bad_network or failed.intersection(check.target.hosts))
    ]
    unchecked = "the speed of the nodes together, since a fault that is named here lowers it."
    return kept, [unchecked] if len(kept) < len(checks) else []


def _is_of_a_group(check: Check) -> bool:
    return isinstance(check, Outcome) and len(check.target.hosts) > 1


def _with_one_health(of_parts: Sequence[Sequence[Check]]) -> list[Check]:
    """Every part reads the health of its cards and nodes. For each, keep the first part with the worst verdict."""
    worst: dict[Target, tuple[int, int]] = {}
    for number, checks in enumerate(of_parts):
        for check in checks:
            if _is_a_reading(check):
                seen = WORST_FIRST.index(check.verdict), number
                worst[check.target] = min(worst.get(check.target, seen), seen)
    return [
        check
        for number, checks in enumerate(of_parts)
        for check in checks
        if not _is_a_reading(check) or worst[check.target][1] == number
    ]


def _is_a_reading(check: Check) -> bool:
    return check.subtest == "health"


def grid(hosts: Sequence[str], checks: Sequence[Check], tested: Mapping[Test, set[str]]) -> dict[str, dict[Test, Cell]]:
    """An objection to a group blames none of its nodes, and lets none pass. A bad link fails both its ends."""
    cells: dict[tuple[str, str], Verdict] = {}
    for check in checks:
        named = {host for target in (check.target, *check.covers) for host in target.hosts}
        verdict = INCONCLUSIVE if check.verdict == FAIL and check.target.kind == "fleet" else check.verdict
        took_part = next((own for test, own in tested.items() if test == check.test), set())
        if check.subtest == NOT_RUN:
            named &= took_part
        elif not named and verdict != PASS and check.subtest not in (ORDER, UNSETTLED):
            named = took_part
        for host in named:
            cells[host, check.test] = min(cells.get((host, check.test), verdict), verdict, key=WORST_FIRST.index)
    for test, took_part in tested.items():
        for host in took_part:
            cells.setdefault((host, test), INCONCLUSIVE)  # it ran, but another test's finding kept it from passing
    if len(tested.get("network", ())) == 1:  # only the links inside that node were timed
        cells = {(host, test): cell for (host, test), cell in cells.items() if (test, cell) != ("network", PASS)}
    return {host: {test: cells.get((host, test), NOT_TESTED) for test in TESTS} for host in hosts}
