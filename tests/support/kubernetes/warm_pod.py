"""Python imports this at start-up in a pod of the warm image. The first rank starts a fork server, which ends with the
pod, so that torch is imported once in each pod: see support/site/warm_python.py.
"""

import os
import re
import socket
import sys
import zlib
from pathlib import Path

import warm_python

_RANK = r"-m scalemark\.worker |\S+\.pyz (run|probe) "


def _start_server(folder, variables):
    import subprocess

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            listener.bind(str(folder / "torch"))
        except OSError:  # An earlier rank has started it.
            return
        listener.listen(64)
        never_ends, held = os.pipe()
        server = [sys.executable, Path(__file__).with_name("warm_server.py"), "torch", str(listener.fileno())]
        streams = {"stdin": never_ends, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        line = ["setsid", "sh", "-c", '{ "$@" <&9 & } 9<&0', "sh", *server]
        env = {**variables, "PATH": os.environ["PATH"]}
        subprocess.run(line, env=env, cwd="/", pass_fds=[listener.fileno(), held], check=True, **streams)


if re.match(_RANK, " ".join(sys.orig_argv[1:])):
    context = warm_python.import_context("torch")
    os.environ["WARM_PYTHON"] = f"/run/warm-{zlib.crc32(repr(sorted(context[0].items())).encode())}"
    Path(os.environ["WARM_PYTHON"]).mkdir(parents=True, exist_ok=True)
    _start_server(Path(os.environ["WARM_PYTHON"]), context[0])
    warm_python.hand_over({"torch": _RANK})
