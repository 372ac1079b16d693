"""Identifiers of this host and of its network, which are stable across restarts of a node."""

import socket
import zlib
from contextlib import suppress
from pathlib import Path

SO_NETNS_COOKIE = 71  # Linux 5.14 and later


def _read_identifier(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def get_network_scope() -> str:
    """Return an identifier of this boot and of this process's network namespace."""
    namespace = ""
    with suppress(OSError):
        namespace = str(Path("/proc/self/ns/net").stat().st_ino)  # reused, unlike the cookie
        with socket.socket(socket.AF_UNIX) as unbound_socket:
            namespace = unbound_socket.getsockopt(socket.SOL_SOCKET, SO_NETNS_COOKIE, 8).hex()
    return f"{_read_identifier(Path('/proc/sys/kernel/random/boot_id'))} {namespace}"


def compute_default_peer_id(node_name: str, domain_id: int) -> int:
    """Return an id that differs between hosts, even ones cloned from one disk image.

    It is not random, since peers keep a restarted robot's old id as a static obstacle. Virtual
    interfaces count only in a container, since a bridge can have one address on every host.
    """
    interfaces = sorted(Path("/sys/class/net").glob("*"))
    hardware_interfaces = [path for path in interfaces if (path / "device").exists()]
    addresses = [_read_identifier(path / "address") for path in hardware_interfaces or interfaces]
    machine_id = _read_identifier(Path("/etc/machine-id"))
    return zlib.crc32(
        repr((addresses, machine_id, socket.gethostname(), domain_id, node_name)).encode()
    )
