"""A user's own model whose step has a fixed length, as a GPU's has. SCALEMARK_SLOW and SCALEMARK_FLIPS name a host."""

import os
import socket
import time

from support import faulty

STEP_SECONDS = 0.3  # long enough that a busy machine changes it by little


def model(num_classes):
    network, host = faulty.small(num_classes), socket.gethostname()
    if "RANK" in os.environ:
        seconds = STEP_SECONDS * (2 if host == os.environ.get("SCALEMARK_SLOW") else 1)
        network.register_forward_pre_hook(lambda *_: time.sleep(seconds))
        if host == os.environ.get("SCALEMARK_FLIPS"):
            faulty.Fault(network, "weight", rank=None, call=12, seed=0, every=23, bit=20)
    return network


def brisk(num_classes):
    """A step of a little over a tenth of a second."""
    network = faulty.small(num_classes)
    if "RANK" in os.environ:
        network.register_forward_pre_hook(lambda *_: time.sleep(0.1))
    return network
