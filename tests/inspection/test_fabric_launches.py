"""What each of a fabric test's launches on all nodes is asked to run."""

import json

import pytest

from scalemark.cli import main
from scalemark.driver import interrupts
from scalemark.inspection import collectives, output
from support.in_memory import tmp_path as tmp_path
from support.simulated_fleet import Fleet

pytestmark = pytest.mark.integration


@pytest.fixture
def fabric(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.setattr(output, "page", lambda *_: "")
    monkeypatch.chdir(tmp_path)
    launch = collectives.launch

    def run(fleet, *words):
        together = []

        def noted(base, point, request):
            if point.spec.nodes == fleet.nodes:
                together.append((bool(request["crossing_seconds"]), request["collectives"]))
            return launch(base, point, request)

        monkeypatch.setattr(collectives, "launch", noted)
        with fleet.running():
            main(["fabric", *fleet.words, "--json", *words])
        return json.loads(capsys.readouterr().out), together

    return run


def test_alltoall_follows_the_crossing_in_a_launch_with_nccls_own_channels(fabric):
    answer, together = fabric(Fleet(nodes=4, gpus=2))
    assert (answer["verdict"], together) == ("pass", [(True, ["all_reduce"]), (False, ["alltoall"])])
    assert fabric(Fleet(nodes=4, gpus=2), "dry_run=true")[0]["launches"] == 4


def test_a_crossing_that_hangs_is_not_followed_by_a_second_wait(fabric):
    answer, together = fabric(Fleet(nodes=4, gpus=2, traits={"n0-n3": {"network": 0}}))
    assert answer["verdict"] == "fail" and together and all(crosses for crosses, _ in together)
