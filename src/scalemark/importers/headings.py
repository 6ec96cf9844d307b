"""The headings by which a results table's columns are recognised."""

import itertools

Vocabulary = dict[str, tuple[str, ...]]  # from our name for a column to its other names


def phrases(*parts: tuple[str, ...]) -> tuple[str, ...]:
    """Every phrase that takes one word from each part."""
    return tuple(" ".join(words) for words in itertools.product(*parts))


_PER_GPU = ("per gpu", "gpu", "per device")
_PER_CARD = (*phrases(("", "per"), ("card", "accelerator")), "device")
_UNITS = (*phrases(("images", "image", "imgs", "img", "samples"), ("", "per"), ("second", "sec", "s")), "ips")
_RATES = (*_UNITS, *phrases(("throughput", "speed", "performance", "rate", "mean", "average"), _UNITS), "throughput")
_FIRST_RELEASE: Vocabulary = {
    "images_per_second": (*phrases(("total", ""), _RATES), *phrases(_RATES, ("total",))),
    "train_ips": phrases(("train", "training"), ("", "total"), _RATES),
    "infer_ips": phrases(("infer", "inference"), _RATES),
    "per_gpu_ips": (*phrases(_RATES, _PER_GPU), *phrases(("per gpu",), _RATES)),
    "device": (
        "gpu name", "gpu model", "gpu type", "name gpu", "device name", "gpu", "accelerator", "card", "hardware",
    ),
    "model": ("model name", "network", "arch", "architecture", "net"),
    "gpus": (
        *phrases(("num", "n", "number of", "num of", "no of", "total"), ("gpus", "gpu")),
        "gpu count",
        "gpu num",
        "world size",
    ),
    "nodes": ("num nodes", "number of nodes", "node count"),
    "batch": (
        *phrases(("batch", "batch size"), _PER_GPU),
        *phrases(("per gpu", "per device", "local", "replica", "train", "infer", ""), ("batch", "batch size")),
        "bs",
    ),
    "global_batch": phrases(("global", "total", "effective"), ("batch", "batch size")),
    "precision": ("dtype", "data type"),
    "phase": ("mode",),
    "backend": ("framework",),
    "tool": (),
    "data": ("data source", "dataset"),
    "image_size": ("img size", "train img size", "infer img size", "resolution", "input size"),
    "host": ("hostname", "hosts", "machine", "server"),
    "method": (),
    "compute_ips": ("train compute ips",),
    "step_ms": ("step time ms", "ms per step", "batch time ms", "train step time", "infer step time"),
    "status": (),
}  # fmt: skip
_TOKENS = phrases(("tokens", "token", "tok", "t"), ("", "per"), ("second", "sec", "s"))
_TOKEN_RATES = phrases(("", "throughput", "speed", "train", "training", "training throughput", "avg"), _TOKENS)
# A row's id depends on which of its columns are recognised. So new headings go in a new entry, one for each release.
_ADDED: list[Vocabulary] = [
    {
        "tokens_per_s": phrases(("total", ""), ("tokens", "tok"), ("", "per"), ("second", "sec", "s")),
        "seq_len": ("sequence length", "seq length", "context length"),
    },
    {
        "tokens_per_s": (*phrases(("total", ""), _TOKEN_RATES), *phrases(_TOKEN_RATES, ("total",)), "total tps"),
        "per_gpu_tokens": (
            *phrases((*_TOKEN_RATES, "tps"), _PER_GPU),
            *phrases(("per gpu",), _TOKEN_RATES),
            *phrases(("", "throughput"), ("tokens", "tok"), _PER_GPU, ("", "per"), ("second", "sec", "s")),
            *phrases((*_TOKEN_RATES, "tps"), _PER_CARD),
            "tgs",
        ),
        "per_gpu_ips": phrases(_RATES, _PER_CARD),
        "seq_len": ("seqlen t", "seq", "sequence len", "max seq len", "max seq length", "max sequence length"),
        "gpus": ("gpus num", "gpus count", "num devices", "number of devices"),
        "nodes": (
            *phrases(("num", "n", "number of", "num of", "no of", "total"), ("nodes", "node", "machines", "servers")),
            *phrases(("node", "nodes", "machine"), ("num", "count")),
        ),
        "global_batch": ("gbs", "global bs"),
    },
]


def _merged(additions: list[Vocabulary]) -> Vocabulary:
    columns = dict(_FIRST_RELEASE)
    for added in additions:
        columns |= {name: columns.get(name, ()) + words for name, words in added.items()}
    return columns


COLUMNS = _merged(_ADDED)
FORMER_COLUMNS = [_merged(_ADDED[:count]) for count in reversed(range(len(_ADDED)))]  # the latest release first
TOKEN_RATES = ("tokens_per_s", "per_gpu_tokens")
RATES = ("images_per_second", "train_ips", "infer_ips", "per_gpu_ips", *TOKEN_RATES)
SETTINGS = [name for name in COLUMNS if name not in (*RATES, "compute_ips", "step_ms", "status")]
