"""A fleet of GPU nodes, simulated at the launcher: each launch leaves the files that its ranks would have written.

Planning, collecting, storing and judging are the product's own. To try one, with a JSON file of Fleet's fields:

    PYTHONPATH=tests python -m support.simulated_fleet fleet.json check --json
"""

import contextlib
import dataclasses
import itertools
import json
import random
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

from scalemark.cli import main
from scalemark.driver.launch import watch
from scalemark.protocol import crossing
from scalemark.protocol.soak import Errors
from scalemark.protocol.spec import Spec
from scalemark.system.links import compute_ports
from support import made, made_probes, made_snapshot, made_soak
from support.made_network import port, timings


@dataclasses.dataclass(frozen=True)
class Model:
    board: made_probes.Board
    ips: float  # of ResNet-50
    watts: int
    nvlinks: int = 0  # that are up
    nvlink_gb_s: float | None = None
    memory: int = 85 * 10**9
    capability: tuple[int, int] = (9, 0)
    nic_gbit: int = 400


MODELS = {
    "h100": Model(made_probes.H100, 2900, 700, 18, 450),
    "h800": Model(made_probes.H800, 2900, 700, 8, 200),
    "a100": Model(made_probes.A100, 1750, 400, 12, 300, capability=(8, 0), nic_gbit=200),
    "a100-pcie": Model(made_probes.A100_PCIE, 1500, 300, capability=(8, 0), nic_gbit=100),
    "gb200": Model(made_probes.GB200, 5600, 1200, 18, 900, 198 * 10**9, (10, 0)),
    "l4": Model(made_probes.L4, 420, 72, memory=24 * 10**9, capability=(8, 9), nic_gbit=100),
    "unknown": Model(dataclasses.replace(made_probes.L4, name="NVIDIA Z9"), 420, 72, memory=24 * 10**9),
}
TRAITS = {
    # Of a card. The first five are shares of a healthy card's speed.
    "training": 1,
    "matrix": 1,
    "memory": 1,
    "copy": 1,
    "nvlink": 1,
    "crowded": 1,  # the share of its training speed that it keeps beside busy neighbours
    "settled": 1,  # the share of its speed that it keeps once it is hot
    "model": None,  # a key of MODELS, if it is not the fleet's
    "reading": {},  # what NVML shows: changes to made.reading
    "corrupts": None,  # training, products, memory, copies or links
    "nan": False,
    "crashes": False,  # in every launch that uses it
    "absent": None,  # from the "driver", or from the "bus" too
    "loses": (),  # evidence that never reaches the driver: reading, journal, or a key of a probe's output
    # Of a node.
    "dead": False,
    "network": 1,  # also of a link, such as "n0-n3". 0 hangs.
    "transport": "NET/IB/GDRDMA",
    "ports_down": 0,  # of its one for each GPU
    "port_name": "mlx5_{}:1",
    "other_ports": (),  # that NCCL leaves alone, as made_network.port gives them
    "port_errors": {},  # the rise of its first port's counters in a launch
    "port_counts": {},  # those counters before it
    "driver": "580.65",
    "problem": None,  # with its set-up
}
_SUSTAINED = 0.9  # of the best burst of matrix products


@dataclasses.dataclass
class Fleet:
    model: str = "h100"
    nodes: int = 1
    gpus: int = 8
    traits: dict = dataclasses.field(default_factory=dict)  # by "*", "n1", "*:3", "n1:3" or "n0-n3"
    noise: float = 0.01
    rack: int = 0  # nodes in each
    oversubscribed: float = 1  # 2 if a rack's uplinks carry half of what its nodes can send
    ranks_by_switch: bool = False  # the launcher numbers ranks in another order than the hosts'
    seed: int = 0

    def __post_init__(self):
        if unknown := {name for each in self.traits.values() for name in each} - TRAITS.keys():
            raise ValueError(f"There is no trait {unknown.pop()}")
        self.launches, self._seen = 0, Counter()

    @property
    def hosts(self):
        return [f"n{number}" for number in range(self.nodes)]

    @property
    def words(self):
        """The settings that put a command on this fleet."""
        return ["launcher=mpi", f"launcher.hosts=[{','.join(self.hosts)}]", "tracking=offline"]

    @contextlib.contextmanager
    def running(self):
        with mock.patch.object(watch, "start", lambda launch, folder, *_, **__: _Launch(self, launch, folder).watch):
            yield

    def of(self, name, host, index=None):
        places = ["*", host, f"*:{index}", f"{host}:{index}"]
        given = [self.traits[place][name] for place in places if name in self.traits.get(place, {})]
        return {k: v for each in given for k, v in each.items()} if name == "reading" else [TRAITS[name], *given][-1]

    def model_of(self, host, index=None):
        return MODELS[self.of("model", host, index) or self.model]

    def cards(self, host):
        """The slots of those that the driver shows."""
        return [slot for slot in range(self.gpus) if not self.of("absent", host, slot)]

    def rng(self, *what):
        """Launches run in threads, so each has its own."""
        self._seen[what] += 1
        return random.Random(f"{self.seed} {what} {self._seen[what]}")


class _Launch:
    def __init__(self, fleet, launch, folder, part=None):
        """part: a turn of the part of a joint launch that this is."""
        self.part = part
        self.fleet, self.folder, self.watch = fleet, folder, watch.Watch(launch, folder, status=0)
        self.hosts = launch.slots[::-1] if fleet.ranks_by_switch and not part else launch.slots  # by rank
        self.nodes = list(dict.fromkeys(self.hosts))
        fleet.launches += not part
        (folder / "scratch").mkdir(exist_ok=True)
        for rank, host in enumerate(self.hosts):
            if not fleet.of("dead", host):
                self.watch.agents[rank].update({"host": host, "beat": 1}, 0)
                self.watch.workers[rank].update({"time": 0, "stage": "joining", "step": 0}, 0)
        if dead := [host for host in self.nodes if fleet.of("dead", host)]:
            self.watch.fault = watch.Failure(f"Ranks did not start on {', '.join(dead)} in 120 s", "Check that node.")
            self.end(-15, stopped=True)
        elif problems := {host: text for host in self.nodes if (text := fleet.of("problem", host))}:
            self.end(0)
            for end in self.watch.exits.values():
                end.update({"status": None, "problem": problems[end["host"]]} if end["host"] in problems else {})
        else:
            self.end(0)
            getattr(self, launch.action)()
        for rank, end in self.watch.exits.items():
            self.write(f"rank-{rank}.exit.json", end)

    def write(self, name, content):
        (self.folder / name).write_text(json.dumps(content))

    def end(self, status, stopped=False):
        for rank, host in enumerate(self.hosts):
            if not self.fleet.of("dead", host):
                self.watch.exits[rank] = {"rank": rank, "host": host, "time": 0, "status": status, "stopped": stopped}
                self.watch.exits[rank]["boot_id"] = host

    def noisy(self, figure):
        return figure * self.rng.lognormvariate(0, self.fleet.noise)

    def preflight(self):
        pass

    health = made_snapshot.write

    def probe(self):
        host, machine = self.hosts[0], made.machine(made.H100)
        gpus = [self.gpu(host, slot) for slot in self.fleet.cards(host)]
        node = {key: getattr(machine, key) for key in ("cpu", "usable_cores", "physical_cores", "memory")}
        node |= {"host": host, "cards": self.bus(host)["on_bus"], "driver": self.fleet.of("driver", host)}
        self.write("host.json", node | {"indices": {gpu["uuid"]: index for index, gpu in enumerate(gpus)}})
        models = json.loads((self.folder / "request.json").read_text())["models"]
        answer = {"gpus": gpus, "gpu_problem": None, "software": machine.software, "built_for_cuda": "13.0"}
        answer["models"] = {f"{name}@{size}": made.RESNET50 | {"unused": False} for name, size in models}
        self.write("probe.json", answer | {"architectures": ["sm_80", "sm_90", "sm_100"]})

    def joint(self):
        """As the workers do, it stops after the window in which a part fails."""
        launch, inputs = self.watch.launch, json.loads((self.folder / "joint.json").read_text())
        windows = [{} for _ in range(inputs["windows"])]
        for number, host in enumerate(inputs["hosts"]):
            for turn in json.loads((self.folder / f"turns-{number}.json").read_text()):
                windows[turn["window"]].setdefault(turn["folder"], []).append((host, turn))
        for window in windows:
            parts = []
            for name, ranks in window.items():
                nodes = dataclasses.replace(launch.allocation, hosts=tuple(dict.fromkeys(host for host, _ in ranks)))
                own = dataclasses.replace(launch, allocation=nodes, ranks=len(ranks), nodes=len(nodes.hosts))
                parts.append(type(self)(self.fleet, own, self.folder / name, ranks[0][1]))
            if any(end["status"] for part in parts for end in part.watch.exits.values()):
                return self.end(-15, stopped=True)
        return None

    def run(self):
        if (self.folder / "joint.json").exists():
            return self.joint()
        inputs, fleet = json.loads((self.folder / "spec.json").read_text()), self.fleet
        self.spec = spec = Spec.from_flat(inputs["spec"])
        request = inputs["microbenchmark"]
        self.rng = fleet.rng(tuple(self.nodes), str(spec.devices), spec.gpus, str(request))
        self.places = []  # each rank's host and slot
        for rank, host in enumerate(self.hosts):
            index = (spec.devices or range(spec.per_node))[rank % spec.per_node]
            self.places.append((host, fleet.cards(host)[index] if index < len(fleet.cards(host)) else None))
        for rank, (host, slot) in enumerate(self.places):
            if slot is not None:
                self.write(f"rank-{rank}.system.json", self.about(rank))
                read = self.used_by(rank) if request and request["name"] == "p2p" else [slot]
                read = [self.reading(host, each) for each in read if "reading" not in fleet.of("loses", host, each)]
                self.write(f"rank-{rank}.health.json", read)
        broken = [rank for rank, place in enumerate(self.places) if place[1] is None or fleet.of("crashes", *place)]
        if broken:
            cause = "invalid device ordinal" if self.places[broken[0]][1] is None else "unspecified launch failure"
            error = {"rank": broken[0], "time": 0, "type": "RuntimeError", "message": f"CUDA error: {cause}"}
            self.write(f"rank-{broken[0]}.error.json", error)
            self.end(-15, stopped=True)
            self.watch.exits[broken[0]] |= {"status": 1, "stopped": False}
        elif request:
            self.microbenchmark(request)
        elif not self.network([self.nodes])[0]:
            self.hang()
        elif inputs["soak"]:
            self.soak(inputs["soak"]["seconds"])
        else:
            self.train()
        return None

    def hang(self):
        self.watch.timed_out = self.watch.hung = True
        self.end(-15, stopped=True)
        for end in self.watch.exits.values() if self.part else ():
            end["timed_out"] = True

    def used_by(self, rank):
        cards = self.fleet.cards(self.hosts[rank])
        return [cards[index] for index in self.spec.devices if index < len(cards)]

    # What the nodes say of themselves

    def gpu(self, host, slot):
        model = self.fleet.model_of(host, slot)
        gpu = {"name": model.board.name, "uuid": f"GPU-{host}-{slot}", "pci": f"0000:{16 + slot:02x}:00.0"}
        return gpu | {"memory": model.memory, "capability": list(model.capability)}

    def reading(self, host, slot):
        model = self.fleet.model_of(host, slot)
        own = {"uuid": f"GPU-{host}-{slot}", "name": model.board.name, "gpus_on_node": len(self.fleet.cards(host))}
        own |= dict.fromkeys(["power_limit_w", "default_power_limit_w"], model.watts)
        own |= dict.fromkeys(["pcie_generation", "max_pcie_generation"], model.board.generation)
        own |= dict.fromkeys(["nvlinks", "nvlinks_up"], model.nvlinks or None)
        return made.reading(host, slot, **own | self.fleet.of("reading", host, slot))

    def bus(self, host):
        absent = [self.fleet.of("absent", host, slot) for slot in range(self.fleet.gpus)]
        missing = [self.gpu(host, slot)["pci"] for slot, where in enumerate(absent) if where == "driver"]
        return made.bus(host, len(absent) - absent.count("bus"), usable=absent.count(None), missing=missing)

    def about(self, rank):
        (host, slot), fleet = self.places[rank], self.fleet
        info = {"rank": rank, "host": host, "gpu": self.gpu(host, slot), "software": {"torch": "2.14.1"}, "pid": 1}
        info |= dict.fromkeys(["cpus", "granted_cpus"], "0-63")
        if rank % self.spec.per_node:
            return info
        cards, links = [], []
        for index, each in enumerate(fleet.cards(host)):
            card = self.reading(host, each) | self.gpu(host, each) | {"index": index, "cores": None, "numa": None}
            cards.append(card | {"max_sm_clock_mhz": 1980, "max_memory_clock_mhz": None, "vbios": None, "mig": False})
            links.append(card["nvlinks_up"] or 0)
        paths = [[f"NV{min(a, b)}" if min(a, b) else "NODE" for b in links] for a in links]
        node = {"host": host, "cpu": "Some CPU", "usable_cores": 64, "physical_cores": 32, "numa": None}
        node |= {"memory": 2**40, "shared_memory": 2**38, "kernel": "Linux", "driver": fleet.of("driver", host)}
        node |= dict.fromkeys(["logical_cpus", "governor", "product", "board", "bios", "mitigations"])
        node |= {"gpus": cards, "topology": paths, "dataset_file_system": None}
        node["infiniband"] = [each["name"] for each in self.ports(host) if each["state"] == "ACTIVE"]
        node["compute_ports"] = compute_ports(self.ports(host))
        return info | {"node": node, "environment": {}, "bus": self.bus(host)}

    def ports(self, host):
        fleet = self.fleet
        states = ["DOWN" if n >= fleet.gpus - fleet.of("ports_down", host) else "ACTIVE" for n in range(fleet.gpus)]
        gbit = fleet.model_of(host).nic_gbit
        own = [port(fleet.of("port_name", host).format(n), gbit, state) for n, state in enumerate(states)]
        own[0]["errors"] = {"symbol_error": 0, **fleet.of("port_counts", host)}
        return [*own, *fleet.of("other_ports", host)]

    # Speeds

    def network(self, groups):
        """Each group's share of a healthy pair's rate, while they all run."""
        fleet, shares = self.fleet, []
        racks = [{fleet.hosts.index(host) // (fleet.rack or fleet.nodes) for host in group} for group in groups]
        senders = Counter(rack for each in racks if len(each) > 1 for rack in each)
        for group, spanned in zip(groups, racks, strict=True):
            own = [fleet.of("network", host) * (1 - fleet.of("ports_down", host) / fleet.gpus) for host in group]
            own += [0.05 for host in group if "Socket" in fleet.of("transport", host)]
            own += [fleet.rack / fleet.oversubscribed / senders[rack] for rack in spanned if len(spanned) > 1]
            for ends, traits in fleet.traits.items():
                if "-" in ends and set(ends.split("-")) <= set(group):  # it carries one of each end's many messages
                    own.append(traits["network"] and (len(group) - 1) / (len(group) - 2 + 1 / traits["network"]))
            shares.append(min(1, *own) if len(group) > 1 else 1)
        return shares

    def nic_gb_s(self):
        return self.fleet.model_of(self.hosts[0]).nic_gbit / 8 * 0.93

    def bus_gb_s(self, collective):
        fleet, per_node, gpus = self.fleet, self.spec.per_node, self.spec.gpus
        within = min(fleet.model_of(*at).board.allreduce * fleet.of("nvlink", *at) for at in self.places)
        if len(self.nodes) == 1:
            return within
        between = self.nic_gb_s() * self.network([self.nodes])[0]
        between *= (gpus - 1) / (gpus - per_node) if collective == "alltoall" else per_node
        return min(between, within) if per_node > 1 else between

    def train(self):
        fleet, spec = self.fleet, self.spec
        own = [spec.batch / self.noisy(fleet.model_of(*at).ips * fleet.of("training", *at)) for at in self.places]
        if spec.per_node > 1 or (self.part and self.part["neighbours"]):
            own = [seconds / fleet.of("crowded", *at) for seconds, at in zip(own, self.places, strict=True)]
        step = max(own) + (0.1 / self.bus_gb_s("all_reduce") if spec.gpus > 1 else 0)
        for rank, place in enumerate(self.places):
            losses = [None if fleet.of("nan", *place) else 1.0] * spec.steps
            self.write(
                f"rank-{rank}.json", made.raw_rank([step] * spec.steps, losses=losses, forward_ms=300 * own[rank])
            )

    def microbenchmark(self, request):
        fleet, name, outputs = self.fleet, request["name"], []
        for rank, place in enumerate(self.places):
            board, output = fleet.model_of(*place).board, {"about": self.about(rank)}
            if name in ("rates", "node"):
                output["tflops"] = self.noisy(board.tflops * fleet.of("matrix", *place))
                output["memory_gb_s"] = self.noisy(board.memory * fleet.of("memory", *place))
            if name in ("copy", "node"):
                copy = board.copy * fleet.of("copy", *place)
                output |= {"to_device_gb_s": self.noisy(copy), "to_host_gb_s": self.noisy(copy)}
            if name == "p2p":
                output |= self.peer_copies(rank, board)
            if request["collectives"]:
                output |= self.links(rank)
            outputs.append(output)
        stuck = self.cross(outputs[0]) if request.get("crossing_seconds") else False
        if stuck or (request["collectives"] and not self.network([self.nodes])[0]):
            for rank, output in enumerate(outputs):
                self.write(f"scratch/partial-{rank}.json", output)
            return self.hang()
        for collective in request["collectives"]:
            sizes = timings(self.noisy(self.bus_gb_s(collective)), request["max_bytes"] or 2**33)
            for place, output in zip(self.places, outputs, strict=True):
                wrong = self.spec.gpus > 1 and fleet.of("corrupts", *place) == "links"
                own = [size | {"correct": not wrong} for size in sizes if self.spec.gpus > 1]
                output["collectives"][collective] = {"sizes": own, "wrong": int(wrong), "limited_by": None}
        for rank, (place, output) in enumerate(zip(self.places, outputs, strict=True)):
            self.write(f"rank-{rank}.json", {k: v for k, v in output.items() if k not in fleet.of("loses", *place)})
        return None

    def peer_copies(self, rank, board):
        host, slots, pairs = self.hosts[rank], self.used_by(rank), []
        for (a, one), (b, other) in itertools.permutations(enumerate(slots), 2):
            share = min(self.fleet.of("nvlink", host, slot) for slot in (one, other))
            pair = {"from": a, "to": b, "gb_s": self.noisy(board.peer * share), "microseconds": 9, "peer_access": True}
            pairs.append(pair | {"correct": self.fleet.of("corrupts", host, other) != "links"})
        return {"pairs": pairs, "uuids": [f"GPU-{host}-{slot}" for slot in slots]}

    def links(self, rank):
        host, fleet = self.hosts[rank], self.fleet
        ports, transport = self.ports(host), fleet.of("transport", host)
        used = [each["name"] for each in ports[: fleet.gpus] if each["state"] == "ACTIVE" and "Socket" not in transport]
        across = len(self.nodes) > 1
        output = {"collectives": {}, "transports": [transport if across else "P2P/CUMEM"], "ports": used * across}
        if rank % self.spec.per_node == 0:
            rises = fleet.of("port_errors", host)
            output["links"] = {"ports": ports, "new_errors": {ports[0]["name"]: rises} if rises and across else {}}
            output["links"] |= {"nvlink_gb_s": fleet.model_of(host).nvlink_gb_s, "ethernet_gbit": None}
        return output

    def cross(self, output):
        """Returns whether a pair hung."""
        stuck = []

        def exchange(pairs):
            if stuck:
                return None
            shares = self.network([[self.nodes[end] for end in pair] for pair in pairs])
            stuck.extend(pair for pair, share in zip(pairs, shares, strict=True) if not share)
            return [self.noisy(self.nic_gb_s() * self.spec.per_node * share) for share in shares]

        crossed = crossing.cross(len(self.nodes), exchange)
        for one, other in [*stuck, *(pair[::-1] for pair in stuck)]:
            self.watch.workers[one * self.spec.per_node].update({"stage": crossing.EXCHANGING, "step": other}, 0)
        output |= {} if stuck else {"crossed": crossed}
        return bool(stuck)

    def soak(self, seconds):
        fleet, rounds = self.fleet, max(1, round(seconds / 30))
        for name in "abpq":
            self.write(f"trace-{name}.json", dataclasses.asdict(made_soak.trace("a" if name in "ap" else name)))
        for rank, place in enumerate(self.places):
            model, corrupts, reading = fleet.model_of(*place), fleet.of("corrupts", *place), self.reading(*place)
            heat = [1 if number < 3 else fleet.of("settled", *place) for number in range(rounds)]
            journal = made_soak.journal(
                "a" * 50 + ("b" if corrupts == "training" else "a") + "a" * 49,
                [self.noisy(model.ips * fleet.of("training", *place) * share) for share in heat],
                products="p" * 50 + ("q" if corrupts == "products" else "p") + "p" * 49,
                tflops=[self.noisy(_SUSTAINED * model.board.tflops * fleet.of("matrix", *place) * n) for n in heat],
                finite=not fleet.of("nan", *place),
                power_limit_w=reading["power_limit_w"],
                product_power_w=0.98 * (reading["power_limit_w"] or 0) or None,
                memory_tested=int(0.9 * model.memory),
                wrong_memory=int(corrupts == "memory"),
                wrong_copies=int(corrupts == "copies"),
                wrong_sums=int(corrupts == "links" and self.spec.gpus > 1),
            )
            if rank % self.spec.per_node == 0:
                first = self.ports(place[0])[0]
                journal.port_errors = {first["name"]: Errors()}
                journal.port_errors[first["name"]].add(fleet.of("port_errors", place[0]), 0)
            if "journal" not in fleet.of("loses", *place):
                self.write(f"rank-{rank}.soak.json", journal.to_json())


if __name__ == "__main__":
    simulated, (command, *words) = Fleet(**json.loads(Path(sys.argv[1]).read_text())), sys.argv[2:]
    with simulated.running():
        sys.exit(main([command, *words, *([] if any(w.startswith("--sweep") for w in words) else simulated.words)]))
