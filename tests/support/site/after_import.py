"""Changes a module as soon as it has loaded, without being the one to load it."""

import copy
import importlib.machinery
import sys


class _Finder:
    def __init__(self, changes):
        self._changes = changes

    def find_spec(self, name, path, target=None):
        if name not in self._changes or not (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            return None
        spec.loader = copy.copy(spec.loader)  # a zipapp's modules share one
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), self._changes[name](module))
        return spec


def call(changes):
    """changes: for each module's name, a function that takes the module."""
    sys.meta_path.insert(0, _Finder(changes))
