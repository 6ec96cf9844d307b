"""An edit to the code that ranks time needs a decision: can it change a figure?"""

import ast
from pathlib import Path

from scalemark import worker
from scalemark.files import digest

REVIEWED = "6e02bf272603729a"
WORKER = Path(worker.__file__).parent
NOT_TIMED = {
    "probe",
    "collectives",
    "cost",
    "hugging_face_cost",
    "microbenchmarks",
    "profiling",
    "rates",
    "replay",
    "stress",
    "checksum",
    "network",
}
ADVICE = """The timed code was edited. If that can change any run's speed, add a revision to protocol/timed_code.py,
so that those runs are not pooled with older ones. In either case, set REVIEWED in this file to {!r}."""


def essence(source):
    """Its statements, operators, names and values, without comments, imports or sentences."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant):
            yield from [] if " " in repr(node.value) else [repr(node.value)]
        elif not isinstance(node, ast.Expr | ast.Import | ast.ImportFrom | ast.alias):
            yield [type(node).__name__, *(getattr(node, field, None) for field in ("id", "attr", "arg"))]


def test_the_timed_code_has_been_reviewed():
    backends = [probe.parent for probe in WORKER.glob("*/probe.py")]
    files = [WORKER / "loop.py", *(file for folder in backends for file in folder.glob("*.py"))]
    found = digest([list(essence(file.read_bytes())) for file in sorted(files) if file.stem not in NOT_TIMED])
    assert found == REVIEWED, ADVICE.format(found)


def test_rewording_needs_no_review_and_another_value_does():
    code = 'def step(x):\n    """One step."""\n    return run(x, device="cpu")  # fast'
    assert list(essence(code)) == list(essence(code.replace("One step", "A single step").replace("fast", "quick")))
    assert list(essence(code)) != list(essence(code.replace("cpu", "mixed")))
