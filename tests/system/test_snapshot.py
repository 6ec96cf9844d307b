"""The host's settings and the kernel's log, from trees laid out as Linux's are."""

import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark.system import bus, host_settings, kernel_log

ROOT_PORT = "sys/devices/pci0000:00/0000:00:01.0"
SWITCH = f"{ROOT_PORT}/0000:01:00.0"


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def config(acs_control):
    """Error reporting comes first among its extended capabilities, and ACS after it."""
    space = bytearray(4096)
    space[0x100:0x104] = bytes.fromhex("0100 8114")
    space[0x148:0x150] = bytes.fromhex("0d00 0100 5f00") + bytes([acs_control, 0])
    return bytes(space)


def switch(root, gpu_port, nic_port, nic=f"{SWITCH}/0000:02:04.0/0000:04:00.0"):
    gpu = f"{SWITCH}/0000:02:00.0/0000:03:00.0"
    files = {f"{gpu}/vendor": "0x10de", f"{gpu}/class": "0x030200", f"{nic}/vendor": "0x15b3"}
    files |= {f"{ROOT_PORT}/config": config(0x1D), f"{SWITCH}/0000:02:00.0/config": gpu_port}
    tree(root, files | {f"{SWITCH}/0000:02:04.0/config": nic_port})
    for link, target in [("sys/bus/pci/devices/0000:03:00.0", gpu), ("sys/class/infiniband/mlx5_0/device", nic)]:
        (root / link).parent.mkdir(parents=True)
        (root / link).symlink_to(root / target)
    return root


@pytest.mark.parametrize(
    ("gpu_port", "nic_port", "expected"),
    [
        (config(0), config(0), []),
        (config(0x01), bytes(4096), []),  # source validation alone redirects nothing
        (config(0), config(0x1D), ["0000:02:04.0"]),
        (config(0x1D)[:64], config(0x1D)[:64], None),  # as any user but root reads it
    ],
    ids=["off", "no redirect", "on", "unprivileged"],
)
def test_acs_counts_in_the_switch_between_a_gpu_and_its_nic(tmp_path, gpu_port, nic_port, expected):
    assert host_settings.redirecting_bridges(switch(tmp_path, gpu_port, nic_port)) == expected


def test_acs_is_no_fault_in_a_guest_or_where_traffic_crosses_the_cpu_anyway(tmp_path):
    guest = tree(switch(tmp_path / "guest", config(0x1D), config(0x1D)), {"proc/cpuinfo": "flags\t: sse hypervisor"})
    apart = switch(tmp_path / "apart", config(0x1D), config(0x1D), "sys/devices/pci0000:80/0000:80:01.0/0000:81:00.0")
    assert host_settings.redirecting_bridges(guest) == host_settings.redirecting_bridges(apart) == []


@given(st.binary(min_size=1, max_size=64))
def test_any_configuration_space_is_read_to_an_end(tmp_path_factory, pattern):
    bridge = tree(tmp_path_factory.getbasetemp() / "bridge", {"config": (pattern * 4096)[:4096]})
    assert host_settings._redirects(bridge) in (True, False)


@pytest.mark.parametrize(
    ("module", "kernel", "more", "expected"),
    [
        ("x86_64 Kernel Module", "6.8.0-45-generic", {}, False),
        ("x86_64 Kernel Module", "5.4.0", {"sys/module/nvidia_peermem/version": "550.54"}, True),
        ("Open Kernel Module for x86_64", "5.15.0-1030", {}, True),
        ("Open Kernel Module for x86_64", "5.4.0", {}, False),
    ],
)
def test_gpudirect_needs_the_module_or_dma_buf(tmp_path, module, kernel, more, expected):
    files = {"proc/driver/nvidia/version": f"NVRM version: NVIDIA UNIX {module}", "proc/sys/kernel/osrelease": kernel}
    assert host_settings.has_gpudirect(tree(tmp_path, files | more)) is expected


def test_the_fabric_manager_is_missed_only_beside_nvswitches_where_all_processes_show(tmp_path):
    steps = [
        ({}, True),
        ({"sys/bus/pci/drivers/nvidia-nvswitch/0000:c4:00.0/class": "0x068000"}, None),
        ({"proc/2/comm": "kthreadd\n"}, False),
        ({"proc/977/comm": "nv-fabricmanage\n"}, True),
    ]
    assert [host_settings.fabric_manager_runs(tree(tmp_path, files)) for files, _ in steps] == [n for _, n in steps]


def test_in_a_slurm_hook_memlock_is_what_jobs_can_get(tmp_path, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**16, 2**23))
    hook = {"SLURMD_NODENAME": "n1"}
    assert host_settings.memlock(hook | {"SLURM_PROCID": "0"}, tmp_path) == 2**16
    as_root = tree(tmp_path, {"proc/self/status": "CapEff:\t000001ffffffffff"})
    assert (host_settings.memlock({}, as_root), host_settings.memlock(hook, as_root)) == (None, 2**23)


@pytest.mark.parametrize(("start", "lost"), [("de10", 0), ("ffff", 1)])
def test_a_card_that_nvml_does_not_show_is_lost_if_the_bus_gets_no_answer(tmp_path, start, lost):
    card = {"vendor": "0x10de", "class": "0x030200", "device": "0x2330", "config": bytes.fromhex(start)}
    tree(tmp_path, {f"sys/bus/pci/devices/0000:0{n}:00.0/{name}": card[name] for n in (1, 2) for name in card})
    found = bus.reading(["0000:01:00.0"], 0, None, {}, tmp_path)
    assert (found["given"], found["usable"], found["lost"]) == (2, 1, lost)


def test_xids_count_by_card_since_the_driver_last_loaded(tmp_path):
    log = [
        "4,900,5,-;NVRM: Xid (PCI:0000:3b:00): 48, pid=1, an error that the reload cleared",
        "4,901,6,-;NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65",
        "4,902,7,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
        "4,903,8,-;NVRM: Xid (PCI:000f:01:00 GPU-I:05): 13, pid=7, name=python",
        "4,904,9,-;NVRM: Xid (000f:01:00): 13, Graphics Exception",
        "4,905,9,-;nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 12028, Non-fatal",
    ]
    assert kernel_log.xids(tmp_path) is None and kernel_log.xids(tree(tmp_path, {"dev/kmsg": ""})) is None
    found = kernel_log.xids(tree(tmp_path, {"dev/kmsg": "\n".join(log)}))
    assert found == {"0000:3b:00.0": {"79": 1}, "000f:01:00.0": {"13": 2}}
