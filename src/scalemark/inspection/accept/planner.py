"""Which parts apply to a fleet, and each one's plan for all of its nodes or some."""

import contextlib
import dataclasses
import io

from scalemark import terminal
from scalemark.config.compose import chosen_keys, without_key
from scalemark.config.grammar import quoted
from scalemark.driver.plan import duration, sizing
from scalemark.driver.plan.points import Planned
from scalemark.errors import BadInput
from scalemark.inspection.accept import parts
from scalemark.inspection.accept.brief import Contract, PartName
from scalemark.inspection.accept.parts import TITLES
from scalemark.inspection.plans import Plan
from scalemark.inspection.points import with_defaults
from scalemark.inspection.skeleton import Options
from scalemark.protocol.spec import Flat

_LANGUAGE_MODELS = ("llama_1b", "llama_tiny")  # the first that fits
_FOR_IMAGES = ("batch", "global_batch", "image_size", "data")
# Its gradients are 50 times ResNet-50's, so a healthy but modest network scales it badly. The network has its own test.
_LANGUAGE_EFFICIENCY = 10
_WINDOW_SECONDS, _LEAST_STEPS = 10, 20
_LEAST_TIMEOUT, _TIMEOUT_MARGIN = 300, 5  # seconds, and times a part's estimate: a hung launch must not take the budget


class Planner:
    def __init__(self, options: Options, contract: Contract) -> None:
        """Raises BadInput if a part applies to this fleet and cannot run."""
        typed = [*without_key(options.overrides, "resume"), *["resume=false"] * options.settings().resume]
        self.options, self._contract = dataclasses.replace(options, overrides=typed), contract
        self._keys = chosen_keys(typed, options.config_dir)
        health = parts.inspection("health", self.options, contract).plan()
        self.point = health.rows()[0].point
        self.hosts = list(self.point.machine.allocation.hosts[: self.point.spec.nodes])
        self.plans: dict[PartName, Plan] = {"health": health}
        self.not_checked: list[str] = []
        self._defaults: dict[PartName, Flat] = {}
        spec, stated = self.point.spec, contract.minimums
        if self.point.settings.gpu.name == "cpu" and contract.order.is_for_gpus:
            raise BadInput(f"{contract.name} orders GPUs, and gpu=cpu would not look at them. Leave that out.")
        if not spec.on_cpu or stated.rates:
            self._add("probes")
        else:
            self.not_checked.append("the probes, since the ranks are CPU processes.")
        if spec.gpus > 1:
            self._add("training")
            if not spec.on_cpu and "model" not in self._keys:
                self._add_language_model()
        elif not stated.points:
            self.not_checked.append("training speed, since one device has no peers. --baseline can set a minimum.")
        if stated.points or stated.bandwidths:
            self._add("minimums")
        if spec.nodes > 1 or (spec.gpus > 1 and not spec.on_cpu):
            self._add("network")
        else:
            self.not_checked.append("the network, since there is only one node.")
        start = duration.start_seconds(self.point.settings, on_cpu=spec.on_cpu)
        self._defaults["soak"] = {
            "timeout": max(_LEAST_TIMEOUT, _TIMEOUT_MARGIN * start)
        }  # the longest wait for a step
        self._add("soak")

    def again(self, name: PartName, hosts: list[str]) -> Plan | None:
        """None if these nodes are too few for it."""
        try:
            return self._plan(name, hosts) if hosts else None
        except BadInput as refusal:
            terminal.say(f"{TITLES[name]} cannot run on the nodes that are left: {refusal}")
            return None

    def _add(self, name: PartName) -> None:
        """A part that trains is planned twice, since its windows and its time limit follow from its speed."""
        self.plans[name] = plan = self._plan(name, self.hosts)
        if name in ("training", "language", "minimums"):
            rows, defaults = plan.rows(), self._defaults.setdefault(name, {})
            each = plan.duration().seconds / max(1, sum(row.launches for row in rows))
            defaults["timeout"] = max(_LEAST_TIMEOUT, round(_TIMEOUT_MARGIN * each))
            defaults |= {} if name == "minimums" else _window(rows[0].point)
            self.plans[name] = self._plan(name, self.hosts)

    def _add_language_model(self) -> None:
        for model in _LANGUAGE_MODELS:
            self._defaults["language"] = {"model": model}
            try:
                self._defaults["language"] |= _short_steps(self._plan("language", self.hosts).rows()[0].point)
                return self._add("language")
            except BadInput as refusal:
                why = refusal
        self.not_checked.append(f"training a language model. {why}")
        return None

    def _plan(self, name: PartName, hosts: list[str]) -> Plan:
        words = self.options.overrides
        if name == "language":
            words = [word for word in words if word.lstrip("+").partition("=")[0].partition(".")[0] not in _FOR_IMAGES]
        for key, value in self._place(hosts).items():
            words = [*without_key(words, key), f"{key}={value}"]
        words = with_defaults(words, self._defaults.get(name, {}), self.options.config_dir)
        with contextlib.redirect_stdout(io.StringIO()):  # each part would describe the fleet again
            return parts.inspection(name, dataclasses.replace(self.options, overrides=words), self._contract).plan()

    def _place(self, hosts: list[str]) -> Flat:
        """The settings that put a part on these nodes, each with as many ranks as before."""
        spec, settings, allocation = self.point.spec, self.point.settings, self.point.machine.allocation
        if hosts == self.hosts:
            return {"nodes": len(hosts)} if self.point.machine.assumed else {}
        place: Flat = {"launcher.hosts": f"[{','.join(map(quoted, hosts))}]"}
        place |= {"launcher.per_node": allocation.slots} if allocation.slots else {}
        place |= {"nodes": len(hosts)} if isinstance(settings.nodes, int) else {}
        place |= {"gpus": spec.per_node * len(hosts), "nodes": len(hosts)} if isinstance(settings.gpus, int) else {}
        if hosts[0] != self.hosts[0]:  # the user's address is the first host's
            _, colon, port = settings.launcher.address.partition(":")
            place["launcher.address"] = quoted(f"auto{colon}{port}")
        return place


def _short_steps(point: Planned) -> Flat:
    """A slow card takes a smaller batch. It exchanges as many gradients in less time, so it may scale worse."""
    default, share = point.spec.batch, _WINDOW_SECONDS / _LEAST_STEPS / duration.step_seconds(point)
    batch = max(1, min(default, round(share * default)))
    return {"batch": batch, "thresholds.efficiency": _LANGUAGE_EFFICIENCY * batch / default}


def _window(point: Planned) -> Flat:
    """A slow card takes fewer steps than the default, which would fill the budget."""
    spec, step = point.spec, duration.step_seconds(point)
    steps = max(_LEAST_STEPS, sizing.least_steps(spec), round(_WINDOW_SECONDS / step))
    return {"steps": min(spec.steps, steps), "warmup": min(spec.warmup, steps // 4)}
