"""A node's health in Prometheus's text format, for node-exporter's textfile collector."""

from collections.abc import Iterator, Mapping

from scalemark.inspection.judgement import PASS, WORST_FIRST, Check, Judgement, Suspect

_Labels = tuple[tuple[str, str], ...]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def text(judgement: Judgement, now: float) -> str:
    """It has no label for the host, which Prometheus adds."""
    verdicts: dict[_Labels, float] = {(("verdict", each),): each == judgement.verdict for each in WORST_FIRST}
    passed: dict[_Labels, float] = {}
    faults: dict[_Labels, float] = {}
    for check in judgement.checks:
        labels = (("test", check.test), *_place(check))
        passed[labels] = passed.get(labels, True) and check.verdict == PASS
        if isinstance(check, Suspect):
            for name in check.details.get("faults", []):
                kind = ("fault", name), ("verdict", check.verdict), ("remedy", check.remedy or "")
                faults[*kind, *_place(check)] = 1
    families = [
        _gauge("verdict", "1 for the node's verdict, and 0 for the others.", verdicts),
        _gauge("check_passed", "1 if the GPU or the node passed this test.", passed),
        _gauge("fault", "1 for each fault that was found.", faults),
        _gauge("timestamp_seconds", "When the node was checked, in Unix time.", {(): now}),
    ]
    return "".join(f"{line}\n" for family in families for line in family)


def _place(check: Check) -> _Labels:
    target = check.target
    return (("device", str(target.device)), ("uuid", target.uuid or "")) if target.kind == "gpu" else ()


def _gauge(name: str, meaning: str, samples: Mapping[_Labels, float]) -> Iterator[str]:
    name = f"scalemark_health_{name}"
    yield from (f"# HELP {name} {meaning}", f"# TYPE {name} gauge")
    for labels, value in samples.items():
        pairs = ",".join(f'{key}="{word.translate(_ESCAPES)}"' for key, word in labels)
        yield f"{name}{{{pairs}}} {value:.0f}" if pairs else f"{name} {value:.0f}"
