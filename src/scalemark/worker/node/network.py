"""Chooses the rendezvous address and interface, and detects when rank 0's node becomes unreachable."""

from __future__ import annotations

import contextlib
import fcntl
import socket
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from scalemark.errors import ScalemarkError
from scalemark.protocol.order import BOOT_ID
from scalemark.system.host import read

_SIOCGIFADDR = 0x8915
_CONNECT_SECONDS = 5
_LOCAL_ONLY = ("lo", "docker", "podman", "cni", "virbr", "veth", "br-", "usb")


def interfaces() -> dict[str, str]:
    """IPv4 addresses, by interface name."""
    addresses = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                ifreq = fcntl.ioctl(udp, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                addresses[name] = socket.inet_ntoa(ifreq[20:24])  # after 16 bytes of name, the family and the port
    return addresses


def address_of(interface: str) -> str:
    addresses = interfaces()
    if interface not in addresses:
        names = ", ".join(addresses)
        raise ScalemarkError(f"launcher.interface={interface} has no IPv4 address on this node. Use one of: {names}")
    return addresses[interface]


def own_address(hosts: Sequence[str]) -> str:
    """The address at which these hosts can likely reach us. Our hostname may resolve to loopback, or not at all."""
    routed = [source_address_for(host) for host in [*hosts[:3], socket.gethostname()]]
    external = [address for name, address in interfaces().items() if not name.startswith(_LOCAL_ONLY)]
    usable = [address for address in [*routed, *external] if address and not address.startswith("127.")]
    return usable[0] if usable else "127.0.0.1"


def source_address_for(host: str) -> str | None:
    """Our source address for this host, from the routing table. No packet is sent."""
    with contextlib.suppress(OSError, UnicodeError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.connect((host, 9))
        return str(udp.getsockname()[0])
    return None


def interface_towards(host: str) -> str | None:
    source = source_address_for(host)
    return next((name for name, address in interfaces().items() if address == source), None)


def reserve_port() -> socket.socket:
    """A socket that is bound but never listens, so that the port stays ours and connections to it are refused."""
    reserved = socket.socket()
    reserved.bind(("", 0))
    return reserved


def identity() -> str:
    """The same for processes that share their addresses: those of one machine and network namespace."""
    namespace = Path("/proc/self/ns/net")
    return f"{read(BOOT_ID)} {namespace.stat().st_ino if namespace.exists() else ''}"


def reaches(address: str, closed_port: int, network: str) -> bool:
    """A refusal shows that packets pass both ways, unless the address is ours too, as on two NATs or Docker bridges."""
    if network == identity():
        return True
    if source_address_for(address) == address or address.startswith("127."):
        return False
    try:
        socket.create_connection((address, closed_port), timeout=_CONNECT_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return True


def wait_until_unreachable(address: str, port: int, patience: float) -> None:
    """Polls a closed port: a refusal shows that packets pass both ways. Returns after `patience` s without one."""
    last_reply = time.monotonic()
    while time.monotonic() - last_reply < patience:
        try:
            socket.create_connection((address, port), timeout=min(_CONNECT_SECONDS, patience)).close()
        except ConnectionRefusedError:
            last_reply = time.monotonic()
        except OSError:
            pass
        time.sleep(min(2, patience / 5))
