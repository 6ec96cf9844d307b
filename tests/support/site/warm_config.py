"""Hydra takes a fifth of a second to compose one choice of built-in options, so each is composed once for all tests.

A user's own files are composed every time, and so is everything under the `cold` fixture.
"""

import functools
import os
from pathlib import Path


def _share_composed(tree):
    import hashlib
    import pickle

    compose = tree._built_in

    @functools.cache
    def compose_or_load(choices):
        if not os.environ.get("WARM_PYTHON_FOR"):
            return compose(choices)
        name = hashlib.sha256(repr([tree.CONF, choices]).encode()).hexdigest()
        saved = Path(os.environ["WARM_PYTHON"], f"{name}.composed")
        if not saved.exists():
            partial = saved.with_suffix(f".{os.getpid()}")
            partial.write_bytes(pickle.dumps(compose(choices)))
            partial.replace(saved)
        return pickle.loads(saved.read_bytes())

    tree._built_in = compose_or_load


CHANGES = {"scalemark.config.tree": _share_composed}
