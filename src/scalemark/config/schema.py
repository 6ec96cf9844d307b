"""Every key, once: its type, bounds, default and help, and its role (keys.py).

Validation, --help, pooling and docs/keys.md come from here. The options under conf/ change only the defaults.
Dotted keys are declared in group_schema.py, launch_schema.py and profile.py.
"""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import ValidationError

from scalemark.config import labels
from scalemark.config.group_schema import Backend, Checkpoint, Data, Precision, Thresholds, Tuning
from scalemark.config.keys import (
    Group,
    hardware,
    keys_of,
    launch,
    other,
    per_sweep,
    speed,
    window,
    work,
)
from scalemark.config.launch_schema import Launcher, Preset, Runtime, Site
from scalemark.config.profile import Profile
from scalemark.config.values import (
    Amount,
    Auto,
    Check,
    Devices,
    Name,
    Number,
    between,
    matching,
    path,
    positive,
)
from scalemark.errors import BadInput, one_line, suggest
from scalemark.protocol import spec
from scalemark.protocol.llama import is_language_model
from scalemark.protocol.spec import Flat, Phase, flatten

MAX_STEPS = MAX_BATCH = 1_000_000
PRECISIONS = get_args(spec.Precision)
_OTHER_TOOLS_KEYS = {
    "batch_size": "batch",
    "num_gpus": "gpus",
    "classes": "num_classes",
    "workers": "data.workers",
    "sequence_length": "seq_len",
    "gradient_checkpointing": "activation_checkpointing",
    "loss_scale": "precision.loss_scale",
}


class Settings(Group):
    """One point of a sweep, as the user asked for it: "auto" is not yet resolved."""

    model: Name = work(
        "resnet50",
        "Any of torchvision's, `timm/NAME`, your own `package.module:function`, or a language model: "
        "`llama_tiny`, `llama_400m`, `llama_1b`, `llama_8b`, `llama_70b`, `hf:FOLDER` or `hf:OWNER/NAME`",
    )
    num_classes: Annotated[int, between(2, 10**7)] | Auto = work(
        "auto",
        "A classifier's outputs. `auto` is the number of classes in `data.root`, or else 1,000. "
        "The [standard models](configuration.md#classes) have at least 1,000.",
        label="{} classes",
        only_for="images",
    )
    model_args: Annotated[str, Check("`model_args.NAME=VALUE` for each")] | None = work(
        None,
        "Keyword arguments for a classifier, such as `model_args.depth=4`",
        syntax="text",
        label="{}",
        only_for="images",
    )
    seq_len: Annotated[int, between(2, 2**20)] | Auto = work(
        "auto",
        "Tokens in a language model's sequence. `auto` is 2,048, or a model's lower limit: 128 for `llama_tiny`.",
        label="seq_len {}",
        only_for="tokens",
    )
    activation_checkpointing: bool | Literal["selective"] = speed(
        False,
        "A language model recomputes each layer, to save memory. `selective` keeps the costliest results.",
        label="activation checkpointing",
        only_for="tokens",
    )
    parallel: spec.Parallel = speed(
        "ddp",
        "`fsdp` shards the weights over all ranks. `hsdp` shards them within a node, and replicates across nodes.",
        label="{}",
    )
    image_size: Annotated[int, between(8, 8192)] | Auto = work(
        "auto", "Pixels per side. `auto` is the model's own.", label="{} px", only_for="images"
    )
    phase: Phase = work(
        "train",
        "`infer` times inference, `input` the loader alone, `checkpoint` a save and restore; `eval` scores `weights`",
        label="{}",
    )
    weights: Annotated[str, path("a file or a name")] | None = speed(
        None,
        "For `phase=eval`: a file, a torchvision name such as `IMAGENET1K_V2`, or `hf:OWNER/NAME`",
        syntax="texts",
        label="weights {}",
    )
    lr: Annotated[Number, positive(1e12)] | Auto = other(
        "auto", "`auto` is 0.001 for SGD, and 0.0003 for a language model's AdamW, which reaches it in 200 steps"
    )

    gpus: Annotated[int, between(1, 65_536)] | Literal["fit", "all"] = hardware(
        1,
        "Ranks on all nodes. `all` is every GPU; `fit` sweeps 1, 2, 4 and so on, and ends with all.",
        scales=True,
    )
    nodes: Annotated[int, between(1, 65_536)] | Auto = hardware(
        "auto", "`auto` is as many as `gpus` needs", scales=True
    )
    devices: Devices | None = hardware(
        None,
        "Which visible GPUs to use; a run takes the first `gpus`. On CPU, device N is the Nth `threads` cores.",
        scales=True,
    )
    threads: Annotated[int, between(1, 4096)] | Auto = launch(
        "auto", "Per rank. `auto` is 1 on a GPU; on CPU, the physical cores over the sweep's largest `gpus`."
    )
    batch: Annotated[int, between(1, MAX_BATCH)] | Literal["auto", "max"] = work(
        "auto",
        "Images or sequences per rank. `auto` is `gpu.batch`, or for a language model 16,384 tokens, lowered to fit. "
        "`max` finds the largest.",
        scales=True,
        label="batch {}",
    )
    global_batch: Annotated[int, between(1, 10**9)] | None = work(
        None, "In place of `batch`, for strong scaling", scales=True, label="global batch {}", local=True
    )
    accumulate: Annotated[int, between(1, 4096)] = work(1, "Batches per optimizer update", label="accumulate {}")
    exchange: bool = work(
        True, "`false` skips the all-reduce, to show its cost. That is not real training.", label="no gradient exchange"
    )
    memory_gb: Amount | Auto = other("auto", "For `batch=max`: the most memory that a rank may use")

    warmup: Annotated[int, between(0, MAX_STEPS)] | Auto = window(
        "auto", "Untimed steps: 50 on a GPU (10 for a language model), 3 on CPU"
    )
    steps: Annotated[int, between(1, MAX_STEPS)] | Auto = window(
        "auto",
        "Timed steps. `auto` is 200 (50 for a language model, 10 for training on CPU), "
        "500 for inference (100 on CPU), or the whole dataset for `eval`; "
        "and always at least 20 times the loader's queue.",
    )
    repeats: Annotated[int, between(1, 1000)] = window(
        1, "Launches of each point, in rounds. Intervals need 2 or more."
    )
    timeout: Annotated[Number, positive(30 * 86_400)] = other(
        1800, "Seconds for one run, with start-up, or for one replay of a soak"
    )
    seed: Annotated[int, between(0, 2**31 - 1)] = other(0, "For the weights, synthetic data and the order of images")
    profile: bool = other(False, "Record a trace and a table of kernels, after the timed window")

    store: Annotated[str, path("a folder")] = per_sweep("mlruns", "Holds the records and MLflow's data", syntax="text")
    experiment: Name = per_sweep("scalemark", "The MLflow experiment", recorded=True, syntax="text")
    sweep: Annotated[str, matching(r"(?a)\w[\w.-]{0,99}", "a name of letters, digits, dots and dashes")] | None = (
        per_sweep(None, "Your own id. `resume` then reuses its runs, from any machine.", syntax="text")
    )
    note: Annotated[str, Check(f"text of 1 to {labels.MAX_LENGTH:,} characters", labels.is_text)] | None = per_sweep(
        None, "Your own description of the sweep and its runs in MLflow", syntax="text"
    )
    tags: Annotated[dict[str, str], Check("`+tags.NAME=VALUE` for each")] = per_sweep(
        {}, "Your own MLflow tags, such as `+tags.rack=b4`. Like `note`, they never affect pooling or `resume`."
    )
    tracking: Literal["online", "offline"] = per_sweep("online", "`offline` writes records only", recorded=True)
    resume: bool = per_sweep(False, "Skip runs measured on this machine with the same settings, data and software")
    dry_run: bool = per_sweep(False, "Print only the plan and a time estimate. It needs no allocation.")

    gpu: Profile
    precision: Precision
    data: Data
    tuning: Tuning
    checkpoint: Checkpoint
    backend: Backend
    preset: Preset
    launcher: Launcher
    runtime: Runtime
    site: Site
    thresholds: Thresholds

    @property
    def is_language_model(self) -> bool:
        return is_language_model(self.model)

    def flat(self) -> Flat:
        return flatten({**self.dump(), "tags": None}) | {"tags": self.tags}  # tags is one key, not a group

    def nodes_needed(self, per_node: int) -> int | None:
        """For nodes of so many GPUs. None if it takes as many nodes as there are."""
        if isinstance(self.nodes, int):
            return self.nodes
        if isinstance(self.gpus, int):
            return -(-self.gpus // min(per_node, len(self.devices or range(per_node))))
        return None

    def changed(self, changes: Flat) -> Self:
        return self.from_flat(self.flat() | changes)

    @classmethod
    def from_flat(cls, flat: Flat) -> Self:
        """Checks each value by itself. validation.py has the rules that involve several."""
        for name in flat.keys() - KEYS.keys():
            raise unknown_key(name)
        try:
            return cls.model_validate(nested({name: value for name, value in flat.items() if value != "???"}))
        except ValidationError as error:
            group, *inner = map(str, error.errors()[0]["loc"])
            name = f"{group}.{inner[0]}" if group in _GROUPS and inner[0] != "name" else group
            raise _refusal(name, flat) from None


KEYS = {key.name: key for key in keys_of(Settings)}
_GROUPS = {name.partition(".")[0] for name in KEYS if "." in name}


def nested(flat: Flat) -> dict[str, Any]:
    """The reverse of flatten."""
    tree: dict[str, Any] = {group: {} for group in _GROUPS}
    for name, value in flat.items():
        group, _, inner = name.partition(".")
        (tree[group] if group in _GROUPS else tree)[inner or ("name" if group in _GROUPS else name)] = value
    return tree


def defaults() -> Flat:
    return {name: key.default for name, key in KEYS.items() if not key.required}


def unknown_key(name: str) -> BadInput:
    advice = suggest(_OTHER_TOOLS_KEYS.get(name, name), [*KEYS, "study"], "--help lists the keys.")
    if name.startswith("model."):
        advice = "To pass your model an argument, write model_args.NAME=VALUE."
    return BadInput(f"{one_line(name, 80)} is not a key. {advice}")


def _refusal(name: str, flat: Flat) -> BadInput:
    value = flat.get(name, "???")
    if value == "???":
        return BadInput(f"{name if '.' in name else f'{name}.name'} has no value. Set it in the option's YAML file.")
    shown = "null" if value is None else one_line(value, 80)
    if isinstance(value, str) and value.isdigit():
        shown = f'"{shown}" (in quotes)'
    source = f"In the profile {flat['gpu']}, " if name.startswith("gpu.") else ""
    return BadInput(f"{source}{name}={shown} is not valid. Use {KEYS[name].expected}.")
