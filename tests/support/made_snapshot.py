"""What the nodes of a simulated fleet say when they are asked for their health."""

from scalemark.protocol.machine import SNAPSHOT

_UNDER_LOAD = {"new_errors": {}, "other_processes": None}


def write(launch):
    """launch is simulated_fleet's, with one rank on each node."""
    for rank, host in enumerate(launch.hosts):
        fleet, cards, inventory = launch.fleet, [], []
        for index, slot in enumerate(fleet.cards(host)):
            card = launch.reading(host, slot) | _UNDER_LOAD | {"index": index, "at_a_glance": True, "is_busy": False}
            cards.append(card)
            known = {"serial": f"serial-{host}-{slot}", "cores": None, "numa": None, "vbios": None, "mig": False}
            inventory.append(card | launch.gpu(host, slot) | known)
            inventory[-1] |= {"max_sm_clock_mhz": 1980, "max_memory_clock_mhz": None}
        ports, bus = launch.ports(host), launch.bus(host)
        node = {"host": host, "cpu": "Some CPU", "usable_cores": 64, "physical_cores": 32, "memory": 2**40}
        node |= dict.fromkeys(["logical_cpus", "numa", "governor", "product", "board", "bios", "mitigations"])
        node |= {"shared_memory": 2**38, "kernel": "Linux", "dataset_file_system": None, "gpus": inventory}
        node["driver"] = fleet.of("driver", host)
        node["infiniband"] = [port["name"] for port in ports if port["state"] == "ACTIVE"]
        settings = {"host": host, "ports": ports, "driver": "ok", "nvidia_cards": bus["on_bus"], "amd_cards": 0}
        settings |= {"reads_kernel_log": True, "redirecting_bridges": [], "memlock": None}
        settings |= {"has_gpudirect": True, "fabric_is_ready": True}
        launch.write(SNAPSHOT.format(rank), {"node": node, "cards": cards, "buses": [bus], "host": settings})
