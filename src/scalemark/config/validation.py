"""Rules that involve several keys or a whole sweep. A value that no machine could run stops the sweep here."""

from collections.abc import Sequence

from scalemark import names
from scalemark.config import node_paths, presets
from scalemark.config.schema import KEYS, Settings
from scalemark.errors import BadInput
from scalemark.files import interpreter, typed_path
from scalemark.protocol.llama import HUGGING_FACE, SHAPES
from scalemark.protocol.spec import Flat

_READ_ONLY_BY = {"launcher.hosts": "mpi", "runtime.image": "apptainer, docker or podman", "runtime.python": "python"}

_KUBERNETES_KEYS = [
    f"launcher.{key}" for key in ("namespace", "selector", "gpu_resource", "gpu_count", "patch", "pod_timeout")
]


def validate(settings: Settings) -> Settings:
    """Also normalises names and paths."""
    changes = _runtime(settings) | presets.normalised(settings)
    if settings.launcher.allocation == "local":
        changes["launcher.hosts"] = None
    _check_counts(settings)
    if settings.phase == "eval" and settings.weights is None:
        raise BadInput("phase=eval needs weights. Add weights=FILE, weights=DEFAULT or weights=hf:OWNER/NAME.")
    if settings.phase == "checkpoint" and settings.checkpoint.dir is None:
        raise BadInput("phase=checkpoint needs a folder on the storage to test. Add checkpoint.dir=DIR.")
    if settings.data.name == "dali" and settings.data.workers == 0:
        raise BadInput("data.workers=0 is not valid for DALI, which needs a thread. Use 1 or more.")
    return settings.changed(changes | {"model": _model(settings.model.strip())})


def check_sweep(points: Sequence[Settings], overrides: list[str]) -> None:
    """Refuses, among other things, a key that is given but that no point reads."""
    flats = [point.flat() for point in points]
    for name, key in KEYS.items():
        if key.per_sweep and any(flat[name] != flats[0][name] for flat in flats):
            raise BadInput(f"{name} applies to a whole sweep. Give it one value.")
    given = {name for name, _, value in (override.partition("=") for override in overrides) if value != "null"}
    if "data.root" in given and all(point.data.name == "synthetic" for point in points):
        raise BadInput("data.root is given, but data=synthetic reads no images. Add data=dali or data=imagenet.")
    if all(point.weights and point.phase != "eval" for point in points):
        raise BadInput("weights is given, but only phase=eval reads it. Add phase=eval.")
    if all(point.checkpoint.dir and point.phase != "checkpoint" for point in points):
        raise BadInput("checkpoint.dir is given, but only phase=checkpoint reads it. Add phase=checkpoint.")
    for name in KEYS.keys() & given:
        if KEYS[name].only_for == "tokens" and not any(point.is_language_model for point in points):
            raise BadInput(f"{name} is given, but only a language model reads it. Add model=llama_1b, or leave it out.")
    if all(point.memory_gb != "auto" and point.batch != "max" for point in points):
        raise BadInput("memory_gb is given, but only batch=max reads it. Add batch=max.")
    if all(point.launcher.allocation != "kubernetes" for point in points):
        for name in given.intersection(_KUBERNETES_KEYS):
            raise BadInput(f"{name} is given, but only launcher=kubernetes reads it. Add that, or leave it out.")
    for name, readers in _READ_ONLY_BY.items():
        if name in given and not any(flat[name] for flat in flats):
            group = name.partition(".")[0]
            raise BadInput(f"{name} is given, but {group}={flats[0][group]} does not read it. Add {group}={readers}.")
    if any(name.startswith("preset") for name in given) and all(point.backend.name != "external" for point in points):
        raise BadInput("A preset is given, but only backend=external reads it. Add backend=external.")
    uncompiled = all(point.tuning.compile == "none" for point in points)
    if uncompiled and any(point.tuning.cuda_graphs and point.tuning.name != "compiled" for point in points):
        raise BadInput("tuning.cuda_graphs needs the compiler. Add tuning=compiled.")


def _check_counts(settings: Settings) -> None:
    gpus, nodes, batch, total = settings.gpus, settings.nodes, settings.batch, settings.global_batch
    among = f"gpus={gpus} and accumulate={settings.accumulate}" if settings.accumulate > 1 else f"gpus={gpus}"
    shares = settings.accumulate * (gpus if isinstance(gpus, int) else 1)
    if total and total % shares:
        raise BadInput(f"global_batch={total} does not divide among {among}. Use a multiple of {shares}.")
    if isinstance(gpus, int) and nodes != "auto" and gpus % nodes:
        raise BadInput(f"gpus={gpus} does not divide among nodes={nodes}. gpus counts the ranks on all nodes.")
    if total and batch != "auto" and (isinstance(gpus, str) or batch != total // shares):
        raise BadInput(f"batch={batch} and global_batch={total} disagree at {among}. Give only one of them.")


def _runtime(settings: Settings) -> Flat:
    """Every runtime accepts every key, so that they can be swept together. Keys that one does not read are cleared."""
    runtime = settings.runtime
    image, python = runtime.image, runtime.python
    if settings.launcher.allocation == "kubernetes" or runtime.name == "pod":
        return in_a_pod(settings)
    if runtime.name == "python" and python is None:
        raise BadInput("runtime=python needs an interpreter. Add runtime.python=/path/to/bin/python.")
    if not any("{image}" in word for word in runtime.command):
        image = None
        if python and "/" in python:
            python = node_paths.normal(settings, python)
            python = interpreter(python) if node_paths.shared(settings) else python
    elif image is None:
        raise BadInput(f"runtime={runtime.name} needs an image. Add runtime.image=NAME, one that has the framework.")
    elif not runtime.identify:  # the image is a file
        if node_paths.shared(settings) and not typed_path(image).exists():
            advice = f"Make one first: {runtime.name} pull FILE.sif docker://NAME."
            raise BadInput(f"runtime.image={image} is not a file. {advice}")
        image = node_paths.normal(settings, image)
    return {"runtime.image": image, "runtime.python": None if runtime.name == "host" else python}


def in_a_pod(settings: Settings) -> Flat:
    """The pod is the runtime. Its image's Python also runs the agent."""
    launcher, runtime = settings.launcher, settings.runtime
    if launcher.allocation != "kubernetes":
        raise BadInput("runtime=pod needs launcher=kubernetes. Add that, or choose another runtime.")
    if runtime.name not in ("host", "python", "pod"):
        raise BadInput(f"With launcher=kubernetes the pod is the container. Leave out runtime={runtime.name}.")
    if runtime.image is None:
        raise BadInput("launcher=kubernetes needs an image. Add runtime.image=NAME, one that has the framework.")
    return {"runtime": "pod", "launcher.python": launcher.python or runtime.python}


def _model(typed: str) -> str:
    source, colon, name = typed.partition(":")
    if f"{source.lower()}{colon}" == HUGGING_FACE:
        return f"{HUGGING_FACE}{name}"
    if source.lower() == "timm" or typed.lower().startswith("timm/"):
        return f"timm/{typed[5:].lower()}"
    if colon and (source.endswith(".py") or not all(word.isidentifier() for word in [*source.split("."), name])):
        raise BadInput(
            f"model={typed} is not package.module:function. For make() in nets/mine.py, write nets.mine:make."
        )
    model = typed if colon else names.model(typed)
    if "/" in model:
        raise BadInput(f"model={typed} is not a model. For a language model's folder or hub name, write hf:{typed}.")
    if model.startswith("llama") and not colon and model not in SHAPES:
        raise BadInput(f"model={typed} is not one of our language models. Use {', '.join(SHAPES)} or hf:OWNER/NAME.")
    return model
