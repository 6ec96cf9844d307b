import contextlib
import os
from pathlib import Path

import pytest

from support.cluster import rootfs
from support.cluster.images import Apptainer, Podman
from support.cluster.network import Cluster
from support.cluster.slurm import Slurm
from support.cluster.tools import Unavailable, find


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("cluster")


@contextlib.contextmanager
def or_skip():
    try:
        yield
    except Unavailable as reason:
        stop = pytest.fail if os.environ.get("SCALEMARK_CLUSTER") == "required" else pytest.skip
        stop(str(reason))


@pytest.fixture(scope="session")
def cluster():
    with or_skip(), Cluster() as started:
        started.install({name: value for name, value in os.environ.items() if name.startswith("WARM_PYTHON")})
        yield started


@pytest.fixture(params=["openmpi", "mpich"])
def mpi_env(request, cluster):
    """The cluster's variables, once with each MPI as plain `mpirun`."""
    with or_skip():
        return cluster.mpi(request.param)


@pytest.fixture(scope="session")
def slurm_daemons(cluster):
    with or_skip(), Slurm(cluster) as started:
        yield started


@pytest.fixture
def slurm(slurm_daemons):
    """Slurm with idle nodes and an empty queue."""
    yield slurm_daemons
    slurm_daemons.reset()


@pytest.fixture
def promtool():
    with or_skip():
        return find("promtool")


@pytest.fixture(scope="session")
def image_files(cluster):
    return rootfs.current(cluster.folder / "current")


@pytest.fixture(scope="session")
def old_image_files(cluster):
    with or_skip():
        return rootfs.old(cluster.folder / "old")


@pytest.fixture(scope="session")
def apptainer(cluster):
    with or_skip():
        return Apptainer(cluster)


@pytest.fixture(scope="session")
def apptainer_image(apptainer, image_files):
    return apptainer.build(image_files, "1")


@pytest.fixture(scope="session")
def other_apptainer_image(apptainer, image_files):
    return apptainer.build(image_files, "2")


@pytest.fixture(scope="session")
def old_apptainer_image(apptainer, old_image_files):
    return apptainer.build(old_image_files, "old")


@pytest.fixture(scope="session")
def podman(cluster):
    with or_skip(), Podman(cluster) as started:
        yield started


@pytest.fixture(scope="session")
def podman_image(podman, image_files):
    return podman.build(image_files, "1")


@pytest.fixture(scope="session")
def other_podman_image(podman, image_files):
    return podman.build(image_files, "2")


@pytest.fixture(scope="session")
def old_podman_image(podman, old_image_files):
    return podman.build(old_image_files, "old")
