import os
from pathlib import Path

import pytest

from support.cluster.tools import Unavailable
from support.kubernetes.rig import Kubernetes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("cluster")


@pytest.fixture(scope="session")
def kube_daemons():
    """For a fixture whose run several tests share."""
    try:
        with Kubernetes() as started:
            yield started
    except Unavailable as reason:
        stop = pytest.fail if os.environ.get("SCALEMARK_CLUSTER") == "required" else pytest.skip
        stop(str(reason))


@pytest.fixture
def kube(kube_daemons):
    """Kubernetes with ready nodes, and no Job or pod."""
    yield kube_daemons
    kube_daemons.reset()
