"""Chooses the runs that a plan rests on: those that trained one model, and whose speed the job can expect."""

import json
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from scalemark import names
from scalemark.analysis import epochs, faults, grouping, history, identity
from scalemark.analysis.compare.costs import ran_on
from scalemark.analysis.plan import data
from scalemark.analysis.plan.job import Job
from scalemark.config.keys import KeyRole
from scalemark.errors import BadInput, one_line
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.protocol.units import IMAGES, TOKENS
from scalemark.terminal import count, first_sentences, some

# Keys that change how a model is trained. Every other key with the role `work` says which model it is.
_WAYS = {"precision", "data", "batch", "global_batch", "accumulate", "exchange", "phase", "ranks"}


@dataclass(frozen=True)
class Basis:
    runs: list[Result]
    model: Flat  # the settings that say which model they trained
    left_out: list[str]  # a sentence for each reason
    size: float  # of the job's epoch
    setbacks: list[Result]  # the runs of that model that failed or were disturbed
    stand_ins: data.StandIns


def choose(results: Sequence[Result], job: Job, quoted_hosts: Collection[str] = ()) -> Basis:
    """Raises BadInput if no run can serve, or if the runs are of several models."""
    results = history.current(results)
    runs = _training(results, job)
    left_out = []

    def keep(wanted: Callable[[Result], object], why: str) -> None:
        """Drops the other runs, unless they are all that there is."""
        nonlocal runs
        kept = [run for run in runs if wanted(run)]
        if kept and len(kept) < len(runs):
            left_out.append(_left_out([run for run in runs if not wanted(run)], why))
            runs = kept

    keep(lambda run: run.source != "published", "that others published")
    keep(lambda run: run.spec.get("gpu") != "cpu", "on CPU ranks")
    keep(lambda run: run.source == "measured", "from other tools. To plan with those, add `source=imported`")
    model = _one_model(runs)
    if disturbed := [run for run in runs if faults.is_disturbed(run)]:
        why = f"in which {faults.in_words(disturbed)}"
        if len(disturbed) == len(runs):
            raise BadInput(f"There are only runs {why}, so they do not show the cards' speed. Fix that, and run again.")
        keep(lambda run: not faults.is_disturbed(run), why)
    timed_fully = {_device(run) for run in runs if not identity.shortcomings(run)}
    keep(lambda run: _device(run) not in timed_fully or not identity.shortcomings(run), "that were too short to trust")

    def machine(run: Result) -> tuple[object, ...]:
        """The runs of one card speak for each other, unless a quote names their host."""
        return _device(run), *(host for host in quoted_hosts if ran_on(run, host))

    size = job.size or _dataset_size(runs)
    stand_ins = data.weigh(grouping.grouped(runs, machine), size)
    ruled_out = {run.id for each in stand_ins.starved for run in each.stand_ins}
    setbacks = [*disturbed, *(run for run in results if _failed(run, model))]
    return Basis([run for run in runs if run.id not in ruled_out], model, left_out, size, setbacks, stand_ins)


def setbacks_beyond(basis: Basis, runs: Sequence[Result], host: str | None = None) -> list[Result]:
    """The card's setbacks, or the host's, on more GPUs than these runs. A failed run may not know where it ran."""
    most = max(run.spec["gpus"] for run in runs)
    return [
        run
        for run in basis.setbacks
        if run.spec["gpus"] > most and _device(run) in (_device(runs[0]), "")
        if not host or not grouping.hosts(run) or ran_on(run, host)
    ]


def _failed(run: Result, model: Flat) -> bool:
    """Whether it tried to train the model and gave no figure. It may have stopped before it knew every setting."""
    if run.valid or run.status in ("skipped", "interrupted") or not run.is_comparable or not run.spec.get("gpus"):
        return False
    return all(run.spec.get(key) in (value, None) for key, value in (model | {"phase": "train"}).items())


def _dataset_size(runs: Sequence[Result]) -> int:
    """The images in an epoch. Raises BadInput unless the runs read one real dataset."""
    sizes = {epoch.images for run in runs if (epoch := epochs.own(run))}
    if len(sizes) != 1:
        raise BadInput("--epochs needs the size of one, since the runs did not read one real dataset. Add --images N.")
    return sizes.pop()


def is_synthetic(run: Result) -> bool:
    return run.spec.get("data") == "synthetic"


def _device(run: Result) -> str:
    return run.system.get("device") or ""


def _left_out(runs: Sequence[Result], why: str) -> str:
    cards = sorted({names.without_brand(_device(run)) for run in runs})
    return f"Left out: {count(len(runs), 'run')} ({some(cards)}) {why}."


def _training(results: Sequence[Result], job: Job) -> list[Result]:
    """The valid runs that trained on the job's kind of work. An imported figure may not state its phase."""
    trained = [
        run
        for run in results
        if run.valid and run.is_comparable and run.spec.get("gpus") and run.spec.get("phase") in ("train", None)
        if run.spec.get("exchange") is not False and not faults.found([run], Code.NO_UPDATE, Code.NO_LOSS)
    ]
    alike = [run for run in trained if run.unit.noun == job.unit.noun]
    if on_known_cards := [run for run in alike if _device(run)]:
        return on_known_cards
    if alike:
        raise BadInput("No run names its card. Import them again with --set device=NAME.")
    model = "resnet50" if job.unit.noun == IMAGES.noun else "llama_1b"
    advice = f"Measure your model first, as in `scalemark run -m model={model} gpus=fit repeats=3`"
    if trained:
        other = TOKENS if job.unit.noun == IMAGES.noun else IMAGES
        raise BadInput(f"The runs trained on {other.noun}, not {job.unit.noun}. {advice}, or give --{other.noun}.")
    raise BadInput(f"There is no valid training run to plan from. {advice}.")


def _one_model(runs: Sequence[Result]) -> Flat:
    """A plan across models would recommend the smallest, so the user must choose."""
    stated = dict.fromkeys(["model", *(key for run in runs for key in run.spec)])
    keys = [key for key in stated if key not in _WAYS and identity.role(key) is KeyRole.WORK]
    models = list({json.dumps(model): model for run in runs if (model := _model(run, keys))}.values())
    varying: list[str] = []  # only as many as tell the models apart
    for key in keys:
        groups = grouping.grouped(models, lambda model: json.dumps([model.get(each) for each in varying]))
        if any(len({json.dumps(model[key]) for model in alike if key in model}) > 1 for alike in groups):
            varying.append(key)
    if not varying:
        return {key: value for model in models for key, value in model.items() if value is not None}
    filters = sorted({_filter(model, varying, runs) for model in models})
    lines = first_sentences([one_line(each, 200) for each in filters])
    raise BadInput("\n  ".join(["The runs are of different work. Add one of these to say which is yours:", *lines]))


def _filter(model: Flat, keys: Sequence[str], runs: Sequence[Result]) -> str:
    """A digest means nothing to the reader, so a shell comment gives the `model=` that its runs were started with."""
    digest = "model.id" in keys and model.get("model.id")
    picked = (run for run in runs if digest and run.spec.get("model.id") == digest)
    typed = sorted({f"model={name}" for run in picked if (name := run.requested.get("model"))})
    return shlex.join(_term(key, model.get(key)) for key in keys) + (f" # run as {some(typed)}" if typed else "")


def _model(run: Result, keys: Sequence[str]) -> Flat:
    """Another tool's figure may leave a setting out, which is no sign that it differs. Ours leave out only defaults."""
    known = (key for key in keys if run.source == "measured" or key == "model" or run.spec.get(key) is not None)
    return {key: run.spec.get(key) for key in known}


def _term(key: str, value: object) -> str:
    return f"{key}={value if isinstance(value, str) else json.dumps(value)}"
