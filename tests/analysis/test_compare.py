import pytest

from scalemark.analysis.compare.command import as_lines, compare
from scalemark.errors import BadInput
from support.cli import scalemark
from support.made import result, stored

RUNS = [result(8, ips, device="NVIDIA H100 80GB HBM3") for ips in (39_900, 40_000, 40_100)]
RUNS += [result(8, ips, device="NVIDIA A100") for ips in (19_900, 20_000, 20_100)]
RUNS += [result(1, 2600, device="NVIDIA A100"), result(1, None, status="oom", reason="Too big.")]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("store"), *RUNS)


@pytest.mark.integration
def test_real_data_at_batch_64_against_synthetic_at_512_is_called_out(tmp_path, samples):
    log = samples / "samples/nvidia_examples_cnn/ngc1905_p100_4gpu_inception3.log"
    claim = "images_per_second=10509,device=P100,gpus=4,model=inception3,batch=512,data=synthetic"
    done = scalemark("compare", log, claim, cwd=tmp_path)
    assert done.returncode == 0
    assert "Not comparable: the workloads differ in data and batch." in done.stdout
    assert "batch (64 against 512)" in done.stdout and "does not say which machine is faster" in done.stdout
    assert not list(tmp_path.iterdir())


def test_the_forum_users_two_figures_are_not_comparable(store, capsys):
    shared = "device=P100,gpus=4,model=alexnet"
    compare(
        store,
        f"images_per_second=1800,{shared},batch=64,data=imagenet",
        f"images_per_second=10509,{shared},batch=512,data=synthetic",
    )
    assert "Not comparable: the workloads differ in data and batch." in capsys.readouterr().out


def test_comparable_runs_get_a_ratio_with_its_interval(store, capsys):
    compare(store, RUNS[1].id, "device=a100 gpus=8")
    output = capsys.readouterr().out
    assert "Comparable: the workload is the same, and as far as is known only the hardware differs." in output
    assert "A / B = 2.00x, 95% interval 1.98x to 2.02x." in output


def test_two_repeats_of_one_point_are_compared_as_single_runs(store, capsys):
    compare(store, RUNS[2].id, RUNS[0].id)
    assert "A / B = 1.01x, with no interval" in capsys.readouterr().out


def test_a_published_efficientnet_figure_says_what_it_is(store, capsys):
    compare(store, "device=h100", "published-site-h100-8")
    output = capsys.readouterr().out
    assert "almost certainly EfficientNet-B0" in output and "Not comparable: the workloads differ in model" in output


def test_differences_come_in_order_and_unknowns_last():
    a = result(system={"software": {"torch": "2.11"}}, settings={"data": None})
    b = result(device="A100", batch=64, system={"software": {"torch": "2.14"}})
    kinds = ("workload", "software", "hardware", "unknown")
    listed = [line.split()[:2] for line in "\n".join(as_lines([a], [b])).splitlines() if line.startswith(kinds)]
    assert listed[:4] == [["workload", "batch"], ["software", "torch"], ["hardware", "device"], ["unknown", "data"]]


def test_what_is_unknown_is_never_taken_to_be_the_same():
    a, b = (result(settings={"precision": None}) for _ in range(2))
    assert "May not be comparable: precision is not known on both sides." in as_lines([a], [b])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("device=a100", "matches 2 different results"),
        (RUNS[-1].id, "Too big"),
        ("nothing.log", "not a file"),
        ("published-mlperf-h100-sxm-9", "Did you mean"),
        ("images_per_second=10,509", "Write it like"),
        ("images_per_second=5,gpus=0", "whole number"),
    ],
)
def test_a_side_that_is_not_one_result_is_refused(store, text, words):
    with pytest.raises(BadInput, match=words):
        compare(store, text, RUNS[0].id)
