"""The summary that `scalemark import` prints."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from scalemark import terminal
from scalemark.errors import one_line
from scalemark.importers.columns import PREFIX, Decisions, Role
from scalemark.importers.earlier import EarlierImport
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.protocol.units import IMAGES
from scalemark.store.records import Store
from scalemark.terminal import count, say, some, warn

_MAX_ROWS = 25
_TOKEN_METRICS = {"tokens_per_s", "tokens_per_s_per_gpu"}
_MAIN_SETTINGS = {  # each with the placeholder that a --set hint shows
    "device": "NAME",
    "model": "NAME",
    "phase": "train|infer",
    "gpus": "N",
    "batch": "N",
    "precision": "fp32|tf32|fp16|bf16",
    "data": "synthetic|imagenet|dali",
}


@dataclass
class Summary:
    added: list[Result] = field(default_factory=list)
    present: list[Result] = field(default_factory=list)
    corrected: list[tuple[Result, Result]] = field(default_factory=list)  # old and new
    collectives: list[Measurement] = field(default_factory=list)  # added from logs of nccl-tests
    unrelated: list[Path] = field(default_factory=list)  # files with no results
    ignored: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # reasons, by --set value
    continued: dict[Path, EarlierImport] = field(default_factory=dict)  # files that added runs to an earlier import
    tables: dict[Path, Decisions] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    verdicts: int = 0  # added from other stores
    refused: int = 0
    rows_of_logs: int = 0  # DLBS rows skipped because their log is in the store
    superseded: int = 0  # stored DLBS rows whose log has now been imported
    set_unused: bool = False

    def refuse(self, message: str) -> None:
        self.refused += 1
        warn(message)

    def show(self, store: Store) -> None:
        changed = self.added + [new for _, new in self.corrected]
        if self.added:
            statuses = Counter(result.status for result in self.added)
            counts = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
            breakdown = "" if set(statuses) == {"ok"} else f" ({counts})"
            say(f"Imported {count(len(self.added), 'run')}{breakdown} into {store.path}:")
            _say_table(self.added)
        if self.collectives:
            say(f"Imported {count(len(self.collectives), 'run')} of nccl-tests into {store.path}:")
            _say_collectives(self.collectives)
        if self.verdicts:
            say(f"Imported {count(self.verdicts, 'verdict')}.")
        if self.corrected:
            say(f"Corrected {count(len(self.corrected), 'run')}:")
            changes = Counter(change for pair in self.corrected for change in _changes(*pair))
            _say_first_ten([f"  {change} ({count(number, 'run')})" for change, number in changes.most_common()])
            _say_table([new for _, new in self.corrected])
        _say_first_ten([f"{_source(r)}: {r.status}: {r.reason}" for r in changed if r.status in ("failed", "oom")])
        _say_first_ten([line for result in changed for line in _finding_lines(result)])

        if self.present:
            say(f"Already in the store: {count(len(self.present), 'run')}.")
        if self.rows_of_logs:
            say(f"Skipped {count(self.rows_of_logs, 'DLBS result')} already imported from logs. Use --set on the logs.")
        if self.superseded:
            say(f"{count(self.superseded, 'earlier DLBS result')} now count only once, through their logs.")
        _say_first_ten([_continuation(path, earlier) for path, earlier in self.continued.items()])
        _say_columns(self.tables)
        _say_first_ten(self.cautions, warn)
        if self.unrelated:
            names = ", ".join(map(str, self.unrelated[:5])) + (", ..." if self.unrelated[5:] else "")
            say(f"Skipped {count(len(self.unrelated), 'file')} with no results: {names}")
        for setting, cases in self.ignored.items():
            warn(f"--set {setting} was not used for {count(len(cases), 'run')}: {cases[0]}.")
        if self.set_unused:
            warn("--set was not used for another store's records: they are merged as they are.")
        latest = {result.id: result for result in self.present + changed}
        _say_unknown([result for result in latest.values() if result.source == "imported" and result.is_run])
        if self.refused:
            warn(f"{count(self.refused, 'path')} could not be imported: see above.")


def _say_table(results: list[Result]) -> None:
    rows = []
    for result in results[:_MAX_ROWS]:
        values = _settings(result)
        figure = result.metrics.get("total_ips")
        rate = terminal.rate(result.unit.from_samples(figure)) if figure else "-"
        rate += f" {result.unit.rate}" if figure and result.unit != IMAGES else ""
        cells = [one_line(values.get(key, "-"), 40) for key in _MAIN_SETTINGS]
        rows.append([_source(result), *cells, rate, result.method if result.status == "ok" else result.status])
    heading = "img/s" if all(result.unit == IMAGES for result in results) else "rate"
    say(terminal.table(["from", *_MAIN_SETTINGS, heading, "method"], rows))
    if results[_MAX_ROWS:]:
        say(f"... and {len(results) - _MAX_ROWS:,} more.")


def _say_collectives(tests: list[Measurement]) -> None:
    rows = []
    for test in tests[:_MAX_ROWS]:
        figures = [terminal.rate(gb_s) if gb_s else "-" for gb_s in (test.avg_busbw, test.peak_busbw)]
        shape = [test.collective, str(len(test.hosts) or "-"), str(test.gpus or "-")]
        outcome = "wrong values" if test.wrong else test.outcome
        rows.append([one_line(Path(test.origin).name, 60), *shape, *figures, outcome])
    say(terminal.table(["from", "collective", "nodes", "gpus", "mean GB/s", "peak GB/s", "outcome"], rows))
    if tests[_MAX_ROWS:]:
        say(f"... and {len(tests) - _MAX_ROWS:,} more.")
    say("To judge them, give the same paths to scalemark fabric.")


def _continuation(path: Path, earlier: EarlierImport) -> str:
    given = " ".join(f"--set {key}={value}" for key, value in earlier.requested.items() if not key.startswith(PREFIX))
    values = f", which had {given}" if given else ""
    return one_line(f"The new runs of {path.name} join the earlier import of {Path(earlier.origin).name}{values}.")


def _say_columns(tables: dict[Path, Decisions]) -> None:
    paragraphs = []
    for path, table in tables.items():
        lines = [f"Other columns of {path.name}:"]
        for role in Role:
            if headings := [heading for heading in table.roles if table.roles[heading] is role]:
                verdict = "Kept as settings" if role.is_setting else "Not settings"
                reason = "rows that differ in them are not pooled" if role is Role.SETTING else role.value
                lines.append(f"  {verdict} ({reason}): {one_line(', '.join(headings))}")
        if table.curve_breakers:
            lines.append(
                f"  Check {some(table.curve_breakers)}: rows with different GPU counts differ there too, "
                "so they are not on one scaling curve."
            )
        if table.doubtful_columns:
            lines.append(
                f"  Check {some(table.doubtful_columns)}: in {count(table.doubtful_pools, 'set')} of rows that differ "
                "only there, and so count as repeats, the rates are over 10% apart."
            )
        elif table.doubtful_pools:
            warn(
                f"{path.name} has {count(table.doubtful_pools, 'set')} of rows with equal settings, which count as "
                "repeats, though the rates are over 10% apart. If they are not repeats, add a column that says why."
            )
        if table.roles:
            paragraphs.append("\n".join(lines))
    _say_first_ten(paragraphs)
    if paragraphs:
        say("To change this, import again with --keep-column NAME or --ignore-column NAME.")


def _say_unknown(results: list[Result]) -> None:
    lines = []
    for key, example in (_MAIN_SETTINGS | {"seq_len": "N"}).items():
        wanted = [result for result in results if key != "seq_len" or result.metrics.keys() & _TOKEN_METRICS]
        if missing := [result for result in wanted if result.status == "ok" and key not in _settings(result)]:
            sources = list(dict.fromkeys(map(_source, missing)))
            where = sources[0] + (f" and {count(len(sources) - 1, 'other file')}" if sources[1:] else "")
            lines.append(f"  --set {key}={example}  for {count(len(missing), 'run')} of {where}")
    if lines:
        say("\n".join(["Still unknown. If you know these, import the same files again with:", *lines]))


def _finding_lines(result: Result) -> list[str]:
    notes = (Code.GPUS_IMPLIED.code, Code.SLOW_FIRST_STEP.code)
    shown = [each for each in result.findings if each["severity"] != "note" or each["code"] in notes]
    return [one_line(f"{_source(result)}: {each['severity']}: {each['message']}") for each in shown]


def _changes(old: Result, new: Result) -> list[str]:
    before, after = _settings(old), _settings(new)
    return [
        f"{key}: {before.get(key, 'unknown')} -> {after.get(key, 'unknown')}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]


def _settings(result: Result) -> Flat:
    system = result.system
    values = {**result.spec, "device": system.get("device"), "host": ",".join(system.get("hosts") or []) or None}
    values |= {f"software.{name}": version for name, version in (system.get("software") or {}).items()}
    values |= {"experiment": result.experiment, "method": result.method, "sweep": result.sweep}
    return {key: value for key, value in values.items() if value is not None}


def _source(result: Result) -> str:
    return one_line(Path(result.origin).name if result.origin else result.id, 60)


def _say_first_ten(lines: list[str], show: Callable[[str], None] = say) -> None:
    for line in lines[:10]:
        show(line)
    if lines[10:]:
        show(f"... and {len(lines) - 10:,} more like these.")
