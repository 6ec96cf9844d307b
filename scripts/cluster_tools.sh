#!/usr/bin/env bash
# Installs what tests/cluster needs, as root on Debian 12. Starts no service; a second run changes nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(slurmctld slurmd slurm-client munge openmpi-bin mpich podman runc iproute2 openssh-client libwrap0 tcsh)
apptainer=$PWD/.venv/apptainer
policy=/usr/sbin/policy-rc.d

fail() {
    echo "$1" >&2
    exit 1
}

installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

# In a subshell, so that the trap restores the machine's policy-rc.d however this ends.
install_debian() (
    if [[ -e $policy ]]; then
        mv "$policy" "$policy.scalemark"
        trap 'mv "$policy.scalemark" "$policy"' EXIT
    else
        trap 'rm -f "$policy"' EXIT
    fi
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io "$@" >/dev/null
)

# For a package whose server would start at the next boot.
install_one_file() (
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    cd "$folder"
    download=(apt-get download -qq -o APT::Sandbox::User=root "$1")
    "${download[@]}" 2>/dev/null || { apt-get update -qq && "${download[@]}"; }
    dpkg-deb --extract ./*.deb .
    install -D "usr/$2" "/usr/local/$2"
)

[[ $EUID == 0 ]] || fail "Run this as root: it installs Debian packages."
[[ -d .venv ]] || fail "Run 'make setup' first: Apptainer is installed inside .venv."

fetching=
if [[ ! -x $apptainer/bin/apptainer ]]; then
    command -v micromamba >/dev/null ||
        fail "micromamba is not on PATH. Debian 12 has no Apptainer, so it comes from conda-forge: install micromamba."
    micromamba create --quiet --yes --prefix "$apptainer" --override-channels --channel conda-forge apptainer &
    fetching=$!
fi

missing=()
for package in "${packages[@]}"; do
    installed "$package" || missing+=("$package")
done
if ((${#missing[@]})); then
    install_debian "${missing[@]}"
fi
command -v promtool >/dev/null || install_one_file prometheus bin/promtool
PATH=$PATH:/usr/sbin:/usr/local/sbin command -v sshd >/dev/null || install_one_file openssh-server sbin/sshd
if [[ -n $fetching ]]; then
    wait "$fetching"
fi

[[ $(mpirun --version) == *"Open MPI"* ]] ||
    fail "mpirun is not Open MPI's. Run: update-alternatives --set mpirun /usr/bin/mpirun.openmpi"
