#!/usr/bin/env bash
# Puts what tests/kubernetes needs into FOLDER (.venv/kubernetes), as root on Debian 12. A second run changes nothing.
# Debian's packages are unpacked there and not installed, so no service starts, now or at the next boot.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(realpath -m "${1:-.venv/kubernetes}")
from_conda=(kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd)
from_debian=(containerd runc containernetworking-plugins busybox-static)

fail() {
    echo "$1" >&2
    exit 1
}

[[ ! -e $tools/.ready ]] || exit 0
[[ $EUID == 0 ]] || fail "Run this as root: it updates the list of Debian's packages."
command -v micromamba >/dev/null ||
    fail "micromamba is not on PATH. Debian 12 has no kubelet, so it comes from conda-forge: install micromamba."

micromamba create --quiet --yes --prefix "$tools" --override-channels --channel conda-forge "${from_conda[@]}" &
fetching=$!

unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
cd "$unpacked"
apt-get update -qq
command -v ip >/dev/null || apt-get install -qq --no-install-recommends iproute2 >/dev/null
apt-get download -qq -o APT::Sandbox::User=root "${from_debian[@]}"
for package in *.deb; do
    dpkg-deb --extract "$package" .
done

wait "$fetching"
install usr/bin/{containerd,containerd-shim-runc-v2,ctr} usr/sbin/runc usr/lib/cni/{bridge,host-local,loopback} \
    bin/busybox "$tools/bin"
touch "$tools/.ready"
