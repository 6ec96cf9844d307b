"""The nodes' images. They hold only BusyBox, so that they load at once: containerd mounts the rest in every pod."""

import hashlib
import io
import json
import platform
import shutil
import tarfile
from pathlib import Path

from support.cluster import rootfs
from support.cluster.tools import run
from support.kubernetes.tools import BIN

FRAMEWORK = "localhost/framework:1"
BARE = "localhost/bare:1"
WARM = "localhost/warm:1"
_PYTHON = Path("/run/python")  # in memory, where thousands of files are soon written and gone
_PATH = "PATH=/usr/local/bin:/usr/bin:/busybox"
_VARIABLES = {FRAMEWORK: [_PATH], WARM: [_PATH, "WARM_POD=yes"], BARE: ["PATH=/busybox"]}


def write_archive(path):
    """The images, as `docker save` would write them."""
    programs = run(BIN / "busybox", "--list").stdout.split()
    layer = _tar(
        [
            _entry("busybox/busybox", (BIN / "busybox").read_bytes()),
            *(_link(f"busybox/{name}", "busybox") for name in programs if name != "busybox"),
            *(_link(name, f"usr/{target}") for name, target in (("bin", "bin"), ("lib", "lib"), ("lib64", "lib"))),
            _entry("etc/passwd", b"root:x:0:0:root:/root:/bin/sh\n"),
            _entry("root", type=tarfile.DIRTYPE),
            _entry("tmp", type=tarfile.DIRTYPE, mode=0o1777),
        ]
    )
    entries, manifest = [_entry("layer.tar", layer)], []
    for number, (tag, variables) in enumerate(_VARIABLES.items()):
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Env": variables, "Cmd": ["/busybox/sleep", "inf"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        }
        entries.append(_entry(f"{number}.json", json.dumps(config).encode()))
        manifest.append({"Config": f"{number}.json", "RepoTags": [tag], "Layers": ["layer.tar"]})
    path.write_bytes(_tar([*entries, _entry("manifest.json", json.dumps(manifest).encode())]))


def write_python(roots):
    """Gives each node this Python and the framework, and none of scalemark or what only its driver imports."""
    folder, *others = (root / _PYTHON.relative_to("/") for root in roots)
    (packages,) = rootfs.current(folder).glob("usr/local/lib/*/site-packages")
    for module in ("kubernetes/warm_pod.py", "site/warm_python.py", "site/warm_server.py"):
        shutil.copy(Path(__file__).parents[1] / module, packages)
    (packages / "warm.pth").write_text('import os; "WARM_POD" in os.environ and __import__("warm_pod")\n')
    for other in others:
        run("cp", "--archive", folder, other)


def mounts():
    sources = {"/usr": _PYTHON / "usr", rootfs.SITE_PACKAGES: rootfs.SITE_PACKAGES}
    return [
        {"destination": str(target), "source": str(source), "type": "bind", "options": ["rbind", "ro"]}
        for target, source in sources.items()
    ]


def _entry(name, content=b"", mode=0o755, **fields):
    header = tarfile.TarInfo(name)
    for field, value in {"size": len(content), "mode": mode, **fields}.items():
        setattr(header, field, value)
    return header, io.BytesIO(content)


def _link(name, target):
    return _entry(name, type=tarfile.SYMTYPE, linkname=target)


def _tar(entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for entry in entries:
            archive.addfile(*entry)
    return buffer.getvalue()
