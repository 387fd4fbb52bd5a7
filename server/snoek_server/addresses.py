"""Choose where to listen."""

import ipaddress
import os
import resource
import socket
from contextlib import suppress

from snoek_server.settings import InvalidSettings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def resolve(host: str) -> Address:
    """The one address on which both transports listen; IPv4 where the name has both."""
    try:
        *_, (name, *_) = min(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise InvalidSettings(f"--host needs an address or a known name, got {host!r}.") from None
    return ipaddress.ip_address(name)


def listen(address: Address, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise InvalidSettings(
            f"Cannot listen on {endpoint(address, port)}: {os.strerror(error.errno or 0)}. "
            f"Change {option} or --host."
        ) from None


def allow_many_connections() -> None:
    """Each is an open file, and shells and systemd start a process with room for 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports no limit, and then refuses that
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def endpoint(address: Address, port: int) -> str:
    return f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"


def reachable(address: Address) -> Address:
    """An address to call a server on, which a wildcard is not."""
    if not address.is_unspecified:
        return address
    return ipaddress.ip_address("::1" if address.version == 6 else "127.0.0.1")
