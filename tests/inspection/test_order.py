"""What a contract says was ordered, and the comparison with what the nodes hold."""

import pytest

from scalemark.errors import BadInput
from scalemark.inspection import contract, order
from scalemark.inspection.check import baselines, minimums
from scalemark.inspection.order import Order
from scalemark.store.records import Store
from scalemark.system import links
from support.made_network import port

HEADINGS = "device,nodes,gpus_per_node,gpu_memory_gb,nics_per_node"
FULL = Order(nodes=4, card="H100 SXM", memory_gb=80, gpus=8, nics=8)


def saved(folder, text):
    (path := folder / "contract.csv").write_bytes(text.encode())
    return path


def node(host="n1", name="NVIDIA H100 80GB HBM3", mib=81559, gpus=8, nics=8):
    cards = [{"index": n, "name": name, "uuid": f"GPU-{n}", "memory": mib and mib * 2**20} for n in range(gpus)]
    return {"host": host, "gpus": cards, "infiniband": [f"mlx5_{n}:1" for n in range(nics)]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{HEADINGS}\nH100 SXM,4,8,80,8\n", FULL),
        ("\ufeffGPU;Nodes;GPUs per node;GPU memory (GB);NICs\r\nH100 SXM;4;8;80 GB;8\r\n", FULL),
        (f"{HEADINGS},matrix_tflops\nH100 SXM,4,8,80,8,\nH100 SXM,,,,,600\n", FULL),
        (f"{HEADINGS}\n,,8,,\nAs quoted in March,,,,\n", Order(gpus=8)),
        ("device,nodes\nH200,16\n", Order(nodes=16, card="H200")),
        ("gpus_per_node,nodes,gpus,images_per_second\n8,2,16,40000\n", Order(gpus=8)),
        ("device,nodes,gpus,images_per_second\nH100,2,16,40000\n", Order()),
    ],
)
def test_health_and_accept_read_the_same_order(tmp_path, text, expected):
    path = saved(tmp_path, text)
    assert contract.read_order(path) == minimums.read(path).order == expected


def test_an_order_leaves_the_figures_beside_it_in_force(tmp_path):
    read = minimums.read(saved(tmp_path, f"{HEADINGS},gpus,images_per_second\nH100 SXM,4,8,80,8,,\n,,,,,8,20000\n"))
    assert [run.ips for run in read.training] == [20000] and not read.remarks


@pytest.mark.parametrize(
    "rows", ["H100,4,8.5,80,8", "H100,0,8,80,8", "H100,4,8,81920,8", "8xH100,4,8,80,8", "H100,4,8,80,8\nH200,4,8,80,8"]
)
def test_an_order_that_cannot_be_meant_is_refused_with_its_line(tmp_path, rows):
    with pytest.raises(BadInput, match=r"line [23]"):
        minimums.read(saved(tmp_path, f"{HEADINGS}\n{rows}\n"))


def test_a_checks_baseline_keeps_the_order(tmp_path):
    baseline = baselines.read(str(saved(tmp_path, f"{HEADINGS}\nH100 SXM,4,8,80,8\n")), Store(tmp_path))
    assert baseline.is_fleet and baselines.from_definition("", baselines.to_definition(baseline)).order == FULL


@pytest.mark.parametrize(
    ("up", "down", "others", "ordered", "verdict"),
    [
        (7, 1, 2, 8, "fail"),
        (7, 0, 1, 8, "fail"),  # a NIC has left the bus
        (7, 9, 1, 8, "fail"),
        (3, 1, 1, 4, "fail"),
        (8, 8, 2, 8, "pass"),
        (8, 2, 2, 10, "pass"),
        (4, 4, 2, 6, "pass"),
        (4, 0, 4, 8, "pass"),
    ],
)
def test_other_ports_do_not_stand_in_for_a_compute_port(up, down, others, ordered, verdict):
    ports = [port(f"mlx5_{n}:1", 400, "ACTIVE" if n < up else "DOWN") for n in range(up + down)]
    ports += [port(f"mlx5_9{n}:1", 25, link_layer="Ethernet") for n in range(others)]
    inventory = node(nics=up + others) | {"compute_ports": links.compute_ports(ports)}
    assert [check.verdict for check in order.checks(Order(nics=ordered), [inventory])] == [verdict]


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({}, set()),
        ({"gpus": 10, "nics": 9}, set()),
        ({"gpus": 7}, {("gpus", "fail")}),
        ({"nics": 7}, {("nics", "fail")}),
        ({"name": "NVIDIA H100 PCIe"}, {("card", "fail")}),
        ({"mib": 40960}, {("memory_gb", "fail")}),
        ({"mib": None, "name": None}, {("memory_gb", "inconclusive"), ("card", "inconclusive")}),
    ],
)
def test_only_the_node_that_falls_short_is_named(odd, expected):
    nodes = [node("n1"), node("n2", **odd)]
    assert {(line.item, line.verdict) for line in order.lines(FULL, nodes, 4) if line.verdict != "pass"} == expected
    named = {check.target.host for check in order.checks(FULL, nodes, 4) if check.verdict != "pass"}
    assert named == ({"n2"} if expected else set())


@pytest.mark.parametrize(("nominal", "mib"), [(16, 15360), (24, 23034), (48, 46068), (141, 143771), (192, 183359)])
def test_a_card_has_its_nominal_memory_though_it_shows_less(nominal, mib):
    assert [check.verdict for check in order.checks(Order(memory_gb=nominal), [node(mib=mib)])] == ["pass"]


def test_a_misspelt_card_blames_no_hardware():
    assert {check.verdict for check in order.checks(Order(card="H1000"), [node()])} == {"inconclusive"}
