"""`scalemark health`: this node, now. It runs before every job, so it imports little and needs no store."""

import contextlib
import dataclasses
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from scalemark import terminal
from scalemark.analysis.fault_table import REMEDIES, Remedy
from scalemark.errors import one_line
from scalemark.files import write_atomic
from scalemark.inspection.health import judge as health
from scalemark.inspection.health import prometheus, records
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, Check, Judgement, Suspect
from scalemark.inspection.order import Item, Order
from scalemark.inspection.order import checks as against_order
from scalemark.protocol.machine import Snapshot
from scalemark.protocol.result import Attempt, Result
from scalemark.protocol.verdicts import EXIT_STATUS
from scalemark.system import snapshot as snapshots

_LONGEST_LINE = 240
_SHORTFALLS: dict[Item, Remedy] = {"gpus": "reboot", "nics": "cable", "card": "replace", "memory_gb": "replace"}
# slurmd runs its health check as it starts, when these may still be coming up.
_STARTS_LATE, _BOOT_SECONDS = {"driver-not-loaded", "fabric-manager", "ordered-nics"}, 300


@dataclass(frozen=True)
class Options:
    baseline: Path | None = None
    active_seconds: float | None = None  # the probes' time limit, if they are to run
    prometheus: Path | None = None
    as_json: bool = False


def main(options: Options) -> int:
    began, order = time.monotonic(), Order()
    if options.baseline:
        from scalemark.inspection.contract import read_order

        order = read_order(options.baseline)
    # In a Prolog, CUDA_VISIBLE_DEVICES has only the job's GPUs. A drain affects the whole node, so check them all.
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    snapshot = snapshots.take(variables, with_topology=False)
    judgement = judged(snapshot, order)
    if options.baseline and not order:
        judgement.not_checked.append(f"what was ordered, since {options.baseline.name} gives no card or count.")
    if options.active_seconds is None:
        judgement.not_checked += ["speed and errors under load, which --active tests."] * bool(snapshot["cards"])
    else:
        from scalemark.inspection.health import active

        with contextlib.redirect_stdout(sys.stderr):
            active.add_probes(judgement, snapshot, began + options.active_seconds)
    _show(judgement, snapshot, as_json=options.as_json)
    if options.prometheus:
        try:
            write_atomic(options.prometheus, prometheus.text(judgement, time.time()).encode(), durable=False)
        except OSError as error:
            terminal.warn(f"scalemark: cannot write {options.prometheus}: {error.strerror}. Check its folder.")
            return 1 if judgement.verdict == FAIL else 2  # a full disk must not hide a fault
    return EXIT_STATUS[judgement.verdict]


def judged(snapshot: Snapshot, order: Order) -> Judgement:
    host, judgement = snapshot["host"], Judgement()
    attempt = Attempt(id="", command="health", options={"nics_ordered": order.nics})
    blank = Result(id="", experiment="", sweep="", status="ok", attempt=attempt)
    record = records.record(blank, host["host"], snapshot)
    health.judge([record], judgement)
    if host.get("amd_cards") and not snapshot["cards"]:  # other commands go on to measure them
        judgement.add_missing(health.TEST, "AMD's GPUs cannot be read. Use `scalemark probe`.", (host["host"],))
    elif snapshot["cards"] or judgement.verdict == PASS:  # a driver that does not answer shows no card
        judgement.checks += map(_advised, against_order(order, record.system["nodes"]))
    if (host.get("uptime") or _BOOT_SECONDS) < _BOOT_SECONDS:
        judgement.checks = list(map(_while_booting, judgement.checks))
    return judgement


def _while_booting(check: Check) -> Check:
    if not isinstance(check, Suspect) or _STARTS_LATE.isdisjoint(check.details["faults"]):
        return check
    message = f"{check.evidence} The node has just booted, so check again in a few minutes."
    return dataclasses.replace(check, verdict=INCONCLUSIVE, message=message, remedy="repeat")


def _advised(check: Check) -> Check:
    """A node in service once held what was ordered, so a shortfall is something to repair."""
    if not isinstance(check, Suspect):
        return check
    remedy, details = _SHORTFALLS[check.details["ordered"]], {"faults": [f"ordered-{check.details['ordered']}"]}
    message = f"{check.message} {REMEDIES[remedy]}"
    return dataclasses.replace(check, message=message, evidence=check.message, remedy=remedy, details=details)


def _show(judgement: Judgement, snapshot: Snapshot, *, as_json: bool) -> None:
    """Standard output has one line or one object. The rest is for a person, so that a hook logs only the reason."""
    line = summary(judgement, snapshot)
    if as_json:
        checks = [check.to_json() | {"remedy": check.remedy} for check in judgement.checks]
        shown = {"verdict": judgement.verdict, "summary": line, "checks": checks, "notes": judgement.notes}
        terminal.say(json.dumps(shown | {"not_checked": judgement.not_checked}))
        return
    terminal.say(line)
    if judgement.verdict == PASS or (sys.stderr and sys.stderr.isatty()):
        more = [*(check.sentence() for check in _worst_first(judgement)[1:]), *judgement.notes]
        for sentence in [*more, *(f"Not checked: {what}" for what in judgement.not_checked)]:
            terminal.warn(f"- {sentence}")


def summary(judgement: Judgement, snapshot: Snapshot) -> str:
    """One line, fit to be a drain reason."""
    if not (objections := _worst_first(judgement)):
        if not (cards := snapshot["cards"]):
            return "Pass: this node has no GPU, so none was checked. If it should have some, say so with --baseline."
        models = " and ".join(sorted({card.get("name") or "unknown" for card in cards}))
        passed = f"Pass: no fault on {terminal.count(len(cards), 'GPU')} ({models})."
        return one_line(" ".join([passed, *judgement.notes]), _LONGEST_LINE)
    first, *others = objections
    target = first.target
    place = f"GPU {target.device}{f' ({target.uuid})' * bool(target.uuid)}: " if target.kind == "gpu" else ""
    evidence = first.evidence if first.evidence and first.message.startswith(first.evidence) else first.message
    advice = first.message.removeprefix(evidence) + f" And {len(others):,} more: see --json." * bool(others)
    return one_line(f"{first.verdict.capitalize()}: {place}{evidence}", _LONGEST_LINE - len(advice)) + advice


def _worst_first(judgement: Judgement) -> list[Check]:
    """Among the failures, the most drastic remedy comes first."""
    order = [*REMEDIES, None]
    return sorted(judgement.headlines, key=lambda check: (check.verdict != FAIL, order.index(check.remedy)))
