import os
import subprocess
import sys

import pytest

from scalemark.system import links, nccl_log


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


def test_a_port_has_its_rate_state_and_the_errors_that_rose(tmp_path):
    up, down = (tmp_path / f"sys/class/infiniband/mlx5_{number}/ports/1" for number in (0, 1))
    write(up, state="4: ACTIVE", rate="400 Gb/sec (4X NDR)", link_layer="InfiniBand")
    write(up / "counters", symbol_error=7, link_downed=1, port_xmit_wait=5, port_rcv_errors="N/A (no PMA)")
    write(down, state="1: DOWN", rate="2.5 Gb/sec (1X SDR)")
    before = links.rdma_ports(tmp_path)
    assert [tuple(port.values()) for port in before] == [
        ("mlx5_0:1", "ACTIVE", 400, "InfiniBand", {"symbol_error": 7, "link_downed": 1}, False),
        ("mlx5_1:1", "DOWN", 2.5, None, {}, False),
    ]
    write(up / "counters", symbol_error=19, port_xmit_wait=900, port_rcv_errors=40)
    assert links.new_errors(before, links.rdma_ports(tmp_path)) == {"mlx5_0:1": {"symbol_error": 12}}


def test_efa_slingshot_and_virtual_functions_are_read(tmp_path):
    write(tmp_path / "sys/class/infiniband/rdmap0/ports/1/hw_counters", retrans_timeout_events=3, rx_bytes=9)
    write(tmp_path / "sys/class/infiniband/vf0/ports/1", state="4: ACTIVE", rate="400 Gb/sec (4X NDR)")
    write(tmp_path / "sys/class/infiniband/vf0/device/physfn")
    write(tmp_path / "sys/class/cxi/cxi0/device/net/hsn0", operstate="up", speed=200000)
    efa, _, slingshot = ports = links.rdma_ports(tmp_path)
    assert (efa["errors"], slingshot["rate_gbit"]) == ({"retrans_timeout_events": 3}, 200)
    assert links.in_use(ports) == [slingshot]


USING = "NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [2]mlx5_2:1/IB/SHARP [RO]; OOB eth0:10.0.0.1<0>\n"
VIA = "NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/{}/GDRDMA\n".format


@pytest.mark.parametrize(
    ("log", "ports"),
    [
        (USING + VIA("IB/0") + VIA("IBext_v8/2(1)"), ["mlx5_0:1", "mlx5_2:1"]),
        (
            USING + "NET/IB : Made virtual device [3] name=mlx5_0+mlx5_2\n" + VIA("IB/3"),
            ["mlx5_0:1", "mlx5_2:1"],
        ),
        ("NET/IB : Using [0]={[0] a:1/IB, [1] b:1/IB} [1]={[2] c:1/IB} [RO]; OOB\n" + VIA("IB/0"), ["a:1", "b:1"]),
        ("NET/IB : Using [0]rail0_dma:1/RoCE [1]rail1_dma:1/RoCE [RO]; OOB\n" + VIA("IB/1"), ["rail1:1"]),
        (
            "NET/IB : Using [0]a_dma:1/IB [1]b_dma:1/IB\nMade virtual device [2] name=a_dma+b_dma\n" + VIA("IB/2"),
            ["a:1", "b:1"],
        ),
        (USING + VIA("IB/0") + VIA("IB/7"), []),
        (VIA("AWS Libfabric/1"), []),
    ],
)
def test_the_ports_in_use_are_those_that_nccls_channels_run_through(log, ports):
    assert nccl_log.ports(log) == ports


def test_sockets_and_nvlink_between_nodes_are_read_from_nccls_log():
    log = "NCCL INFO NET/Socket : Using [0]eth0:10.0.0.1<0> [1]ens5f1:fe80::1%ens5f1<0>\nNET/IB : [0]mlx5_0:1"
    assert nccl_log.socket_interfaces(log) == ["eth0", "ens5f1"]
    assert nccl_log.transports("NET/OFI Selected Provider is tcp\n" + VIA("Libfabric/0")) == ["NET/Socket"]
    assert nccl_log.transports("Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL") == ["P2P/MNNVL"]


def test_a_run_does_not_inherit_the_nccl_log_of_the_one_before_it(tmp_path):
    (tmp_path / "nccl.log").write_text("NCCL WARN NET/IB : Got completion from peer 10.0.0.2 with status=12\n")
    code = "from scalemark.system import nccl_log; nccl_log.enable(); print(nccl_log.read(), end='')"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}) == b""


def test_only_a_physical_interface_has_a_speed(tmp_path):
    for name, speed, kind in [("eth0", 25000, "device"), ("bond0", 50000, "bonding"), ("virtio", -1, "device")]:
        write(tmp_path / "sys/class/net" / name, speed=speed, **{kind: ""})
    write(tmp_path / "sys/class/net/veth0", speed=10000)
    used = [["eth0"], ["eth0", "bond0"], ["veth0"], ["eth0", "virtio"], []]
    assert [links.ethernet_gbit(names, tmp_path) for names in used] == [25, 75, None, None, None]


def test_nvlink_has_a_rate_only_where_it_joins_every_gpu(fake_driver):
    code = "from scalemark.system.nvml import nvlink_gb_s\n"
    code += "print(*(nvlink_gb_s([f'GPU-fake-{n}' for n in cards]) for cards in ['01', '012', '02', '03', '0']))"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | fake_driver, text=True)
    assert output.split() == ["50.0", "None", "None", "None", "None"]  # two links of 25 GB/s
