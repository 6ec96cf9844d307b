"""Resolves every "auto" against this machine, and decides before the first run which points it can run."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scalemark import __version__, terminal
from scalemark.config import node_paths
from scalemark.config.compose import Point, Request
from scalemark.config.keys import Group
from scalemark.config.profile import Profile
from scalemark.config.schema import KEYS, Settings
from scalemark.datasets import catalogue, find, generate
from scalemark.driver import lifetime
from scalemark.driver.launch import command, hook, node_files, presets
from scalemark.driver.plan import (
    assumed,
    backends,
    classes,
    hardware,
    language,
    models,
    obstacles,
    own_images,
    own_model,
    rocm,
    sizing,
    techniques,
    weights,
)
from scalemark.driver.plan.hardware import Placement
from scalemark.driver.plan.probe import Machine, probe
from scalemark.errors import BadInput
from scalemark.files import digest
from scalemark.protocol import hooks, timed_code
from scalemark.protocol.findings import Finding
from scalemark.protocol.machine import ModelCost
from scalemark.protocol.result import DatasetInfo, System
from scalemark.protocol.spec import TRAINING_PHASES, Data, Flat, Spec
from scalemark.system import inventory
from scalemark.system.variables import VISIBLE_DEVICES, device_lists

MAX_RUNS = 20_000


@dataclass(frozen=True)
class Planned:
    """One point, ready to launch."""

    label: str
    settings: Settings
    spec: Spec
    machine: Machine
    placement: Placement
    cost: ModelCost
    location: find.Location | None  # of the user's images
    weights: Path | None
    dataset: DatasetInfo | None
    skip: str | None
    most_images: int | None = None  # in a diagnosis, a rank cycles through this many
    # The rest is for batch=max.
    memory_limit: int | None = None
    trial: bool = False
    decoder_reserve: int = 0
    batch_search: Finding | None = None  # what the search found

    @property
    def seeks_batch(self) -> bool:
        """Until the largest batch is found, spec.batch is the default one."""
        return self.settings.batch == "max" and not self.skip and not self.batch_search

    @property
    def ignored(self) -> tuple[str, ...]:
        """The prefixes of the keys that this kind of model ignores."""
        return tuple(name for name, key in KEYS.items() if key.only_for not in (None, self.spec.unit.noun))

    @property
    def peak_tflops(self) -> float | None:
        peaks = {self.placement.profile.peak(card["name"], self.spec.precision) for card in self.placement.cards}
        return peaks.pop() if len(peaks) == 1 else None

    @property
    def known_spec(self) -> Flat:
        """The spec before the run. Settings that an external tool chooses for itself are None."""
        return self.spec.flat() | dict.fromkeys(presets.unknowns(self.settings, self.spec) if self.spec.preset else [])

    @property
    def system(self) -> System:
        """What is known before the ranks report where they ran."""
        software = {**self.machine.software, **self.cost["software"]}
        software |= {"driver": self.machine.driver, timed_code.NAME: timed_code.REVISION}
        if self.spec.on_cpu:
            software = {name: version for name, version in software.items() if name not in ("rocm", "miopen")}
            software |= dict.fromkeys(["cuda", "cudnn", "nccl", "driver"])
        device = self.placement.device
        hosts = list(self.machine.allocation.hosts[: self.spec.nodes])
        uuids = [card["uuid"] for card in self.placement.cards if card["uuid"] and self.spec.devices]
        environment = inventory.environment(command.rank_environment(self.spec, self.settings))
        if not self.machine.allocation.shared:
            environment = {name: value for name, value in environment.items() if command.holds_anywhere(name)}
        # resume compares these digests, because the ranks overwrite the other fields with what they find.
        tuning = {name: value for name, value in environment.items() if name not in VISIBLE_DEVICES}
        visible = device_lists(environment, rocm=rocm.is_amd(self.placement.cards))
        planned = {
            "setup": digest([device, software, {**tuning, "CUDA_VISIBLE_DEVICES": None}]),  # as stored digests have it
            "place": digest([hosts, uuids, *(visible.values() or [None])]),
        }
        if self.spec.preset:  # the tool's output overwrites the spec too
            preset = {key: value for key, value in self.settings.preset.dump().items() if key != "name"}
            planned["spec"] = digest([self.spec.flat(), preset])
        software["scalemark"] = __version__  # after the digests, so that a sweep resumes under a new release
        indices = {uuid: self.machine.indices[uuid] for uuid in uuids if uuid in self.machine.indices}
        place = System(device=device, hosts=hosts, uuids=uuids, indices=indices)
        return place | System(software=software, environment=environment, planned=planned)

    def images(self) -> catalogue.Dataset | None:
        if self.dataset is None:
            return None
        if self.location:
            return own_images.listed(self.location)
        count = self.dataset["count"]
        return _generated(count) if self.machine.allocation.shared else node_files.generated(self.settings, count)


def plan(request: Request, default_nodes: int = 1) -> list[Planned]:
    """default_nodes is for a dry run with no allocation, where the settings give no count."""
    for point in request.points:
        if node_paths.shared(point.settings):
            own_images.locate(point.settings)  # before listing and the probe, which are slow
    if not all(node_paths.shared(point.settings) for point in request.points):
        _probe_all(request.points, default_nodes)  # reports nodes that are not set up, before they list any images
    locations = [own_images.locate(point.settings) for point in request.points]
    datasets = [own_images.listed(location).identity if location else None for location in locations]
    request = dataclasses.replace(request, points=classes.resolved(request.points, datasets))
    machines = _probe_all(request.points, default_nodes)
    models.warn_of_default_sizes([point.settings for point in request.points], machines)
    sized, is_case, left_out = [], [], []
    for point, machine, location in zip(request.points, machines, locations, strict=True):
        requested = point.settings.gpus
        counts = [requested] if isinstance(requested, int) else hardware.fitting_counts(point.settings, machine)
        if not counts:
            left_out.append(_why_no_count_fits(point.settings))
        for gpus in counts:
            label = hooks.hidden([word for word in point.swept if word not in ("gpus=fit", "gpus=all")], "overrides")
            if gpus != requested or not label:
                label.append(f"gpus={gpus}")
            sized.append((" ".join(label), point.settings, gpus, location, machine))
            is_case.append(point.case)
    if not sized:
        raise BadInput(left_out[0])
    for reason in dict.fromkeys(left_out):
        terminal.warn(f"Left out of the sweep: {reason}")
    if sum(settings.repeats for _, settings, *_ in sized) > MAX_RUNS:
        raise BadInput(f"The sweep has more than {MAX_RUNS:,} runs. Lower repeats, or split it.")
    # A CPU rank has the same threads at every count. Otherwise speedup would mean nothing.
    cpu_ranks_per_node = [
        -(-gpus // hardware.node_count(settings, gpus, machine))
        for _, settings, gpus, _, machine in sized
        if hardware.on_cpu(settings, machine)
    ]
    points = [resolve(*point, request.profiles, max(cpu_ranks_per_node, default=1)) for point in sized]
    return _skip_ignored_differences(_skip_duplicates(points, is_case))


def _why_no_count_fits(settings: Settings) -> str:
    least = settings.accumulate * (1 if settings.nodes == "auto" else settings.nodes)
    return (
        f"global_batch={settings.global_batch} cannot be split evenly over any GPU count for "
        f"gpus={settings.gpus} nodes={settings.nodes}. Use a multiple of {least}."
    )


def with_batch(point: Planned, batch: int) -> Planned:
    spec = dataclasses.replace(point.spec, batch=batch)
    spec = dataclasses.replace(spec, steps=_steps(point.settings, spec, point.dataset))
    return dataclasses.replace(point, spec=spec)


def _skip_duplicates(points: list[Planned], is_case: list[bool]) -> list[Planned]:
    """Skips a study's case that resolves to the same run as an earlier one, such as CUDA graphs on a CPU."""
    seen: dict[Spec, Planned] = {}
    for index, point in enumerate(points):
        if is_case[index] and not point.skip:
            first = seen.setdefault(dataclasses.replace(point.spec, tuning=techniques.in_use(point.spec)), point)
            if first is not point:
                points[index] = dataclasses.replace(point, skip=f"here it is the same run as {first.label}.")
    return points


def _skip_ignored_differences(points: list[Planned]) -> list[Planned]:
    """Skips points that differ only in a setting that their model ignores, such as `data` for a language model."""
    if not any(point.spec.is_language_model for point in points):
        return points
    seen: dict[tuple[Spec, str], Planned] = {}
    for index, point in enumerate(points):
        ignored, flat = point.ignored, point.settings.flat()
        rest = digest({key: value for key, value in flat.items() if not key.startswith(ignored)})
        first = seen.setdefault((point.spec, rest), point)
        if not point.skip and first.settings != point.settings:
            points[index] = dataclasses.replace(
                point, skip=f"for {point.spec.model}, it is the same run as {first.label}."
            )
    return points


def resolve(
    label: str,
    settings: Settings,
    gpus: int,
    location: find.Location | None,
    machine: Machine,
    profiles: list[Profile],
    most_cpu_ranks: int,
) -> Planned:
    cost = models.cost(settings, machine)
    placement = hardware.place(settings, gpus, machine, profiles)
    cpu = placement.name == "cpu"
    training, seq_len = settings.phase in TRAINING_PHASES, cost.get("seq_len")
    precision = backends.precision(settings, placement.precisions, cpu)
    threads = settings.threads
    if threads == "auto":
        threads = max(1, machine.physical_cores // most_cpu_ranks) if cpu else 1
    data, dataset = _data(settings, location, machine.usable_cores * placement.nodes // gpus, threads, cpu)
    checkpoint = None
    if settings.phase == "eval" and settings.weights and not seq_len and "eval" in settings.backend.phases:
        fetch = not settings.dry_run and location is not None  # with no images, the point is skipped
        checkpoint = weights.find(settings.weights, cost["name"], tuple(cost["weights"].items()), fetch=fetch)
    accumulate = settings.accumulate if training else 1
    batch = settings.global_batch // (gpus * accumulate) if settings.global_batch else settings.batch
    warmup = sizing.default_warmup(on_cpu=cpu, is_language_model=bool(seq_len))
    checkpoint_dir = settings.checkpoint.dir if settings.phase == "checkpoint" else None
    card_memory = None if cpu else obstacles.card_memory(placement, machine)
    spec = dataclasses.replace(
        Spec(**_fields_from(settings, Spec), loss_scale=None),
        model=cost["name"],
        model_id=cost["id"],
        num_classes=own_model.num_classes(settings),
        model_args=None if seq_len else settings.model_args,
        image_size=cost["image_size"],
        lr=(0.0003 if seq_len else 0.001) if settings.lr == "auto" else settings.lr,
        gpu=placement.name,
        gpus=gpus,
        nodes=placement.nodes,
        devices=placement.devices,
        threads=threads,
        batch=batch if isinstance(batch, int) else models.default_batch(placement, cost, precision, card_memory),
        accumulate=accumulate,
        exchange=settings.exchange or not training,
        precision=precision,
        loss_scale=backends.loss_scale(settings) if precision == "fp16" and training else None,
        data=data,
        tuning=techniques.requested(settings, auto=cpu or techniques.uses_tensor_cores(placement.cards, precision)),
        warmup=warmup if settings.warmup == "auto" else settings.warmup,
        weights=checkpoint.name if checkpoint else None,
        image=settings.runtime.image,
        python=settings.runtime.python,
        seq_len=seq_len,
        activation_checkpointing=settings.activation_checkpointing if seq_len else None,
        checkpoint_dir=checkpoint_dir and node_paths.normal(settings, checkpoint_dir),
        preset=None,
    )
    spec = dataclasses.replace(spec, tuning=techniques.in_effect(spec, settings, machine, cost))
    if seq_len and not isinstance(batch, int):
        spec = dataclasses.replace(
            spec, batch=language.default_batch(spec, cost, obstacles.capacity(spec, placement, machine))
        )
    if batch != "max":  # the largest batch takes all of the memory
        spec = techniques.keeping_what_fits(spec, cost, obstacles.capacity(spec, placement, machine))
    spec = presets.applied(settings, dataclasses.replace(spec, steps=_steps(settings, spec, dataset)))
    smallest = dataclasses.replace(spec, batch=1) if batch == "max" else spec
    skip = placement.skip or (rocm.obstacle(spec) if rocm.is_amd(placement.cards) else None)
    skip = skip or backends.obstacle(settings, spec, machine)
    skip = skip or (presets.obstacle(settings, spec, local=machine.allocation.local) if spec.preset else None)
    skip = skip or obstacles.first(settings, smallest, placement, machine, cost, dataset, batch_max=batch == "max")
    file = checkpoint.file if checkpoint else None
    return Planned(label, settings, spec, machine, placement, cost, location, file, dataset, skip)


def _fields_from(group: Group, target: type) -> dict[str, Any]:
    """The group's values for the target dataclass's fields, matched by name, so that a new key needs no code here."""
    values = {name: v["name"] if isinstance(v, dict) and "name" in v else v for name, v in group.dump().items()}
    return {field.name: values[field.name] for field in dataclasses.fields(target) if field.name in values}


def _data(
    settings: Settings, location: find.Location | None, cores_per_rank: int, threads: int, cpu: bool
) -> tuple[Data, DatasetInfo | None]:
    data = settings.data
    if settings.is_language_model:
        return Data("synthetic"), None
    if data.name == "synthetic":
        return Data("synthetic", copy=data.copy_), None
    dataset = own_images.listed(location).identity if location else generate.identity(data.generated_images)
    decode, workers, first_label = data.decode, data.workers, data.first_label
    if decode == "auto":
        decode = "gpu" if data.name == "dali" and not cpu else "cpu"
    if workers == "auto":
        loader_only = settings.phase == "input"
        free_cores = cores_per_rank if cpu and loader_only else cores_per_rank - threads
        # A few threads can feed the GPU's decoder, and each of DALI's holds buffers on the card.
        limit = 8 if decode == "gpu" else 2 if cpu and not loader_only else 32
        workers = max(1, min(free_cores, limit))
    known_label = first_label != "auto" and dataset["format"] == "tfrecord"
    if data.hook:
        hook.check(settings, data.hook)
    return dataclasses.replace(
        Data(**_fields_from(data, Data)),
        root=node_paths.normal(settings, data.root) if data.root else None,
        split=own_images.split(settings) if location else None,
        decode=decode,
        workers=workers,
        first_label=int(first_label) if known_label else dataset.get("first_label"),
        copy=False,
    ), dataset


def _steps(settings: Settings, spec: Spec, dataset: DatasetInfo | None) -> int:
    needed = -(-dataset["count"] // spec.global_batch) if spec.phase == "eval" and dataset else 0
    if settings.steps == "auto":
        return max(needed, sizing.least_steps(spec)) if needed else sizing.default_steps(spec)
    if settings.steps < needed:
        raise BadInput(f"phase=eval scores every image, which takes {needed} steps here. Leave steps out.")
    return settings.steps


def _probe_all(points: list[Point], default_nodes: int) -> list[Machine]:
    """A machine for each point, from one probe for each backend, launcher and runtime."""
    keys = [digest([p.settings.backend.dump(), p.settings.launcher.dump(), p.settings.runtime.dump()]) for p in points]
    groups: dict[str, list[Settings]] = {}
    for key, point in zip(keys, points, strict=True):
        groups.setdefault(key, []).append(point.settings)
    machines, supposed = {}, {}
    for key, group in groups.items():
        if assumed.applies(group[0]):
            machines[key] = assumed.machine(group, default_nodes)
            continue
        model_keys = list(dict.fromkeys(map(models.key, group)))
        machines[key] = probe(group[0], model_keys, gpus=any(settings.gpu.name != "cpu" for settings in group))
        if elsewhere := [settings for settings in group if assumed.lacks_its_card(settings, machines[key])]:
            supposed[key] = assumed.machine(elsewhere, default_nodes, machines[key])
    return [
        (supposed if assumed.lacks_its_card(point.settings, machines[key]) else machines)[key]
        for key, point in zip(keys, points, strict=True)
    ]


_generated = lifetime.cache(generate.cached_dataset)
