import pytest

from support.cuda_sim import node


@pytest.fixture(scope="session")
def h100(tmp_path_factory):
    """The variables of a node of H100s, of which the job has been given cards 2 and 5."""
    with node.running(tmp_path_factory.mktemp("h100"), node.H100) as variables:
        yield variables | {"CUDA_VISIBLE_DEVICES": "2,5", "WARM_DRIVER": "yes"}
