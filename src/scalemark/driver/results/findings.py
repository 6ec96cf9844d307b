"""Findings about a run's settings, its compiler, its nodes and its storage. health.py has those about the hardware."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from scalemark.config.keys import as_typed
from scalemark.config.schema import defaults
from scalemark.driver.launch import command
from scalemark.driver.plan import sizing, techniques
from scalemark.driver.plan.points import Planned
from scalemark.driver.results.metrics import has_step_times, storage_share
from scalemark.protocol.findings import Code, Finding
from scalemark.protocol.machine import RankInfo
from scalemark.protocol.ranks import RankOutput
from scalemark.protocol.spec import MIN_STEPS
from scalemark.system.host import cpu_list
from scalemark.terminal import count

_MIN_STORAGE_SHARE = 90  # percent. The loader's queue shifts some 5% of the reads out of the window.
_CPU_FLAGS = {"bf16": {"avx512_bf16", "amx_bf16", "bf16"}, "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"}}
_CPU_FLAGS["fp8"] = set()  # always emulated


def of_plan(point: Planned) -> Iterator[Finding]:
    spec, cores = point.spec, point.machine.usable_cores
    if point.batch_search:
        yield point.batch_search
    if spec.on_cpu:
        yield Code.CPU_RANKS.finding()
        if spec.per_node * spec.threads > cores:
            ranks = f"{count(spec.per_node, 'rank')} of {count(spec.threads, 'thread')}"
            yield Code.OVERSUBSCRIBED.finding(f"{ranks} share {count(cores, 'core')}, so they cannot all run at once.")
        if spec.precision in _CPU_FLAGS and not _CPU_FLAGS[spec.precision] & set(point.machine.cpu_flags):
            yield Code.EMULATED_PRECISION.finding(f"This CPU has no {spec.precision} instructions, and emulates them.")
    if len({card["name"] for card in point.placement.cards}) > 1:
        yield Code.MIXED_DEVICES.finding("The cards differ, and all wait for the slowest.")
    if unset := [n for n, value in command.thread_binding(point.settings).items() if not value and n in os.environ]:
        message = f"Ranks run without {' and '.join(unset)}, which would pin them all to the same cores."
        yield Code.BINDING_REMOVED.finding(message)
    if ignored := _ignored_settings(point):
        yield Code.SETTINGS_IGNORED.finding(f"Ignored for {spec.model}: {' '.join(ignored)}.")
    if spec.preset:
        yield Code.TOOLS_OWN.finding(f"{spec.preset} measured this figure, with its own model and timing.")
    else:
        yield from _of_dataset(point)
        yield from _of_timing_loop(point)


def _ignored_settings(point: Planned) -> list[str]:
    asked, usual = point.settings.flat(), {**defaults(), "data": "synthetic"}
    return [f"{key}={as_typed(asked[key])}" for key in point.ignored if asked[key] != usual[key]]


def _of_dataset(point: Planned) -> Iterator[Finding]:
    dataset, outputs = point.dataset or {}, point.spec.classes
    classes = dataset.get("classes", outputs)
    if dataset.get("kind") == "generated":
        yield Code.GENERATED_DATA.finding()
    elif classes > outputs:
        yield Code.LABELS_FOLDED.finding(f"The dataset's {classes:,} labels were taken modulo the model's {outputs:,}.")
    if point.spec.phase == "eval" and classes != outputs:
        yield Code.LABELS_UNCHECKED.finding(
            f"The dataset has {classes} classes, not {outputs}. Labels follow their order in the dataset, "
            "so the accuracy is right only if they are the model's first classes."
        )
    if missing := dataset.get("missing_shards"):
        yield Code.MISSING_SHARDS.finding(f"Going by their names, the dataset lacks {count(missing, 'shard')}.")


def _of_timing_loop(point: Planned) -> Iterator[Finding]:
    spec, requested = point.spec, point.settings.tuning
    if spec.backend == "mxnet" and spec.gpus > 1 and spec.phase == "train":
        yield Code.PARAMETER_SERVERS.finding()
    if spec.steps < sizing.least_steps(spec):
        yield Code.SHORT_WINDOW.finding(
            f"The loader can prefetch {spec.queue_capacity} of the {spec.steps * spec.accumulate} timed batches "
            "during warm-up, which inflates the figure.",
            advice=f"Use steps={sizing.least_steps(spec)} or more.",
        )
    elif spec.steps < MIN_STEPS and spec.phase != "eval":
        yield Code.SHORT_WINDOW.finding(f"steps={spec.steps} is too few to average out the variation between steps.")
    if spec.phase == "infer" and spec.steps * spec.gpus < sizing.TAIL_BATCHES:
        yield Code.FEW_BATCHES.finding(f"With under {sizing.TAIL_BATCHES} batches, p99 is about the slowest batch.")
    if spec.warmup < (3 if spec.tuning.cuda_graphs or spec.tuning.static_graph else 2):
        yield Code.SHORT_WARMUP.finding("The window includes the first steps, in which the framework sets itself up.")
    fused = requested.fused_optimizer and spec.backend == "pytorch" and spec.trains
    if fused and techniques.lacks_fused_sgd(point.machine):
        yield Code.UNFUSED_OPTIMIZER.finding()
    if not spec.exchange:
        yield Code.NO_EXCHANGE.finding()
    if spec.tuning.compress != "none":
        yield Code.COMPRESSED_GRADIENTS.finding()
    if spec.accumulate > 1 and (requested.static_graph or requested.cuda_graphs):
        yield Code.ACCUMULATING.finding()


def of_run(ranks: Sequence[RankOutput]) -> Iterator[Finding]:
    if any(rank.get("accuracy", rank).get("not_finite") for rank in ranks):
        yield Code.NON_FINITE_OUTPUT.finding()
    if not has_step_times(ranks[0]):
        yield Code.HOST_CLOCK.finding()
    counters = {"in_window": Code.RECOMPILED, "graph_breaks": Code.GRAPH_BREAKS, "graphs_skipped": Code.GRAPHS_SKIPPED}
    for counter, code in counters.items():
        if any(rank.get("compiler", {}).get(counter) for rank in ranks):
            yield code.finding()


def of_nodes(infos: Sequence[RankInfo]) -> Iterator[Finding]:
    nodes = {info["host"]: _comparable(info) for info in infos if "node" in info}
    differences = []
    for key in next(iter(nodes.values()), {}):
        usual = Counter(facts[key] for facts in nodes.values()).most_common(1)[0][0]
        if outliers := [host for host, facts in nodes.items() if not _alike(facts[key], usual)]:
            others = f" and {count(len(outliers) - 1, 'other')}" if len(outliers) > 1 else ""
            differences.append(f"{key} ({nodes[outliers[0]][key]} on {outliers[0]}{others}, against {usual})")
    if differences:
        yield Code.NODES_DIFFER.finding(f"The nodes differ in {'; '.join(differences)}. All wait for the slowest.")


def of_cores(planned: int, infos: Sequence[RankInfo]) -> Iterator[Finding]:
    """Catches any cause of pinning, by comparing the ranks' cores with those that a node had at planning."""
    granted = defaultdict[str, set[int]](set)
    for info in infos:
        granted[info["host"]].update(cpu_list(info["granted_cpus"]))
    cores, host = min((len(cpus), host) for host, cpus in granted.items())
    if cores < planned:
        message = f"The ranks on {host} could use only {count(cores, 'core')}, of the {planned} planned."
        yield Code.CORES_LOST.finding(message, evidence={"cores": cores, "planned": planned})


def _comparable(info: RankInfo) -> dict[str, object]:
    node, cards = info["node"], info["node"].get("gpus") or []
    return {
        **{key: node.get(key) for key in ("cpu", "usable_cores", "governor", "kernel", "bios", "driver")},
        "memory in GB": node["memory"] and node["memory"] / 1e9 // 0.1 / 10,  # rounded down to 0.1
        **{
            f"GPU {key}": " + ".join(sorted({str(card.get(key)) for card in cards}))
            for key in ("name", "vbios", "power_limit_w", "max_pcie_generation")
        },
        **info["software"],
    }


def _alike(a: object, b: object) -> bool:
    """Firmware reserves slightly different amounts of memory on identical nodes."""
    return a == b or (isinstance(a, float) and isinstance(b, float) and abs(a - b) < 0.01 * b)


def of_storage(point: Planned, ranks: Sequence[RankOutput]) -> Iterator[Finding]:
    if point.dataset is None:
        return
    share = storage_share(ranks)
    cold = point.spec.data.cache == "cold"
    cycled = any(rank["storage"]["cycled"] for rank in ranks)
    if cold and (still_cached := max(rank["storage"]["still_cached"] or 0 for rank in ranks)) > 0.02:
        message = f"After eviction, {100 * still_cached:.0f}% of the samples checked were still in memory."
        yield Code.NOT_EVICTED.finding(message)
    cause = None
    if share is None:
        yield Code.STORAGE_UNKNOWN.finding(severity="warning" if cold else None)
        cause = "Images were read more than once" if cycled else None
    elif share < _MIN_STORAGE_SHARE:
        cause = f"{100 - share:.0f}% of reads came from the page cache"
    if cause:
        remedy = "more steps" if cold else "data.cache=cold"
        if cycled:
            remedy = "a larger dataset (`scalemark data replicate`)"
        # A run on generated images, or one for accuracy, is not meant as a storage test.
        incidental = not cold and (point.location is None or point.spec.phase == "eval")
        yield Code.CACHED.finding(
            f"{cause}, so storage may be slower than this.",
            advice=f"To test storage, use {remedy}.",
            severity="note" if incidental else None,
        )
