"""Picks runs by KEY=VALUE: a setting, or the experiment, sweep, kind, device, host, source or status."""

import contextlib
import functools
import json
import os
import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from scalemark import names, terminal
from scalemark.analysis import grouping, identity
from scalemark.errors import BadInput, one_line, suggest
from scalemark.protocol import model_args
from scalemark.protocol.llama import HUGGING_FACE
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat

Filters = dict[str, list[str]]  # a run must match one value of every key

_FIELDS = ("id", "experiment", "sweep", "status", "source", "method", "origin")
_NARROWING = ("model", "phase", "precision", "data", "device", "gpus", "batch", "tuning", "backend", "source", "host")
_MAX_VALUES = 4  # of one key, in a filter that is suggested


class _WholeId(str):
    """An id that is known to be whole, so that it is not taken for a prefix among fewer records."""


def parse(terms: Sequence[str]) -> Filters:
    filters: Filters = {}
    for term in terms:
        key, _, text = (part.strip() for part in term.partition("="))
        if not key or not text:
            raise BadInput(f"{one_line(term, 80)!r} is not KEY=VALUE. Write, for example, precision=fp16,bf16.")
        # Also accept the unsplit text, since a name or a list may hold commas.
        parts = [] if key == "model_args" else text.split(",")  # its commas separate arguments, not alternatives
        filters.setdefault(key, []).extend(dict.fromkeys([text, *(part.strip() for part in parts)]))
    return filters


def select(results: Sequence[Result], filters: Filters) -> list[Result]:
    """Raises BadInput, listing the values present, if a filter matches no run."""
    if not filters:
        return list(results)
    filters = with_whole_ids(filters, results)
    kept = [(result, _facts(result)) for result in results]
    keys = {key for _, facts in kept for key in facts} | {key for result in results for key in result.requested}
    # sweep goes last, so that sweep=latest is the latest among the runs that match the other filters.
    for key, accepted in sorted(filters.items(), key=lambda item: item[0] == "sweep"):
        if results and key not in keys:
            usual = f"Use a key of theirs, such as {', '.join(name for name in _NARROWING if name in keys)}."
            raise BadInput(f"No run has the key {key}. {suggest(key, keys, usual)}")
        if key == "sweep" and "latest" in accepted and kept:
            accepted = [*accepted, max((result for result, _ in kept), key=lambda result: result.started or "").sweep]
        unknown = [typed for typed in accepted if not any(_any_match(key, [typed], f.get(key)) for _, f in kept)]
        asked = _asked_for(key, unknown, results) if unknown else set()
        matching = [(run, facts) for run, facts in kept if run.id in asked or _any_match(key, accepted, facts.get(key))]
        if not matching:
            present = sorted({text for _, facts in kept for text in _texts(key, facts.get(key))})
            advice = f"The runs have {one_line(', '.join(present), 200)}." if present else f"No run names a {key}."
            advice = advice if kept else "The store has no runs."
            raise BadInput(f"No run is left with {key}={accepted[0]}. {advice}")
        kept = matching
    return [result for result, _ in kept]


def narrowing(wanted: Sequence[Result], others: Sequence[Result]) -> str:
    """Filters, as they are typed, that keep the wanted runs and few of the others. Empty if none drops any."""
    own, rest = [_facts(run) for run in wanted], [_facts(run) for run in others]
    terms = []
    for key in _NARROWING:
        values = list(dict.fromkeys(text for facts in own for text in _texts(key, facts.get(key))))
        is_usable = len(values) <= _MAX_VALUES and all(facts.get(key) for facts in own) and "," not in "".join(values)
        if is_usable and len(kept := [facts for facts in rest if _any_match(key, values, facts.get(key))]) < len(rest):
            terms.append(f"{key}={','.join(values)}")
            rest = kept
    return shlex.join(terms)


def with_whole_ids(filters: Filters, results: Sequence[Result]) -> Filters:
    """Completes each sweep or run id that is only a prefix. An exact id wins, so rack1 is never rack10.

    A caller that selects from some of a store's records calls this first, with all of them."""
    whole = dict(filters)
    for key in filters.keys() & {"sweep", "id"}:
        present = {getattr(result, key) for result in results}
        whole[key] = [name for typed in filters[key] for name in _completed(key, typed, present)]
    return whole


def since(results: Sequence[Result], text: str | None) -> list[Result]:
    """The runs that started on or after `--since DATE`, which is in UTC. Runs with no date are left out."""
    if text is None:
        return list(results)
    try:
        start = grouping.in_utc(datetime.fromisoformat(text.strip()))
    except ValueError:
        raise BadInput(f"--since {one_line(text, 80)!r} is not a date. Write it like 2026-01-31.") from None
    return [result for result in results if (started := grouping.started(result)) and started >= start]


def card(typed: str, results: Sequence[Result]) -> str:
    """The device's full name, or what was typed if it matches several."""
    devices = sorted({name for result in results if result.valid and (name := result.system.get("device"))})
    matches = [device for device in devices if names.names_card(typed, device)]
    if not matches:
        raise BadInput(f"{typed} is not a device with a result. Name one of: {'; '.join(devices) or 'none yet'}.")
    return matches[0] if len(matches) == 1 else typed


def _asked_for(key: str, accepted: list[str], results: Sequence[Result]) -> set[str]:
    """The ids of the runs that were started with these words, such as gpus=fit or model=hf:./mine.

    A model's copies count too, whatever their folder was called."""
    asked = [run for run in results if key in run.requested and _any_match(key, accepted, run.requested[key])]
    models = {run.spec.get("model.id") for run in asked if key == "model"} - {None}
    return {run.id for run in asked} | {run.id for run in results if run.spec.get("model.id") in models}


def _completed(key: str, typed: str, present: set[str]) -> list[str]:
    if isinstance(typed, _WholeId) or not typed or (key, typed) == ("sweep", "latest"):
        return [typed]
    ids = [typed] if typed in present else sorted(name for name in present if name.startswith(typed))
    if key == "sweep" and len(ids) > 1:
        raise BadInput(f"{len(ids):,} sweeps start with {typed}: {terminal.some(ids)}. Give a whole id.")
    return list(map(_WholeId, ids)) or [typed]


def _facts(result: Result) -> Flat:
    fields = {key: getattr(result, key) for key in _FIELDS}
    place = {"device": result.system.get("device"), "host": grouping.hosts(result)}
    kind = {"kind": result.kind}  # first, so that an imported table's column of that name wins
    arguments: Flat = {}
    with contextlib.suppress(ValueError):  # an imported table may have any text under that name
        parsed = model_args.parse(str(result.spec.get("model_args") or ""))
        arguments = {f"model_args.{name}": value for name, value in parsed.items()}
    return kind | identity.conditions(result) | result.spec | arguments | fields | place | grouping.user_labels(result)


def _any_match(key: str, accepted: list[str], value: Any) -> bool:
    return any(_match(key, typed, text) for typed in accepted for text in _texts(key, value))


@functools.lru_cache(4096)
def _match(key: str, typed: str, value: str) -> bool:
    if key == "device":
        return names.names_card(typed, value)
    if key in ("id", "sweep"):
        return typed == value
    if key == "model" and typed.startswith(HUGGING_FACE) and value.startswith(HUGGING_FACE):
        typed, value = (HUGGING_FACE + os.path.normpath(text.removeprefix(HUGGING_FACE)) for text in (typed, value))
    normalise = {"model": names.model, "precision": names.precision}.get(key, str.lower)
    return normalise(typed).lower().replace(" ", "") == value.lower().replace(" ", "")


def _texts(key: str, value: Any) -> list[str]:
    """The values that a filter may give to match it."""
    return [item if isinstance(item, str) else json.dumps(item) for item in (value if key == "host" else [value])]
