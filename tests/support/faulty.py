"""A user's own model that has one fault on one rank, for soaks. SCALEMARK_FAULT describes the fault, in JSON."""

import itertools
import json
import os
import random
import secrets
import signal
import time

import torch
import torchvision
from torch import nn


def fault(kind, rank=1, **details):
    """The variables of a soak with this fault. call: its forward pass, from 1. every: how often it recurs."""
    return {"SCALEMARK_FAULT": json.dumps({"kind": kind, "rank": rank, "call": 1, "seed": 0, **details})}


def small(num_classes):
    stem = [nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1), nn.Conv2d(8, 16, 3), nn.ReLU()]
    return _with_fault(nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, num_classes)))


def resnet18():
    return _with_fault(torchvision.models.resnet18())


def _with_fault(network):
    described = json.loads(os.environ.get("SCALEMARK_FAULT", "null"))
    if described and "RANK" in os.environ and described["rank"] in (int(os.environ["RANK"]), "all"):
        if described["kind"] in _OPERATIONS:
            spoil_load(described["kind"], described["call"], described["seed"])
        else:
            Fault(network, **described)
    return network


_OPERATIONS = {
    "product": (torch, "mm"),
    "memory": (torch, "bitwise_xor"),
    "copy": (torch.Tensor, "copy_"),
    "sum": (torch.distributed, "all_reduce"),
}


def spoil_load(kind, call, seed, patch=setattr):
    """Flips one bit in what an operation of the heavy loads writes, at this call of it."""
    owner, name = _OPERATIONS[kind]
    original, choose, calls = getattr(owner, name), random.Random(seed), itertools.count(1)

    def spoiled(*arguments, **options):
        result = original(*arguments, **options)
        if options.keys() & {"out", "non_blocking", "async_op"} and next(calls) == call:
            if kind == "sum":
                result.wait()
            octets = options.get("out", arguments[0]).view(-1).view(torch.uint8)
            octets[choose.randrange(len(octets))] ^= 1 << choose.randrange(8)
        return result

    patch(owner, name, spoiled)


class Fault:
    def __init__(self, network, kind, rank, call, seed, every=None, bit=None, after=None, layer=None):
        self.kind, self.call, self.every, self.after, self.calls = kind, call, every, after, 0
        choose = random.Random(seed)
        self.bit, self.place = choose.randrange(32) if bit is None else bit, choose.random()
        layers = [each for each in network.modules() if isinstance(each, nn.Conv2d | nn.Linear)]
        self.layer = choose.choice(layers) if layer is None else layers[layer]
        network.register_forward_pre_hook(self.before)
        self.layer.register_forward_pre_hook(self.on_activation)
        self.layer.weight.register_hook(lambda gradient: self.flipped(gradient) if self.due("gradient") else None)

    def due(self, kind):
        since = self.calls - self.call
        return kind == self.kind and since >= 0 and (since % self.every == 0 if self.every else since == 0)

    def flipped(self, tensor):
        """One of the values that are not zero: a zero's low bits make a denormal, which rounding removes."""
        changed = tensor.detach().clone()
        places = changed.nonzero()
        place = tuple(places[int(self.place * len(places))])
        changed.view(torch.int32)[place] ^= 1 << self.bit if self.bit < 31 else -(2**31)
        return changed

    def on_activation(self, layer, inputs):
        if self.due("activation"):
            activation = inputs[0].clone()
            activation.data.copy_(self.flipped(activation))
            return activation
        return None

    def before(self, network, inputs):
        if inputs[0].is_meta:
            return None
        self.calls += 1
        if self.calls == 1:
            self.began = time.monotonic()
        if self.due("weight"):
            self.layer.weight.data.copy_(self.flipped(self.layer.weight))
        if self.due("killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.due("hang"):
            time.sleep(3600)
        if self.due("no kernel"):
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        if self.kind == "slow":  # sleeps, so that its speed does not depend on the machine's
            time.sleep(0.02)
        if self.kind == "slow" and os.environ["RANK"] == "1" and time.monotonic() - self.began > self.after:
            time.sleep(0.06)
        if self.kind in ("random", "nan"):
            return inputs[0] * (1 + secrets.randbelow(2**20) / 2**20 if self.kind == "random" else float("nan"))
        return None
