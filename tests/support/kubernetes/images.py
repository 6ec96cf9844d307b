"""The nodes' images. They hold only BusyBox, so that they load at once: containerd mounts the rest in each container."""

import hashlib
import io
import json
import platform
import tarfile

from support.cluster import rootfs
from support.cluster.tools import run
from support.kubernetes.tools import BIN

FRAMEWORK = "localhost/framework:1"
BARE = "localhost/bare:1"
_VARIABLES = {FRAMEWORK: ["PATH=/usr/local/bin:/usr/bin:/busybox"], BARE: ["PATH=/busybox"]}


def write_archive(path):
    """Both images, as `docker save` would write them."""
    layer = _tar(
        [
            _entry("busybox/busybox", (BIN / "busybox").read_bytes()),
            *(
                _link(f"busybox/{name}", "busybox")
                for name in set(run(BIN / "busybox", "--list").stdout.split()) - {"busybox"}
            ),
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


def mounts(folder):
    """What gives a container this Python and the framework, and none of scalemark or what its driver imports."""
    sources = {"/usr": rootfs.current(folder) / "usr", rootfs.SITE_PACKAGES: rootfs.SITE_PACKAGES}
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
