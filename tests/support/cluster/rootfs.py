"""The files of a small image, gathered from this machine: a shell, a Python, and links to the framework."""

import importlib.metadata
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from packaging.requirements import Requirement

from support.cluster.tools import Unavailable, find, run

FRAMEWORK = ("torch", "torchvision", "numpy", "pillow")
SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
PROGRAMS = ("sh", "bash", "env", "cat", "ls", "id", "sleep", "true", "uname")
# What a manylinux wheel expects of the system.
WHEEL_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1")
UNUSED = shutil.ignore_patterns(
    "site-packages",
    "test",
    "tests",
    "config-*",
    "idlelib",
    "ensurepip",
    "lib2to3",
    "*tkinter*",
    "_test*",
    "*.opt-?.pyc",
)


def current(root):
    """This Python, which finds the framework, and nothing else, once SITE_PACKAGES is mounted."""
    packages = _with_python(root, Path(sys.executable)) / "site-packages"
    packages.mkdir()
    packages.with_name("dist-packages").symlink_to(packages.name)  # where Debian's Python looks
    for name in _top_level_names(FRAMEWORK):
        (packages / name).symlink_to(SITE_PACKAGES / name)
    return root


def old(root):
    """Python 3.8 or older, with no framework."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    python = max(pyenv.glob("versions/3.[678].*/bin/python3"), default=None) or shutil.which("python3.8")
    if not python:
        raise Unavailable("needs Python 3.8, from pyenv or on PATH")
    _with_python(root, python)
    return root


def _with_python(root, python):
    ask = "import os, sys; print(os.path.realpath(sys.executable)); print(os.path.dirname(os.__file__))"
    binary, stdlib = map(Path, run(python, "-IS", "-c", ask).stdout.splitlines())
    for folder in ("usr/bin", "usr/lib", "usr/local/bin", "etc", "tmp", "var/tmp", "root", "proc", "sys", "dev"):
        (root / folder).mkdir(parents=True)
    for link, target in {"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib"}.items():
        (root / link).symlink_to(target)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")

    programs = [find(name) for name in PROGRAMS]
    for program in programs:
        shutil.copy(program, root / "usr/bin")
    shutil.copy(binary, root / "usr/local/bin/python3")
    (root / "usr/local/bin/python").symlink_to("python3")
    copied = shutil.copytree(stdlib, root / "usr/local/lib" / stdlib.name, ignore=UNUSED)

    linked = run("ldd", binary, *programs, *copied.glob("lib-dynload/*.so"), check=False).stdout
    libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    system = next(path.parent for path in libraries if path.name == "libc.so.6")
    for library in libraries | {system / name for name in WHEEL_LIBRARIES}:
        shutil.copy(library, root / "usr/lib")
    return copied


def _top_level_names(wanted):
    """What these distributions, and all that they require, put in site-packages."""
    names, seen, waiting = set(), set(), list(wanted)
    while waiting:
        distribution = importlib.metadata.distribution(waiting.pop())
        if distribution.name not in seen:
            seen.add(distribution.name)
            names |= {line.split(",")[0].split("/")[0] for line in distribution.read_text("RECORD").splitlines()}
            needs = map(Requirement, distribution.requires or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return {name for name in names if name not in ("..", "__pycache__") and not name.endswith(".pth")}
