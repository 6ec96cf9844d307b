"""Starts one rank, sends heartbeats, stops the rank on request, and reports how it exited.

It hides how launchers differ: in how they number ranks, pass variables, relay signals and report a death.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Literal, NoReturn

from scalemark.errors import ScalemarkError
from scalemark.files import cache_folder, read_json, write_json
from scalemark.protocol.machine import SNAPSHOT
from scalemark.protocol.order import BOOT_ID, IMAGE_ID, ORDER, RENDEZVOUS, STOP, ZIPAPP, AgentInput, names_in
from scalemark.protocol.ranks import Endpoint, Heartbeat, RankExit
from scalemark.system import host, inventory, nvml, snapshot
from scalemark.system.lifetime import MARK, die_with_parent
from scalemark.worker.node import network, usage
from scalemark.worker.node.runtime import Runtime
from scalemark.worker.node.tool import Tool

_GRACE_SECONDS = 3  # seconds for a rank to log its stack
_REACH_SECONDS = 4  # for rank 0 to publish its address
_UUID_SECONDS = 3  # a faulty GPU can hang NVML
_MAX_MISSES = 3  # after this many heartbeats in a row with no ORDER file, assume that the run's folder is gone


class Rendezvous(Endpoint):
    port: int
    closed: int  # a port that refuses connections, which other nodes poll
    network: str  # see network.identity


def main() -> NoReturn:
    die_with_parent(signal.SIGTERM)
    folder = Path(sys.argv[2])
    try:
        Agent(AgentInput.read(folder), folder).serve()
    except (ScalemarkError, OSError) as error:
        sys.exit(f"scalemark: on {host.name()}: {error}")
    # Exit with 0 even if the rank failed, or the launcher would kill the other agents. exit.json has the rank's status.
    os._exit(0)


class Agent:
    def __init__(self, inputs: AgentInput, folder: Path) -> None:
        self._inputs, self._folder, self._scratch = inputs, folder, folder / "scratch"
        self._rank, self._local_rank = _rank_number(inputs, "rank"), _rank_number(inputs, "local_rank")
        self._runtime = Runtime(inputs, folder)
        if self._runtime.in_container:
            os.environ.pop(MARK, None)  # or the driver would kill the helpers that remove the container
        self._stop = threading.Event()
        # Only srun's value can be trusted: mpirun may copy the first node's to all.
        self._alias = os.environ.get("SLURMD_NODENAME") if inputs.launcher["allocation"] == "slurm" else None
        self._exit = RankExit(rank=self._rank, host=host.name(), alias=self._alias, status=None, stopped=False, time=0)
        self._exit["boot_id"] = host.read(BOOT_ID) or None

    def serve(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop.set())
        threading.Thread(target=self._heartbeat, daemon=True).start()
        try:
            with tempfile.TemporaryDirectory(prefix="scalemark-") as temporary:
                self._run(Path(temporary))
        except ScalemarkError as error:
            self._exit["problem"] = str(error)
        except OSError as error:
            if self._exit["status"] is None:
                self._exit["problem"] = f"Cannot start or open {error.filename}: {error.strerror}"
        if self._inputs.checkpoints:  # in case the driver was killed before it could remove the folder
            shutil.rmtree(self._inputs.checkpoints, ignore_errors=True)
        self._exit["stopped"], self._exit["time"] = self._stop.is_set(), time.time()
        write_json(self._folder / f"rank-{self._rank}.exit.json", self._exit, durable=False)
        if self._inputs.mpi:  # mpirun may kill the other agents when one exits, before they write their exit.json
            self._stop.wait(self._inputs.launcher["patience"])

    def _run(self, temporary: Path) -> None:
        variables = self._variables()
        if not self._runtime.in_container:  # rootless Podman keeps state that its containers share in TMPDIR
            variables["TMPDIR"] = str(temporary)  # loaders put sockets there, in a short path
        if self._inputs.action == "health":  # reads the node itself, so it needs no runtime
            taken = snapshot.take(variables, with_gpus=self._inputs.gpus)
            write_json(self._folder / SNAPSHOT.format(self._rank), taken, durable=False)
            self._exit["status"] = 0
            return
        if self._inputs.action == "reach":
            self._check_reach()
            return
        if self._inputs.action == "files":  # outside the runtime, which would see only what is mounted
            from scalemark.worker import files

            files.answer(self._folder, self._rank, self._inputs.ranks)
            self._exit["status"] = 0
            return
        if self._inputs.action == "hook":
            self._exit["status"] = self._supervise(self._inputs.tool or [], variables)
            return
        if self._inputs.action == "preflight":
            self._identify()
        self._check_set_up()
        if self._inputs.action == "probe":
            write_json(self._folder / "host.json", inventory.capacity(with_gpus=self._inputs.gpus))
        variables |= self._rendezvous(variables)
        if self._stop.is_set():
            return
        kills_before = host.oom_kills()
        with contextlib.ExitStack() as monitors:
            if self._local_rank == 0 and self._inputs.action == "run":
                monitors.enter_context(usage.recorded(self._folder / f"rank-{self._rank}.host.json"))
            if self._inputs.tool is None:
                status = self._supervise(self._runtime.worker(variables, temporary), variables)
            else:
                with Tool(self._folder, self._rank, self._local_rank, variables).monitored(self._inputs.interval):
                    status = self._supervise(self._runtime.tool(variables, temporary), variables)
        if self._runtime.in_container and 128 < status < 160:
            status = 128 - status  # container engines report signal N as 128 + N
        self._exit["status"] = status
        self._exit["oom_kill"] = host.oom_kills() > kills_before

    def _identify(self) -> None:
        self._exit["identity"] = f"{network.identity()} {socket.gethostname()}"
        uuids: list[str] = []

        def ask() -> None:
            uuids.extend(card["uuid"] for card in nvml.inventory(with_topology=False)["gpus"] if card["uuid"])

        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        asking.join(_UUID_SECONDS)
        self._exit["uuids"] = uuids.copy()

    def _check_set_up(self) -> None:
        advice = "Datasets, weights, checkpoint.dir and SCALEMARK_CACHE must be shared, with the same path on all."
        if not self._inputs.shared:
            advice = "Each node needs it at that path."
            for folder in (Path(path) for path, writable in self._inputs.mounts.items() if writable):
                with contextlib.suppress(OSError):
                    folder.mkdir(parents=folder.is_relative_to(cache_folder()), exist_ok=True)
        problems = [
            f"This node cannot see {path}. {advice}"
            for path in self._inputs.mounts
            if not os.path.exists(path)  # noqa: PTH110  Path.exists raises where a parent may not be read
        ]
        try:
            if self._local_rank == 0:
                self._exit["image"] = self._runtime.image_digest() or os.environ.get(IMAGE_ID)
        except ScalemarkError as error:
            problems.append(str(error))
        try:
            if self._interface and self._inputs.action != "probe":
                network.address_of(self._interface)
        except ScalemarkError as error:
            problems.append(str(error))
        if problems:
            raise ScalemarkError("\n".join(problems))

    def _check_reach(self) -> None:
        """Whether this node has a GPU, if the command needs one, and a route to where rank 0 would be."""
        problems = []
        if self._inputs.gpus and not ((found := inventory.capacity(with_gpus=True))["cards"] or found["driver"]):
            problems.append("It has no GPU and no GPU driver. Install the driver, leave it out, or give gpu=cpu.")
        master = None
        with contextlib.suppress(ScalemarkError):  # the preflight itself reports a wrong launcher.interface
            master = self._meet(_REACH_SECONDS)
        if master and not network.reaches(master["address"], master["closed"], master["network"]):
            problems.append(
                f"It cannot reach {master['host']} at {master['address']}. "
                "Let the nodes reach each other on every TCP port, or set launcher.interface or launcher.address."
            )
        if problems:
            raise ScalemarkError("\n".join(problems))
        self._exit["status"] = 0

    @property
    def _interface(self) -> str | None:
        return None if self._inputs.launcher["interface"] == "auto" else self._inputs.launcher["interface"]

    def _supervise(self, line: list[str], variables: dict[str, str]) -> int:
        with (self._folder / f"rank-{self._rank}.log").open("ab") as log:
            rank = subprocess.Popen(
                line,
                env=variables,
                cwd=self._folder,
                stdin=subprocess.PIPE,  # the rank dies when this closes: see die_with_agent
                stdout=log,
                stderr=log,
                start_new_session=True,
                pass_fds=[int(variables["PMI_FD"])] if self._inputs.mpi and "PMI_FD" in variables else [],  # MPICH's
            )

        def send(*numbers: int) -> None:
            for number in numbers:
                with contextlib.suppress(OSError):
                    os.killpg(rank.pid, number)

        def stop_on_request() -> None:
            self._stop.wait()
            send(signal.SIGTERM, signal.SIGCONT)  # SIGCONT lets a suspended rank log its stack
            time.sleep(_GRACE_SECONDS)
            send(signal.SIGKILL)

        threading.Thread(target=stop_on_request, daemon=True).start()
        status = rank.wait()
        send(signal.SIGTERM if self._runtime.in_container else signal.SIGKILL)  # any leftover children
        if status:
            self._runtime.remove_container()
        return status

    def _variables(self) -> dict[str, str]:
        inputs = self._inputs
        ranks = {"RANK": self._rank, "LOCAL_RANK": self._local_rank, "WORLD_SIZE": inputs.ranks}
        merged = {**os.environ, **inputs.variables, **ranks, "SCALEMARK_LIFELINE": 1}
        merged.update(inputs.own_gpus.get(host.name(), {}))
        if not inputs.shared and not inputs.runtime["python"]:  # scalemark is not installed here
            paths = [self._scratch / ZIPAPP, merged.get("PYTHONPATH")]
            merged["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
        return {name: str(value) for name, value in merged.items() if value is not None}

    def _rendezvous(self, variables: dict[str, str]) -> dict[str, str]:
        """Rank 0 publishes the address, even if the launcher is torchrun, whose store hangs an older torch."""
        if self._inputs.action != "run":
            return {}
        interface = self._interface
        if not (master := self._meet(math.inf)):
            return {}
        if master["host"] != host.name():
            threading.Thread(target=self._watch_link, args=(master,), daemon=True).start()
        added = {"MASTER_ADDR": master["address"], "MASTER_PORT": str(master["port"])}
        added["TORCHELASTIC_USE_AGENT_STORE"] = "False"
        if interface:
            return {**added, "GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
        # By default gloo picks its interface from the hostname. NCCL's default is good.
        gloo_interface = variables.get("GLOO_SOCKET_IFNAME") or network.interface_towards(master["address"])
        return {**added, "GLOO_SOCKET_IFNAME": gloo_interface or ""}

    def _meet(self, seconds: float) -> Rendezvous | None:
        if self._rank == 0:
            self._publish_rendezvous(self._interface)
        deadline = time.monotonic() + seconds
        while RENDEZVOUS not in names_in(self._scratch):
            if self._stop.wait(0.05) or time.monotonic() > deadline:
                return None
        master: Rendezvous = read_json(self._scratch / RENDEZVOUS)
        return master

    def _publish_rendezvous(self, interface: str | None) -> None:
        hosts = self._inputs.hosts
        others = [name for name in hosts if name not in (self._alias, host.name())]
        address, _, port = self._inputs.launcher["address"].partition(":")
        if address in ("auto", "") and interface:
            address = network.address_of(interface)
        elif address in ("auto", ""):
            address = "127.0.0.1" if len(hosts) == 1 else network.own_address(others[::-1])
        elif self._alias in hosts[1:]:  # the address is the first node's, but Slurm put rank 0 here
            address = network.own_address([address])
        with network.reserve_port() as free:
            self._closed_port = network.reserve_port()  # held for as long as the agent lives
            master_port = int(port or free.getsockname()[1])
        closed_port = self._closed_port.getsockname()[1]
        master = Rendezvous(
            host=host.name(), address=address, port=master_port, closed=closed_port, network=network.identity()
        )
        write_json(self._scratch / RENDEZVOUS, master, durable=False)

    def _watch_link(self, master: Rendezvous) -> None:
        """Collectives hang when a link drops, so stop the rank if rank 0's node becomes unreachable."""
        network.wait_until_unreachable(master["address"], master["closed"], self._inputs.launcher["patience"])
        self._exit["lost"] = Endpoint(host=master["host"], address=master["address"])
        self._stop.set()

    def _heartbeat(self) -> None:
        misses = 0
        for beat in itertools.count():
            with contextlib.suppress(OSError):
                names = names_in(self._scratch)
                # NFS can leave a name out of a listing while other files in the folder are being renamed.
                misses = 0 if ORDER in names or (self._scratch / ORDER).exists() else misses + 1
                if STOP in names or misses >= _MAX_MISSES:
                    self._stop.set()
                alive = Heartbeat(host=host.name(), alias=self._alias, beat=beat)
                write_json(self._scratch / f"alive-{self._rank}.json", alive, durable=False)
            time.sleep(self._inputs.interval)


def _rank_number(inputs: AgentInput, key: Literal["rank", "local_rank"]) -> int:
    names = inputs.launcher[key]
    for name in names:
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    raise ScalemarkError(f"the launcher set none of {', '.join(names)}. Name its variable in launcher.{key}")
