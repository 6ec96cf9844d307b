"""What `make gpu-check` gives as the cause of a failed step."""

import importlib
import json
from pathlib import Path

import pytest

CHECKS = [{"verdict": "pass", "message": "fine"}, {"verdict": "fail", "message": "GPU 3 has left the bus."}]


@pytest.fixture
def cause(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    steps = importlib.import_module("gpu_check_steps").Steps(tmp_path, [], 60)

    def of(code):
        steps.run({"step": ["-S", "-c", f"import pathlib, sys\n{code}\nsys.exit('Next: see the report')"]})
        return steps.done["step"]["cause"]

    return of


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"print({json.dumps({'checks': CHECKS})!r})", "GPU 3 has left the bus."),
        ("print('scalemark: no such model.\\n  resnet50', file=sys.stderr)", "scalemark: no such model."),
        (
            "raise RuntimeError('CUDA error: bad address\\nSet CUDA_LAUNCH_BLOCKING=1')",
            "RuntimeError: CUDA error: bad address",
        ),
        ("print('[]')", "Next: see the report"),
    ],
    ids=["verdict", "bad input", "traceback", "no cause is stated"],
)
def test_the_cause_is_not_the_closing_advice(cause, code, expected):
    assert cause(code) == expected


def test_a_failed_run_explains_only_the_step_that_made_it(tmp_path, cause):
    (folder := tmp_path / "store/records/1").mkdir(parents=True)
    assert not cause(f"pathlib.Path({str(folder / 'result.json')!r}).write_text({json.dumps({'status': 'failed'})!r})")
    assert cause("pass")
