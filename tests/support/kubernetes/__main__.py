"""Keeps a cluster up while a command, or else a shell, runs on its head.

sudo PYTHONPATH=tests .venv/bin/python -m support.kubernetes [COMMAND...]
"""

import os
import shlex
import subprocess
import sys

from support.kubernetes.rig import Kubernetes

with Kubernetes() as kube:
    enter = kube.folder / "enter"
    line = [*kube.head, "env", *(f"{name}={value}" for name, value in kube.env.items())]
    enter.write_text(f'#!/bin/sh\nexec {shlex.join(line)} "$@"\n')
    enter.chmod(0o700)
    print(f"Use runtime.image={kube.image}. From another terminal: {enter} kubectl get nodes", flush=True)
    sys.exit(subprocess.call([enter, *(sys.argv[1:] or [os.environ.get("SHELL", "sh")])]))
