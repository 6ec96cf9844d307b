"""`scalemark health --active`: one launch of the probes, on the cards that nobody is using."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from scalemark.config.grammar import quoted
from scalemark.driver import interrupts
from scalemark.errors import BadInput
from scalemark.inspection import proof
from scalemark.inspection.health import judge as health
from scalemark.inspection.judgement import FAIL, Judgement
from scalemark.inspection.points import Base
from scalemark.inspection.probe import judge as probes
from scalemark.inspection.probe import launch
from scalemark.protocol.machine import Snapshot
from scalemark.protocol.result import Result
from scalemark.terminal import some

_STOP_SECONDS = 4  # to end the ranks
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def add_probes(judgement: Judgement, snapshot: Snapshot, deadline: float) -> None:
    """deadline is on time.monotonic()'s clock."""
    sliced = {card["index"] for card in snapshot["node"].get("gpus") or [] if card["mig"]}
    idle = [card for card in snapshot["cards"] if not card["is_busy"] and card["index"] not in sliced]
    if judgement.verdict == FAIL or not snapshot["cards"]:
        judgement.not_checked.append(f"the probes, since the node has {'failed' if snapshot['cards'] else 'no GPU'}.")
        return
    if left_out := [str(card["index"]) for card in snapshot["cards"] if card not in idle]:
        judgement.not_checked.append(f"the probes of GPU {some(left_out)}, since only whole, idle cards are probed.")
    if not idle:
        return
    try:
        with _only([card["uuid"] or "" for card in idle]), interrupts.until(deadline - _STOP_SECONDS):
            record = _measure()
    except interrupts.OutOfTime:
        message = "The probes did not finish in time. Give them longer, as in --active 120."
        judgement.add_missing("probes", message, (snapshot["host"]["host"],))
        return
    probed = Judgement(probes.checks([record], link_figures=()))
    health.judge([record], probed)  # the readings under load
    proof.require(probed, proof.Tests(probes.OF_DEVICES["rates"] + probes.OF_DEVICES["copy"]), None)
    judgement.checks += [check for check in probed.checks if check.test != health.TEST or check.noteworthy]


def _measure() -> Result:
    with tempfile.TemporaryDirectory(prefix="scalemark-") as store:
        settings = ["launcher=local", "gpus=all", "tracking=offline", f"store={quoted(store)}"]
        base = Base.of("probe", settings, None)
        if base.point.spec.on_cpu:
            raise BadInput("--active needs a torch that can use this node's GPUs. See `scalemark info`.")
        return launch.measure(base, "node")[0]


@contextlib.contextmanager
def _only(uuids: list[str]) -> Iterator[None]:
    """So that nothing we start opens a busy card."""
    before = os.environ.get(_VISIBLE)
    os.environ[_VISIBLE] = ",".join(uuids)
    try:
        yield
    finally:
        del os.environ[_VISIBLE]
        os.environ.update({} if before is None else {_VISIBLE: before})
