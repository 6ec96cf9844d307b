"""Short names for groups of runs. What they all share goes in a caption, and what differs in each one's label."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from scalemark.analysis import grouping, identity, levels
from scalemark.analysis.scaling import Point
from scalemark.config.keys import as_typed as as_typed
from scalemark.config.schema import KEYS
from scalemark.names import without_brand
from scalemark.protocol import dataset_name, hooks
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.terminal import count, some

# Always shown: in the caption if all groups share the value, otherwise in each label.
_ALWAYS = ["device", "gpus", "model", "seq_len", "precision", "data", "batch", "global_batch"]
# Shown likewise, unless every group has this usual value.
_DEFAULTS = {name: key.default for name, key in KEYS.items() if key.label or name in identity.MAIN_KEYS}
_DEFAULTS = {name: value for name, value in _DEFAULTS.items() if name not in _ALWAYS}
_DEFAULTS |= {"image_size": 224, "tuning": "eager", "backend": "pytorch"}
_DEFAULTS |= {"source": "measured", "method": "window", "window": None}
# Tried first, in this order, when labels would otherwise be equal.
_TIE_BREAKERS = ["tool", "runtime.image", "runtime.python", "runtime", "software.torch"]
_TIE_BREAKERS += ["data.cache", "data.decode", "threads", "data.workers", "data.root"]
# What a comparison depends on, and another tool's figure may leave out.
_NEEDED = {
    "model": "which model ran",
    "phase": "whether they are of training or inference",
    "precision": "which precision was used",
    "batch": "how large the batch was",
    "data": "whether the data was real or synthetic",
}


def distinguish(groups: Sequence[Flat], *, with_device: bool = True) -> tuple[str, list[str]]:
    """A caption for all the groups, and a label for each."""
    groups = list(map(hooks.hidden, groups))
    keys = [*_ALWAYS, *(key for key, value in _DEFAULTS.items() if any(g.get(key, value) != value for g in groups))]
    # A setting that only some groups state is shown even at its default, or the silent ones would seem to share it.
    partly_stated = [key for key in _NEEDED if key != "batch" and len({g.get(key) is None for g in groups}) > 1]
    keys += [key for key in partly_stated if key not in keys]
    phrases = [{key: _phrase(key, g) if with_device or key != "device" else "" for key in keys} for g in groups]
    varying = [key for key in keys if len({phrase[key] for phrase in phrases}) > 1]
    caption = joined(phrases[0][key] for key in keys if key not in varying) if groups else ""

    # A measured group's label omits these when they have their defaults, unless that would leave it empty.
    frameworks = {group.get("backend") for group in groups if group.get("source") == "measured"}
    implied = ("source", "method") if len(frameworks) > 1 else ("source", "method", "backend")
    labels = []
    for phrase, group in zip(phrases, groups, strict=True):
        measured = group.get("source") == "measured"
        omitted = [key for key in implied if measured and phrase.get(key) == _phrase(key, _DEFAULTS)]
        label = [phrase[key] for key in varying if key not in omitted]
        label = label if any(label) else [phrase[key] for key in varying]
        silent = [key for key in partly_stated if group.get(key) is None]
        labels.append([f"{and_list(silent)} not stated"] if silent and not any(label) else label)

    # Then add any other key, but only to the labels that it tells apart.
    others = {key for group in groups for key in group} - {*keys, *_TIE_BREAKERS, "dataset"}
    # A technique makes a better label than the environment variables that it sets.
    techniques_first = sorted(others, key=lambda key: (not key.startswith("tuning."), key))
    for key in (*_TIE_BREAKERS, *techniques_first):
        if len(set(map(tuple, labels))) == len(labels):
            break
        values_by_label = defaultdict(set)
        for label, group in zip(labels, groups, strict=True):
            values_by_label[tuple(label)].add(str(group.get(key)))
        for label, group in zip(labels, groups, strict=True):
            if len(values_by_label[tuple(label)]) > 1 and not _is_preset(key, group):
                label.append(_setting(key, group))
    return caption, [joined(label) for label in labels]


def with_typed_models(groups: Sequence[Flat], runs: Sequence[Result]) -> list[Flat]:
    """Where two hf: configs have one name, each goes by the `model=` that was typed. runs has one for each group."""
    typed: dict[str, dict[str, str]] = defaultdict(dict)  # by name, and then by digest
    for run in runs:
        if digest := run.spec.get("model.id"):
            typed[run.spec["model"]].setdefault(digest, run.requested.get("model") or run.spec["model"])

    def renamed(group: Flat) -> Flat:
        namesakes, digest = typed[group.get("model", "")], group.get("model.id")
        return {**group, "model": namesakes[digest]} if len(namesakes) > 1 and digest else group

    return list(map(renamed, groups))


def summarise(group: Flat, keys: Sequence[str] = ()) -> str:
    """The caption of a single group, or of only these keys of it."""
    return joined([_phrase(key, group) for key in keys]) if keys else distinguish([group])[0]


def of_points(points: Sequence[Point]) -> tuple[str, list[str]]:
    """Like distinguish. Adds the GPU count, and the machine if two points differ in nothing else."""
    groups = [{**point.conditions, "gpus": point.gpus} for point in points]
    caption, labels = distinguish(with_typed_models(groups, [point.first for point in points]))
    for detailed in (False, True):
        placed = [joined([label, place(p.first, detailed=detailed)]) for label, p in zip(labels, points, strict=True)]
        if len(set(placed)) == len(placed):
            break
    uses = Counter(labels)
    return caption, [label if uses[label] == 1 else longer for label, longer in zip(labels, placed, strict=True)]


def of_batches(points: Sequence[Point]) -> tuple[str, list[str]]:
    """Like of_points, but without the batch: each point stands for a series of batch sizes."""
    return of_points([Point({**point.conditions, "batch": None}, point.runs, point.base) for point in points])


def settings(run: Result) -> Flat:
    """One run as a group, for distinguish or summarise."""
    return {**hooks.hidden(identity.conditions(run)), "gpus": run.spec.get("gpus"), "batch": run.spec.get("batch")}


def place(run: Result, *, detailed: bool = False) -> str:
    if not grouping.hosts(run):
        return f"from {source_name(run)}"
    words = ["on " + " + ".join(grouping.hosts(run))]
    if detailed and run.spec.get("devices"):
        words.append(f"devices {run.spec['devices']}")
    if detailed and grouping.cores(run):
        words.append(f"with {grouping.cores(run)} cores")
    return " ".join(words)


def source_name(run: Result) -> str:
    return _short_path(run.origin) if run.source == "imported" else run.origin or "an unknown machine"


def unstated(runs: Iterable[Result], *, advice: bool = True) -> list[str]:
    """A sentence for each set of settings that a comparison depends on and some runs lack, naming whose they are."""
    lacking = defaultdict(list)
    for run in runs:
        if keys := tuple(key for key in _NEEDED if run.spec.get(key) is None):
            lacking[keys].append(run)
    sentences = []
    for keys, group in lacking.items():
        sources = sorted(set(map(source_name, group)))
        cards = sorted({without_brand(device) for run in group if (device := run.system.get("device"))})
        sentence = f"The figures from {some(sources)}{f' ({some(cards)})' if cards else ''} do not say "
        sentence += f"{', or '.join(_NEEDED[key] for key in keys)}. They may not be comparable."
        if advice and all(run.source == "imported" for run in group):
            sentence += f" If you know, import them again with `--set` for {and_list(keys)}."
        sentences.append(sentence)
    return sentences


def short(key: str) -> str:
    return key.removeprefix("table.").removeprefix("software.").removeprefix("env.")


def and_list(words: Sequence[str]) -> str:
    return joined([", ".join(words[:-1]), *words[-1:]], " and ")


def ranks(number: int, profile: str | None) -> str:
    return count(number, "CPU rank" if profile == "cpu" else "GPU")


def _phrase(key: str, group: Flat) -> str:
    """The text for one key of a group. Empty if there is nothing to show."""
    value = group.get(key)
    if key == "device":
        return str(value or f"unknown device in {_short_path(group.get('origin'))}")
    if value is None or (key == "method" and value == "unknown"):
        return ""
    if key == "backend" and group.get("preset"):
        return f"{group['preset']} (its own figure)"
    if key == "gpus":
        return ranks(value, group.get("gpu"))
    if key == "data" and group.get("dataset"):
        own = dataset_name.with_loader(group) if group["dataset"] == "real" else None
        return own or f"{value} ({group['dataset']} images)"
    if key in ("window", "method"):
        return "short run" if key == "window" else f"method {value}"
    if (key, value) == ("activation_checkpointing", "selective"):
        return "selective activation checkpointing"
    label = KEYS[key].label if key in KEYS else None
    if label is None:
        return f"{key}={as_typed(value)}" if key in KEYS and key in _DEFAULTS else str(value)
    return "" if isinstance(value, bool) and value == KEYS[key].default else label.format(value)


def _setting(key: str, group: Flat) -> str:
    if key.startswith("runtime."):  # paths usually differ at their ends
        depth = 1 if key == "runtime.image" else 3
        ending = "/".join(str(group.get(key, "")).split("/")[-depth:])
        return ending or f"runtime={group.get('runtime', 'unset')}"
    return f"{short(key)}={as_typed(group.get(key, 'unset'))}"


def _is_preset(key: str, group: Flat) -> bool:
    """Whether the key is a technique with the value that its tuning level gives it."""
    return key.startswith("tuning.") and key in group and group[key] == levels.preset(group.get("tuning")).get(key)


def _short_path(origin: str | None) -> str:
    """FOLDER/NAME, since archives reuse file names."""
    return "/".join((origin or "a file").split("/")[-2:])


def joined(phrases: Iterable[str], separator: str = ", ") -> str:
    """Skips empty phrases."""
    return separator.join(phrase for phrase in phrases if phrase)
