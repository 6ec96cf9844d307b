"""What NVML shows of a GPU while it runs. An unknown value is None."""

from __future__ import annotations

from typing import Literal, TypedDict

from scalemark.protocol.fabric import RdmaPort

READINGS = "rank-{}.health.json"  # a list of CardReading, one for each card that the rank used
FAULTY_THROTTLES = ("hardware-slowdown", "software-thermal", "hardware-thermal", "power-brake")  # not a power cap
DRIVER_PATIENCE = 8  # seconds with no answer, after which NVIDIA's driver counts as hung
# slow: it did not start in that time, which it may need for waking idle cards. mismatch: it was updated with no reboot.
# lost: it shows no card, and one has fallen off the bus.
DriverState = Literal["ok", "no-library", "not-loaded", "mismatch", "error", "slow", "hung", "lost"]


class Sample(TypedDict):
    seconds: float  # since the window opened
    utilisation: float | None
    power_w: float | None
    temperature_c: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    throttle: int | None  # NVML's bit mask of reasons


class CardReading(TypedDict, total=False):
    """One GPU over one run, as the table of faults reads it. What could not be read is None or absent."""

    host: str
    index: int  # as nvidia-smi shows it
    uuid: str | None
    name: str | None
    gpus_on_node: int | None  # that NVML lists
    seconds: float  # for which it was watched
    lost: bool
    throttle_shares: dict[str, float] | None  # percent of samples, by reason
    top_clock_mhz: float | None  # the highest SM clock seen
    max_clock_mhz: float | None
    power_limit_w: float | None
    default_power_limit_w: float | None
    pcie_width: int | None  # under load, since a link narrows and slows at idle
    max_pcie_width: int | None
    pcie_generation: int | None  # under load
    max_pcie_generation: int | None  # of the card and its slot together
    nvlinks: int | None  # up or down
    nvlinks_up: int | None  # at the start
    uncorrected_ecc: int | None  # since the NVIDIA driver loaded
    failed_remap: bool | None  # ever
    pending_repair: bool | None  # a row remap or page retirement that waits for a reset
    recovery_action: int | None  # what the driver asks for: nvmlDeviceGpuRecoveryAction_t, where 0 is nothing
    new_errors: dict[str, int]  # the rise in each counter of protocol.counters. In a soak, that of its worst hour.
    xids: dict[str, int] | None  # how often each came
    processes: list[int] | None  # ours too
    other_processes: int | None
    at_a_glance: bool  # read in a moment, with no load of ours. Only such a reading has the keys below.
    is_busy: bool
    idle_pcie_width: int | None
    past_xids: dict[str, int] | None  # in the kernel's log, since the NVIDIA driver loaded


class BusReading(TypedDict, total=False):
    """How many GPUs a node has, and how many of them work."""

    host: str
    on_bus: int  # 0 where sysfs shows no PCI devices
    given: int  # those that no cgroup, container or CUDA_VISIBLE_DEVICES keeps from this job
    usable: int
    lost: int  # NVML lists them, and says that they have fallen off the bus
    missing: list[str]  # the PCI addresses of those that were given, and that NVML does not show


class _AnyHost(TypedDict):
    host: str
    ports: list[RdmaPort]


class HostReading(_AnyHost, total=False):
    """A node beside its cards. For CPU ranks it has only its name and ports."""

    driver: DriverState
    nvidia_cards: int  # this and the next are on the bus
    amd_cards: int
    uptime: float | None  # in seconds
    reads_kernel_log: bool
    redirecting_bridges: list[str] | None  # the PCI addresses of those where ACS is in the way of a GPU's traffic
    memlock: int | None  # in bytes; None if there is no limit
    has_gpudirect: bool | None
    fabric_is_ready: bool | None  # True also with no NVSwitch


class HealthLimits(TypedDict):
    """The thresholds.* keys that the table of faults reads."""

    throttled: float
    corrected_errors: float
    link_errors: float


class _OfHosts(TypedDict, total=False):
    hosts: list[HostReading]  # only in a snapshot's record


class Health(_OfHosts):
    """A record's system.health."""

    limits: HealthLimits
    cards: list[CardReading]
    buses: list[BusReading]


class Telemetry(TypedDict):
    samples: list[Sample]
    power_w: float | None
    throttle_reasons: list[str] | None
    health: CardReading
