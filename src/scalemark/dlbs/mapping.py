"""Translates a DLBS experiment to scalemark overrides, or gives the reason that it cannot run."""

import re
from dataclasses import dataclass
from typing import get_args

from scalemark import names
from scalemark.config import values
from scalemark.config.grammar import quoted
from scalemark.config.schema import KEYS, PRECISIONS
from scalemark.dlbs import images, support
from scalemark.dlbs.experiment import Experiment
from scalemark.errors import one_line

# Supported parameters: not reported as ignored, even if an override or an early failure leaves them unread.
_SUPPORTED = ("phase", "num_batches", "num_warmup_batches", "num_nodes", "device_type", "docker", "model_opts")
_BACKENDS = {
    **{name: {"backend": name} for name in ("pytorch", "mxnet", "tensorrt")},
    **{name: {"backend": "tensorflow"} for name in ("tensorflow", "nvcnn", "nvtfcnn")},
    **{name: {"backend": "external", "preset": name} for name in ("nvidia_caffe", "intel_caffe", "caffe2")},
    "bvlc_caffe": {"backend": "external", "preset": "caffe"},
}
_MODELS = re.compile(r"resnet(18|34|50|101|152)|vgg1[1369]|densenet(121|161|169|201)|alexnet|googlenet|inception_v3")
_FIXED_BY_PROTOTXT = ("exp.model", "exp.replica_batch", "exp.dtype")
_PHASES = {"training": "train", "inference": "infer"}
_COUNTS = {"batch": "exp.replica_batch", "warmup": "exp.num_warmup_batches", "steps": "exp.num_batches"}


@dataclass(frozen=True)
class Mapped:
    parameters: dict[str, str | int]  # the few that identify the experiment, under DLBS's names
    settings: dict[str, str] | None  # scalemark's keys, with values as on the command line
    reason: str | None = None  # why settings is None
    old_image: str | None = None  # why its image is too old; it has settings, but does not run

    @property
    def overrides(self) -> list[str] | None:
        return None if self.settings is None else [f"{key}={value}" for key, value in self.settings.items()]


class _CannotRun(Exception):
    pass


def translate(experiments: list[Experiment], overrides: dict[str, str]) -> list[Mapped]:
    """Maps each experiment to our settings. Parameters that the user overrides are never evaluated."""
    caffe_experiments = [each for each in experiments if each.text("exp.framework").endswith("_caffe")]
    varied = [key for key in _FIXED_BY_PROTOTXT if len({each.text(key) for each in caffe_experiments}) > 1]
    return [_Mapper(experiment, overrides, varied).mapped() for experiment in experiments]


def supported_keys(experiments: list[Experiment]) -> set[str]:
    frameworks = {each.text(key) for each in experiments for key in ("exp.framework", "exp.framework_family")}
    image_and_data = {f"{prefix}.{key}" for prefix in ("exp", *frameworks) for key in ("docker_image", "data_dir")}
    return image_and_data | {f"exp.{key}" for key in _SUPPORTED}


class _Mapper:
    def __init__(self, experiment: Experiment, overrides: dict[str, str], varied_caffe_keys: list[str]) -> None:
        self._exp, self._overrides, self._varied_caffe_keys = experiment, overrides, varied_caffe_keys
        self._framework = experiment.text("exp.framework")

    def mapped(self) -> Mapped:
        texts = {key: self._exp.text(f"exp.{key}") for key in ("framework", "model", "dtype", "gpus")}
        parameters = {**texts, "replica_batch": self._exp["exp.replica_batch"]}
        translators = {
            "backend": self._backend,
            "model": self._model,
            "phase": self._phase,
            "precision": self._precision,
            "gpus": self._devices,
        }
        settings: dict[str, str] = {}
        try:
            if self._exp["exp.simulation"]:
                raise _CannotRun("exp.simulation is set, so DLBS would not run it. Add -Pexp.simulation=false.")
            if self._exp["exp.status"] == "simulate":
                raise _CannotRun("exp.status is simulate, so DLBS would not run it. Add -Pexp.status=ok.")
            for key, translator in translators.items():
                if key not in self._overrides:
                    settings |= translator()
            backend = (settings | self._overrides)["backend"]
            settings |= self._counts() | self._data(backend) | self._tuning() | self._runtime()
        except _CannotRun as error:
            return Mapped(parameters, None, one_line(error))
        if "gpus" in self._overrides and self._on_cpu():
            settings["gpu"] = "cpu"
        if self._overrides.get("gpu") == "cpu":  # GPU indices do not apply to CPU ranks
            settings.pop("devices", None)
        if reason := support.unsupported(settings | self._overrides):
            return Mapped(parameters, None, reason)
        old_image = "runtime.image" in settings and images.too_old(self._exp.text("exp.docker_image"), backend)
        return Mapped(parameters, settings | self._overrides, old_image=old_image or None)

    def _backend(self) -> dict[str, str]:
        if self._framework == "openvino":
            raise _CannotRun("There is no OpenVINO backend. backend=onnxruntime times inference on a CPU.")
        if self._framework not in _BACKENDS:
            raise _CannotRun(f"exp.framework is {self._framework[:60]!r}. Use one of {', '.join(_BACKENDS)}.")
        if self._framework.endswith("_caffe"):
            if "preset.file" not in self._overrides:
                raise _CannotRun("Caffe needs the network's prototxt. Add preset.file=FILE.")
            if self._varied_caffe_keys:
                key = self._varied_caffe_keys[0]
                raise _CannotRun(f"preset.file fixes {key}, but the plan varies it. Choose one with -V{key}=VALUE.")
        return _BACKENDS[self._framework]

    def _model(self) -> dict[str, str]:
        if self._framework.endswith("_caffe") and "backend" not in self._overrides:  # the prototxt is the model
            return {}
        name = self._exp.text("exp.model")
        if name.lower() == "alexnet":
            raise _CannotRun(
                "DLBS's alexnet is BVLC's network, and ours is the lighter alexnet_owt. Use that name to run ours."
            )
        if not _MODELS.fullmatch(model := names.model(name)):
            raise _CannotRun(f"exp.model is {name[:80]!r}, which is not a built-in model. Choose one with model=NAME.")
        if self._exp.text("exp.model_opts") not in ("", "{}"):
            raise _CannotRun("exp.model_opts is not supported: it changes the model. Add -Pexp.model_opts= to drop it.")
        return {"model": model}

    def _phase(self) -> dict[str, str]:
        if (phase := self._exp.text("exp.phase")) not in _PHASES:
            raise _CannotRun(f"exp.phase is {phase[:60]!r}. Use training or inference.")
        if self._framework == "pytorch" and self._exp["pytorch.data_loader_only"]:
            return {"phase": "input"}
        return {"phase": "infer" if self._framework == "tensorrt" else _PHASES[phase]}

    def _precision(self) -> dict[str, str]:
        if (precision := names.precision(self._exp.text("exp.dtype"))) not in PRECISIONS:
            raise _CannotRun(f"exp.dtype is {precision[:60]!r}, which no backend runs. Use float32 or float16.")
        return {"precision": precision}

    def _on_cpu(self) -> bool:
        return not self._exp.text("exp.gpus") or self._exp.text("exp.device_type") == "cpu"

    def _devices(self) -> dict[str, str]:
        gpu_list = self._exp.text("exp.gpus")
        nodes_override = re.fullmatch(r"[1-9][0-9]{0,4}", self._overrides.get("nodes", ""))
        nodes = int(nodes_override[0] if nodes_override else self._count("nodes", "exp.num_nodes"))
        if ":" in gpu_list:
            raise _CannotRun("exp.gpus splits a replica over GPUs, which is unsupported. Separate them with commas.")
        if not re.fullmatch(r"(?a)(\d{1,4}([, ]+|$))*", gpu_list):
            raise _CannotRun(f"exp.gpus is {gpu_list[:60]!r}. Write it as 0,1,2,3, or leave it empty for the CPU.")
        multi_node = {"nodes": str(nodes)} if nodes > 1 else {}
        if self._on_cpu():
            return {"gpu": "cpu", "gpus": str(nodes), **multi_node}
        devices = [str(int(index)) for index in re.findall(r"\d+", gpu_list)]
        if len(set(devices)) < len(devices):
            raise _CannotRun("exp.gpus lists a GPU twice, but ranks cannot share one. List each once.")
        return {"gpus": str(len(devices) * nodes), "devices": f"[{','.join(devices)}]", **multi_node}

    def _counts(self) -> dict[str, str]:
        replaced = {"batch" if key == "global_batch" else key for key in self._overrides}
        return {ours: self._count(ours, theirs) for ours, theirs in _COUNTS.items() if ours not in replaced}

    def _count(self, ours: str, theirs: str) -> str:
        if not KEYS[ours].accepts(self._exp[theirs]):
            number = get_args(KEYS[ours].annotation)[0]  # without auto, which DLBS does not have
            raise _CannotRun(f"{theirs} is {self._exp[theirs]}. Use {values.expected(number)}.")
        return self._exp.text(theirs)

    def _data(self, backend: str) -> dict[str, str]:
        if self._overrides.get("data") == "synthetic" or self._overrides.keys() >= {"data", "data.root"}:
            return {}
        if not (root := self._exp.text("exp.data_dir")):
            return {"data": "synthetic"}
        if backend not in ("pytorch", "tensorflow"):
            raise _CannotRun(f"We do not read {self._framework}'s datasets. Add data=synthetic.")
        lmdb = self._framework == "pytorch" and self._exp["pytorch.data_backend"] != "image_folder"
        if lmdb and "data.root" not in self._overrides:
            raise _CannotRun(
                "We do not read LMDB, which is DLBS's default for PyTorch. Add data.root=DIR with image folders or "
                "TFRecords, or -Ppytorch.data_backend=image_folder if that is what exp.data_dir holds."
            )
        data = {"data": "imagenet", "data.root": _literal(root)}
        if self._framework == "pytorch" and "data.workers" not in self._overrides:
            data["data.workers"] = self._count("data.workers", "pytorch.num_loader_threads")
        return data

    def _tuning(self) -> dict[str, str]:
        xla = self._framework in ("tensorflow", "nvcnn") and self._exp[f"{self._framework}.use_xla"]
        return {"tuning": "compiled"} if xla else {}

    def _runtime(self) -> dict[str, str]:
        runtime = self._overrides.get("runtime") or ("docker" if self._exp["exp.docker"] else "host")
        if runtime not in ("docker", "podman") or "runtime.image" in self._overrides:
            return {"runtime": runtime}
        if not KEYS["runtime.image"].accepts(image := self._exp.text("exp.docker_image")):
            raise _CannotRun(f"exp.docker_image is {image[:60]!r}. Add runtime.image=NAME, or runtime=host.")
        return {"runtime": runtime, "runtime.image": _literal(image)}


def _literal(value: str) -> str:
    """Quotes a value if Hydra would otherwise read it as a sweep, a null or an interpolation."""
    bare = re.fullmatch(r"[\w./:@-]+", value) and value != "null"
    return value if bare else quoted(value.replace("${", r"\${"))
