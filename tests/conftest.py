import contextlib
import gc
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from scalemark.driver import lifetime
from scalemark.system import inventory, nvml
from support.site import after_import, warm_config, warm_database, warm_files, warm_python

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # tests share the cores, and a thread that spins takes one

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def has_gpu():
    return bool(inventory.cards_on_bus() or nvml.inventory()["gpus"])


def pytest_configure(config):
    """Sets up the environment before xdist starts its workers, so that they share one cache and the warm servers."""
    if not hasattr(config, "workerinput"):
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(mock.patch.dict(os.environ))
        _isolate(cache=stack.enter_context(tempfile.TemporaryDirectory(prefix="scalemark-cache-")))
        if sys.platform == "linux" and not has_gpu():  # on a real GPU, everything starts as a user's does
            os.environ.update(stack.enter_context(warm_python.serving()))
        # A worker has these from sitecustomize.py.
        after_import.call(warm_config.CHANGES | warm_database.CHANGES | warm_files.CHANGES)


def _isolate(cache):
    """No test sees the user's cache, dataset or MLflow server."""
    os.environ["SCALEMARK_CACHE"] = cache
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"  # scalar C++ compiles several times faster
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes start
    os.environ.pop("IMAGENET_DIR", None)
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries that the tests import stay for the whole session, so the garbage collector can leave them out."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A fault that comes once in CI must be understood from that one report."""
    report = yield
    if report.failed and (folder := getattr(item, "funcargs", {}).get("tmp_path")):
        for log in sorted([*folder.rglob("rank-*.log"), *folder.rglob("launcher.log")])[-16:]:
            if text := log.read_text(errors="replace").strip():
                ends = text if len(text) < 4000 else f"{text[:1500]}\n…\n{text[-2500:]}"
                report.sections.append((str(log.relative_to(folder)), ends))
    return report


@pytest.fixture(autouse=True)
def _one_command():
    """A test that calls the driver's functions is a command, and leaves nothing that they hold to the next."""
    with lifetime.command:
        yield


@pytest.fixture
def cold(monkeypatch):
    """Every driver and rank is a new Python, and MLflow migrates every new database."""
    monkeypatch.delenv("WARM_PYTHON_FOR", raising=False)


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("SCALEMARK_SAMPLES"):
        pytest.skip("SCALEMARK_SAMPLES is not set")
    return Path(os.environ["SCALEMARK_SAMPLES"]).absolute()


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    """An environment in which the unmodified pynvml finds four cards."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).parent / "support/fake_nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
