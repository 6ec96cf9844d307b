"""`scalemark expect`: reads the question, and gives the answer as text or JSON."""

import contextlib
import functools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from scalemark import names
from scalemark.analysis import grouping, labels, scaling
from scalemark.analysis.compare import expectation, healthy, language_figures, published
from scalemark.analysis.compare.command import THROUGHPUT_KEYS, TUNINGS, resolve
from scalemark.analysis.compare.evidence import Evidence, Workload, gather, has_figures
from scalemark.analysis.compare.expectation import DEFAULTS, Answer
from scalemark.analysis.compare.recipes import RECIPES
from scalemark.analysis.formats import DASH
from scalemark.analysis.load import load
from scalemark.analysis.statistics import mean
from scalemark.errors import BadInput, one_line, suggest
from scalemark.files import typed_path
from scalemark.importers import numerals, settings
from scalemark.protocol.llama import SHAPES, is_language_model
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.protocol.units import Unit
from scalemark.store.records import Store
from scalemark.terminal import rate, table

_IMAGES, _TOKENS, _BARE = THROUGHPUT_KEYS[0], "tokens_per_s", "the figure"  # the last is a number with no key
_FIGURES = (_IMAGES, _TOKENS, _BARE)
_ALIASES = {
    "total_ips": _IMAGES,
    "tokens_per_second": _TOKENS,
    "gpu": "device",
    "card": "device",
    "framework": "backend",
}
_LANGUAGE_DEFAULTS: Flat = {"model": "llama_8b", "precision": "bf16", "seq_len": SHAPES["llama_8b"].seq_len}
_CHOICES = {
    "precision": ("fp16", "bf16", "tf32", "fp32", "fp8"),
    "data": ("synthetic", "imagenet", "dali"),
    "tuning": TUNINGS,
    "recipe": tuple(RECIPES),
    "activation_checkpointing": (True, False, "selective"),
}
_KEYS = [_IMAGES, _TOKENS, "device", "gpus", "nodes", "model", "phase", "batch", "image_size", "seq_len"]
_KEYS += ["backend", "method", *_CHOICES]
_NUMBER = re.compile(r"(\d{1,9}|\d{1,3}(,\d{3}){1,2})(\.\d+)?")
_FIGURE = re.compile(rf"{_NUMBER.pattern}[kKM]?")
_EXAMPLE = "`scalemark expect 8xA100 images_per_second=9000`"


def ask(store: Store, terms: Sequence[str]) -> Answer:
    words, values = _split(terms)
    stored = functools.cache(lambda: grouping.unify_device_names(load(store)))
    runs: list[Result] = []
    if len(words) > 1:
        raise BadInput(f"Give one run, file or card, not {one_line(labels.and_list(words), 200)}. Try {_EXAMPLE}.")
    if words:
        runs = resolve(words[0], stored)
    elif not values.keys() & {"device", *_FIGURES}:  # the settings select a stored run
        runs, values = resolve(_as_terms(values), stored), {}
    elif values.keys() >= {"gpus", "model"} and not values.keys() & set(_FIGURES):
        with contextlib.suppress(BadInput):  # unless they select one stored run, they ask what others got
            runs, values = resolve(_as_terms(values), stored), {}

    typed = {key: _value(key, text) for key, text in values.items()}
    spec = runs[0].spec if runs else {}
    gpus, card = names.counted_card(typed.pop("device", None) or (runs and runs[0].system.get("device")) or "")
    if not card:
        raise BadInput("The card is not known. Add it, as in device=A100.")
    if "device" in values and not has_figures(card) and not names.is_known_card(card):
        raise BadInput(f"{one_line(card, 80)} is not a card that scalemark knows. There are figures for: {_cards()}.")
    typed["gpus"] = _total_gpus(card, gpus, typed, spec)
    figures = {key: typed.pop(key) for key in _FIGURES if key in typed}
    if runs and figures:
        raise BadInput(f"{words[0]} has its own figure. Leave out {next(iter(figures))}.")
    if len(figures) > 1:
        raise BadInput(f"{labels.and_list(list(figures))} are each a figure. Give one.")
    if spec.get("seq_len") and typed.get("seq_len", spec["seq_len"]) != spec["seq_len"]:
        raise BadInput(f"{words[0]} ran with seq_len={spec['seq_len']}. Leave out seq_len.")
    spec = {key: value for key, value in (spec | typed).items() if value is not None}
    defaults = DEFAULTS | (_LANGUAGE_DEFAULTS if _is_language(spec, figures) else {})
    assumed = [f"{key}={value}" for key, value in defaults.items() if key != "phase" and key not in spec]
    spec = defaults | spec
    if (named := RECIPES.get(typed.get("recipe", ""))) and named.language != ("seq_len" in spec):
        raise BadInput(f"recipe={named.name} has no figures for {spec['model']}. Leave it out, or name another model.")

    warnings = expectation.warnings_of(runs) if runs else []
    warnings += [f"assuming {labels.and_list(assumed)}"] if assumed else []
    if not runs:
        return _of_typed_figure(card, spec, next(iter(figures.values()), None), warnings)
    speed = Unit.of(spec.get("seq_len")).from_samples(mean(scaling.rates(runs)).value)
    return expectation.answer(card, spec, speed, warnings, flops_per_token=runs[0].metrics.get("flops_per_token"))


def _of_typed_figure(card: str, spec: Flat, speed: float | None, warnings: list[str]) -> Answer:
    """Most tools print tokens a second for one GPU, so a low figure may not be the total."""
    found = expectation.answer(card, spec, speed, warnings)
    if speed and found.verdict == "low" and spec["gpus"] > 1 and found.workload.seq_len:
        total = speed * spec["gpus"]
        if found.nearest and found.nearest.place(total) != "Below" and total <= max(e.high for e in found.evidence):
            hint = f"it was read as the total, so if it is for each GPU, ask about {_TOKENS}={total:.0f}"
            return replace(found, warnings=[hint, *warnings])
    return found


def _as_terms(values: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def _total_gpus(card: str, counted: int | None, typed: Flat, stored: Flat) -> int | None:
    """counted is the 8 of 8xH100. Beside several nodes, that may be each node's count or the total."""
    nodes = typed.get("nodes") or stored.get("nodes") or 1
    total: int | None = typed.get("gpus") or (stored.get("gpus") if nodes > 1 or counted is None else None)
    if counted is not None:
        _value("gpus", str(counted))
        if total and total not in (counted, counted * nodes):
            raise BadInput(f"gpus={total} contradicts {counted}x{card}. Give the count once.")
        if not total and nodes > 1 and counted <= scaling.GPUS_PER_NODE:
            raise BadInput(
                f"{counted}x{card} with nodes={nodes} may be {counted} GPUs in all, or {counted} in each node. "
                f"Add the total, as in gpus={counted * nodes}."
            )
    total = total or counted
    if (total or 1) < nodes:
        raise BadInput(
            f"nodes={nodes} needs at least as many GPUs. Give the total, as in gpus={scaling.GPUS_PER_NODE * nodes}."
        )
    return total


def _is_language(spec: Flat, figures: Collection[str]) -> bool:
    """Raises BadInput if the model and the figure's unit disagree."""
    model = spec.get("model", "")
    is_known = is_language_model(language_figures.shape_name(model))
    is_language = is_known or "seq_len" in spec or _TOKENS in figures
    if is_language and any(each.figure.spec["model"] == model for each in published.citations()):
        raise BadInput(f"{model} trains on images. Give {_IMAGES} and no seq_len, or a model such as llama_8b.")
    if is_language and _IMAGES in figures:
        raise BadInput(f"A language model's figure is in tokens. Give {_TOKENS}=N, the total over all GPUs.")
    return is_language


def _figure_key(unit: Unit) -> str:
    return _TOKENS if unit.metric == _TOKENS else _IMAGES


def as_lines(answer: Answer) -> list[str]:
    work, unit = answer.workload, answer.workload.unit
    length = f"seq_len {work.seq_len:,}" if work.seq_len else ""
    phase = "" if work.phase == "train" else work.phase
    spread = f" over {nodes} nodes" if (nodes := answer.spec.get("nodes") or 1) > 1 else ""
    title = labels.joined([f"{work.gpus} x {work.card}{spread}", work.model, phase, work.precision, length])
    lines = [title if answer.speed is None else f"{title}: {rate(answer.speed)} {unit.rate}"]
    probes = healthy.as_lines(work.card, work.precision)
    if not answer.evidence:
        return [*lines, _why_nothing(answer), *probes]

    header = ["recipe", f"others got ({unit.rate})", "normal from", "yours", "evidence"]
    rows = [
        [each.recipe.title, each.rates, _floor(each), each.verdict(answer.speed), each.sources]
        for each in answer.evidence
    ]
    shown = [index for index, name in enumerate(header) if name != "yours" or answer.speed is not None]
    verdict = [answer.sentence, expectation.take_care(answer.caveats), answer.advice]
    if answer.speed is None:
        verdict.append(f"Add {_figure_key(unit)}=N, the total over all GPUs, to see where yours falls.")
    lines += [*filter(None, verdict), "", table([header[i] for i in shown], [[row[i] for i in shown] for row in rows])]
    notes = [f"{each.recipe.title}: {'; '.join(each.caveats)}." for each in answer.evidence if each.caveats]
    return [*lines, *(["", *notes] if notes else []), *probes]


def as_object(answer: Answer) -> dict[str, Any]:
    work = answer.workload
    return {
        "device": work.card,
        **{key: getattr(work, key) for key in ("gpus", "model", "precision", "phase", "image_size", "seq_len")},
        "unit": work.unit.rate,
        **dict.fromkeys((_IMAGES, _TOKENS)),
        _figure_key(work.unit): answer.speed,
        "verdict": answer.verdict,
        "recipe": answer.nearest and answer.nearest.recipe.name,
        "summary": answer.sentence if answer.evidence else _why_nothing(answer),
        "caveats": answer.caveats,
        "advice": answer.advice,
        "recipes": [_recipe_object(each, answer.speed) for each in answer.evidence],
        "healthy": healthy.as_objects(work.card),
    }


def _recipe_object(evidence: Evidence, speed: float | None) -> dict[str, Any]:
    figures = [
        {
            "device": each.figure.system["device"],
            **{key: each.figure.spec[key] for key in ("model", "gpus", "batch", "precision", "data")},
            "seq_len": each.figure.spec.get("seq_len"),
            _figure_key(each.figure.unit): each.figure.speed,
            "source": each.machine,
            "origin": each.figure.origin,
            "conditions": each.source,
            "suspect": each in evidence.suspects or bool(each.atypical),
        }
        for each in dict.fromkeys([*evidence.figures, *evidence.suspects])
    ]
    return {
        "name": evidence.recipe.name,
        "title": evidence.recipe.title,
        "n": evidence.n,
        "low": evidence.low,
        "high": evidence.high,
        "verdict": evidence.verdict(speed),
        "normal_from": evidence.floor,
        "normal_to": evidence.ceiling,
        "lower_limit": evidence.lower_limit,
        "thin": evidence.thin,
        "caveats": evidence.caveats,
        "figures": figures,
    }


def _split(terms: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The runs and files, and the KEY=VALUE terms. A bare card is device=, and a bare number beside it the figure."""
    words: list[str] = []
    pairs: list[tuple[str, str]] = []
    for term in _with_card_joined(terms):
        if _is_file(term):
            words.append(term)
            continue
        for part in re.split(r"\s*[,\s]\s*(?=[\w.]+=)", term.strip()):
            key, equals, value = (piece.strip() for piece in part.partition("="))
            gpus, card = names.counted_card(part)
            has_subject = words or any(name == "device" for name, _ in pairs)
            if not key or (equals and not value):
                raise BadInput(f"{one_line(part, 80)!r} is not a run, a file or KEY=VALUE. Try {_EXAMPLE}.")
            if equals:
                pairs.append((_ALIASES.get(key, key), value))
            elif has_subject and _FIGURE.fullmatch(part):
                pairs.append((_BARE, part))
            elif has_figures(card) or names.is_known_card(card) or (gpus is not None and card.isalnum()):
                pairs.append(("device", part))
            else:
                words.append(part)
    keys = {key for key, _ in pairs}
    if keys & set(_FIGURES) and "device" not in keys and words and not _is_file(words[0]):
        pairs.append(("device", words.pop(0)))  # a run has its own figure, so this is meant as a card
    values: dict[str, str] = {}
    for key, value in pairs:
        if values.setdefault(key, value) != value:
            raise BadInput(f"{key} is given twice: {one_line(values[key], 60)} and {one_line(value, 60)}. Give one.")
    return words, values


def _with_card_joined(terms: Sequence[str]) -> list[str]:
    """A card's name may come without quotes, as in `8 x A100 80GB`."""
    for end in range(min(len(terms), 8), 1, -1):
        name = " ".join(terms[:end])
        card = names.counted_card(name)[1]
        if "=" not in name and (has_figures(card) or (names.is_known_card(card) and len(names.chip(card)) == 1)):
            return [name, *terms[end:]]
    return list(terms)


def _is_file(term: str) -> bool:
    return bool(term) and os.path.lexists(typed_path(term))


def _value(key: str, text: str) -> Any:
    shown = f"{key}={one_line(text, 60)}"
    if key not in (*_KEYS, _BARE):
        raise BadInput(f"expect has no key {key}. {suggest(key, _KEYS, 'Use ' + ', '.join(_KEYS) + '.')}")
    if key in _FIGURES:
        if not _FIGURE.fullmatch(text) or not (figure := numerals.amount(text)):
            raise BadInput(f"{shown} is not valid. Write it like 9000, 291.8 or 160k.")
        if numerals.point_or_thousands(text) == text:
            whole = text.replace(".", "")
            raise BadInput(f"{shown} may mean {whole} or {float(text):.1f}. Write it as one of those.")
        return figure
    if key == "seq_len" and (short := re.fullmatch(r"([1-9]\d{0,3})k", text, re.IGNORECASE | re.ASCII)):
        return 1024 * int(short[1])
    if key in settings.COUNTS and _NUMBER.fullmatch(text):
        text = text.replace(",", "")
    try:
        value = settings.normal(key, text)
    except ValueError as error:
        raise BadInput(f"{shown} {error}.") from None
    value = value.lower() if key in _CHOICES and isinstance(value, str) else value
    if key in _CHOICES and value not in _CHOICES[key]:
        raise BadInput(f"{shown} is not valid. Use one of: {', '.join(map(str, _CHOICES[key])).lower()}.")
    return value


def _why_nothing(answer: Answer) -> str:
    work, spec = answer.workload, answer.spec
    if spec.get("gpu") == "cpu" or names.names_card("cpu", work.card):
        return "There are no published figures for CPU runs."
    if (not has_figures(work.card) and not work.seq_len) or names.is_mixed(work.card):
        return f"This card has no published figures; `scalemark diagnose` works without them. These do: {_cards()}."
    if work.seq_len and not work.flops_per_token:
        ours = labels.and_list(list(SHAPES))
        return f"The FLOPs of {work.model} are not known, unlike those of {ours}. Run it, and ask about sweep=latest."
    if work.seq_len and work.phase == "train":
        cards = _cards(language_figures.citations())
        return (
            f"No published figure is for this card and a model of about this size. Those in tokens/s are for: {cards}."
        )
    model = "resnet50" if gather(Workload(work.card, work.gpus)) else "llama_8b"
    return f"There are no published figures for this workload on this card. Try model={model} phase=train."


def _cards(citations: Sequence[published.Citation] = ()) -> str:
    """The shortest name of each chip, by default of all that have any figure."""
    citations = citations or (*published.all_citations(), *language_figures.citations())
    cards = {str(citation.figure.system["device"]) for citation in citations}
    shortest = {names.chip(card): card for card in sorted(cards, key=lambda card: (-len(card), card))}
    return ", ".join(sorted(shortest.values()))


def _floor(evidence: Evidence) -> str:
    return DASH if evidence.floor is None else rate(evidence.floor)
