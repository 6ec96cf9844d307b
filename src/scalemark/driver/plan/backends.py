"""What a backend supports, according to its YAML file, and what to tell a user who asks for more."""

from collections.abc import Sequence

from scalemark.config.schema import Settings
from scalemark.driver.launch.command import joins_mpi
from scalemark.driver.plan.probe import Machine
from scalemark.protocol.spec import Precision, Spec

_FIXED_SCALE = 128  # where a backend has no dynamic loss scale


def _precisions(settings: Settings, cpu: bool) -> list[Precision]:
    return settings.backend.cpu_precisions if cpu else settings.backend.gpu_precisions


def precision(settings: Settings, card_precisions: list[Precision], cpu: bool) -> Precision:
    """precision=auto is the first of the card's precisions that the backend and its preset support."""
    if settings.precision.name != "auto":
        return settings.precision.name
    usable = [name for name in card_precisions if name in _precisions(settings, cpu)]
    if settings.is_language_model and not cpu and "bf16" in usable:
        return "bf16"
    if settings.backend.name == "external":
        usable = [name for name in usable if name in settings.preset.supports["precision"]]
    return (usable or card_precisions)[0]


def loss_scale(settings: Settings) -> float | str:
    if settings.precision.loss_scale == "dynamic" and "precision.loss_scale=dynamic" not in settings.backend.features:
        return _FIXED_SCALE
    return settings.precision.loss_scale


def obstacle(settings: Settings, spec: Spec, machine: Machine) -> str | None:
    backend, name = settings.backend, f"backend={spec.backend}"
    if not _precisions(settings, spec.on_cpu):
        return f"{name} needs an NVIDIA GPU, and these ranks are CPU processes."
    if spec.is_language_model and "language" not in backend.features:
        return f"{name} has no language models. Use backend=pytorch."
    choices: list[tuple[str, str, Sequence[str]]] = [
        ("phase", spec.phase, backend.phases),
        ("model", settings.model, backend.models or [settings.model]),
        ("data", spec.data.name, backend.data),
        ("precision", spec.precision, _precisions(settings, spec.on_cpu)),
    ]
    for key, value, supported in choices:
        if value not in supported:
            place = " on CPU" if key == "precision" and spec.on_cpu else ""
            return f"{name} has no {key}={value}{place}. It has {', '.join(supported)}."
    # Each changes what the figure means, so none is silently dropped.
    for feature, typed, requested in [
        ("model_args", "model_args", spec.model_args is not None),
        ("model_args", f"num_classes={spec.classes}", spec.num_classes is not None),
        ("accumulate", f"accumulate={spec.accumulate}", spec.accumulate > 1),
        ("parallel", f"parallel={spec.parallel}", spec.sharded),
        ("exchange", "exchange=false", not spec.exchange),
        ("profile", "profile=true", spec.profile),
        ("batch=max", "batch=max", settings.batch == "max"),
        ("data.cache", f"data.cache={spec.data.cache}", spec.data.cache not in (None, "as-is")),
        ("data.copy", "data.copy=true", spec.data.copy),
        ("data.decode=gpu", "data.decode=gpu", spec.data.decode == "gpu"),
        ("data.workers=0", "data.workers=0", spec.data.workers == 0),
        ("compile", "tuning=compiled", settings.tuning.compile != "none"),
        ("compress", f"tuning.compress={settings.tuning.compress}", settings.tuning.compress != "none"),
    ]:
        if requested and feature not in (*backend.features, *backend.techniques):
            return f"{name} has no {typed}. Leave it out."
    if spec.sharded and settings.tuning.compress != "none":
        return "tuning.compress works only with parallel=ddp. Leave it out."
    if spec.gpus > 1 and joins_mpi(settings) and "OMPI_COMM_WORLD_RANK" not in settings.launcher.rank:
        return f"its ranks meet through MPI, and launcher={spec.launcher} has none. Use launcher=mpi or pbs."
    install = (not spec.on_cpu and backend.gpu_install) or backend.install
    place = f" in {spec.image or spec.python}" if spec.image or spec.python else ""
    if machine.missing:
        return f"{name} needs {' and '.join(machine.missing)}{place}. Run `{install}`."
    if machine.gpu_problem and not spec.on_cpu:
        return f"{name} cannot use the GPUs{place} ({machine.gpu_problem}). Run `{install}`, or use gpu=cpu."
    return None
