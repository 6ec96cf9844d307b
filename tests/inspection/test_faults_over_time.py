"""History, and the advice for uneven slots, through the real commands on a simulated fleet."""

import pytest

from scalemark.cli import main
from support.in_memory import tmp_path as tmp_path
from support.made import CARD_FAULTS
from support.simulated_fleet import Fleet

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def status(fleet, *words):
    with fleet.running():
        return main([*words, "store=kept", *fleet.words])


def test_a_fault_at_full_speed_makes_history_unknown():
    for seed in range(3):
        assert status(Fleet(gpus=1, noise=0.002, seed=seed), "run") == 0
    assert main(["history", "store=kept"]) == 0
    status(Fleet(gpus=1, noise=0.002, traits={"*": {"reading": CARD_FAULTS["xid"]}}), "run")
    assert main(["history", "store=kept"]) == 3


def test_the_advice_for_slots_that_share_an_uplink_works_with_a_number_to_match():
    fleet = Fleet("a100-pcie", 2, 4, {f"*:{index}": {"copy": 0.5} for index in (0, 1)})
    assert status(fleet, "probe", "copy") == 3
    assert status(fleet, "probe", "copy", "gpu.healthy=[{match:100,host_copy:12}]") == 0
