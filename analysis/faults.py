"""Which findings are faults of the hardware, and which make a run's figure no evidence of a card's speed."""

from collections.abc import Iterable

from scalemark.protocol.findings import Code, Finding
from scalemark.protocol.result import Result

FAULTS = (Code.GPU_LOST, Code.ECC_ERRORS, Code.LINK_ERRORS, Code.THROTTLED)  # at any speed
MAY_BE_BY_DESIGN = (Code.POWER_LIMIT, Code.PCIE_NARROW)  # faults only where a card differs from its peers
DISTURBANCES = (*FAULTS, Code.GPU_SHARED)


def found(runs: Iterable[Result], *codes: Code) -> list[Finding]:
    wanted = {code.code for code in codes}
    return [finding for run in runs for finding in run.findings if finding["code"] in wanted]


def is_disturbed(run: Result) -> bool:
    """Such a run is no baseline, ranks no card, and passes nothing."""
    return bool(run.findings and found([run], *DISTURBANCES))


def sound(runs: Iterable[Result]) -> list[Result]:
    return [run for run in runs if run.valid and not is_disturbed(run)]


def in_words(runs: Iterable[Result]) -> str:
    """What disturbed them, as a clause."""
    codes = {finding["code"] for finding in found(runs, *DISTURBANCES)}
    return " and ".join(code.wording for code in DISTURBANCES if code.code in codes)
